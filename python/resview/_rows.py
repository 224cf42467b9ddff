"""Whatever a user calls rows, checked and turned into the crate's columns."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native, _times
from ._arrays import PIECE_BYTES, on_host, staged
from ._columns import Binary, Masked, Ragged, SparseIndices, Text
from ._dtypes import exact_array, tag_of
from ._errors import LimitError
from ._meanings import bare, meaning_of
from ._native import Column, Meaning

# The writer's own limit, which it would reach only once every column had been converted.
_MAX_COLUMNS = 1 << 20

_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class _Meant:
    """Codes with their names, or instants with their zone."""

    values: "Checked"
    meaning: Meaning

    def __len__(self) -> int:
        return len(self.values)


# A column that `checked` has passed. Each can be cut into pieces.
Checked = NDArray[Any] | Masked | Ragged | _Meant | Column


@contextmanager
def naming(what: str, name: object) -> Iterator[None]:
    """Checks a name, and adds it to the errors about its data."""
    if not isinstance(name, str):
        raise TypeError(f"a name must be a string, not {name!r}")
    try:
        yield
    except (TypeError, ValueError) as error:
        if type(error) not in (TypeError, ValueError):
            error.add_note(f"in {what} {name!r}")
            raise
        raise type(error)(f"{what} {name!r}: {error}") from None


def is_sparse(value: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return bool(sparse and sparse.issparse(value))


def has_gaps_or_levels(value: Any) -> bool:
    """Whether a plain array of it would lose its missing values or its row lengths."""
    if _is_arrow(value):
        return type(_native.column_from_arrow(value).empty()) is not np.ndarray
    return isinstance(value, Masked | Ragged) or (isinstance(value, np.ma.MaskedArray) and bool(np.ma.is_masked(value)))


def is_untyped(dataset: _native.Dataset, name: str) -> bool:
    """Whether a stored column is `f64` only for want of a value."""

    def values(column: Any) -> Any:
        return values(column.values) if isinstance(column, Ragged) else column

    column = dataset.select([name])
    _, _, tag, shape, depth, nullable, *_ = column.fields()[0]
    if shape or tag != tag_of(np.dtype("f8")) or not (nullable or depth) or not dataset.rows:
        return False
    # The first row mostly settles it.
    ends = chain([0], range(1, dataset.rows, _ROWS_AT_ONCE), [dataset.rows])
    return not any(np.ma.count(values(column.read(start, stop)[name])) for start, stop in pairwise(ends))


def sparse_columns(matrix: Any, prefix: str = "") -> dict[str, Ragged]:
    if matrix.ndim != 2:
        raise ValueError(f"a sparse matrix has 2 dimensions, not {matrix.ndim}")
    matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    # SciPy picks the index type by the number of entries, which differs from batch to batch.
    width = matrix.shape[1]
    indices = matrix.indices.astype(np.uint32 if width <= 2**32 else np.uint64)
    return {
        f"{prefix}indices": SparseIndices(indices, matrix.indptr, width=width),
        f"{prefix}values": Ragged(matrix.data, matrix.indptr),
    }


def checked_columns(rows: Mapping[str, Any], empty: Mapping[str, Any]) -> dict[str, Checked]:
    """Columns of one length. `empty` holds the dataset's columns, with no rows, if they are known."""
    if len(rows) > _MAX_COLUMNS:
        raise LimitError(f"a dataset has at most {_MAX_COLUMNS} columns")
    columns: dict[str, Checked] = {}
    for name, value in rows.items():
        with naming("column", name):
            parts = sparse_columns(value, f"{name}.") if is_sparse(value) else {name: value}
            if clashes := columns.keys() & parts.keys():
                raise ValueError(f"the name {min(clashes)!r} is used twice")
            columns |= {part: checked(value, empty.get(part)) for part, value in parts.items()}
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the columns differ in their number of rows: {lengths}")
    return columns


