"""Running a function over a dataset into a cached one, in parts that outlive a kill."""

import hashlib
import json
import logging
import os
import pathlib
import shutil
import stat
import sys
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _native
from ._errors import ChangedError, ChecksumError, FormatError, SchemaError
from ._fingerprint import fingerprint
from ._nested import structs_around, structs_in
from ._options import Compression, codecs
from ._progress import Bar
from ._storage import Storage, options_of
from ._task import Task
from ._writer import PartWriter

if TYPE_CHECKING:
    from ._dataset import Dataset

_KEY = "resview.map"
# Enough parts to share among workers, and none so large that a kill loses much. The workers do not enter into it, so
# that any number of them gives the same files.
_FEWEST_PARTS = 32
_PART_BYTES = 64 << 20


class _Finished(NamedTuple):
    receipt: str
    columns: list[str]


@dataclass(frozen=True)
class _Job:
    source: "Dataset"
    function: Callable[[dict[str, Any]], Any]
    path: str
    key: str
    batch_size: int
    part_rows: int
    compression: Compression
    storage: Storage | None

    @property
    def notes(self) -> pathlib.Path:
        """The directory with a note for each finished part."""
        return pathlib.Path(_home_of(self.path, self.storage), "unfinished-map", self.key)

    def finished(self, start: int) -> _Finished | None:
        try:
            return _Finished(*json.loads((self.notes / str(start)).read_bytes()))
        except (OSError, TypeError, ValueError):
            return None

    def write_part(self, start: int) -> _Finished:
        stop = min(start + self.part_rows, len(self.source))
        columns = None
        with PartWriter(self.path, compression=self.compression, storage_options=options_of(self.storage)) as writer:
            writer.set_metadata(_KEY, self.key)
            # An empty source is mapped too, for its columns.
            for first in range(start, max(stop, start + 1), self.batch_size):
                last = min(first + self.batch_size, stop)
                try:
                    rows = self.function(self.source[first:last])
                    if not isinstance(rows, Mapping):
                        raise TypeError(f"the function must return a dict of columns, not a {type(rows).__name__}")
                    columns = list(rows) if columns is None else columns
                    _check_same(columns, list(rows))
                    writer.write(rows)
                except Exception as error:
                    error.add_note(f"While mapping rows {first} to {last} of {self.source.path}")
                    raise
            kept = [name for name in columns or [] if name in self.source]
            writer._note_structs(structs_around(kept, structs_in(self.source.metadata)) | writer._structs)
        part = _Finished(writer.receipt, columns or [])
        self.notes.mkdir(parents=True, exist_ok=True)
        (self.notes / str(start)).write_text(json.dumps(part))
        return part

    def __call__(self, batch: dict[str, Any], rng: object) -> _Finished:
        """As a worker's transform."""
        return self.write_part(batch["start"])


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
    identity = [key or f"function {fingerprint(function)}", source.id, source.columns, batch_size, *codecs(compression)]
    key = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]
    inputs = [pathlib.Path(stored).resolve() for stored in source._stored_paths()]
    if pathlib.Path(path).resolve() in inputs:
        raise ValueError(f"{path}: map cannot replace the dataset that it reads")
    if (result := _fresh(path, key, storage)) is not None:
        return result
    home = _home_of(path, storage)
    os.makedirs(home, 0o700 if storage else _mode_beside(inputs), exist_ok=True)
    with _turn(home):
        if (result := _fresh(path, key, storage)) is not None:
            return result
        parts = max(_FEWEST_PARTS, source.nbytes // _PART_BYTES)
        part_rows = max(1, -(-len(source) // (parts * batch_size))) * batch_size
        _build(_Job(source, function, path, key, batch_size, part_rows, compression, storage), workers)
        if (result := _fresh(path, key, storage)) is None:
            raise ChangedError(f"{path}: another process has mapped something else to this path")
        return result


def _home_of(path: str, storage: Storage | None) -> str:
    """The local directory for the lock and the notes."""
    if storage is None:
        return path
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(caches, "resview", hashlib.sha256(path.encode()).hexdigest()[:32])


def _fresh(path: str, key: str, storage: Storage | None) -> _native.Dataset | None:
    try:
        result = _native.Dataset(path, "auto", True, storage)
    except FileNotFoundError:
        return None
    if (found := result.metadata().get(_KEY)) is None or not (storage or os.path.isdir(path)):
        raise FileExistsError(f"{path}: map did not make this dataset, so it will not replace it; choose another path")
    return result if found == key else None


def _build(job: _Job, workers: int) -> None:
    starts = range(0, max(1, len(job.source)), job.part_rows)
    parts = {start: part for start in starts if (part := job.finished(start))}
    left = [start for start in starts if start not in parts]
    logging.getLogger("resview").info("mapping to %s: %d of %d parts to do", job.path, len(left), len(starts))
    with closing(_write_parts(job, left, workers)) as written, closing(Bar("mapping", " rows")) as bar:
        for start, part in zip(left, written, strict=True):
            _check_same(next(iter(parts.values()), part).columns, part.columns)
            parts[start] = part
            bar.show(min(len(parts) * job.part_rows, len(job.source)), len(job.source))
    try:
        _native.commit(job.path, [parts[start].receipt for start in starts], True, job.storage)
    except (ChangedError, ChecksumError, FileNotFoundError, FormatError) as error:
        shutil.rmtree(job.notes, ignore_errors=True)
        error.add_note("A finished part was lost or damaged. The next call maps all the rows again.")
        raise
    shutil.rmtree(job.notes.parent, ignore_errors=True)


def _write_parts(job: _Job, starts: list[int], workers: int) -> Generator[_Finished, None, None]:
    if not workers:
        for start in starts:
            yield job.write_part(start)
        return
    # Only a program with workers pays for importing `multiprocessing`.
    from ._workers import Workers

    pool = Workers(min(workers, len(starts)), job, lambda part: part)
    try:
        for future in [pool.submit(Task({"start": start}, (start,))) for start in starts]:
            yield future.result()
    finally:
        pool.stop()


def _check_same(earlier: list[str], later: list[str]) -> None:
    if set(earlier) != set(later):
        raise SchemaError(f"the function gave the columns {earlier} for one batch, and {later} for another")


def _mode_beside(inputs: list[pathlib.Path]) -> int:
    """Closes a new directory to all but its owner, unless everyone may read its sources."""
    is_public = all(path.exists() and path.stat().st_mode & stat.S_IROTH for path in inputs)
    return 0o777 if is_public else 0o700


@contextmanager
def _turn(path: str) -> Iterator[None]:
    """Has other processes wait, where the file system can lock. That only saves them work."""
    with open(os.path.join(path, "map.lock"), "ab") as file:
        if sys.platform != "win32":
            import fcntl

            # Unlike `flock`, this lock does not pass to a forked child.
            with suppress(OSError):
                fcntl.lockf(file, fcntl.LOCK_EX)
        yield
