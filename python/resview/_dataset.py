"""Reading datasets."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, Unpack

import numpy as np

from . import _native
from ._arrays import position, staged_indices
from ._dtypes import dtype_by_tag
from ._errors import replaced_since_pickled
from ._loader import Loader
from ._loader_options import LoaderOptions
from ._named import Arrays
from ._options import DEFAULT_BUDGET, IoMode, Path, absolute, count, names

Batch = dict[str, Any]

_COLUMNS_IN_REPR = 20


@dataclass(frozen=True, repr=False)
class Field:
    """One column's name and type."""

    __module__ = "resview"

    name: str
    type: str
    """The type in words, such as `f32[28, 28]`, `list<u16>` or `text?`, where `?` allows missing values."""
    dtype: np.dtype[Any]
    """The stored element type."""
    shape: tuple[int, ...]
    """The shape of one row, or of one item of a ragged row."""
    ragged_depth: int
    """The number of ragged levels. Text has one."""
    nullable: bool
    metadata: dict[str, str]
    categories: tuple[str, ...] | None = None
    """For a column of categories, the name of each code."""
    ordered: bool = False
    """Whether the categories rise in rank."""
    zone: str | None = None
    """For a column of instants, the time zone to show them in."""

    def __repr__(self) -> str:
        return f"{self.name if self.name.isprintable() else repr(self.name)}: {self.type}"


class Dataset:
    """A snapshot of a dataset, which `resview.open` makes. Threads may share it, and it pickles by path.

    Rows come as a dict from column name to a NumPy array or a `Ragged`. No byte is returned before its checksum has
    been verified, and arrays stay valid after the dataset is closed or collected.
    """

    __module__ = "resview"

    def __init__(self, path: Path, *, io: IoMode = "auto", checksums: bool = True) -> None:
        path = absolute(path)
        self._adopt(_native.Dataset(path, io, checksums), (path, io, checksums))

    def _adopt(self, native: _native.Dataset, how: tuple[str, IoMode, bool], columns: list[str] | None = None) -> Self:
        self._open: _native.Dataset | None = native
        self._how, self._selected = how, columns
        return self

    @classmethod
    def _over(cls, native: _native.Dataset, how: tuple[str, IoMode, bool], columns: list[str] | None = None) -> Self:
        return cls.__new__(cls)._adopt(native, how, columns)

    def _clone(self) -> "Dataset":
        return Dataset._over(self._handle, self._how, self._selected)

    @property
    def _handle(self) -> _native.Dataset:
        if (native := self._open) is None:
            raise ValueError(f"{self.path}: the dataset is closed")
        return native

    @property
    def path(self) -> str:
        """The absolute path."""
        return self._how[0]

    @property
    def id(self) -> str:
        """A fingerprint of all that is stored, as 32 hexadecimal digits."""
        return self._handle.id

    @property
    def nbytes(self) -> int:
        """The size of the files."""
        return self._handle.stored_bytes

    @cached_property
    def schema(self) -> dict[str, Field]:
        """The columns by name, in order."""
        return {
            name: Field(name, words, dtype_by_tag(tag), tuple(shape), depth, nullable, metadata, *_parts(meaning))
            for name, words, tag, shape, depth, nullable, metadata, meaning in self._handle.fields()
        }

    @property
    def columns(self) -> list[str]:
        """The names of the columns, in order."""
        return list(self.schema)

    @property
    def metadata(self) -> dict[str, str]:
        """The dataset's own metadata."""
        return self._handle.metadata()

    @property
    def arrays(self) -> Arrays:
        """The named arrays, as `resview.load` gives them."""
        return Arrays(self.path, self._how[1], None, self._how[2], self._handle)

    def select(self, columns: str | Iterable[str]) -> "Dataset":
        """The same dataset with only these columns, in this order. Reads from it touch no other column."""
        columns = names(columns)
        return Dataset._over(self._handle.select(columns), self._how, columns)

    def __len__(self) -> int:
        return self._handle.rows

    def __contains__(self, column: object) -> bool:
        """Whether there is a column of this name."""
        return column in self.schema

    def __getitem__(self, key: Any) -> Any:
        """`ds[a:b]` is a run of rows, in arrays of the caller's own; with `io="mmap"`, in read-only views.

        `ds[i]` is one row, `ds[indices]` is `take(indices)`, and `ds["name"]` is a whole column.
        """
        if isinstance(key, str):
            return self.select(key)[:][key]
        if isinstance(key, slice):
            start, stop, step = key.indices(len(self))
            return self._handle.read(start, max(start, stop)) if step == 1 else self.take(np.arange(start, stop, step))
        if hasattr(key, "__index__") and getattr(key, "ndim", 0) == 0:
            return self.__getitems__([position(key, len(self))])[0]
        if isinstance(key, list) and key and isinstance(key[0], str):
            raise TypeError(f"to choose columns, call select({key!r})")
        if isinstance(key, tuple):
            raise TypeError('a dataset has one index; for rows of a column, write ds[a:b]["name"]')
        return self.take(key)

    def __getitems__(self, indices: Sequence[int]) -> list[Batch]:
        """Single rows in one read, for PyTorch's `DataLoader`."""
        return _split(self.take(indices))

    def __iter__(self) -> Iterator[Batch]:
        """Single rows, in order. Batches from `scan` or `loader` are far faster."""
        for page in self.scan():
            yield from _split(page)

    def take(self, indices: Any) -> Batch:
        """Writable copies of the rows at these indices, which may be negative. It suits data in the page cache."""
        return self._handle.take(staged_indices(indices, len(self)))

    def scan(self, start: int = 0, stop: int | None = None, *, memory_budget: int = DEFAULT_BUDGET) -> "Scan":
        """The rows `start:stop` in order, a page at a time, read ahead and verified by threads within a budget."""
        start, stop, _ = slice(start, stop).indices(len(self))
        return Scan(self._handle, start, max(start, stop), count("memory_budget", memory_budget))

    def loader(self, batch_size: int = 256, **options: Unpack[LoaderOptions]) -> Loader:
        """Shuffled batches, epoch after epoch. `help(resview.Loader)` lists the options."""
        return Loader(self, batch_size, **options)

    def verify(self) -> None:
        """Checks every stored byte. Raises `ChecksumError` or `FormatError` with the place of any damage."""
        self._handle.verify()

    def close(self) -> None:
        """Lets go of the files, once the arrays and loaders that came from them are gone too."""
        self._open = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.scan().__arrow_c_stream__(requested_schema)

    def __reduce__(self) -> tuple[Any, ...]:
        return reopen, (self._how, self.id, self._selected)

    def __repr__(self) -> str:
        if self._open is None:
            return f"<resview.Dataset {self.path!r}, closed>"
        fields = list(map(repr, self.schema.values()))
        if len(fields) > _COLUMNS_IN_REPR:
            fields[_COLUMNS_IN_REPR:] = [f"and {len(fields) - _COLUMNS_IN_REPR:,} more"]
        return f"<resview.Dataset {self.path!r}: {len(self):,} rows of {{{', '.join(fields)}}}>"


