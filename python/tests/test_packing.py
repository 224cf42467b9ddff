import pickle

import derived_spec
import numpy as np
import pyarrow.parquet as pq
import pytest
from support import write

import resview


def documents(count, longest, seed=0):
    random = np.random.default_rng(seed)
    return [random.integers(1, 100, random.integers(longest)).tolist() for _ in range(count)]


def tokenized(path, lists):
    ids = [np.array(tokens, np.uint16) for tokens in lists]
    return write(path, {"input_ids": ids, "labels": [row.astype(np.int64) for row in ids]}, page_bytes=4096)


def lists_of(*batches):
    return {name: [row for batch in batches for row in batch[name].tolist()] for name in batches[0]}


@pytest.mark.parametrize("overflow", ["split", "truncate", "drop"])
def test_packed_rows_are_those_of_the_specification(path, overflow):
    lists = documents(900, 45)
    dataset = tokenized(path, lists)
    source = resview.concat([dataset.subset(np.arange(900) % 4 > 0), dataset.subset([5, 5, 2])])
    kept = [tokens for row, tokens in enumerate(lists) if row % 4] + [lists[5], lists[5], lists[2]]
    packed = source.pack(["input_ids", "labels"], 32, overflow=overflow, fill={"labels": -100})

    def column(items_of, fill):
        rows = derived_spec.pack(kept, 32, overflow)
        rows = [[item for number, tokens in enumerate(row, 1) for item in items_of(tokens, number)] for row in rows]
        return [row + [fill] * (32 - len(row)) for row in rows]

    expected = {
        "input_ids": column(lambda tokens, _: tokens, 0),
        "labels": column(lambda tokens, _: [-100, *tokens[1:]], -100),
        "position_ids": column(lambda tokens, _: range(len(tokens)), 0),
        "segment_ids": column(lambda tokens, number: [number] * len(tokens), 0),
    }
    assert lists_of(packed[:]) == lists_of(*packed.scan(memory_budget=64 << 10)) == expected
    assert lists_of(pickle.loads(pickle.dumps(packed))[:]) == expected
    resview.export(packed, path.with_suffix(".parquet"))
    assert pq.read_table(path.with_suffix(".parquet")).to_pydict() == expected
    for name, rows in expected.items():
        assert packed.select(name).take([7, -1, 7, 0])[name].tolist() == [rows[7], rows[-1], rows[7], rows[0]]
    options = {"chunk_bytes": 4096, "lanes": 4, "world_size": 2, "last": "keep", "row_numbers": True}
    loaded = lists_of(*(batch for rank in range(2) for batch in packed.loader(8, rank=rank, **options)))
    order = np.argsort(loaded.pop("_row"))
    assert {name: [rows[row] for row in order] for name, rows in loaded.items()} == expected
    assert source.subset([]).pack("labels", 4, overflow=overflow)[:]["segment_ids"].shape == (0, 4)


def test_whole_documents_leave_little_padding(path):
    lengths = np.random.default_rng(0).lognormal(4.3, 1, 10_000).astype(int)
    tokens = resview.Ragged(np.ones(lengths.sum(), np.uint8), np.concatenate([[0], lengths.cumsum()]))
    assert write(path, {"t": tokens}).pack("t", 512, overflow="truncate")["t"].mean() >= 0.98


def test_a_transformer_gives_packed_documents_their_own_losses(path):
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=100, initializer_range=0.5, **sizes))
    lists = [tokens for tokens in documents(12, 20) if len(tokens) > 1]
    packed = tokenized(path, lists).pack(["input_ids", "labels"], 48, overflow="error", fill={"labels": -100})

    def loss(**inputs):
        inputs = {name: torch.tensor(np.asarray(value, np.int64))[None] for name, value in inputs.items()}
        return model(**inputs, use_cache=False).loss.item() * (inputs["labels"][0, 1:] != -100).sum().item()

    for row, alone in zip(packed, derived_spec.pack(lists, 48, "error"), strict=True):
        together = loss(input_ids=row["input_ids"], labels=row["labels"], position_ids=row["position_ids"])
        assert together == pytest.approx(sum(loss(input_ids=tokens, labels=tokens) for tokens in alone), rel=1e-4)


def test_token_windows_cover_several_columns(path):
    lists = documents(300, 30)
    dataset = tokenized(path, lists)
    tokens = [token for row in lists for token in row]
    expected = sorted(tokens[start : start + 9] for start in range(0, len(tokens) - 8, 8))
    for source in (dataset, dataset.subset(range(300))):
        for options in ({}, {"shuffle": "full"}, {"chunk_bytes": 512, "lanes": 2, "memory_budget": 1 << 20}):
            loaded = lists_of(*source.loader(16, seq_len=9, stride=8, **options))
            assert loaded["input_ids"] == loaded["labels"]
            assert sorted(loaded["labels"]) == expected
    with pytest.raises(resview.ChangedError):
        dataset.loader(seq_len=9, columns="input_ids").load_state_dict(dataset.loader(seq_len=9).state_dict())


