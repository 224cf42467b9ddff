import gc
import pickle
import weakref

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest
import safetensors.numpy
from support import DTYPES, assert_same, damage, python, random_array

import resview


@pytest.mark.parametrize("io", ["auto", "mmap", "read", "direct"])
def test_every_type_and_shape_round_trips(path, io):
    dtypes = [*DTYPES, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, "V3"]
    shapes = [(), (0,), (0, 3), (2, 0), (5,), (2, 3, 4)]
    arrays = {f"{np.dtype(dtype)} {shape}": random_array(dtype, shape) for dtype in dtypes for shape in shapes}
    resview.save(path, arrays)
    loaded = resview.load(path, io=io)
    assert sorted(loaded) == sorted(arrays)
    for name, array in arrays.items():
        assert_same(loaded[name], array)


def test_any_layout_is_stored_by_value(path):
    cube = np.arange(60, dtype=np.int32).reshape(3, 4, 5)
    large = np.arange(3 << 20, dtype=np.uint32).reshape(2, -1)
    arrays = {
        "strided": cube[::2, 1:, ::3],
        "reversed": cube[::-1, :, ::-1],
        "transposed": cube.T,
        "broadcast": np.broadcast_to(cube[0, 0], (3, 5)),
        "big-endian": cube.astype(">f8"),
        "big-endian complex": (cube * 1j + 2).astype(">c8"),
        "misaligned": np.frombuffer(bytes(range(17)), np.uint32, offset=1),
        "scalar": np.float16(1.5),
        "list": [[1, 2], [3, 2**62 + 1]],
        "long rows": large[:, ::-1],
        "many rows": large.T,
    }
    resview.save(path, arrays)
    for name, array in resview.load(path).items():
        assert_same(array, arrays[name])


def test_views_share_the_file_and_outlive_it(path):
    resview.save(path, {"w": np.arange(10_000)})
    arrays = resview.load(path, io="mmap")
    view = arrays["w"]
    assert np.shares_memory(view, arrays["w"])
    with pytest.raises(ValueError, match="read-only"):
        view += 1
    with pytest.raises(ValueError, match="WRITEABLE"):
        view.flags.writeable = True
    resview.save(path, {"w": view[::-1]})
    del arrays
    gc.collect()
    assert_same(view, np.arange(10_000))
    assert_same(resview.load(path)["w"], np.arange(10_000)[::-1])


def test_loading_is_lazy_and_verified(path):
    resview.save(path, {"good": np.zeros(5000), "bad": np.arange(5000)}, metadata={"step": "7"})
    damage(path, np.arange(100, 104))
    arrays = resview.load(path)
    assert (len(arrays), "bad" in arrays, "other" in arrays, 3 in arrays) == (2, True, False, False)
    assert arrays.metadata == {"step": "7"}
    assert arrays.get("other") is None
    assert list(resview.load(path, names="good")) == ["good"]
    with pytest.raises(resview.ChecksumError) as caught:
        arrays["bad"]
    assert (caught.value.path, caught.value.array) == (str(path), "bad")


def test_arrays_pickle_by_path(path):
    resview.save(path, {"w": np.arange(10_000)})
    pickled = pickle.dumps(resview.load(path))
    assert len(pickled) < 1000
    assert_same(pickle.loads(pickled)["w"], np.arange(10_000))
    resview.save(path, {"w": np.arange(1, 10_001)})
    with pytest.raises(resview.ChangedError):
        pickle.loads(pickled)


@pytest.mark.parametrize("io", ["auto", "mmap"])
def test_other_tools_files_load(tmp_path, io):
    w = random_array("f4", (7, 3))
    np.save(tmp_path / "w.npy", np.asfortranarray(w))
    np.savez_compressed(tmp_path / "w.npz", w=w)
    safetensors.numpy.save_file({"w": w}, tmp_path / "w.safetensors", {"format": "np"})
    np.arange(9, dtype=np.uint16).tofile(tmp_path / "train.bin")
    assert_same(resview.load(tmp_path / "w.npy", io=io)["data"], w)
    assert_same(resview.load(tmp_path / "w.npz", io=io)["w"], w)
    assert_same(resview.load(tmp_path / "train.bin", dtype=np.uint16, io=io)["data"], np.arange(9, dtype=np.uint16))
    tensors = resview.load(tmp_path / "w.safetensors", io=io)
    assert_same(tensors["w"], w)
    assert tensors.metadata == {"format": "np"}
    assert np.shares_memory(tensors["w"], tensors["w"]) == (io == "mmap")


def test_an_npy_array_survives_a_save_over_its_file(tmp_path):
    np.save(tmp_path / "w.npy", np.arange(10_000))
    array = resview.load(tmp_path / "w.npy")["data"]
    np.save(tmp_path / "w.npy", np.zeros(1))
    assert_same(array, np.arange(10_000))


def test_bfloat16_keeps_its_bits_without_ml_dtypes(path):
    values = random_array(ml_dtypes.bfloat16, (9,))
    resview.save(path, {"w": values})
    script = (
        "import sys; sys.modules['ml_dtypes'] = None; import resview as r; r.save(sys.argv[1], r.load(sys.argv[1]))"
    )
    python("-c", script, path)
    assert_same(resview.load(path)["w"], values)


class Producer:
    """Offers only DLPack: the first generation of it, if `legacy`."""

    def __init__(self, array, legacy):
        self.array, self.legacy = array, legacy

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        if self.legacy and options:
            raise TypeError("unexpected keyword")
        return self.array.__dlpack__(**options)


@pytest.mark.parametrize("legacy", [False, True])
def test_dlpack_input_is_read_and_released(path, legacy):
    cube = np.arange(60.0).reshape(3, 4, 5).copy()
    arrays = {"plain": cube, "mixed": cube.T[::-2, 1:], "empty": cube[:, :0], "scalar": cube[1, 1, 1, ...]}
    resview.save(path, {name: Producer(array, legacy) for name, array in arrays.items()})
    assert all(np.array_equal(array, arrays[name]) for name, array in resview.load(path).items())
    released = weakref.ref(cube)
    del cube, arrays
    assert released() is None


def test_shared_memory_leaves_only_in_a_read_only_capsule(path):
    resview.save(path, {"w": np.arange(5)})
    view = resview.load(path, io="mmap")["w"]
    assert not np.from_dlpack(view).flags.writeable
    with pytest.raises(BufferError):
        view.__dlpack__()


@pytest.mark.parametrize(
    ("value", "error"),
    [
        (np.array(["a"]), TypeError),
        (np.zeros(2, "i4,f4"), TypeError),
        (np.zeros(2, np.longdouble), TypeError),
        (np.ma.masked_equal([1, 2], 2), TypeError),
        (resview.Masked(np.array([5, 6]), np.array([True, False])), TypeError),
        (pa.array([2**60 + 1, None]), TypeError),
        (None, TypeError),
        ([2**63 + 1, -1], ValueError),
        ([2**53 + 1, 0.5], ValueError),
    ],
)
def test_what_cannot_be_kept_exactly_is_refused(path, value, error):
    with pytest.raises(error, match="'w'"):
        resview.save(path, {"w": value})
    assert list(path.parent.iterdir()) == []
