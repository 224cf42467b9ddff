"""Running a function over a dataset into a cached one, in this process or in workers."""

import logging
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _native
from ._errors import SchemaError
from ._fingerprint import fingerprint
from ._nested import structs_around, structs_in
from ._options import Compression, codecs
from ._progress import Bar
from ._storage import Storage, options_of
from ._task import Task
from ._writer import PartWriter

if TYPE_CHECKING:
    from ._dataset import Dataset

Part = tuple[int, int, tuple[str, str]]
"""The first row, the end, and the entry for its metadata."""


@dataclass(frozen=True)
class _Job:
    source: "Dataset"
    function: Callable[[dict[str, Any]], Any]
    path: str
    batch_size: int
    compression: Compression
    storage: Storage | None

    def write(self, part: Part) -> list[str]:
        """Returns the columns."""
        start, stop, metadata = part
        columns = None
        with PartWriter(self.path, compression=self.compression, storage_options=options_of(self.storage)) as writer:
            writer.set_metadata(*metadata)
            # An empty source is mapped too, for its columns.
            for first in range(start, max(stop, 1), self.batch_size):
                last = min(first + self.batch_size, stop)
                try:
                    rows = self.function(self.source[first:last])
                    if not isinstance(rows, Mapping):
                        raise TypeError(f"the function must return a dict of columns, not a {type(rows).__name__}")
                    columns = _agreed(columns, list(rows))
                    # An empty list has no type to write.
                    if not all(isinstance(column, list) and not column for column in rows.values()):
                        writer.write(rows)
                except Exception as error:
                    error.add_note(f"While mapping rows {first} to {last} of {self.source.path}")
                    raise
            kept = [name for name in columns or [] if name in self.source]
            writer._note_structs(structs_around(kept, structs_in(self.source.metadata)) | writer._structs)
        return columns or []

    def __call__(self, batch: dict[str, Any], rng: object) -> list[str]:
        """As a worker's transform."""
        return self.write(batch["part"])


def mapped(
    source: "Dataset",
    function: Callable[[dict[str, Any]], Any],
    path: str,
    batch_size: int,
    workers: int,
    key: str,
    compression: Compression,
    storage: Storage | None,
) -> _native.Dataset:
    """Opens the result at `path`, first making it if it is missing or stale."""
    key = key or f"function {fingerprint(function)}"
    with closing(_native.MapSteps(source._handle, path, key, batch_size, codecs(compression), storage)) as mapping:
        if parts := mapping.tasks():
            logging.getLogger("resview").info("mapping to %s: %d parts to do", path, len(parts))
            job = _Job(source, function, path, batch_size, compression, storage)
            columns = None
            with closing(_write(job, parts, workers)) as written, closing(Bar("mapping", " rows")) as bar:
                done = len(source) - sum(stop - start for start, stop, _ in parts)
                for (start, stop, _), own in zip(parts, written, strict=True):
                    columns = _agreed(columns, own)
                    done += stop - start
                    bar.show(done, len(source))
        return mapping.finish()


def _write(job: _Job, parts: list[Part], workers: int) -> Generator[list[str], None, None]:
    if not workers:
        for part in parts:
            yield job.write(part)
        return
    # Only a program with workers pays for importing `multiprocessing`.
    from ._workers import Workers

    pool = Workers(min(workers, len(parts)), job, lambda columns: columns)
    try:
        for future in [pool.submit(Task({"part": part}, part[:1])) for part in parts]:
            yield future.result()
    finally:
        pool.stop()


def _agreed(earlier: list[str] | None, later: list[str]) -> list[str]:
    if earlier is not None and set(earlier) != set(later):
        raise SchemaError(f"the function gave the columns {earlier} for one batch, and {later} for another")
    return later
