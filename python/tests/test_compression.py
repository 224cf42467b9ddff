import pickle

import ml_dtypes
import numpy as np
import pytest
import torch
from support import DTYPES, assert_same, checked_ids, part, rows_numbered, write

import resview
import resview.torch

ROWS = 20_000
codecs = pytest.mark.parametrize("codec", ["zstd", "ans"])


def compressed(path, codec):
    return write(path, rows_numbered(np.arange(ROWS)), compression=codec, page_bytes=200_000)


@codecs
def test_every_dtype_comes_back_to_the_bit(path, codec):
    random = np.random.default_rng(0)
    arrays = {}
    for dtype in map(np.dtype, [*DTYPES, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]):
        # As floats, these are negative zero and NaNs with payloads.
        few = np.array([[0] * 15 + [0x80], [0xFF] * 16, [0x21] + [0xFF] * 15, [0] * 16], np.uint8)[:, -dtype.itemsize :]
        arrays[dtype.name] = few[random.integers(0, 4, 5001)].reshape(-1).view(dtype)
    resview.save(path, arrays, compression=codec)
    assert path.stat().st_size < sum(array.nbytes for array in arrays.values()) / 3
    for io in ("auto", "mmap"):
        assert {name: array.tobytes() for name, array in resview.load(path, io=io).items()} == {
            name: array.tobytes() for name, array in arrays.items()
        }


@codecs
def test_loaders_and_derived_datasets_give_what_the_plain_file_gives(tmp_path, codec):
    def all_of(dataset):
        train, _ = pickle.loads(pickle.dumps(dataset)).split(0.8, 0.2, seed=1)
        loaders = [
            dataset.loader(1000, seed=3, chunk_bytes=20_000, lanes=4),
            train.loader(1000, seed=3, shuffle="full"),
            resview.concat([train, dataset.subset([5, 5, ROWS - 1])]).loader(4000, shuffle=False),
        ]
        ids = [list(checked_ids(batch)) for loader in loaders for batch in loader]
        windows = dataset.select("tokens").loader(50, seq_len=64, seed=2)
        packed = dataset.pack("tokens", 32, overflow="split")
        return ids, [batch["tokens"].tolist() for batch in windows], packed[100:140]["tokens"].tolist()

    plain = compressed(tmp_path / "plain.resv", None)
    dataset = compressed(tmp_path / "small.resv", codec)
    assert dataset.nbytes < plain.nbytes / 2
    assert dataset.id != plain.id
    assert all_of(dataset) == all_of(plain)


def test_every_writer_takes_it(tmp_path):
    rows = {"x": np.arange(ROWS) % 7}
    source = write(tmp_path / "source.resv", rows)
    np.save(tmp_path / "x.npy", rows["x"])
    writers = {
        "append": lambda at, **how: resview.append(at, rows, **how),
        "parts": lambda at, **how: resview.commit(at, [part(at, rows, **how)]),
        "cache": lambda at, **how: resview.open_or_build(at, lambda writer: writer.write(rows), key="1", **how),
        "map": lambda at, **how: source.map(dict, at, batch_size=ROWS, **how),
        "import": lambda at, **how: resview.import_files(tmp_path / "x.npy", at, as_columns=True, **how),
        "again": lambda at, **how: resview.import_files(source.path, at, **how),
    }
    for name, run in writers.items():
        run(tmp_path / name, compression={"x": "ans"})
        dataset = resview.open(tmp_path / name)
        assert dataset.nbytes < source.nbytes / 5, name
        assert_same(dataset["x"], rows["x"])
    state = {"model": {"w": torch.ones(ROWS, dtype=torch.bfloat16)}, "step": 3}
    resview.torch.save(tmp_path / "state.resv", state, compression={"model": "ans"})
    assert (tmp_path / "state.resv").stat().st_size < ROWS
    assert torch.equal(resview.torch.load(tmp_path / "state.resv")["model"]["w"], state["model"]["w"])


