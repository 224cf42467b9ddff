"""Run with `-m gpu` on a machine with a CUDA device, PyTorch, CuPy and JAX."""

import importlib
import json
import os
import re
from itertools import islice

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import torch
from support import DTYPES, EXAMPLES, assert_same, damage, epoch_ids, numbered, python, random_array, write

import resview
import resview.torch

pytestmark = pytest.mark.gpu

# About a third of a second.
SLOW_CYCLES = 600_000_000
SPIN = 'extern "C" __global__ void spin(long long n) { long long t = clock64(); while (clock64() - t < n); }'


@pytest.fixture
def cupy():
    return importlib.import_module("cupy")


@pytest.fixture
def jnp():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    return importlib.import_module("jax.numpy")


@pytest.fixture
def counting(path):
    """Batch `i` of 64 rows holds only the value `i`, and a small budget makes the loader reuse its buffers soon."""
    dataset = write(path, {"x": np.repeat(np.arange(600, dtype=np.int32), 64 * 256).reshape(-1, 256)})
    return {"dataset": dataset, "batch_size": 64, "shuffle": None, "device": "cuda", "memory_budget": 32 << 20}


def test_every_type_and_shape_goes_up_and_comes_back(path, tmp_path):
    dtypes, shapes = [*DTYPES, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn], [(), (0, 3), (1000, 3)]
    arrays = {f"{np.dtype(dtype)} {shape}": random_array(dtype, shape) for dtype in dtypes for shape in shapes}
    arrays["large"] = random_array("u4", (5_000_001,))
    resview.save(path, arrays)
    for name, array in resview.load(path, device="cuda").items():
        assert (array.device, array.shape, array.dtype) == ("cuda:0", arrays[name].shape, arrays[name].dtype)
        assert_same(array.numpy(), arrays[name])
    tensors = resview.torch.load(path, "cuda")
    assert all(tensor.is_cuda for tensor in tensors.values())
    resview.save(tmp_path / "back.resv", tensors)
    for name, array in resview.load(tmp_path / "back.resv").items():
        assert_same(array, arrays[name])


def test_other_tools_files_go_up_and_damage_does_not(path, tmp_path):
    w = np.arange(30_000, dtype=np.float32).reshape(100, 300)
    np.save(tmp_path / "w.npy", w)
    np.save(tmp_path / "fortran.npy", np.asfortranarray(w))
    safetensors.numpy.save_file({"odd": np.zeros(3, np.uint8), "data": w}, tmp_path / "w.safetensors")
    for name in ["w.npy", "fortran.npy", "w.safetensors"]:
        assert_same(resview.load(tmp_path / name, device="cuda")["data"].numpy(), w)
    opened = resview.load(tmp_path / "w.npy")
    np.save(tmp_path / "w.npy", w + 1)
    with pytest.raises(resview.ChangedError):
        opened._read(None, "cuda")
    resview.save(path, {"w": w})
    damage(path, w[50])
    with pytest.raises(resview.ChecksumError):
        resview.load(path, device="cuda")


def test_a_sharded_checkpoint_goes_up(tmp_path):
    arrays = {f"layer{number}": random_array("u4" if number % 2 else "u1", (1000 * number, 3)) for number in range(6)}
    holders = {name: f"model-{number % 3 + 1:05}-of-00003.safetensors" for number, name in enumerate(arrays)}
    for shard in set(holders.values()):
        safetensors.numpy.save_file({name: arrays[name] for name in arrays if holders[name] == shard}, tmp_path / shard)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": holders}))
    for source in (tmp_path, index):
        loaded = resview.load(source, device="cuda")
        assert loaded.keys() == arrays.keys()
        for name, array in loaded.items():
            assert array.device == "cuda:0"
            assert_same(array.numpy(), arrays[name])
    names = ["layer4", "layer2", "layer1"]
    tensors = resview.torch.load(tmp_path, "cuda", names=names)
    assert list(tensors) == names
    for name, tensor in tensors.items():
        assert tensor.is_cuda
        assert_same(tensor.cpu().numpy(), arrays[name])


def test_consumers_share_the_memory(path, cupy, jnp):
    resview.save(path, {"w": np.arange(6, dtype=np.float32)})
    array = resview.load(path, device="cuda")["w"]
    tensor, copy = torch.from_dlpack(array), torch.from_dlpack(array, copy=True)
    assert tensor.data_ptr() == cupy.from_dlpack(array).data.ptr != copy.data_ptr()
    tensor += 1
    torch.cuda.synchronize()
    expected = [1, 2, 3, 4, 5, 6]
    assert jnp.from_dlpack(array).tolist() == np.from_dlpack(array, device="cpu").tolist() == expected
    del array
    assert (tensor.tolist(), copy.tolist()) == (expected, [0, 1, 2, 3, 4, 5])


