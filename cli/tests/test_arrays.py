"""NumPy's and safetensors' files, in and out."""

import gzip
import json
import zipfile
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import pytest
import safetensors
from conftest import Command
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

NUMBERS = ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8", "c16"]


def random(dtype: str, *shape: int) -> NDArray[Any]:
    data = np.random.default_rng(1).bytes(int(np.prod(shape)) * np.dtype(dtype).itemsize)
    return np.frombuffer(data, "u1").reshape(shape) > 127 if dtype == "?" else np.frombuffer(data, dtype).reshape(shape)


def assert_same(found: NDArray[Any], expected: NDArray[Any]) -> None:
    expected = expected.astype(expected.dtype.newbyteorder("<"))
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", NUMBERS)
def test_every_type_in_both_byte_orders_and_both_layouts(resview: Command, dtype: str) -> None:
    values = random(dtype, 5, 3, 4)
    swapped = values.astype(values.dtype.newbyteorder(">"))
    forms = [values, swapped, np.asfortranarray(values), np.asfortranarray(swapped)]
    for number, form in enumerate(forms):
        np.save(f"{number}.npy", form)
    resview.load(*(f"{number}.npy" for number in range(4)))
    assert_same(np.load(resview.export("out.npy")), np.concatenate([values] * 4))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_header_versions(resview: Command, version: tuple[int, int]) -> None:
    with gzip.open("a.npy.gz", "wb") as file:
        np.lib.format.write_array(file, np.array([[1, 2**64 - 1], [3, 4]], "u8", order="F"), version=version)
    resview.load("a.npy.gz")
    assert resview.rows() == [{"data": [1, 2**64 - 1]}, {"data": [3, 4]}]


@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (2, 0), (1, 1)])
def test_scalars_and_empty_arrays_keep_their_shape(resview: Command, shape: tuple[int, ...]) -> None:
    np.save("a.npy", random("f4", *shape))
    resview.load("a.npy")
    assert_same(np.load(resview.export("out.npy")), random("f4", *shape))


@pytest.mark.parametrize("order", ["C", "F"])
def test_an_array_of_several_pages(resview: Command, order: Any) -> None:
    np.save("a.npy", np.asarray(random("u8", 5000, 130), order=order))
    resview.load("a.npy")
    assert_same(np.load(resview.export("out.npy")), random("u8", 5000, 130))


def test_records_strings_and_times(resview: Command) -> None:
    fields = [
        ("naïve 'n'", ">i4"),
        ("xy", "f4", (2,)),
        ("name", "U3"),
        ("raw", "S2"),
        ("at", "M8[ms]"),
        ("on", "M8[D]"),
    ]
    rows = [
        (1, (0.5, 2), "añb", b"\xff", "2020-02-29T12:00:00.250", "1969-12-31"),
        (-2, (0, 1), "", b"ab", "NaT", "NaT"),
    ]
    np.save("a.npy", np.array(rows, np.dtype(fields, align=True)))
    resview.load("a.npy")
    assert resview.column("name") == ["añb", ""]
    assert resview.column("at") == ["2020-02-29T12:00:00.250", None]
    assert_same(np.load(resview.export("out.npy")), np.array(rows, fields))


def test_objects_are_never_unpickled(resview: Command) -> None:
    np.save("a.npy", np.array([{"a": 1}], object))
    assert "never unpickled" in resview.refuses("a.npy")
    np.savez("a.npz", objects=np.array([None]), good=np.arange(3))
    assert 'array "objects"' in resview.refuses("a.npz")
    resview.load("a.npz", "--columns", "good")
    assert_same(np.load(resview.export("out.npy")), np.arange(3))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_as_named_arrays_and_as_columns(resview: Command, save: Any) -> None:
    arrays = {"x": np.asfortranarray(random(">f4", 6, 4)), "y": random("i8", 6)}
    save("a.npz", scale=np.float64(0.5), **arrays)
    resview.load("a.npz")
    found = load_file(resview.export("out.safetensors"))
    for name, expected in {"scale": np.array(0.5), **arrays}.items():
        assert_same(found[name], expected)
    resview.load("a.npz", "--as-columns", "--columns", "x,y")
    assert resview.types() == {"x": "f32[4]", "y": "i64"}
    assert resview.column("y") == arrays["y"].tolist()


