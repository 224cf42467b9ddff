"""Filtering."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import as_array, borrowed, is_plain, on_host, staged
from ._dataset import Dataset
from ._dtypes import tag_of
from ._native import DeviceArray
from ._rows import checked, naming, native_column


def copy_if(values: Any, mask: Any) -> Any:
    """Copies of the rows whose flag in `mask` is true, in their order.

    `values` is an array, filtered along its first dimension, a `Ragged`, or a dict of them. An array on a GPU is
    filtered there, and gives a `DeviceArray`; any other gives a NumPy array.
    """
    if is_plain(values) and is_plain(mask) and mask.dtype.kind == "b" and values.size:
        # The checks below take longer than filtering some ten thousand items.
        quickly = _native.filter_buffer(values, tag_of(values.dtype), mask)
        if quickly is not None:
            return quickly
    if isinstance(values, Dataset):
        raise TypeError("copy_if filters a batch, such as ds[:]; for a dataset, call take(np.flatnonzero(mask))")
    flags = as_array(mask)
    if isinstance(flags, np.ndarray):
        flags = np.ma.filled(flags.astype(bool) if flags.shape == (0,) else flags, False)
    if flags.dtype != bool or len(flags.shape) != 1:
        raise TypeError(f"the mask must be one boolean for each row, not {flags.dtype}{list(flags.shape)}")
    if not isinstance(values, Mapping):
        return _filtered(values, flags)
    kept = {}
    for name, column in values.items():
        with naming("column", name):
            kept[name] = _filtered(column, flags)
    return kept


def _filtered(values: Any, flags: Any) -> Any:
    if hasattr(values, "__dlpack__") and not hasattr(values, "__arrow_c_array__"):
        on_device = values.__dlpack_device__()[0] == 2 if not isinstance(values, np.ndarray) else False
        values = as_array(values)
        if on_device and not isinstance(values, DeviceArray):
            raise ValueError("an array on a GPU must be contiguous")
    if isinstance(values, DeviceArray):
        _check_lengths(len(values), len(flags))
        return _native.filter_on_device(values, flags if isinstance(flags, DeviceArray) else staged(flags))
    column = checked(values)
    if isinstance(column, np.ndarray) and column.dtype.kind not in "Mm":
        return _filtered_array(np.asarray(column), on_host(flags))
    _check_lengths(len(column), len(flags))
    return _native.filter_column(native_column(column, 0, len(flags)), borrowed(on_host(flags)))


def _filtered_array(values: NDArray[Any], flags: NDArray[np.bool_]) -> NDArray[Any]:
    _check_lengths(len(values), len(flags))
    return _native.filter_array(borrowed(values), borrowed(flags))


def _check_lengths(rows: int, flags: int) -> None:
    if rows != flags:
        raise ValueError(f"a mask of {flags} flags does not fit {rows} rows")
