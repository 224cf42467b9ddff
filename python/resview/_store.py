"""Caches, and datasets of many files."""

import logging
import pathlib
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import closing
from datetime import timedelta

from . import _native
from ._dataset import Dataset
from ._fingerprint import fingerprint
from ._options import Compression, IoMode, Path, absolute, codecs, count, is_url, names, paths
from ._progress import Bar
from ._storage import StorageOptions, storage_for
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
    compression: Compression = None,
    page_bytes: int | None = None,
    storage_options: StorageOptions | None = None,
) -> Dataset:
    """Opens the cache at `path`, first calling `build(writer)` if it is missing or stale.

    It is stale if `key` has changed, or the bytes of any of `sources`, which are files or directories. With no `key`,
    the key is `build` itself: its code, defaults and closure, and the globals that it names. Files and environment
    variables that it reads are no part of that.

    A source is read again only if its path, size, times or inode differ, or with `by_content`. Only `force` replaces a
    dataset that is no cache. Of many processes that call this at once, one builds and the others wait. If `build`
    raises, any old cache stays. The reason for a build goes to the logger `resview`, at level INFO.

    `compression` and `page_bytes` are as for `Writer`. Changing them makes no cache stale.
    `path` and `sources` may be URLs, with `storage_options` as for `resview.open`.
    """
    where = absolute(path)
    sources = paths(sources)
    if not isinstance(key, str):
        raise TypeError(f"key must be a string, not {key!r}")
    key = key or f"function {fingerprint(build)}"

    def run(native: _native.Writer, reason: str) -> None:
        logging.getLogger("resview").info("building %s: %s", where, reason)
        writer = Writer.__new__(Writer)._adopt(native, where)
        writer._lent = True
        with closing(Bar("building", " rows")) as writer._bar:
            result = build(writer)
        if not writer.rows and (_is_batches(result) or (_is_data(result) and not writer._has_arrays)):
            raise TypeError(f"build must pass its rows to writer.write, but it returned a {type(result).__name__}")

    settings: dict[str, object] = {"sources": sources, "key": key, "by_content": by_content, "force": force, "io": io}
    storage = storage_for(next(filter(is_url, [where, *sources]), where), storage_options)
    settings |= {"page_bytes": count("page_bytes", page_bytes), "codecs": codecs(compression), "storage": storage}
    native = _native.open_or_build(where, run, settings)
    return Dataset._over(native, (where, io, True), storage=storage_for(where, storage_options))


def _is_batches(result: object) -> bool:
    """Whether it is rows for `Writer.write`, or a generator or coroutine that has yet to run."""
    if isinstance(result, list | tuple):
        return any(map(_is_batches, result))
    return isinstance(result, Mapping | Iterator | Awaitable) or hasattr(result, "__arrow_c_stream__")


def _is_data(result: object) -> bool:
    """Whether it holds values, unlike the list that `[writer.write(batch) for batch in batches]` gives."""
    if isinstance(result, list | tuple):
        return any(item is not None for item in result)
    return isinstance(result, Iterable) and not isinstance(result, str)


def commit(
    path: Path, receipts: Iterable[str], *, replace: bool = False, storage_options: StorageOptions | None = None
) -> str:
    """Publishes the files of `PartWriter`s in one step, in this order, and returns the dataset's id.

    They follow the rows that are there, or with `replace` take their place. Committing a file again adds nothing.
    """
    return _native.commit(path, names(receipts), replace, storage_for(path, storage_options))


def verify(path: Path, *, storage_options: StorageOptions | None = None) -> None:
    """Checks every stored byte of a dataset. See `Dataset.verify`.

    A directory that has lost its newest manifest raises `ChangedError`. Parts that were never committed are no fault,
    and are named in warnings to the logger `resview`.
    """
    Dataset(path, storage_options=storage_options).verify()
    for part in _native.uncommitted_parts(path, storage_for(path, storage_options)):
        logging.getLogger("resview").warning("no manifest holds %s; its rows are not in the dataset", part)


def vacuum(
    path: Path, *, grace: timedelta | None = None, dry_run: bool = False, storage_options: StorageOptions | None = None
) -> list[pathlib.Path] | list[str]:
    """Removes the files that the dataset no longer needs, and returns their paths, or their URLs as strings.

    A file that was replaced may still have readers, and one that was never committed a writer. They go only once
    `grace`, by default 7 days, has passed since the replacement or the last write.
    """
    if not isinstance(grace, timedelta | None):
        raise TypeError(f"grace must be a datetime.timedelta, not {grace!r}")
    seconds = None if grace is None else grace.total_seconds()
    removed = _native.vacuum(path, seconds, dry_run, storage_for(path, storage_options))
    return removed if is_url(path) else list(map(pathlib.Path, removed))
