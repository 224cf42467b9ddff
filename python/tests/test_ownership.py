"""Whose memory the caller gets."""

import numpy as np
import pytest
from support import write

import resview

ROWS = 3000
READS = {
    "slice": lambda dataset: dataset[10:20],
    "page": lambda dataset: next(iter(dataset.scan())),
    "all": lambda dataset: dataset[:],
    "columns": lambda dataset: {name: dataset[name] for name in dataset.columns},
    "take": lambda dataset: dataset.take([7, 7, 2999]),
    "row": lambda dataset: {name: dataset[7][name] for name in ["x", "tokens"]},
    "loader": lambda dataset: next(iter(dataset.loader(64))),
    "named": lambda dataset: {"w": dataset.arrays["w"], "again": dataset.arrays["w"]},
}


@pytest.fixture
def stored(path):
    ids = np.arange(ROWS)
    tokens = resview.Ragged(np.arange(2 * ROWS), np.arange(ROWS + 1) * 2, ids % 4 > 0)
    columns = {"x": np.ones((ROWS, 64), "f4"), "y": np.ma.masked_equal(ids % 3, 0), "tokens": tokens}
    with resview.Writer(path, page_bytes=256 << 10) as writer:
        writer.write(columns)
        writer.write_array("w", ids)
    return path


def buffers(batch):
    for column in batch.values():
        if isinstance(column, resview.Ragged):
            yield from (array for array in [column.values, column.offsets, column.valid] if array is not None)
        else:
            yield np.ma.getdata(column)


@pytest.mark.parametrize("io", ["auto", "read"])
@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_write_to_one_array_shows_in_no_other(stored, io, read):
    dataset = resview.open(stored, io=io)
    arrays = [*buffers(read(dataset)), *buffers(read(dataset))]
    expected = [array.copy() for array in arrays]
    for array, values in zip(arrays, expected, strict=True):
        assert np.array_equal(array, values)
        array.view(np.uint8)[...] = 0xFF
    for array, values in zip(buffers(read(dataset)), expected, strict=False):
        assert np.array_equal(array, values)


@pytest.mark.parametrize("way", ["slice", "page", "named"])
def test_a_mapping_gives_read_only_views(stored, way):
    dataset = resview.open(stored, io="mmap")
    first, second = READS[way](dataset), READS[way](dataset)
    assert not any(array.flags.writeable for array in buffers(first))
    assert np.shares_memory(next(buffers(first)), next(buffers(second)))


def test_other_tools_files_are_views_only_if_mapped(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(5))
    assert resview.load(tmp_path / "x.npy")["data"].flags.writeable
    assert not resview.load(tmp_path / "x.npy", io="mmap")["data"].flags.writeable


def test_empty_results_are_writable_too(path):
    dataset = write(path, {"x": np.ones(3), "t": [[1], [], [2]]})
    assert all(array.flags.writeable for array in buffers(dataset[1:1]))


def test_sorting_a_matrix_leaves_its_batch_alone(path):
    indices = resview.SparseIndices(np.array([2, 0]), [0, 2], width=3)
    batch = write(path, {"indices": indices, "values": resview.Ragged([1.0, 2.0], [0, 2])})[:]
    batch["indices"].to_csr(batch["values"]).sort_indices()
    assert batch["indices"].to_csr(batch["values"]).toarray().tolist() == [[2, 0, 1]]


@pytest.mark.parametrize("io", ["auto", "mmap"])
def test_a_file_that_numpy_saves_again_is_an_error(tmp_path, io):
    np.save(tmp_path / "x.npy", np.ones(1000))
    arrays = resview.load(tmp_path / "x.npy", io=io)
    np.save(tmp_path / "x.npy", np.zeros(1000))
    with pytest.raises(resview.ChangedError, match=r"x\.npy"):
        arrays["data"]
