"""Moving the arrays in a transform's result to a device."""

import copy
import dataclasses
from collections.abc import Callable, MutableMapping
from typing import Any

import numpy as np

from . import _native
from ._arrays import as_array, borrowed
from ._columns import Ragged, masked_of


def map_leaves(value: Any, function: Callable[[Any], Any]) -> Any:
    """A copy of nested dicts, lists, tuples, dataclasses and columns, with `function` applied to all else."""
    if isinstance(value, np.ma.MaskedArray):
        value = masked_of(value)
    if isinstance(value, Ragged):
        return value._over(*(map_leaves(part, function) for part in (value.values, value.offsets, value.valid)))
    if isinstance(value, MutableMapping):
        mapping = copy.copy(value)
        mapping.update({key: map_leaves(item, function) for key, item in value.items()})
        return mapping
    if isinstance(value, list | tuple):
        items = [map_leaves(item, function) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        instance = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(instance, field.name, map_leaves(getattr(value, field.name), function))
        return instance
    return function(value)


def is_array(value: Any) -> bool:
    """Whether a device can hold it, as it cannot an array of strings or objects."""
    return value.dtype.kind not in "OSTU" if isinstance(value, np.ndarray) else hasattr(value, "__dlpack__")


def upload(value: Any, ordinal: int) -> Any:
    """An array as a `DeviceArray`, and anything else as it is."""
    array = as_array(value) if is_array(value) else value
    if not (isinstance(array, np.ndarray) and is_array(array)):
        return array
    if array.dtype.kind in "mM":
        array = array.astype(np.int64)
    return _native.upload(borrowed(array), ordinal)