class Scan:
    """A run of rows from `Dataset.scan`. Iterate over it for batches, or give it to an Arrow consumer."""

    __module__ = "resview"

    def __init__(self, native: _native.Dataset, start: int, stop: int, memory_budget: int) -> None:
        self._handle, self._arguments = native, (start, stop, memory_budget)

    def __iter__(self) -> Iterator[Batch]:
        return self._handle.scan(*self._arguments)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._handle.arrow_stream(*self._arguments)


def open(path: Path, io: IoMode = "auto", *, checksums: bool = True) -> Dataset:
    """Opens a dataset file or directory. The cost does not grow with the size of a file.

    By default you get verified memory of your own, and a file that changes gives its old values or an error. With
    `io="mmap"` you get read-only views of the file, which must then not be edited while you hold them. "read" and
    "direct" only read, through the page cache or past it. With `checksums=False`, damage shows as wrong values.
    """
    return Dataset(path, io=io, checksums=checksums)


def reopen(how: tuple[str, IoMode, bool], content_id: str, columns: list[str] | None) -> Dataset:
    dataset = open(how[0], how[1], checksums=how[2])
    if dataset.id != content_id:
        raise replaced_since_pickled(dataset.path)
    return dataset if columns is None else dataset.select(columns)


def _parts(meaning: _native.Meaning | None) -> tuple[tuple[str, ...] | None, bool, str | None]:
    return (None, False, None) if meaning is None else (meaning.categories, meaning.ordered, meaning.zone)


def _split(batch: Batch) -> list[Batch]:
    columns = [
        [None if missing.any() else row for row, missing in zip(column.data, np.asarray(column.mask), strict=True)]
        if isinstance(column, np.ma.MaskedArray)
        else column
        for column in batch.values()
    ]
    return [dict(zip(batch, row, strict=True)) for row in zip(*columns, strict=True)]