def pieces(columns: Mapping[str, Checked]) -> Iterator[list[tuple[str, Column]]]:
    """Copies of the rows, a few megabytes at a time. There is a piece even of no rows, since it gives the schema."""
    rows = max(map(len, columns.values()), default=0)
    step = max(1, PIECE_BYTES * rows // max(1, sum(map(_nbytes, columns.values()))))
    for start in range(0, max(rows, 1), step):
        piece = []
        for name, column in columns.items():
            with naming("column", name):
                piece.append((name, native_column(column, start, min(start + step, rows))))
        yield piece


def checked(value: Any, like: Any = None) -> Checked:
    """One column. Python lists have no dtype of their own, and take that of `like`."""
    if isinstance(value, Ragged):
        return _checked_ragged(value, like)
    if isinstance(value, Masked):
        values = checked(value.values)
        return Masked(values, _checked_mask(value.valid, len(values)))
    if isinstance(value, list | tuple):
        return _from_list(list(value), like)
    if meaning := meaning_of(value):
        return _Meant(checked(bare(value)), meaning)
    value = _as_series(value)
    if _is_arrow(value):
        return _native.column_from_arrow(value)
    array = on_host(value)
    if array.ndim == 0:
        raise TypeError(f"a column is an array or a list with an entry for each row, not one {type(value).__name__}")
    if array.dtype.kind in "SUTO":
        return _from_list(array.tolist(), like)
    if isinstance(array, np.ma.MaskedArray):
        return _from_masked(array)
    array = np.asarray(array)
    if array.dtype.kind not in "Mm":
        tag_of(array.dtype)
    elif np.isnat(array).any():
        return _from_masked(np.ma.MaskedArray(array, np.isnat(array)))
    return array


def native_column(column: Checked, start: int, stop: int) -> Column:
    if isinstance(column, Column):
        return column.copy_rows(start, stop)
    if isinstance(column, _Meant):
        return native_column(column.values, start, stop).remembering(column.meaning)
    if isinstance(column, Masked):
        return native_column(column.values, start, stop).with_validity(staged(column.valid[start:stop]))
    if isinstance(column, np.ndarray):
        return _native_values(column[start:stop])
    offsets = column.offsets[start : stop + 1].astype(np.uint64)
    lists = native_column(column.values, int(offsets[0]), int(offsets[-1])).nest(staged(offsets - offsets[0]))
    if column.valid is not None:
        lists = lists.with_validity(staged(column.valid[start:stop]))
    if isinstance(column, SparseIndices):
        return lists.with_meaning("sparse", column.width)
    if isinstance(column, Text | Binary):
        return lists.with_meaning("text" if isinstance(column, Text) else "bytes", None)
    return lists


def _native_values(values: NDArray[Any]) -> Column:
    if values.dtype.kind not in "Mm":
        return Column(staged(values))
    unit, count = np.datetime_data(values.dtype)
    ticks = Column(staged(values.astype(np.int64)))
    return ticks.with_meaning(values.dtype.type.__name__, unit if count == 1 else f"{count}{unit}")


def _nbytes(column: Checked) -> int:
    if isinstance(column, Ragged):
        return _nbytes(column.values) + int(column.offsets.nbytes)
    return _nbytes(column.values) if isinstance(column, Masked | _Meant) else column.nbytes


def _as_series(value: Any) -> Any:
    """pandas' indexes and arrays give up their categories, zones and periods only as a series."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        return value if isinstance(value.dtype, np.dtype) else pandas.Series(value)
    return value


def _is_arrow(value: Any) -> bool:
    # A pandas Series offers the protocol only through pyarrow, which one of plain numbers does not need.
    dtype = getattr(value, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "biufcO":
        return False
    return hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")


def _checked_mask(valid: Any, rows: int) -> NDArray[np.bool_]:
    mask = on_host(valid)
    if mask.shape != (rows,) or (rows and mask.dtype != bool):
        raise ValueError(f"`valid` must be {rows} booleans, not {mask.dtype}{list(mask.shape)}")
    return mask.astype(bool, copy=False)


def _checked_ragged(ragged: Ragged, like: Any) -> Ragged:
    values, offsets = checked(ragged.values, getattr(like, "values", None)), on_host(ragged.offsets)
    if offsets.ndim != 1 or not len(offsets) or offsets.dtype.kind not in "iu":
        raise ValueError(f"offsets must be integers, one more than the rows, not {offsets.dtype}{list(offsets.shape)}")
    if len(falls := np.flatnonzero(offsets[1:] < offsets[:-1])):
        raise ValueError(f"offsets decrease from {offsets[falls[0]]} to {offsets[falls[0] + 1]} at row {falls[0]}")
    if offsets[0] < 0 or int(offsets[-1]) > len(values):
        raise ValueError(f"offsets run from {offsets[0]} to {offsets[-1]}, outside the {len(values)} values")
    if isinstance(ragged, SparseIndices) and isinstance(values, np.ndarray) and values.size:
        low, high = values.min(), values.max()
        if low < 0 or high >= ragged.width:
            raise ValueError(f"indices run from {low} to {high}, outside a width of {ragged.width}")
    return ragged._over(values, offsets, None if ragged.valid is None else _checked_mask(ragged.valid, len(ragged)))


def _from_masked(array: np.ma.MaskedArray[Any, Any]) -> Masked:
    within_row = tuple(range(1, array.ndim))
    mask = np.ma.getmaskarray(array)
    missing = np.asarray(mask.any(axis=within_row))
    if array.size and len(partly := np.flatnonzero(missing != mask.all(axis=within_row))):
        raise ValueError(f"row {partly[0]} is masked in part, but a row is missing as a whole; use NaN, or `filled`")
    values = checked(array.data) if array.dtype.kind not in "Mm" else array.data
    return Masked(values, ~missing)


def _from_list(items: list[Any], like: Any) -> Checked:
    items = [None if item is np.ma.masked else item for item in items]
    present = [item for item in items if item is not None]
    valid = None if len(present) == len(items) else np.array([item is not None for item in items])
    kinds = {_kind_of(kind) for kind in set(map(type, present))}
    if kinds == {"time"}:
        return _from_times(present, valid, like)
    if kinds == {"array"} and all(getattr(item, "ndim", 1) == 0 for item in present):
        kinds, present = {"number"}, [on_host(item)[()] for item in present]
    if len(kinds) > 1 and kinds != {"list", "array"}:
        raise TypeError(f"the rows are a mix of {' and '.join(sorted(kinds))}")
    if not items and like is None:
        raise ValueError("an empty list has no type; pass an empty array, or first write rows that have values")
    if not present and like is None:
        return Masked(np.zeros(len(items)), valid)
    kind = max(kinds) if kinds else _kind_like(like)

    if kind == "number" or (isinstance(like, np.ndarray) and like.ndim > 1):
        values = _numbers(present, like)
        if valid is None:
            return checked(values)
        zeros = np.ma.zeros if isinstance(values, np.ma.MaskedArray) else np.zeros
        filled = zeros((len(items), *values.shape[1:]), values.dtype)
        filled[valid] = values
        return Masked(checked(filled), valid)

    if kind == "text":
        present = [item.encode() for item in present]
    lengths = np.zeros(len(items) + 1, np.int64)
    lengths[1:][slice(None) if valid is None else valid] = list(map(len, present))
    offsets = np.cumsum(lengths)
    if kind in ("text", "bytes"):
        return (Text if kind == "text" else Binary)(np.frombuffer(b"".join(present), np.uint8), offsets, valid)
    inner = like.values if isinstance(like, Ragged) else None
    if kind == "array":
        return Ragged(checked(_joined([on_host(item) for item in present]), inner), offsets, valid)
    entries = [entry for item in present for entry in item]
    return Ragged(_from_list(entries, inner) if entries or inner is not None else np.zeros(0), offsets, valid)


def _from_times(present: list[Any], valid: NDArray[np.bool_] | None, like: Any) -> Checked:
    scalars, have_zones = _times.numpy_times(present)
    values = exact_array(scalars)
    if valid is not None:
        present_values, values = values, np.full(len(valid), "NaT", values.dtype)
        values[valid] = present_values
    if not have_zones:
        return checked(values)
    known = meaning_of(like)
    return _Meant(checked(values), known if known and known.zone else Meaning(None, False, "UTC"))


def _kind_of(kind: type) -> str:
    if issubclass(kind, _times.TYPES):
        return "time"
    if issubclass(kind, str):
        return "text"
    if issubclass(kind, bytes | bytearray):
        return "bytes"
    if issubclass(kind, list | tuple | range | Ragged):
        return "list"
    if issubclass(kind, int | float | complex | np.generic):
        return "number"
    if hasattr(kind, "__dlpack__"):
        return "array"
    raise TypeError(f"a row cannot be a {kind.__name__}; use numbers, strings, bytes, dates, lists or arrays")


def _kind_like(like: Any) -> str:
    if isinstance(like, Text | Binary):
        return "text" if isinstance(like, Text) else "bytes"
    return "list" if isinstance(like, Ragged) else "number"


def _numbers(items: list[Any], like: Any) -> NDArray[Any]:
    if isinstance(like, np.ndarray) and not items:
        return np.asarray(like)
    if np.ma.MaskedArray in map(type, items):
        return np.ma.stack(items)
    values = exact_array(items)
    if values.dtype.kind == "O":
        raise ValueError("an integer does not fit in 64 bits")
    if isinstance(like, np.ndarray) and like.dtype.kind in "iuf" and values.dtype.kind in "iu":
        fitted = values.astype(like.dtype)
        if len(wrong := np.flatnonzero(fitted.astype(object) != values.astype(object))):
            raise ValueError(f"{values.flat[wrong[0]]} does not fit the column's type, {like.dtype}")
        return fitted
    if isinstance(like, np.ndarray) and like.dtype.kind == values.dtype.kind == "f":
        with np.errstate(over="ignore"):
            nearest = values.astype(like.dtype)
        if len(wrong := np.flatnonzero(np.isinf(nearest) != np.isinf(values))):
            raise ValueError(f"{values.flat[wrong[0]]} does not fit the column's type, {like.dtype}")
        return nearest
    return values


def _joined(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    # `np.array([])` is float64 whatever its neighbours are.
    filled = [array for array in arrays if len(array)] or arrays[:1]
    dtypes = {array.dtype.newbyteorder("=") for array in filled if array.dtype.kind not in "SUT"}
    if len(dtypes) > 1:
        raise TypeError(f"the rows differ in dtype: {', '.join(sorted(map(str, dtypes)))}")
    masked = any(isinstance(array, np.ma.MaskedArray) for array in filled)
    joined: NDArray[Any] = (np.ma.concatenate if masked else np.concatenate)(filled)
    return joined