def test_a_name_in_an_archive_is_never_a_path(resview: Command) -> None:
    np.save("a.npy", np.arange(3))
    Path("inner").mkdir()
    with zipfile.ZipFile("a.npz", "w") as archive:
        archive.writestr("../escaped.npy", Path("a.npy").read_bytes())
    resview.run("import", "a.npz", "-o", "inner/out.resv")
    assert json.loads(resview.run("info", "inner/out.resv", "--json"))["arrays"][0]["name"] == "../escaped"
    assert sorted(str(path) for path in Path().rglob("*")) == ["a.npy", "a.npz", "inner", "inner/out.resv"]


def test_a_flipped_bit_in_an_archive_is_found(resview: Command) -> None:
    np.savez("a.npz", x=np.zeros(1000))
    data = bytearray(Path("a.npz").read_bytes())
    data[4000] ^= 1
    Path("a.npz").write_bytes(data)
    assert "checksum" in resview.refuses("a.npz")


def test_files_side_by_side_and_casts(resview: Command) -> None:
    np.save("x.npy", np.array([[0.1, 2], [3, 4]]))
    np.save("y.npy", np.array([7, 65536]))
    assert "row 1" in resview.refuses("x.npy", "y.npy", "--as-columns", "--cast", "y=u16")
    assert "y.npy" in resview.refuses("x.npy", "y.npy")
    resview.load("x.npy", "y.npy", "--as-columns", "--cast", "x=f32,y=u32", "--rename", "y=label")
    assert resview.types() == {"x": "f32[2]", "label": "u32"}
    assert resview.rows() == [{"x": [0.1, 2], "label": 7}, {"x": [3, 4], "label": 65536}]


def test_safetensors_round_trip(resview: Command) -> None:
    tensors = {dtype: random(dtype, 3, 5) for dtype in NUMBERS[:-1]}
    tensors |= {"scalar": random("f4"), "empty": random("i8", 0, 2), "large": random("f4", 1100, 1000)}
    tensors["brain"] = np.array([1.5, -3e38], ml_dtypes.bfloat16)
    tensors["eighth"] = np.array([448, 0.001953125], ml_dtypes.float8_e4m3fn)
    save_file(tensors, "a.safetensors", {"format": "pt"})
    resview.load("a.safetensors")
    exported = resview.export("out.safetensors")
    assert dict(safetensors.deserialize(exported.read_bytes())) == dict(
        safetensors.deserialize(Path("a.safetensors").read_bytes())
    )
    assert safetensors.safe_open(exported, "numpy").metadata() == {"format": "pt"}
    for name in ["brain", "eighth"]:
        assert_same(np.load(resview.export("out.npy", "--columns", name)), tensors[name].astype("f4"))
    assert "--columns" in resview.fails("export", "out.resv", "-o", "all.npy")


def test_ragged_and_missing_values_leave_whole_or_not_at_all(resview: Command) -> None:
    Path("a.jsonl").write_text('{"t": [1, 2], "n": 1, "e": [1.0, 2.0]}\n{"t": [3], "n": null, "e": [3.0, null]}\n')
    resview.load("a.jsonl")
    found = {name: tensor.tolist() for name, tensor in load_file(resview.export("out.safetensors")).items()}
    assert (found["t.values"], found["t.offsets"]) == ([1, 2, 3], [0, 2, 3])
    assert (found["n"], found["n.valid"], found["e.valid1"]) == ([1, 0], [True, False], [True, True, True, False])
    assert "lists of 2 and of 1" in resview.fails("export", "out.resv", "-o", "t.npy", "--columns", "t")
    assert "missing value" in resview.fails("export", "out.resv", "-o", "n.npy", "--columns", "n")
    np.testing.assert_array_equal(np.load(resview.export("e.npy", "--columns", "e")), [[1, 2], [3, np.nan]])
