"""NumPy's dtypes and the format's type tags."""

import datetime
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native

_STRUCT_TAG = 0x8000

_NAME_BY_TAG = {
    1: "uint8", 2: "uint16", 3: "uint32", 4: "uint64", 5: "int8", 6: "int16", 7: "int32", 8: "int64",
    9: "float16", 10: "bfloat16", 11: "float32", 12: "float64", 13: "float8_e4m3fn", 14: "float8_e5m2",
    15: "complex64", 16: "complex128", 17: "bool",
}  # fmt: skip

# Without ml_dtypes, the types that NumPy lacks are records of one field: they can be stored again, and cannot be
# mistaken for numbers.
_OPAQUE = {
    name: np.dtype([(name, bits)])
    for name, bits in [("bfloat16", "<u2"), ("float8_e4m3fn", "u1"), ("float8_e5m2", "u1")]
}

_TAG_BY_NAME = {name: tag for tag, name in _NAME_BY_TAG.items()}
_TAG_BY_DTYPE: dict[np.dtype[Any], int] = {
    _OPAQUE.get(name) or np.dtype(name): tag for tag, name in _NAME_BY_TAG.items()
}


@cache
def dtype_by_tag(tag: int) -> np.dtype[Any]:
    name = _NAME_BY_TAG.get(tag) or f"V{tag & ~_STRUCT_TAG}"
    return _small_float(name) if name in _OPAQUE else np.dtype(name)


def _small_float(name: str) -> np.dtype[Any]:
    try:
        import ml_dtypes
    except ImportError:
        return _OPAQUE[name]
    scalar: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(scalar)


def tag_of(dtype: np.dtype[Any]) -> int:
    """The tag of a dtype in either byte order."""
    if tag := _TAG_BY_DTYPE.get(dtype) or _TAG_BY_NAME.get(dtype.name):
        return tag
    if dtype.names is not None:
        raise TypeError(f"records of {dtype} would lose their field names; store each field by itself")
    if dtype.type is np.void and 0 < dtype.itemsize < _STRUCT_TAG:
        return _STRUCT_TAG | dtype.itemsize
    if dtype.kind in "SUTMmO":
        raise TypeError(f"an array of {dtype} cannot be stored here; strings, times and lists go in columns of rows")
    raise TypeError(f"resview has no element type for {dtype}")


def tag_named(dtype: Any) -> int:
    """The tag of a NumPy or PyTorch dtype, or of a name such as "float32" or "bf16"."""
    if isinstance(dtype, str):
        if dtype in ("i8", "u8"):
            kind = "int" if dtype == "i8" else "uint"
            raise ValueError(f'{dtype!r} is 8 bits in a schema but 8 bytes to NumPy; write "{kind}8" or "{kind}64"')
        with suppress(ValueError):
            return _native.parse_dtype(dtype)
    if type(dtype).__module__ == "torch":
        return _native.parse_dtype(str(dtype).removeprefix("torch."))
    return tag_of(np.dtype(dtype))


def categories_named(dtype: Any) -> tuple[list[str] | None, bool] | None:
    """The names, if given, and whether they are ordered, for "category", a list of names or pandas' dtype."""
    if isinstance(dtype, list | tuple):
        return list(map(str, dtype)), False
    if type(dtype).__name__ == "CategoricalDtype":
        return None if dtype.categories is None else list(map(str, dtype.categories)), bool(dtype.ordered)
    return (None, False) if isinstance(dtype, str) and dtype == "category" else None


def time_type_named(dtype: Any) -> str | None:
    """The name of a type of dates or times: a NumPy or pandas dtype, a class of `datetime`, or such a name."""
    if isinstance(dtype, type):
        return {datetime.date: "date", datetime.time: "time"}.get(dtype) or (
            "timestamp" if issubclass(dtype, datetime.datetime | np.datetime64) else None
        )
    name = str(dtype)
    if name.lstrip("<=").startswith("M8"):
        return np.dtype(name).name
    return name if name.startswith(("date", "time")) and not name.startswith("timedelta") else None


def exact_array(value: Any) -> NDArray[Any]:
    """As `np.asarray`, which would round integers that fit no one type, and wrap times of mixed units."""
    array = np.asarray(value)
    if isinstance(value, list | tuple) and array.dtype.kind == "f" and (np.abs(array) >= 2.0**53).any():
        for item in np.array(value, object).flat:
            if isinstance(item, int | np.integer) and float(item) != int(item):
                raise ValueError(f"the integer {item} would be rounded, since its list fits no integer type")
    if isinstance(value, list | tuple) and array.dtype.kind in "Mm":
        units = {item.dtype for item in value if isinstance(item, np.generic | np.ndarray) and not np.isnat(item).all()}
        if len(units) > 1:
            raise ValueError(f"the times differ in their units: {', '.join(sorted(map(str, units)))}")
    return array
