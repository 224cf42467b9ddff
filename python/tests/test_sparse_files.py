"""The files of `scipy.sparse.save_npz`."""

import numpy as np
import pytest
import scipy.sparse
from support import assert_same

import resview

RANDOM = np.random.default_rng(0)
DENSE = RANDOM.integers(1, 100, (12, 9)) * (RANDOM.random((12, 9)) < 0.3) * (np.arange(12) % 11 > 0)[:, None]


def assert_imports_as(source, path, matrix):
    expected = scipy.sparse.csr_array(matrix, copy=True)
    expected.sum_duplicates()
    batch = resview.import_files(source, path)[:]
    indices = batch["indices"]
    assert (list(batch), len(indices), indices.width) == (["indices", "values"], *expected.shape)
    assert np.array_equal(indices.offsets, expected.indptr)
    assert np.array_equal(indices.values, expected.indices)
    assert_same(batch["values"].values, expected.data)


def check(matrix, path, compressed=False):
    scipy.sparse.save_npz(path.with_suffix(".npz"), matrix, compressed)
    assert_imports_as(path.with_suffix(".npz"), path, matrix)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia"])
def test_every_form(form, compressed, path):
    for kind in (scipy.sparse.csr_array, scipy.sparse.csr_matrix):
        for dense in [DENSE.astype("f4"), np.zeros((3, 2)), np.zeros((0, 2))]:
            check(kind(dense).asformat(form), path, compressed)
    check(scipy.sparse.bsr_array(DENSE, blocksize=(4, 3)), path, compressed)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "f4", "f8", "c8", "c16"])
def test_repeats_are_summed_and_indices_sorted(dtype, path):
    values = np.array([100, 1, 100, 7]).astype(dtype) * (1 + 2j if dtype[0] == "c" else True)
    check(scipy.sparse.csr_array((values.astype(dtype), [2, 0, 2, 1], [0, 3, 4]), shape=(2, 3)), path)
    check(scipy.sparse.coo_array((values.astype(dtype), ([1, 0, 1, 0], [2, 1, 2, 0])), shape=(2, 3)), path)


@pytest.mark.parametrize("form", ["csr", "coo"])
def test_more_entries_than_are_sorted_in_memory(form, path):
    count = 1_200_000
    places = RANDOM.integers(0, 300_000, count), RANDOM.integers(0, 50, count)
    check(scipy.sparse.coo_array((RANDOM.integers(1, 9, count), places), shape=(300_001, 50)).asformat(form), path)


def test_indices_past_32_bits(path):
    check(scipy.sparse.csr_array(([1.5], [2**33], [0, 1]), shape=(1, 2**34)), path)


def test_files_add_rows_and_take_options(path, tmp_path):
    files = [tmp_path / "0.npz", tmp_path / "1.npz"]
    scipy.sparse.save_npz(files[0], scipy.sparse.csr_array(DENSE[:5]))
    scipy.sparse.save_npz(files[1], scipy.sparse.csc_array(DENSE[5:]))
    assert_imports_as(files, path, DENSE)
    batch = resview.import_files(files, path, cast={"values": "f32"}, rename={"indices": "i"})[:]
    assert_same(batch["i"].to_csr(batch["values"]).toarray(), DENSE.astype("f4"))
    assert set(resview.import_files(files[0], path, columns=["data", "indptr"]).arrays) == {"data", "indptr"}
    scipy.sparse.save_npz(files[1], scipy.sparse.csr_array(DENSE[:, :4]))
    with pytest.raises(resview.Error, match=r"1\.npz"):
        resview.import_files(files, path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"indices": [0, 3]}, "outside the shape"),
        ({"indices": [0, -1]}, "outside the shape"),
        ({"indptr": [0, 2, 1]}, "backwards"),
        ({"indptr": [0, 1, 3]}, "past the entries"),
        ({"indptr": [0, 2]}, "indptr has 2 entries"),
        ({"data": [1.0]}, "differ in length"),
        ({"shape": [2**40, 3]}, "limit"),
        ({"shape": [3]}, "1 dimensions"),
        ({"format": b"lil"}, "unknown"),
        ({"format": b"coo"}, "lacks"),
        ({"format": b"coo", "coords": [[0, 2], [0, 0]]}, "outside the shape"),
    ],
)
def test_a_damaged_matrix_is_refused(change, cause, path, tmp_path):
    arrays = {"format": b"csr", "shape": [2, 3], "data": [1.0, 2.0], "indices": [0, 2], "indptr": [0, 1, 2]}
    np.savez(tmp_path / "m.npz", **arrays | change)
    with pytest.raises(resview.Error, match=rf"m\.npz.*{cause}"):
        resview.import_files(tmp_path / "m.npz", path)
    assert not path.exists()
