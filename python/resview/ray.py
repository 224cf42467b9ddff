"""Ray Data: reading and writing datasets in an object store, or on a file system that all nodes share."""

import pickle
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import ray.data
from ray.data.block import Block, BlockAccessor, BlockMetadata

from ._columns import Ragged
from ._dataset import Dataset
from ._errors import ChangedError, FormatError
from ._options import Compression, IoMode, Path, absolute, codecs, names
from ._storage import StorageOptions, pickled_with_secrets
from ._store import commit
from ._writer import PartWriter, Writer

__all__ = ["Datasink", "Datasource", "read", "write"]

Mode = Literal["error", "append", "overwrite"]

# Many tasks share a node, so each reads only a little ahead.
_TASK_BUDGET = 128 << 20


class Datasource(ray.data.Datasource):
    """A snapshot of a dataset, for `ray.data.read_datasource`. Each task reads and verifies a run of rows."""

    def __init__(self, dataset: Dataset) -> None:
        super().__init__()
        # Pickled, so that a task opens it only when it runs, and reports a replaced dataset as its own error.
        self._pickled, self._path = pickled_with_secrets(dataset), dataset.path
        self._rows, self._bytes = len(dataset), dataset._handle.decoded_bytes()

    def get_name(self) -> str:
        return "Resview"

    def estimate_inmemory_data_size(self) -> int:
        return self._bytes

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
    ) -> list[ray.data.ReadTask]:
        count = max(1, min(parallelism, self._rows))
        tasks = []
        for start, stop in pairwise(self._rows * task // count for task in range(count + 1)):
            if per_task_row_limit is not None:
                stop = min(stop, start + per_task_row_limit)
            size = self._bytes * (stop - start) // max(1, self._rows)
            metadata = BlockMetadata(num_rows=stop - start, size_bytes=size, exec_stats=None, input_files=[self._path])
            tasks.append(ray.data.ReadTask(partial(_blocks, self._pickled, start, stop), metadata))
        return tasks


def _blocks(pickled: bytes, start: int, stop: int) -> Iterator[pa.Table]:
    dataset: Dataset = pickle.loads(pickled)
    shaped = [
        field for field in dataset.schema.values() if field.shape and not field.ragged_depth and not field.nullable
    ]
    pages = pa.RecordBatchReader.from_stream(dataset.scan(start, stop, memory_budget=_TASK_BUDGET))
    for table in (pa.table(page) for page in pages) if stop > start else [pages.schema.empty_table()]:
        for field in shaped:
            table = _with_tensors(table, field.name, field.shape)
        yield table


def _with_tensors(table: pa.Table, name: str, shape: tuple[int, ...]) -> pa.Table:
    """Ray gives a column to users as one N-dimensional array only if it has Ray's tensor type."""
    values = table[name].combine_chunks()
    while pa.types.is_fixed_size_list(values.type):
        values = values.flatten()
    if not len(values) or not pa.types.is_primitive(values.type) or len(values) != len(table) * np.prod(shape):
        return table
    tensors = values.to_numpy(zero_copy_only=False).reshape(len(table), *shape)
    column = BlockAccessor.for_block(BlockAccessor.batch_to_block({name: tensors})).to_arrow()[name]
    return table.set_column(table.schema.get_field_index(name), name, column)


class Datasink(ray.data.Datasink):
    """A dataset directory, for `ray.data.Dataset.write_datasink`.

    Each task writes a file of its own, and one commit on the driver publishes the files of the attempts that
    succeeded. So a retried or killed task neither loses nor doubles rows, and a failed job publishes nothing. What
    such attempts leave behind is never read, and `resview.vacuum` removes it.

    `mode` says what to do if there is a dataset already: "error", "append" or "overwrite". `ragged` names the columns
    whose rows are arrays of different lengths, since Ray gives a fixed shape to a block where they happen to agree.
    `min_rows_per_file` makes tasks, and so files, larger than Ray's blocks. `storage_options` are for a URL, and
    `compression` is as for `resview.Writer`.
    """

    def __init__(
        self,
        path: Path,
        *,
        mode: Mode = "error",
        ragged: str | Iterable[str] = (),
        min_rows_per_file: int | None = None,
        compression: Compression = None,
        storage_options: StorageOptions | None = None,
    ) -> None:
        if mode not in ("error", "append", "overwrite"):
            raise ValueError(f'unknown mode {mode!r}; choose "error", "append" or "overwrite"')
        self._path, self._mode, self._min_rows = absolute(path), mode, min_rows_per_file
        self._ragged = names(ragged)
        self._options = storage_options
        # Refused here, and not in every task.
        codecs(compression)
        self._compression = compression
        self._check_vacant()

    def get_name(self) -> str:
        return "Resview"

    @property
    def min_rows_per_write(self) -> int | None:
        return self._min_rows

    def on_write_start(self, *_: Any, **__: Any) -> None:
        # Unlike a part, an append is refused at its start if no commit can work. An overwrite may mend damage.
        mended = (ChangedError, FormatError) if self._mode == "overwrite" else ()
        with suppress(*mended):
            Writer(self._path, append=True, storage_options=self._options).abort()

    def write(self, blocks: Iterable[Block], ctx: Any) -> tuple[int, str]:
        with PartWriter(self._path, compression=self._compression, storage_options=self._options) as writer:
            for block in blocks:
                # Ray's empty blocks often lack their columns or types.
                if (accessor := BlockAccessor.for_block(block)).num_rows():
                    writer.write(_columns(accessor.to_arrow(), self._ragged))
        return ctx.task_idx, writer.receipt

    def on_write_complete(self, write_result: Any) -> None:
        self._check_vacant()
        receipts = [receipt for _, receipt in sorted(write_result.write_returns)]
        commit(self._path, receipts, replace=self._mode == "overwrite", storage_options=self._options)

    def _check_vacant(self) -> None:
        if self._mode != "error":
            return
        try:
            Dataset(self._path, io="read", storage_options=self._options)
        except FileNotFoundError:
            return
        raise FileExistsError(f'{self._path}: there is a dataset already; pass mode="append" or mode="overwrite"')


def _columns(table: pa.Table, ragged: list[str]) -> Any:
    """The table, with the columns that have one of Ray's tensor types as NumPy arrays."""
    tensors = {field.name for field in table.schema if "tensor" in getattr(field.type, "extension_name", "")}
    if not tensors:
        return table
    arrays = BlockAccessor.for_block(table).to_numpy(list(tensors))
    for name, rows in arrays.items():
        if name in ragged and rows.ndim > 1:
            count, length, *shape = rows.shape
            arrays[name] = Ragged(rows.reshape(count * length, *shape), np.arange(count + 1) * length)
    table = _flattened(table, tensors)
    return {name: arrays[name] if name in tensors else table[name] for name in table.column_names}


def _flattened(table: pa.Table, tensors: set[str]) -> pa.Table:
    while any(pa.types.is_struct(field.type) for field in table.schema if field.name not in tensors):
        table = table.flatten()
    return table


def read(
    path: Path | Dataset,
    columns: str | Iterable[str] | None = None,
    *,
    io: IoMode = "read",
    storage_options: StorageOptions | None = None,
    **options: Any,
) -> ray.data.Dataset:
    """A dataset as a Ray dataset. `options` go to `ray.data.read_datasource`. By default no file is mapped.

    An open dataset, such as one made of others, is read in its own mode.
    """
    dataset = path if isinstance(path, Dataset) else Dataset(path, io=io, storage_options=storage_options)
    return ray.data.read_datasource(Datasource(dataset if columns is None else dataset.select(columns)), **options)


def write(
    data: ray.data.Dataset,
    path: Path,
    *,
    mode: Mode = "error",
    ragged: str | Iterable[str] = (),
    min_rows_per_file: int | None = None,
    storage_options: StorageOptions | None = None,
    **options: Any,
) -> Dataset:
    """Runs a Ray dataset into a dataset directory, and opens that. See `Datasink`; `options` go to `write_datasink`."""
    sink = Datasink(
        path, mode=mode, ragged=ragged, min_rows_per_file=min_rows_per_file, storage_options=storage_options
    )
    data.write_datasink(sink, **options)
    return Dataset(path, storage_options=storage_options)
