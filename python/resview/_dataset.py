"""Reading datasets."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self, Unpack

import numpy as np

from . import _derived, _native
from ._arrays import position, staged_indices
from ._describe import Description, described
from ._dtypes import dtype_by_tag
from ._errors import replaced_since_pickled
from ._head import Head
from ._loader import Loader
from ._loader_options import LoaderOptions
from ._map import mapped
from ._named import Arrays
from ._nested import group, records, structs_in
from ._options import DEFAULT_BUDGET, Compression, IoMode, Path, absolute, count, names
from ._pandas import frame_of
from ._storage import Storage, StorageOptions, advice_on_secrets, beside, storage_for

Batch = dict[str, Any]

_COLUMNS_IN_REPR = 20


class _Schema(dict[str, "Field"]):
    def __repr__(self) -> str:
        return "{" + ", ".join(map(repr, self.values())) + "}"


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


class _Recipe(NamedTuple):
    step: _derived.Step
    sources: list["Dataset"]
    arguments: tuple[Any, ...]


class Dataset:
    """A snapshot of a dataset, which `resview.open` makes. Threads may share it, and it pickles by path.

    Rows come as a dict from column name to a NumPy array or a `Ragged`. No byte is returned before its checksum has
    been verified, and arrays stay valid after the dataset is closed or collected.

    `split`, `subset`, `filter`, `with_columns`, `rename`, `pack` and `resview.concat` give datasets that copy no rows.
    Those have the path, metadata and named arrays of their first source, and pickle as the steps that made them.
    """

    __module__ = "resview"

    _recipe: _Recipe | None = None
    _storage: Storage | None = None

    def __init__(
        self,
        path: Path,
        *,
        io: IoMode = "auto",
        checksums: bool = True,
        storage_options: StorageOptions | None = None,
        cache: Path | None = None,
        cache_limit: int | None = None,
    ) -> None:
        path = absolute(path)
        self._storage = storage_for(path, storage_options, cache, cache_limit)
        self._adopt(_native.Dataset(path, io, checksums, self._storage), (path, io, checksums))

    def _adopt(self, native: _native.Dataset, how: tuple[str, IoMode, bool], columns: list[str] | None = None) -> Self:
        self._open: _native.Dataset | None = native
        self._how, self._selected = how, columns
        return self

    @classmethod
    def _over(
        cls,
        native: _native.Dataset,
        how: tuple[str, IoMode, bool],
        columns: list[str] | None = None,
        storage: Storage | None = None,
    ) -> Self:
        dataset = cls.__new__(cls)._adopt(native, how, columns)
        dataset._storage = storage
        return dataset

    def _clone(self) -> "Dataset":
        return self._with(self._handle, self._selected)

    def _with(self, native: _native.Dataset, columns: list[str] | None) -> "Dataset":
        other = Dataset._over(native, self._how, columns, self._storage)
        other._recipe = self._recipe
        return other

    @property
    def _handle(self) -> _native.Dataset:
        if (native := self._open) is None:
            raise ValueError(f"{self.path}: the dataset is closed")
        return native

    @property
    def path(self) -> str:
        """The absolute path, or the URL."""
        return self._how[0]

    @property
    def id(self) -> str:
        """A fingerprint of all that is stored, or of its sources and steps, as 32 hexadecimal digits."""
        return self._handle.id

    @property
    def nbytes(self) -> int:
        """The size of the files or, for a dataset made of others, about what its rows would take in one."""
        return self._handle.stored_bytes

    @cached_property
    def schema(self) -> dict[str, Field]:
        """The columns by name, in order."""
        return _Schema(
            (name, Field(name, words, dtype_by_tag(tag), tuple(shape), depth, nullable, metadata, *_parts(meaning)))
            for name, words, tag, shape, depth, nullable, metadata, meaning in self._handle.fields()
        )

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
        if self._recipe:
            return self._recipe.sources[0].arrays
        return Arrays(self.path, self._how[1], None, self._how[2], self._handle, self._storage)

    def select(self, columns: str | Iterable[str]) -> "Dataset":
        """The same dataset with only these columns, in this order. Reads from it touch no other column."""
        # One number of a range is enough to refuse it.
        given: Any = columns[:1] if isinstance(columns, range) else columns
        columns = names(given)
        if isinstance(given, range) or not all(isinstance(name, str) for name in columns):
            raise TypeError("select takes the names of columns; to choose rows, call subset")
        return self._with(self._handle.select(columns), columns)

    def subset(self, rows: Any) -> "Dataset":
        """The rows that a slice, a mask, or indices in any order and with repeats choose."""
        step, argument = _derived.choice_of(rows, len(self))
        return _derive(step, [self], argument)

    def split(
        self, *sizes: float, seed: int = 0, shuffle: bool = True, stratify: str | None = None, by: str | None = None
    ) -> list["Dataset"]:
        """Parts that share no row, each in stored order: `train, valid = ds.split(0.9, 0.1)`.

        Sizes are fractions, or numbers of rows if all are integers. Rows that they leave over are in no part. The same
        seed gives the same parts in every release, and `shuffle=False` gives runs of rows.

        `stratify` gives each part its share of each value of a column. With `by`, a hash of a column's value chooses
        the part, so that equal values stay together and an append moves no row; the fractions hold only on average.
        """
        settings = _derived.split_settings(sizes, seed, shuffle, stratify, by)
        sources = [self._clone()]
        parts = enumerate(self._handle.split(settings))
        return [_made(native, _Recipe(_derived.part, sources, (settings, number))) for number, native in parts]

    def filter(self, function: Callable[[Batch], Any], columns: str | Iterable[str] | None = None) -> "Dataset":
        """The rows for which the mask `function(batch)` is true. It runs now, over `columns`: by default all."""
        seen = self if columns is None else self.select(columns)
        if not seen.columns:
            raise ValueError("a filter needs a column to look at")
        bits = _derived.packed_flags(_derived.flags_from(function, batch) for batch in seen.scan())
        return _derive(_derived.masked, [self], bits)

    def with_columns(self, other: "Dataset") -> "Dataset":
        """These columns and those of `other`, row for row. A name in both keeps its place and comes from `other`."""
        return _derive(_derived.side_by_side, [self, other])

    def rename(self, names: Mapping[str, str]) -> "Dataset":
        """The same rows, with a new name for each of these columns, or groups of columns."""
        if not isinstance(names, Mapping):
            raise TypeError(f"rename takes a dict from old names to new ones, not {names!r}")
        return _derive(_derived.renamed, [self], list(names.items()))

    def pack(
        self,
        columns: str | Iterable[str],
        length: int,
        *,
        overflow: Literal["split", "truncate", "drop", "error"],
        fill: Mapping[str, float] | None = None,
    ) -> "Dataset":
        """Packs the documents in these ragged columns, which are equally long in each row, into rows of `length`.

        With `overflow="split"`, documents run on into the next row, where the rest counts as a new one. Otherwise each
        stays whole, and one that is too long is cut, left out or an error.

        The result has these columns, `position_ids` (from 0 in each document) and `segment_ids` (from 1 in each row).
        Padding is 0, or a column's `fill`. That also replaces each document's first item, so that no label crosses
        documents: give one to labels, and none to inputs.
        """
        fills = _derived.numbers_by_name("fill", {} if fill is None else fill)
        return _derive(_derived.packed, [self], names(columns), count("length", length), overflow, fills)

    def map(
        self,
        function: Callable[[Batch], Mapping[str, Any]],
        path: Path,
        *,
        columns: str | Iterable[str] | None = None,
        batch_size: int = 1000,
        workers: int = 0,
        key: str = "",
        compression: Compression = None,
        storage_options: StorageOptions | None = None,
    ) -> "Dataset":
        """A new dataset of what `function(batch)` gives: a dict of columns, of any number of rows, in this order.

        It sees `columns`, by default all, and runs in `workers` processes or else in this one. The result is cached in
        the directory `path`, and is made again if the source or the function changes, as for `resview.open_or_build`;
        a `key` stands in for the function. After a kill, the next call goes on from the finished parts.
        `compression` is as for `resview.Writer`.

        `path` may be a URL. Its `storage_options` are by default those of this dataset, if that lies in such a store.
        """
        if not callable(function) or not isinstance(key, str):
            raise TypeError("map takes a function of a batch, then a path, and any key as a string")
        if not count("batch_size", batch_size):
            raise ValueError("the batch size must be at least 1")
        source = self._clone() if columns is None else self.select(columns)
        path = absolute(path)
        storage = beside(self._storage, path, storage_options)
        native = mapped(source, function, path, int(batch_size), count("workers", workers), key, compression, storage)
        return Dataset._over(native, (path, "auto", True), storage=storage)

    def __len__(self) -> int:
        return self._handle.rows

    def __contains__(self, column: object) -> bool:
        """Whether there is a column of this name."""
        return column in self.schema

    def __getitem__(self, key: Any) -> Any:
        """`ds[a:b]` is a run of rows, in arrays of the caller's own; with `io="mmap"`, in read-only views.

        `ds[i]` is one row, `ds[indices]` is `take(indices)`, and `ds["name"]` is a whole column. For a group of
        columns, such as `messages`, that is a list with each row's value as `records` gives it.
        """
        if isinstance(key, str):
            batch = self.select(key)[:]
            return batch[key] if key in batch else group(batch, key, structs_in(self.metadata))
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

    def records(self, start: int = 0, stop: int | None = None) -> Iterator[dict[str, Any]]:
        """The rows `start:stop` as dicts of Python's own values, nested as they were written or imported.

        Categories are their names. A key that a dict lacked is `None`, and a missing dict is one of missing values.
        """
        return records(self.scan(start, stop), structs_in(self.metadata))

    def head(self, rows: int = 5) -> Head:
        """The first rows: a dict of columns, as `ds[:rows]` is, that prints as a table."""
        rows = min(count("rows", rows), len(self))
        return Head(self[:rows], self._types(), f"{rows:,} of {len(self):,} rows")

    def describe(self) -> Description:
        """Statistics of each column, from one pass in bounded memory: a dict of dicts that prints as a table.

        `count` and `missing` are rows. `min`, `max` and `mean` are over all the numbers in a column but its `nans`;
        times have no mean, and categories none of the three. Lists have `min_length`, `max_length`, `mean_length`, and
        their innermost `items` in all. The lengths of text are in bytes.
        """
        return described(self._types(), self.scan(), len(self))

    def to_pandas(self) -> Any:
        """All the rows as a `DataFrame`, with their categories, dates and zones. It needs pandas and pyarrow.

        Integers and booleans that lack values get pandas' nullable types, so that none is rounded.
        """
        return frame_of(self._handle)

    def _types(self) -> dict[str, str]:
        return {name: field.type for name, field in self.schema.items()}

    def _repr_html_(self) -> str | None:
        return self.head()._repr_html_() if self._open is not None and self.columns else None

    def verify(self) -> None:
        """Checks every stored byte. Raises `ChecksumError` or `FormatError` with the place of any damage."""
        self._handle.verify()

    def close(self) -> None:
        """Lets go of the files, once the arrays and loaders that came from them are gone too."""
        self._open = self._recipe = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.scan().__arrow_c_stream__(requested_schema)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._recipe:
            return remake, (*self._recipe, self.id, self._selected)
        return reopen, (self._how, self.id, self._selected, *filter(None, [self._storage]))

    def __repr__(self) -> str:
        if self._open is None:
            return f"<resview.Dataset {self.path!r}, closed>"
        fields = list(map(repr, self.schema.values()))
        if len(fields) > _COLUMNS_IN_REPR:
            fields[_COLUMNS_IN_REPR:] = [f"and {len(fields) - _COLUMNS_IN_REPR:,} more"]
        origin = "derived from " if self._recipe else ""
        return f"<resview.Dataset {origin}{self.path!r}: {len(self):,} rows of {{{', '.join(fields)}}}>"


class Scan:
    """A run of rows from `Dataset.scan`. Iterate over it for batches, or give it to an Arrow consumer."""

    __module__ = "resview"

    def __init__(self, native: _native.Dataset, start: int, stop: int, memory_budget: int) -> None:
        self._handle, self._arguments = native, (start, stop, memory_budget)

    def __iter__(self) -> Iterator[Batch]:
        return self._handle.scan(*self._arguments)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._handle.arrow_stream(*self._arguments)


def open(
    path: Path,
    io: IoMode = "auto",
    *,
    checksums: bool = True,
    storage_options: StorageOptions | None = None,
    cache: Path | None = None,
    cache_limit: int | None = None,
) -> Dataset:
    """Opens a dataset file or directory. The cost does not grow with the size of a file.

    By default you get verified memory of your own, and a file that changes gives its old values or an error. With
    `io="mmap"` you get read-only views of the file, which must then not be edited while you hold them. "read" and
    "direct" only read, through the page cache or past it. With `checksums=False`, damage shows as wrong values.

    `path` may be a URL: `s3://`, `gs://`, `az://` or `https://`. Credentials come from `storage_options`, such as
    `{"endpoint": ..., "access_key_id": ...}`, from the environment or from the machine's role. `cache` is a local
    directory that keeps what is read, up to `cache_limit` bytes (default 100 GiB). Local paths ignore all three.
    """
    return Dataset(
        path, io=io, checksums=checksums, storage_options=storage_options, cache=cache, cache_limit=cache_limit
    )


def reopen(
    how: tuple[str, IoMode, bool], content_id: str, columns: list[str] | None, storage: Storage | None = None
) -> Dataset:
    with advice_on_secrets(storage):
        dataset = Dataset._over(_native.Dataset(*how, storage), how, storage=storage)
    if dataset.id != content_id:
        raise replaced_since_pickled(dataset.path)
    return dataset if columns is None else dataset.select(columns)


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """The rows of several datasets, end to end. They must have the same columns, in any order, with the same types."""
    if isinstance(datasets, Dataset | Mapping):
        raise TypeError("concat takes a list of datasets")
    if not (sources := list(datasets)):
        raise ValueError("there are no datasets to join")
    return _derive(_derived.end_to_end, sources)


def checked_dataset(value: object) -> Dataset:
    if not isinstance(value, Dataset):
        raise TypeError(f"expected a resview.Dataset, not a {type(value).__name__}")
    return value


def _derive(step: _derived.Step, sources: list[Dataset], *arguments: Any) -> Dataset:
    # Clones, so that closing a source leaves this open.
    sources = [checked_dataset(source)._clone() for source in sources]
    return _made(step(*(source._handle for source in sources), *arguments), _Recipe(step, sources, arguments))


def _made(native: _native.Dataset, recipe: _Recipe) -> Dataset:
    dataset = Dataset._over(native, recipe.sources[0]._how, storage=recipe.sources[0]._storage)
    dataset._recipe = recipe
    return dataset


def remake(
    step: _derived.Step, sources: list[Dataset], arguments: tuple[Any, ...], content_id: str, columns: list[str] | None
) -> Dataset:
    dataset = _derive(step, sources, *arguments)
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