def test_padding_has_a_side_a_multiple_and_a_mask(path):
    dataset = tokenized(path, [[1, 2, 3], [], [4, 5, 6, 7, 8]])

    def batch(**how):
        return lists_of(dataset.loader(columns="labels", pad={"labels": resview.Pad(mask="m", **how)}).take([0, 1, 2]))

    assert batch(side="left", multiple=3, fill=9) == {
        "labels": [[9, 9, 9, 1, 2, 3], [9] * 6, [9, 4, 5, 6, 7, 8]],
        "labels_length": [3, 0, 5],
        "m": [[0, 0, 0, 1, 1, 1], [0] * 6, [0, 1, 1, 1, 1, 1]],
    }
    assert batch(width=4, truncate=True)["m"] == [[1, 1, 1, 0], [0] * 4, [1] * 4]
    assert batch(width=4, truncate=True, side="left")["labels"] == [[0, 1, 2, 3], [0] * 4, [4, 5, 6, 7]]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda ds: ds.pack("a", 2, overflow="error"), "row 1 has 3 items"),
        (lambda ds: ds.pack("a", 0, overflow="split"), "1 to 2"),
        (lambda ds: ds.pack("a", 4, overflow="wrap"), "unknown overflow"),
        (lambda ds: ds.pack("n", 4, overflow="split"), "one ragged level"),
        (lambda ds: ds.pack(["a", "b"], 4, overflow="split"), "row 0 has 1 items .* and 3"),
        (lambda ds: ds.pack("a", 4, overflow="split", fill={"a": 0.5}), "cannot fill"),
        (lambda ds: ds.pack("gaps", 4, overflow="split"), "items may be missing"),
        (lambda ds: ds.loader(seq_len=2, columns=["a", "b"]), "equal lengths"),
        (lambda ds: ds.loader(group_by_length="n"), "not ragged"),
        (lambda ds: ds.loader(pad={"a": resview.Pad(10, multiple=8)}), "no multiple of 8"),
        (lambda ds: ds.loader(pad={"a": resview.Pad(multiple=0)}), "multiple of 0"),
        (lambda ds: ds.loader(pad={"a": resview.Pad(side="both")}), "unknown side"),
        (lambda ds: ds.loader(pad={"a": resview.Pad(mask="n")}), 'adds a column "n"'),
    ],
)
def test_bad_input_is_named(path, call, words):
    with pytest.raises(ValueError, match=words):
        call(write(path, {"a": [[1], [2, 3, 4]], "b": [[1, 2, 3], [4]], "n": [1, 2], "gaps": [[1, None], []]}))


@pytest.mark.parametrize("options", [{"shuffle": "full"}, {}, {"chunk_bytes": 4096, "lanes": 2, "world_size": 2}])
def test_a_loader_makes_ids_through_every_kind_of_dataset(path, tmp_path, options):
    dataset = tokenized(path, documents(900, 200))
    first, second = (dataset.pack("labels", 130, overflow=how).subset(slice(300)) for how in ("split", "truncate"))
    swapped = {"position_ids": "segment_ids", "segment_ids": "position_ids"}
    stored = write(tmp_path / "stored.resv", first[:])
    for derived in (
        first.select(["segment_ids", "labels", "position_ids"]).subset([7, 3, 3, 200]),
        first.with_columns(second.rename({name: f"other_{name}" for name in second.columns})),
        stored.with_columns(second.select("segment_ids")),
        resview.concat([first, second]).rename(swapped),
        resview.concat([first, second.rename(swapped)]),
        resview.concat([first, stored]),
    ):
        for batch in derived.loader(7, row_numbers=True, last="keep", **options):
            rows = batch.pop("_row")
            assert lists_of(batch) == lists_of(derived.take(rows))


def test_ids_take_next_to_none_of_the_budget(path, tmp_path):
    tokens = resview.Ragged(np.ones(20 << 20, np.uint8), np.arange(0, (20 << 20) + 1, 512))
    packed = write(path, {"t": tokens}).pack("t", 2048, overflow="split")
    loader = packed.loader(8, memory_budget=64 << 20)
    for _ in range(3):
        assert sum(int(batch["segment_ids"][:, -1].sum()) for batch in loader) == 4 * len(packed)
    # All the rows stayed in memory, where their ids would take 160 MiB.
    assert loader.stats().bytes_read < 30 << 20
    among_others = resview.concat([packed, write(tmp_path / "stored.resv", packed[:1])])
    assert next(iter(among_others.loader(8, memory_budget=64 << 20)))["position_ids"].max() == 511


def test_grouping_counts_against_the_budget(path):
    dataset = write(path, {"t": resview.Ragged(np.ones(0, np.uint8), np.zeros(2_000_001, np.int64))})
    dataset.loader(memory_budget=9 << 20)
    for budget in (4 << 20, 9 << 20):
        with pytest.raises(resview.Error, match=r"budget of .* is too small"):
            dataset.loader(group_by_length="t", memory_budget=budget)