def test_saving_waits_for_the_producers_stream(path, cupy, jnp):
    tensor, array = torch.zeros(1 << 20, device="cuda"), cupy.zeros((1000, 8))
    spin = cupy.RawKernel(SPIN, "spin")
    # The first launch of a kernel waits for the device, which would hide a missing wait.
    spin((1,), (1,), (np.int64(1),)), tensor.add_(1), cupy.add(array, 1, out=array), torch.cuda._sleep(1)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(SLOW_CYCLES)
        resview.save(path, {"w": tensor.add_(1)})
    assert (resview.load(path)["w"] == 2).all()
    with cupy.cuda.Stream(non_blocking=True):
        spin((1,), (1,), (np.int64(SLOW_CYCLES),))
        resview.save(path, {"w": cupy.add(array, 1, out=array)})
    assert (resview.load(path)["w"] == 2).all()

    grid = np.arange(12, dtype=np.float32).reshape(3, 4)
    views = {
        "cupy": cupy.asarray(grid).T[::-1],
        "torch": torch.tensor(grid).cuda().flip(1).T,
        "jax": jnp.array(grid.T[::-1]),
    }
    resview.save(path, views)
    for column in [*resview.load(path).values(), *write(path, views)[:].values()]:
        assert_same(column, grid.T[::-1])


@pytest.mark.parametrize("way", ["dlpack", "dlpack on the default stream", "loader", "taken on another stream"])
def test_a_batch_deleted_under_a_queued_torch_kernel(counting, way):
    stream = torch.cuda.default_stream() if "default" in way else torch.cuda.Stream()
    loader = (resview.Loader if "dlpack" in way else resview.torch.Loader)(**counting)
    copies = torch.full((600, 64, 256), -1, dtype=torch.int32, device="cuda")
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    batches = iter(loader)
    for step in range(600):
        tensor = next(batches)["x"] if "another" in way else None
        with torch.cuda.stream(stream):
            if tensor is None:
                tensor = torch.from_dlpack(next(batches)["x"]) if "dlpack" in way else next(batches)["x"]
            if step == 300:
                torch.cuda._sleep(SLOW_CYCLES)
            copies[step].copy_(tensor)
        del tensor
        if step == 301:
            assert not stream.query()
    torch.cuda.synchronize()
    assert (copies.flatten(1) == torch.arange(600, device="cuda")[:, None]).all()


def test_a_loader_dropped_under_a_queued_kernel(counting):
    batches, copy = iter(resview.torch.Loader(**counting)), torch.zeros(64, 256, dtype=torch.int32, device="cuda")
    tensor = next(islice(batches, 7, None))["x"]
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(SLOW_CYCLES)
        copy.copy_(tensor)
    del tensor, batches
    for _ in resview.Loader(**counting):
        pass
    torch.cuda.synchronize()
    assert (copy == 7).all()


def test_graphs_are_captured_between_steps(counting):
    total = torch.zeros((), dtype=torch.int64, device="cuda")
    for step, batch in enumerate(resview.torch.Loader(**counting)):
        if step % 50 == 49:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                total += batch["x"][0, 0]
            graph.replay()
        else:
            total += batch["x"][0, 0]
    assert total.item() == sum(range(600))


def test_a_batch_deleted_under_a_queued_cupy_kernel(counting, cupy):
    spin, copies = cupy.RawKernel(SPIN, "spin"), cupy.zeros((600, 64, 256), np.int32)
    spin((1,), (1,), (np.int64(1),))
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        for step, batch in enumerate(resview.Loader(**counting)):
            if step == 300:
                spin((1,), (1,), (np.int64(SLOW_CYCLES),))
            last = cupy.from_dlpack(batch["x"])
            copies[step] = last
    # The stream is gone before its last array is.
    del batch, last
    cupy.cuda.Device().synchronize()
    assert (copies.get().reshape(600, -1) == np.arange(600)[:, None]).all()


def test_batches_reach_jax(counting, jnp):
    results = [jnp.from_dlpack(batch["x"]) + 1 for batch in resview.Loader(**counting)]
    assert all((np.asarray(result) == step + 1).all() for step, result in enumerate(results))


