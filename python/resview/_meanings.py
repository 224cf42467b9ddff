"""NumPy arrays that remember what NumPy has no dtype for: the names of categories, and time zones.

Only picking rows, copying and pickling pass that on. Whatever computes new values gives bare ones.
"""

from collections.abc import Iterator
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from ._native import Meaning


class _Remembering(np.ndarray[Any, Any]):
    # A slot, because a masked array hands the entries of a `__dict__` on to the results of arithmetic.
    __slots__ = ("_meaning",)

    _meaning: Meaning

    @property
    def categories(self) -> tuple[str, ...] | None:
        """The name for each code."""
        meaning = meaning_of(self)
        return meaning and meaning.categories

    @property
    def zone(self) -> str | None:
        """The time zone to show these instants in. The values are UTC."""
        meaning = meaning_of(self)
        return meaning and meaning.zone

    def __getitem__(self, key: Any) -> Any:
        picked = bare(self)[key]
        is_rows = isinstance(picked, np.ndarray) and picked is not np.ma.masked
        return remembering(picked, meaning_of(self)) if is_rows else picked

    def __iter__(self) -> Iterator[Any]:
        return iter(bare(self))

    def copy(self, order: Any = "C") -> Any:
        return remembering(bare(self).copy(order), meaning_of(self))

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: Any = None) -> Any:
        return self.copy()

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return remembering, (bare(self), meaning_of(self))

    def __repr__(self) -> str:
        return repr(bare(self))


class _Array(_Remembering):
    __slots__ = ()

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
        return array[()] if return_scalar else np.asarray(array)


class _MaskedArray(_Remembering, np.ma.MaskedArray[Any, Any]):
    pass


def remembering(values: NDArray[Any], meaning: Meaning | None) -> NDArray[Any]:
    if meaning is None:
        return values
    view = values.view(_MaskedArray if isinstance(values, np.ma.MaskedArray) else _Array)
    view._meaning = meaning
    return view


def meaning_of(values: Any) -> Meaning | None:
    return getattr(values, "_meaning", None) if isinstance(values, _Remembering) else None


def bare(values: NDArray[Any]) -> NDArray[Any]:
    return values.view(np.ma.MaskedArray) if isinstance(values, np.ma.MaskedArray) else np.asarray(values)
