"""Columns that are more than one array: ragged rows, strings, sparse indices and missing values."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import borrowed, is_plain, position
from ._dtypes import exact_array
from ._meanings import remembering
from ._tensors import as_tensor

_STRINGS_IN_REPR = 6
_LETTERS_IN_REPR = 40


# Not frozen: Lightning sets the fields of a dataclass to change their precision.
@dataclass(eq=False)
class Masked:
    """Values that may be missing, as tensors or device arrays. NumPy columns use `numpy.ma.MaskedArray` instead."""

    __module__ = "resview"

    values: Any
    """A missing value is zero, or NaN for floats."""
    valid: Any
    """One flag for each entry of the first dimension: true if it is present."""

    def tolist(self) -> list[Any]:
        """The values, with `None` for those that are missing."""
        return [value if flag else None for value, flag in zip(self.values.tolist(), self.valid.tolist(), strict=True)]

    def to(self, *args: Any, **kwargs: Any) -> "Masked":
        """As `torch.Tensor.to`. A dtype applies to the values alone."""
        values = _moved(self.values, args, kwargs)
        return Masked(values, _beside(values, self.valid, kwargs))

    def __len__(self) -> int:
        return len(self.valid)

    def __getitem__(self, key: Any) -> Any:
        """One value, which is `None` if it is missing, or the rows of a slice, indices or a mask."""
        values, valid = self.values[key], self.valid[key]
        return Masked(values, valid) if valid.ndim else values if valid else None


class Ragged:
    """Rows of different lengths: row `i` is `values[offsets[i]:offsets[i + 1]]`.

    `values` is an array of any shape, or another `Ragged`. `offsets` has one entry more than there are rows; when read
    from a dataset it is `int64` and starts at 0. `valid`, if not `None`, is false for the rows that are missing.
    """

    __module__ = "resview"
    __slots__ = ("offsets", "valid", "values")

    def __init__(self, values: Any, offsets: Any, valid: Any = None) -> None:
        self.values: Any = exact_array(values) if isinstance(values, list) and _are_numbers(values) else values
        self.offsets: Any = np.asarray(offsets) if isinstance(offsets, list | tuple | range) else offsets
        self.valid: Any = valid

    @property
    def lengths(self) -> Any:
        """The length of each row."""
        return self.offsets[1:] - self.offsets[:-1]

    def tolist(self) -> list[Any]:
        """The rows as Python lists or strings, with `None` for what is missing."""
        items, rows = self._items(), pairwise(self.offsets.tolist())
        present = [True] * len(self) if self.valid is None else list(self.valid)
        return [
            self._row(items[start:stop]) if flag else None for (start, stop), flag in zip(rows, present, strict=True)
        ]

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """As `torch.Tensor.to`, and NumPy arrays become tensors. A dtype applies to the values alone."""
        values = _moved(self.values, args, kwargs)
        return self._over(values, _beside(values, self.offsets, kwargs), _beside(values, self.valid, kwargs))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        """One row, which is `None` if it is missing; a slice, which shares the values; or rows by indices or a mask."""
        if isinstance(key, slice) and key.step in (None, 1):
            start, stop, _ = key.indices(len(self))
            return self._run(start, max(start, stop))
        if isinstance(key, slice | list) or getattr(key, "ndim", 0) > 0:
            return self._take(np.arange(len(self))[key.cpu().numpy() if hasattr(key, "cpu") else key])
        row = position(key, len(self))
        if self.valid is not None and not self.valid[row]:
            return None
        return self._row(self.values[int(self.offsets[row]) : int(self.offsets[row + 1])])

    def __repr__(self) -> str:
        values = self.values
        inner = f"{values.dtype}{list(values.shape)}" if hasattr(values, "dtype") else type(values).__name__
        return f"<resview.{type(self).__name__}: {len(self)} rows over {inner}>"

    def _run(self, start: int, stop: int) -> Self:
        offsets = self.offsets[start : stop + 1]
        valid = None if self.valid is None else self.valid[start:stop]
        return self._over(self.values[int(offsets[0]) : int(offsets[-1])], offsets - offsets[0], valid)

    def _take(self, rows: NDArray[np.intp]) -> Self:
        is_tensor = hasattr(self.offsets, "new_tensor")
        offsets = np.asarray(self.offsets.cpu() if is_tensor else self.offsets, np.int64).view(np.uint64)
        # Values of any other kind are asked for their items by number, so that they keep their type and device.
        count = len(self.values)
        is_gathered = is_plain(self.values) and self.values.flags.c_contiguous
        items = self.values if is_gathered else np.arange(count, dtype=np.min_scalar_type(count))
        lists = _native.Column(borrowed(items)).nest(borrowed(offsets))
        taken = _native.take_rows(lists, borrowed(rows))
        values = taken.values if is_gathered else self.values[taken.values.astype(np.intp)]
        valid = None if self.valid is None else self.valid[rows]
        return self._over(values, self.offsets.new_tensor(taken.offsets) if is_tensor else taken.offsets, valid)

    def _over(self, values: Any, offsets: Any, valid: Any) -> Self:
        other = copy.copy(self)
        other.values, other.offsets, other.valid = values, offsets, valid
        return other

    def _items(self) -> Any:
        return self.values if isinstance(self.values, list) else self.values.tolist()

    def _row(self, items: Any) -> Any:
        return items


class _Strings(Ragged):
    __slots__ = ()

    def __eq__(self, other: object) -> Any:
        """With a string, a flag for each row, as in NumPy."""
        if not isinstance(other, str | bytes):
            return NotImplemented
        return np.array([row == other for row in self.tolist()], bool)

    def __ne__(self, other: object) -> Any:
        return ~(self == other) if isinstance(other, str | bytes) else NotImplemented

    def __repr__(self) -> str:
        try:
            rows = [self[row] for row in range(min(len(self), _STRINGS_IN_REPR))]
        except (TypeError, ValueError):
            # The bytes are on a device, or are no UTF-8.
            return super().__repr__()
        shown = [repr(row and row[:_LETTERS_IN_REPR]) + "..." * (len(row or "") > _LETTERS_IN_REPR) for row in rows]
        shown += ["..."] * (len(self) > len(rows))
        return f"<resview.{type(self).__name__}: {len(self)} rows [{', '.join(shown)}]>"

    def _items(self) -> Any:
        return _host_array(self.values).data


class Binary(_Strings):
    """Byte strings. `values` holds them end to end as `uint8`, and a row is `bytes`."""

    __module__ = "resview"
    __slots__ = ()

    def _row(self, items: Any) -> Any:
        return _host_array(items).tobytes()


class Text(_Strings):
    """Strings. `values` holds their UTF-8 end to end as `uint8`, and a row is a `str`."""

    __module__ = "resview"
    __slots__ = ()

    def _row(self, items: Any) -> Any:
        return str(items if isinstance(items, memoryview) else _host_array(items).data, "utf-8")


class SparseIndices(Ragged):
    """The column indices, from 0, of each row of a sparse matrix with `width` columns."""

    __module__ = "resview"
    __slots__ = ("width",)

    def __init__(self, values: Any, offsets: Any, valid: Any = None, *, width: int) -> None:
        super().__init__(values, offsets, valid)
        self.width = width

    def to_csr(self, values: Ragged) -> Any:
        """The `scipy.sparse.csr_array` that has these indices and the given column of values."""
        from scipy.sparse import csr_array

        if not np.array_equal(self.offsets, values.offsets):
            raise ValueError("the rows of the indices and of the values differ in length")
        # SciPy sorts a matrix in place, which must not reorder the columns that it was made of.
        parts = np.array(values.values), np.array(self.values), np.array(self.offsets)
        matrix = csr_array(parts, shape=(len(self), self.width))
        # Its C code trusts the indices.
        matrix.check_format(full_check=True)
        return matrix


def masked_of(array: np.ma.MaskedArray[Any, Any]) -> Masked:
    """A masked array in the form that tensors and device arrays have."""
    return Masked(array.data, ~np.ma.getmaskarray(array).any(axis=tuple(range(1, array.ndim))))


def _moved(values: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if isinstance(values, np.ma.MaskedArray):
        values = masked_of(values)
    return (values if isinstance(values, Ragged | Masked) else as_tensor(values)).to(*args, **kwargs)


def _beside(values: Any, array: Any, kwargs: dict[str, Any]) -> Any:
    """Offsets or flags, on the device of their values."""
    while isinstance(values, Ragged | Masked):
        values = values.values
    return None if array is None else as_tensor(array).to(values.device, non_blocking=kwargs.get("non_blocking", False))


def _host_array(values: Any) -> NDArray[Any]:
    return np.asarray(values.cpu() if hasattr(values, "cpu") else values)


def _are_numbers(items: list[Any]) -> bool:
    return all(isinstance(item, int | float | np.number) for item in items)


def assemble(
    values: Any, offsets: list[Any], masks: list[Any], meaning: tuple[str, Any], extra: _native.Meaning | None
) -> Any:
    """A column from its buffers. Levels come outermost first, and the last mask is that of the values."""
    kind, detail = meaning
    present = masks.pop()
    if isinstance(values, np.ndarray):
        if kind in ("datetime64", "timedelta64"):
            values = values.astype(np.int64, copy=False).view(f"{kind}[{detail}]")
        if present is not None:
            missing = np.empty(values.shape, bool)
            missing.T[...] = ~present
            values = np.ma.MaskedArray(values, missing)
        values = remembering(values, extra)
    elif present is not None:
        values = Masked(values, present)
    if kind == "text":
        values = Text(values, offsets.pop(), masks.pop())
    elif kind == "bytes" and offsets and present is None and len(values.shape) == 1:
        values = Binary(values, offsets.pop(), masks.pop())
    elif kind == "sparse":
        values = SparseIndices(values, offsets.pop(), masks.pop(), width=detail)
    while offsets:
        values = Ragged(values, offsets.pop(), masks.pop())
    return values
