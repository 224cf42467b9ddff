"""Caches, and datasets of many files."""

import logging
import pathlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import timedelta

from . import _native
from ._dataset import Dataset
from ._options import IoMode, Path, absolute, count, names, paths
from ._writer import Writer


def open_or_build(
    path: Path,
    build: Callable[[Writer], object],
    *,
    sources: Path | Iterable[Path] = (),
    key: str = "",
    by_content: bool = False,
    force: bool = False,
    io: IoMode = "auto",
    page_bytes: int | None = None,
) -> Dataset:
    """Opens the cache at `path`, first calling `build(writer)` if it is missing or stale.

    It is stale if `key` or any of `sources`, which are files or directories, has changed: in size or modification
    time, or with `by_content` in its bytes. Of many processes that call this at once, one builds and the others wait.
    If `build` raises, any old cache stays. The reason for a build goes to the logger `resview`, at level INFO.
    """
    where = absolute(path)
    if not isinstance(key, str):
        raise TypeError(f"key must be a string, not {key!r}")

    def run(native: _native.Writer, reason: str) -> None:
        logging.getLogger("resview").info("building %s: %s", where, reason)
        writer = Writer.__new__(Writer)._adopt(native, where)
        writer._lent = True
        result = build(writer)
        if not writer.rows and (isinstance(result, Mapping | Iterator) or hasattr(result, "__arrow_c_stream__")):
            raise TypeError(f"build must pass its rows to writer.write, but it returned a {type(result).__name__}")

    settings = {"sources": paths(sources), "key": key, "by_content": by_content, "force": force, "io": io}
    native = _native.open_or_build(where, run, settings | {"page_bytes": count("page_bytes", page_bytes)})
    return Dataset._over(native, (where, io, True))


def commit(path: Path, receipts: Iterable[str], *, replace: bool = False) -> str:
    """Publishes the files of `PartWriter`s in one step, in this order, and returns the dataset's id.

    They follow the rows that are there, or with `replace` take their place. Committing a file again adds nothing.
    """
    return _native.commit(path, names(receipts), replace)


def verify(path: Path) -> None:
    """Checks every stored byte of a dataset. See `Dataset.verify`."""
    Dataset(path).verify()


def vacuum(path: Path, *, grace: timedelta | None = None, dry_run: bool = False) -> list[pathlib.Path]:
    """Removes the files that the dataset no longer needs, and returns them.

    A file that was never committed may still have a writer, so it goes only once it is older than `grace`, by default
    7 days.
    """
    if not isinstance(grace, timedelta | None):
        raise TypeError(f"grace must be a datetime.timedelta, not {grace!r}")
    return _native.vacuum(path, None if grace is None else grace.total_seconds(), dry_run)
