"""Writing datasets."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import closing, contextmanager, suppress
from typing import Any, ClassVar, Self

import numpy as np

from . import _hugging_face, _native, _nested
from ._arrays import as_array, staged_pieces
from ._dtypes import tag_of
from ._native import Column, DeviceArray
from ._options import Compression, Path, absolute, codecs, count
from ._progress import Bar
from ._rows import checked_columns, has_gaps_or_levels, is_sparse, is_untyped, naming, pieces, sparse_columns
from ._storage import StorageOptions, storage_for

_FOREIGN_SUFFIXES = (".npy", ".npz", ".safetensors", ".parquet", ".arrow")


class Writer:
    """Streams rows and named arrays into a dataset, in bounded memory.

    Nothing appears at the path before `finish`, which a `with` block calls on a clean exit only. Readers see the old
    dataset or the new one. With `append=True` the path is a directory, made if need be, that gains the rows; any
    number of processes may append at once.

    `compression` is "zstd", which suits text, or "ans", which suits numbers and decodes on a GPU; or a dict of them by
    the names of columns and arrays. By default nothing is compressed.

    `page_bytes` is the most bytes in a page (default 4 MiB, and more for over 128 columns), and `alignment` that of
    each buffer (default 64). `path` may be a URL, with `storage_options` as for `resview.open`.
    """

    __module__ = "resview"

    _mode: ClassVar[str] = "create"
    _empty: dict[str, Any]
    # Every column so far, even one that has had no value.
    _names: dict[str, None]
    _structs: _nested.Structs
    # The process that must finish it; unset until it is made.
    _owner: int | None = None
    _has_arrays = False
    # The dataset that is appended to, until the first write.
    _existing: _native.Dataset | None = None
    _bar: Bar | None = None

    def __init__(
        self,
        path: Path,
        *,
        append: bool = False,
        metadata: Mapping[str, str] | None = None,
        compression: Compression = None,
        page_bytes: int | None = None,
        alignment: int | None = None,
        storage_options: StorageOptions | None = None,
    ) -> None:
        path, mode = absolute(path), "append" if append else self._mode
        if path.endswith(_FOREIGN_SUFFIXES):
            raise ValueError(f"{path}: this writes resview's own format; name it .resv, and then use resview.export")
        storage = storage_for(path, storage_options)
        sizes = count("page_bytes", page_bytes), count("alignment", alignment)
        native = _native.Writer(path, mode, *sizes, codecs(compression), storage)
        self._adopt(native, path)
        if append:
            with suppress(FileNotFoundError):
                self._existing = _native.Dataset(path, "read", True, storage)
                self._empty = self._existing.read(0, 0)
                self._names = dict.fromkeys(self._empty)
                self._structs = _nested.structs_in(self._existing.metadata())
        for key, value in (metadata or {}).items():
            self.set_metadata(key, value)
        self._owner = os.getpid()

    def _adopt(self, native: _native.Writer, path: str) -> Self:
        self._writer, self._path = native, path
        self._empty = {}
        self._names = {}
        self._structs = {}
        self._closed = self._failed = self._lent = False
        return self

    @property
    def _handle(self) -> _native.Writer:
        if self._failed:
            raise ValueError(f"{self._path}: an earlier write stopped midway, so nothing is published")
        return self._writer

    @property
    def rows(self) -> int:
        """The rows written so far."""
        return self._handle.rows

    def write(self, rows: Any) -> None:
        """Appends rows. The first call sets the columns, and the first values of each its type.

        `rows` is a dict of columns, a list of dicts, an Arrow table or stream (pyarrow, Polars, pandas, DuckDB, a
        `Dataset`), a Hugging Face `Dataset` or `IterableDataset`, or a SciPy sparse matrix. A column is an array of any
        library, a `Ragged`, a list of numbers, strings, bytes, lists, dicts or arrays, or a sparse matrix. `None`,
        masked entries and absent keys are missing values. The keys of nested dicts become columns with dotted names.

        Categories are matched by name, and times are converted between units. pandas' index is a column, unless it
        is of integers and has no name.
        """
        if is_sparse(rows):
            rows = sparse_columns(rows)
        elif _nested.are_records(rows):
            if not rows:
                return
            rows = _nested.columns_of(rows, self._names, self._structs)
        if _hugging_face.is_dataset(rows):
            self._write_hugging_face(rows)
        elif isinstance(rows, Mapping):
            rows, structs = _nested.flattened(rows, self._names, self._structs)
            self._forget_untyped(name for name, value in rows.items() if isinstance(value, list | tuple))
            self._write_pieces(pieces(checked_columns(rows, self._empty)))
            self._note_structs(structs)
        elif hasattr(rows, "__arrow_c_stream__"):
            self._write_arrow(rows)
        else:
            kinds = "a dict of columns, a list of dicts, an Arrow table, a Hugging Face dataset or a sparse matrix"
            raise TypeError(f"rows are {kinds}, not {type(rows).__name__}")

    def _write_arrow(self, stream: object) -> None:
        batches = _native.ArrowBatches(stream)
        self._write_pieces(piece for columns in batches for piece in pieces(dict(columns)))
        self._note_structs(_nested.structs_in(batches.structs()))

    def _write_hugging_face(self, source: Any) -> None:
        before = self.rows
        total = len(source) if isinstance(source, Sized) else 0
        with self._whole_or_nothing(), closing(Bar("writing", " rows")) as bar:
            for table in _hugging_face.tables(source):
                self._write_arrow(table)
                bar.show(self.rows - before, total)

    def _note_structs(self, structs: _nested.Structs) -> None:
        for name, lists in structs.items():
            self._handle.set_metadata(f"{_nested.STRUCT_KEY}{name}", str(lists))
        self._structs |= structs

    def _forget_untyped(self, names: Iterable[str]) -> None:
        """Keeps Python's lists from taking the type of a column that is `f64` only for want of a value."""
        existing, self._existing = self._existing, None
        if existing is not None:
            for name in names:
                if name in self._empty and is_untyped(existing, name):
                    del self._empty[name]

    def _write_pieces(self, pieces: Iterable[list[tuple[str, Column]]]) -> None:
        with self._whole_or_nothing():
            for piece in pieces:
                self._handle.write(piece)
                self._names.update((name, None) for name, _ in piece)
                if self._bar:
                    self._bar.show(self.rows)
                if len(self._empty) < len(piece):
                    new = [(name, column) for name, column in piece if name not in self._empty]
                    self._empty |= {name: column.empty() for name, column in new if not column.is_untyped}

    @contextmanager
    def _whole_or_nothing(self) -> Iterator[None]:
        before = self.rows
        try:
            yield
        except BaseException:
            if not self._failed and self._writer.rows != before:
                self._failed = True
                self._writer.abort()
            raise

    def write_array(self, name: str, array: Any) -> None:
        """Stores a named array of any shape: one of NumPy, or of any library with DLPack, on the host or a GPU."""
        with naming("array", name):
            if isinstance(array, Mapping):
                raise TypeError("dicts do not nest; flatten this one, or store it with resview.torch.save")
            if has_gaps_or_levels(array):
                raise TypeError("a named array has no missing values or ragged rows; store it as a column of rows")
            source = as_array(array)
            tag = tag_of(source.dtype)
        if isinstance(source, DeviceArray):
            self._handle.write_device_array(name, source)
        else:
            parts = staged_pieces(np.asarray(source))
            self._handle.write_array(name, tag, source.shape, lambda: next(parts, None))
        self._has_arrays = True

    def set_metadata(self, key: str, value: str) -> None:
        """Adds or replaces one entry of the dataset's metadata."""
        if not (isinstance(key, str) and isinstance(value, str)):
            raise TypeError(f"metadata is strings, not {key!r}: {value!r}")
        self._handle.set_metadata(key, value)

    def finish(self) -> str:
        """Makes the dataset durable and visible, and returns its id."""
        if self._lent:
            raise ValueError("open_or_build finishes this writer itself, once `build` has returned")
        self._closed = True
        return self._handle.finish()

    def abort(self) -> None:
        """Gives up, leaving nothing behind."""
        self._closed = True
        self._writer.abort()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is not None:
            self.abort()
        elif not (self._closed or self._lent):
            self.finish()

    def __del__(self) -> None:
        if self._owner == os.getpid() and not (self._closed or self._failed):
            advice = "use a `with` block, or call finish() or abort()"
            message = f"{self._path}: the writer was never finished, so nothing was saved; {advice}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def __repr__(self) -> str:
        state = "closed" if self._closed or self._failed else f"{self.rows:,} rows"
        return f"<resview.{type(self).__name__} {self._path!r}, {state}>"


