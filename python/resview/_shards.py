"""Checkpoints in several safetensors files."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from . import _native
from ._errors import FormatError
from ._options import IoMode

_Wrap = Callable[[Any], Any] | None


class Shards:
    """The arrays of all the shards, with the methods of one file."""

    def __init__(self, path: str, shards: list[str], io: IoMode) -> None:
        self.paths = shards
        self._path = path
        self._files = {shard: _native.ArrayFile(shard, io, None) for shard in shards}
        self._holders: dict[str, str] = {}
        for shard, file in self._files.items():
            for name in file.names():
                if (other := self._holders.setdefault(name, shard)) != shard:
                    error = FormatError(f"{shard}: the tensor {name!r} is in {other} too")
                    error.path = shard
                    error.array = name
                    raise error

    def metadata(self) -> dict[str, str]:
        return {key: value for file in self._files.values() for key, value in file.metadata().items()}

    def names(self) -> list[str]:
        return list(self._holders)

    def contains(self, name: str) -> bool:
        return name in self._holders

    def array(self, name: str, wrap: _Wrap) -> Any:
        return self._files[self._holder(name)].array(name, wrap)

    def arrays_to_device(self, names: Sequence[str], ordinal: int, wrap: _Wrap) -> tuple[Any, ...]:
        by_shard: dict[str, list[str]] = {}
        for name in names:
            by_shard.setdefault(self._holder(name), []).append(name)
        arrays: dict[str, Any] = {}
        for shard, wanted in by_shard.items():
            arrays.update(zip(wanted, self._files[shard].arrays_to_device(wanted, ordinal, wrap), strict=True))
        return tuple(arrays[name] for name in names)

    def _holder(self, name: str) -> str:
        if name not in self._holders:
            raise KeyError(f"{self._path}: no shard has an array named {name!r}")
        return self._holders[name]


def shards_of(path: str) -> list[str] | None:
    """The files of a checkpoint, if the path is its index or its folder."""
    if path.endswith(".resv"):
        return None
    if (shards := _native.checkpoint_shards(path)) is not None:
        return list(map(os.fspath, shards))
    # Transformers writes no index for a model that fits one shard.
    single = os.path.join(path, "model.safetensors")
    return [single] if os.path.isfile(single) else None