def test_a_directory_mixes_codecs_and_keeps_them_when_a_commit_rewrites_a_part(tmp_path):
    at = tmp_path / "parts"
    blank = {"x": np.arange(ROWS) % 7, "late": [None] * ROWS}
    filled = {"x": np.arange(ROWS) % 7, "late": ["a"] * ROWS}
    resview.commit(at, [part(at, blank, compression="ans"), part(at, filled, compression="zstd")])
    assert resview.open(at).nbytes < ROWS * 8 / 2
    resview.append(at, filled)
    resview.verify(at)
    assert_same(resview.open(at)["x"], np.tile(blank["x"], 3))


def test_a_part_without_rows_may_name_codecs(tmp_path):
    with resview.PartWriter(tmp_path / "a", compression={"x": "ans"}) as idle:
        pass
    resview.commit(tmp_path / "a", [idle.receipt, part(tmp_path / "a", {"x": [7]}, compression={"x": "ans"})])
    assert resview.open(tmp_path / "a")["x"].tolist() == [7]


@codecs
def test_the_budget_counts_decoded_bytes(path, codec):
    dataset = write(path, {"x": np.zeros((64, 1 << 20), np.uint8)}, compression=codec)
    assert dataset.nbytes < 1 << 20
    with pytest.raises(ValueError, match="budget"):
        next(iter(dataset.loader(64, memory_budget=32 << 20)))


@pytest.mark.parametrize("order", [(None, "ans", None), (None, None, "zstd")])
@pytest.mark.parametrize("device", [None, pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_full_shuffle_over_plain_and_compressed_parts(tmp_path, order, device):
    x = (np.arange(3 * 200 * 4096, dtype=np.uint32) // 1000 % 50).astype(np.uint8).reshape(-1, 4096)
    for rows, codec in zip(np.split(np.arange(len(x)), 3), order, strict=True):
        resview.append(tmp_path / "a", {"x": x[rows], "id": rows}, compression=codec)
    loader = resview.torch.Loader(resview.open(tmp_path / "a"), 100, shuffle="full", device=device)
    for _ in range(3):
        batches = [(batch["id"].cpu().numpy(), batch["x"].cpu().numpy()) for batch in loader]
        assert all(np.array_equal(rows, x[ids]) for ids, rows in batches)
        assert sorted(np.concatenate([ids for ids, _ in batches])) == list(range(len(x)))


def test_wrong_choices_are_refused_and_leave_nothing(path):
    with pytest.raises(ValueError, match="unknown compression 'gzip'; there are zstd, ans and none"):
        resview.Writer(path, compression={"x": "gzip"})
    with pytest.raises(TypeError, match="compression must be"):
        resview.Writer(path, compression=True)
    with pytest.raises(KeyError, match='a compression is given for "y"'):
        write(path, {"x": [1]}, compression={"y": "ans"})
    assert not list(path.parent.iterdir())


@pytest.mark.gpu
@codecs
@pytest.mark.parametrize("pin_cache", [0, 1 << 30])
def test_a_device_gets_what_the_host_gets(path, codec, pin_cache):
    random = np.random.default_rng(0)
    tokens = (random.zipf(1.3, (9000, 500)) % 50_000).astype(np.uint16)
    pixels = (random.integers(0, 40, (9000, 333)) / 255).astype(np.float32)
    weights = torch.randn(3000, 3001).bfloat16()
    with resview.Writer(path, compression=codec) as writer:
        writer.write({"tokens": tokens, "pixels": pixels, "id": np.arange(9000)})
        writer.write_array("w", weights)
    assert torch.equal(resview.torch.load(path, "cuda")["w"].cpu(), weights)
    loader = resview.torch.Loader(resview.open(path), 512, device="cuda", pin_cache=pin_cache, lanes=4)
    for _ in range(2):
        for batch in loader:
            ids = batch["id"].cpu().numpy()
            assert_same(batch["tokens"].cpu().numpy(), tokens[ids])
            assert_same(batch["pixels"].cpu().numpy(), pixels[ids])
    sparse = resview.open(path).filter(lambda rows: rows["id"] % 100 < 20)
    for batch in resview.torch.Loader(sparse, 512, device="cuda", pin_cache=pin_cache, lanes=4):
        assert_same(batch["tokens"].cpu().numpy(), tokens[batch["id"].cpu().numpy()])