class PartWriter(Writer):
    """Writes one file of a dataset directory, which no reader sees until `commit` is given its receipt."""

    __module__ = "resview"

    _mode = "part"

    receipt: str
    """A short string that names the file. It is there once the writer has finished."""

    def __init__(
        self,
        path: Path,
        *,
        compression: Compression = None,
        page_bytes: int | None = None,
        alignment: int | None = None,
        storage_options: StorageOptions | None = None,
    ) -> None:
        super().__init__(
            path, compression=compression, page_bytes=page_bytes, alignment=alignment, storage_options=storage_options
        )

    def finish(self) -> str:
        """Makes the file durable, and returns its receipt."""
        self._closed = True
        self.receipt = self._handle.finish_part()
        return self.receipt


def save(
    path: Path,
    arrays: Mapping[str, Any],
    *,
    metadata: Mapping[str, str] | None = None,
    compression: Compression = None,
    storage_options: StorageOptions | None = None,
) -> None:
    """Stores named arrays in one file, replacing any file there in one step. See `Writer.write_array`."""
    if not isinstance(arrays, Mapping):
        raise TypeError(f"save takes a path and a dict of arrays by name, not {type(arrays).__name__}")
    with Writer(path, metadata=metadata, compression=compression, storage_options=storage_options) as writer:
        for name, array in arrays.items():
            writer.write_array(name, array)


def append(
    path: Path, rows: Any, *, compression: Compression = None, storage_options: StorageOptions | None = None
) -> None:
    """Adds rows to a dataset directory, made if need be, in one step. Each call adds a file. See `Writer.write`."""
    with Writer(path, append=True, compression=compression, storage_options=storage_options) as writer:
        writer.write(rows)