@pytest.mark.parametrize("resident", [False, True])
def test_device_batches_equal_the_hosts(path, resident):
    dataset = numbered(path)
    batches = list(resview.torch.Loader(dataset, 64, device="cuda", resident=resident))
    assert batches[0]["tokens"].offsets.is_cuda
    on_host = [batch | {"id": batch["id"].cpu(), "x": batch["x"].cpu()} for batch in batches]
    assert epoch_ids(on_host) == epoch_ids(dataset.loader(64))
    options = {"pad": {"tokens": 4}, "convert": {"tokens": "i64", "x": resview.Convert("f16", scale=0.5)}}
    on_device = dataset.loader(64, device="cuda", resident=resident, **options)
    for ours, expected in zip(on_device, dataset.loader(64, **options), strict=True):
        for name, array in expected.items():
            assert_same(ours[name].numpy(), array)


@pytest.mark.parametrize("workers", [0, 2])
def test_the_result_of_a_transform_is_uploaded(path, workers):
    def transform(batch, rng):
        noise = rng.random((3, 2), np.float32).T
        return {"id": batch["id"], "nested": [(noise, "text")], "tokens": batch["tokens"]}

    dataset = numbered(path)
    options = {"transform": transform, "workers": workers}
    expected = list(dataset.loader(64, **options))
    tensors = list(resview.torch.Loader(dataset, 64, device="cuda", **options))
    arrays = list(dataset.loader(64, device="cuda", **options))
    for batches, fetch in [(tensors, lambda tensor: tensor.cpu().numpy()), (arrays, resview.DeviceArray.numpy)]:
        for ours, theirs in zip(batches, expected, strict=True):
            [(noise, text)] = ours["nested"]
            assert (str(noise.device), str(ours["tokens"].offsets.device), text) == ("cuda:0", "cuda:0", "text")
            assert_same(fetch(noise), theirs["nested"][0][0])
            assert_same(fetch(ours["id"]), theirs["id"])
            assert_same(fetch(ours["tokens"].values), theirs["tokens"].values)


def test_containers_move_to_a_device(path):
    rows = {"lists": [[1.5, None], None], "s": ["é", None], "n": [None, 2.0]}
    [batch] = resview.torch.Loader(write(path, rows), shuffle=None)
    for name, column in batch.items():
        moved = column.to("cuda")
        assert moved.valid.is_cuda and moved.tolist() == rows[name]


def test_copy_if_on_the_device(cupy):
    values = torch.randn(100_003, 3, device="cuda")
    mask = values[:, 0] > 0
    for flags in [mask, mask.cpu().numpy()]:
        assert torch.equal(torch.from_dlpack(resview.copy_if(values, flags)), values[mask])
    numbers = cupy.arange(1000)
    assert resview.copy_if(numbers, numbers % 2 == 0).numpy().tolist() == list(range(0, 1000, 2))


def test_dropped_loaders_and_capsules_give_their_memory_back(counting):
    def free_after(rounds):
        for _ in range(rounds):
            next(iter(resview.Loader(**counting)))["x"].__dlpack__(max_version=(1, 0))
            next(iter(resview.torch.Loader(**counting)))
        torch.cuda.synchronize()
        return torch.cuda.mem_get_info()[0]

    assert free_after(2) - free_after(20) < 16 << 20


def test_epochs_reuse_their_memory(counting):
    loader, addresses = resview.torch.Loader(**counting), set()
    for _ in range(5):
        addresses |= {batch["x"].data_ptr() for batch in loader}
    assert len(addresses) < 1000


def test_the_classifier_example():
    output = python(EXAMPLES / "torch_classifier.py", "--device=cuda", "--epochs=3")
    assert float(re.search(r"test accuracy (\S+)", output)[1]) > 0.65


def test_training_through_the_device_path_gives_the_host_loaders_weights(path):
    sample = EXAMPLES.parents[1] / "examples" / "data"
    images = resview.load(sample / "fashion-mnist-sample-images-idx3-ubyte.gz")["data"]
    labels = resview.load(sample / "fashion-mnist-sample-labels-idx1-ubyte.gz")["data"]
    # Larger than the budget, so that the window slides.
    dataset = write(path, {"image": np.tile(images, (40, 1, 1)), "label": np.tile(labels, 40)})
    convert = {"image": resview.Convert(torch.float32, scale=1 / 255), "label": torch.int64}

    def train(device):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(784, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10)).cuda()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        loader = resview.torch.Loader(dataset, 128, convert=convert, device=device, memory_budget=32 << 20)
        for _ in range(2):
            for batch in loader:
                loss = torch.nn.functional.cross_entropy(model(batch["image"].cuda().flatten(1)), batch["label"].cuda())
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
        return model.state_dict(), loss.item(), loader.stats()

    weights, loss, stats = train("cuda")
    expected, _, _ = train("cpu")
    assert loss < 0.5
    assert stats.bytes_direct + stats.bytes_staged >= 2 * 40 * images.nbytes
    assert all(torch.equal(weights[name], expected[name]) for name in expected)
