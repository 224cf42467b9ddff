"""The settings for reaching an object store, and where their secrets may travel."""

import copyreg
import io
import os
import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ._options import Path, count, is_url

StorageOptions = Mapping[str, str | bool | int | float | None]

# The settings that this process has had for each URL, by what a pickle keeps of them.
_SEEN: dict[tuple[str, tuple[tuple[str, str], ...]], dict[str, str]] = {}


@dataclass(frozen=True)
class Storage:
    """A pickle may end up in a checkpoint, so it has the secrets only on its way to another process of the same job."""

    url: str
    settings: dict[str, str] = field(repr=False)
    cache: str | None = None
    cache_limit: int | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _without_secrets, (self.url, _public(self.settings), self.cache, self.cache_limit)


def storage_for(
    path: Path, options: StorageOptions | None, cache: Path | None = None, cache_limit: int | None = None
) -> Storage | None:
    """`None` for a local path, which has no use for any of it."""
    if not isinstance(options, Mapping | None):
        raise TypeError(f"storage_options must be a dict, not a {type(options).__name__}")
    if cache is None and cache_limit is not None:
        raise ValueError("cache_limit needs a cache: the directory to keep it in")
    if not is_url(path):
        return None
    settings = {name: _text(name, value) for name, value in (options or {}).items() if value is not None}
    directory = None if cache is None else os.path.abspath(os.path.expanduser(cache))
    return _noted(os.fspath(path), settings, directory, count("cache_limit", cache_limit))


def beside(source: Storage | None, path: str, options: StorageOptions | None) -> Storage | None:
    """For an output. One in the same kind of store as its source is reached in the same way, unless told otherwise."""
    if options is None and source and source.url.partition(":")[0] == path.partition(":")[0]:
        return _noted(path, source.settings, source.cache, source.cache_limit)
    return storage_for(path, options)


def options_of(storage: Storage | None) -> StorageOptions | None:
    return storage.settings if storage else None


@contextmanager
def advice_on_secrets(storage: Storage | None) -> Iterator[None]:
    """For opening what was pickled."""
    try:
        yield
    except PermissionError as error:
        if storage:
            error.add_note("A pickle leaves out the keys in storage_options. Set them in this process's environment.")
        raise


def pickled_with_secrets(value: object) -> bytes:
    """For another process of this job, and never for a file."""
    file = io.BytesIO()
    pickler = pickle.Pickler(file)
    pickler.dispatch_table = {**copyreg.dispatch_table, Storage: _with_secrets}
    pickler.dump(value)
    return file.getvalue()


def _text(name: object, value: object) -> str:
    if not isinstance(name, str) or not isinstance(value, str | int | float):
        raise TypeError(f"the storage option {name!r} must be a string, a number or a flag, not {type(value).__name__}")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _public(settings: dict[str, str]) -> tuple[tuple[str, str], ...]:
    def is_secret(name: str, value: str) -> bool:
        is_login = "://" in value and "@" in value
        is_named_so = any(word in name for word in ("key", "secret", "token"))
        return is_login or (is_named_so and not name.endswith(("_file", "_url", "kms_key_id", "key_enabled")))

    return tuple(sorted(item for item in settings.items() if not is_secret(item[0].lower(), item[1])))


def _noted(url: str, settings: dict[str, str], cache: str | None, cache_limit: int | None) -> Storage:
    if len(public := _public(settings)) < len(settings):
        # Only a program with secrets pays for importing `multiprocessing`.
        from multiprocessing.reduction import ForkingPickler

        ForkingPickler.register(Storage, _with_secrets)
        _SEEN[url, public] = settings
    return Storage(url, settings, cache, cache_limit)


def _with_secrets(storage: Storage) -> tuple[Any, ...]:
    return _noted, (storage.url, storage.settings, storage.cache, storage.cache_limit)


def _without_secrets(url: str, public: tuple[tuple[str, str], ...], cache: str | None, limit: int | None) -> Storage:
    return Storage(url, _SEEN.get((url, public), dict(public)), cache, limit)
