"""Named arrays, of datasets and of other tools' files."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, overload

from numpy.typing import NDArray

from . import _native, _options
from ._arrays import device_ordinal
from ._dtypes import tag_named
from ._errors import replaced_since_pickled
from ._options import IoMode, Path, absolute
from ._shards import Shards, shards_of
from ._storage import Storage, StorageOptions, advice_on_secrets, storage_for

_MAGIC = b"\x89RESV"
_NAMES_IN_REPR = 10


class Arrays(Mapping[str, NDArray[Any]]):
    """The named arrays of a file, as a mapping. Each is read, and verified, only when it is asked for.

    Each look-up reads a new array, which is writable and the caller's own. With `io="mmap"` it gives a read-only view
    of the file instead. PyTorch ignores that flag, and writing to such a view ends the process.
    """

    __module__ = "resview"

    def __init__(
        self, path: str, io: IoMode, tag: int | None, checksums: bool, source: "Source", storage: Storage | None = None
    ) -> None:
        self._storage = storage
        self._how, self._source = (path, io, tag, checksums), source
        files = source.paths if isinstance(source, Shards) else [path]
        self._identity = source.id if isinstance(source, _native.Dataset) else " ".join(map(_stamp, files))

    @property
    def metadata(self) -> dict[str, str]:
        """The strings that were stored with the arrays."""
        return self._source.metadata()

    def __getitem__(self, name: str) -> NDArray[Any]:
        if not isinstance(name, str):
            raise KeyError(name)
        array: NDArray[Any] = self._source.array(name, None)
        return array

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._source.contains(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._source.names())

    def __len__(self) -> int:
        return len(self._source.names())

    def __reduce__(self) -> tuple[Any, ...]:
        return reopen, (self._how, self._identity, *filter(None, [self._storage]))

    def __repr__(self) -> str:
        shown = list(map(repr, islice(self, _NAMES_IN_REPR)))
        if len(self) > len(shown):
            shown.append(f"and {len(self) - len(shown):,} more")
        return f"<resview.Arrays {self._how[0]!r}: {{{', '.join(shown)}}}>"

    def _read(
        self, names: str | Iterable[str] | None, device: Any, wrap: Callable[[Any], Any] | None = None
    ) -> dict[str, Any]:
        wanted = list(dict.fromkeys(self if names is None else _options.names(names)))
        if (ordinal := device_ordinal(device)) is None:
            return {name: self._source.array(name, wrap) for name in wanted}
        return dict(zip(wanted, self._source.arrays_to_device(wanted, ordinal, wrap), strict=True))


Source = _native.Dataset | _native.ArrayFile | Shards


@overload
def load(
    path: Path,
    device: None = None,
    *,
    names: None = None,
    dtype: Any = None,
    io: IoMode = "auto",
    storage_options: StorageOptions | None = None,
    cache: Path | None = None,
    cache_limit: int | None = None,
) -> Arrays: ...
@overload
def load(
    path: Path,
    device: Any = None,
    *,
    names: str | Iterable[str] | None = None,
    dtype: Any = None,
    io: IoMode = "auto",
    storage_options: StorageOptions | None = None,
    cache: Path | None = None,
    cache_limit: int | None = None,
) -> Mapping[str, Any]: ...
def load(
    path: Path,
    device: Any = None,
    *,
    names: str | Iterable[str] | None = None,
    dtype: Any = None,
    io: IoMode = "auto",
    storage_options: StorageOptions | None = None,
    cache: Path | None = None,
    cache_limit: int | None = None,
) -> Mapping[str, Any]:
    """The named arrays of a dataset, as a lazy mapping of NumPy arrays.

    With `device="cuda"` they are read at once, in one transfer, into a dict of `DeviceArray`s. `names` reads just
    those arrays, at once.

    The file may also be `.npy`, `.npz`, safetensors, IDX or tokens; a lone array is called `data`, and bare tokens need
    their `dtype`. Such a file has no checksums. If it is overwritten while it is open, a look-up raises `ChangedError`.
    The folder or the index of a sharded safetensors checkpoint gives the arrays of all its shards.

    `io="mmap"` gives read-only views of the file and not copies, and is your promise that the file stays unchanged. For
    a dataset, the other modes are as in `resview.open`, and so are a URL and its options.
    """
    storage = storage_for(path, storage_options, cache, cache_limit)
    arrays = open_arrays(path, io, None if dtype is None else tag_named(dtype), storage=storage)
    return arrays if names is None and device_ordinal(device) is None else arrays._read(names, device)


def open_arrays(
    path: Path, io: IoMode, tag: int | None = None, checksums: bool = True, storage: Storage | None = None
) -> Arrays:
    path = absolute(path)
    if tag is None and not storage and (shards := shards_of(path)):
        return Arrays(path, io, tag, checksums, Shards(path, shards, io))
    if not _is_dataset(path):
        return Arrays(path, io, tag, checksums, _native.ArrayFile(path, io, tag))
    if tag is not None:
        raise ValueError(f"{path}: a dataset stores its types; dtype is for bare token files")
    return Arrays(path, io, tag, checksums, _native.Dataset(path, io, checksums, storage), storage)


def reopen(how: tuple[str, IoMode, int | None, bool], identity: str, storage: Storage | None = None) -> Arrays:
    with advice_on_secrets(storage):
        arrays = open_arrays(*how, storage)
    if arrays._identity != identity:
        raise replaced_since_pickled(how[0])
    return arrays


def _is_dataset(path: str) -> bool:
    if path.endswith(".resv") or not os.path.isfile(path):
        return True
    with open(path, "rb", buffering=0) as file:
        return file.read(len(_MAGIC)) == _MAGIC


def _stamp(path: str) -> str:
    status = os.stat(path)
    return f"{status.st_size} {status.st_mtime_ns}"
