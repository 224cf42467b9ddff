"""PyTorch: a loader that yields tensors, and named arrays as tensors."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Unpack

import torch
import torch.distributed
import torch.utils.data

from . import _loader, _writer
from ._accelerate import AccelerateLoop
from ._dataset import Dataset
from ._epoch_count import EpochCount
from ._loader_options import LoaderOptions
from ._mixture import Mixture
from ._named import open_arrays
from ._native import DeviceArray, HostArray
from ._options import Compression, IoMode, Path, count
from ._rank_check import RankCheck
from ._state import OUTLINE_KEY, put_together, taken_apart
from ._storage import StorageOptions, storage_for
from ._tensors import as_tensor
from ._upload import is_array, map_leaves

__all__ = ["Loader", "load", "save"]


def _tensor(array: HostArray | DeviceArray) -> torch.Tensor:
    return torch.from_dlpack(array.writable_capsule() if isinstance(array, HostArray) else array.__dlpack__())


class Loader(_loader.Loader):
    """A `resview.Loader` whose batches hold tensors, on the CPU or with `device="cuda"` on a GPU.

    It takes the place of a `DataLoader`, in a plain loop and under Lightning, Accelerate and
    `resview.transformers.Trainer`. `rank` and `world_size` default to those that `torch.distributed` has when a loop
    starts. Ranks found in that way check that they all run the same epoch.

    Without a transform, a CUDA tensor is complete when it is handed over: read it on any stream and delete it at any
    time, with no `wait_stream` or `record_stream`. The result of a transform is copied on the current stream.
    """

    _wrap = staticmethod(_tensor)

    batch_sampler = None
    """Lightning asks for this of whatever has a `sampler`."""

    def __init__(self, dataset: Dataset | Mixture, batch_size: int = 256, **options: Unpack[LoaderOptions]) -> None:
        self._maker = os.getpid()
        self._epoch_count = EpochCount()
        super().__init__(dataset, batch_size, **options)

    @property
    def sampler(self) -> "_Sampler":
        """Takes `set_epoch`, as a `DistributedSampler` does. Lightning passes its epoch through it."""
        return _Sampler(self)

    def __iter__(self) -> Iterator[Any]:
        is_workers_own = self._maker == os.getpid() and "world_size" in self._options
        if torch.utils.data.get_worker_info() is not None and not is_workers_own:
            raise TypeError(_loader.NOT_A_DATASET)
        return super().__iter__()

    def state_dict(self) -> dict[str, Any]:
        offset = self._epoch_count.offset
        return super().state_dict() | ({"epoch_offset": offset} if offset else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._epoch_count = EpochCount(int(state.get("epoch_offset", 0)), restored=self._place())

    def _follow_epoch(self, given: int) -> None:
        self._follow_ranks()
        self._before_look = None
        epoch, self._most_steps = self._epoch_count.start_for(count("epoch", given), self._place())
        self._is_restored = epoch is None
        if epoch is not None:
            self.set_epoch(epoch)

    def _find_ranks(self) -> LoaderOptions:
        if not _in_a_group() or self._options.get("world_size") == 1:
            return super()._find_ranks()
        return {
            "rank": self._options.get("rank", torch.distributed.get_rank()),
            "world_size": self._options.get("world_size", torch.distributed.get_world_size()),
        }

    def _has_ranks_of_the_group(self) -> bool:
        return self._ranks["world_size"] > 1 and not self._options.keys() & {"rank", "world_size"}

    def _watchers(self) -> list[_loader.Watcher]:
        watchers: list[_loader.Watcher] = []
        # PyTorch's fake back end stands for ranks that do not exist.
        if self._has_ranks_of_the_group() and torch.distributed.get_backend() != "fake":
            watchers.append(RankCheck(self._order(), may_be_a_look=self._before_look is not None))
        if AccelerateLoop.is_wanted():
            watchers.append(AccelerateLoop())
        return watchers

    def _order(self) -> dict[str, Any]:
        """All that decides the rows of the next loop, under the names that an error uses."""
        place = self._place()
        order = {
            "dataset's id": place.dataset_id,
            "shape of the token windows": place.windows,
            "batch size": int(self._batch_size),
            "rule for the last batch": self._options.get("last") or "even",
            "column to group by": self._options.get("group_by_length"),
            "shuffle": place.shuffle,
            "epoch": place.epoch,
            "position in the epoch": place.position,
        }
        if place.shuffle is not None:
            order["seed"] = place.seed
        if place.shuffle == "window":
            order |= {"chunk size, which memory_budget sets,": place.chunk_bytes, "number of lanes": place.lanes}
        return order

    @staticmethod
    def _stage(leaf: Any, ordinal: int) -> Any:
        if not is_array(leaf):
            return leaf
        tensor = as_tensor(leaf)
        with torch.cuda.device(ordinal):
            return tensor.pin_memory() if tensor.is_cpu and tensor.layout == torch.strided else tensor

    @staticmethod
    def _deliver(result: Any, ordinal: int) -> Any:
        device = torch.device("cuda", ordinal)

        def move(leaf: Any) -> Any:
            if isinstance(leaf, torch.Tensor):
                return leaf.to(device, non_blocking=True)
            return leaf.to(device) if hasattr(leaf, "to") else leaf

        return map_leaves(result, move)


class _Sampler:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        self._loader._follow_epoch(epoch)


def _in_a_group() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def save(
    path: Path,
    state: Any,
    *,
    metadata: Mapping[str, str] | None = None,
    compression: Compression = None,
    storage_options: StorageOptions | None = None,
) -> None:
    """Stores a model's, an optimizer's or a whole run's state in one file, with no pickle.

    The state is tensors, NumPy arrays, numbers, strings, bytes, `None`, dtypes and devices, within any dicts, lists,
    tuples and sets. Each tensor is a named array, such as `state.0.exp_avg`. `compression` is as for
    `resview.Writer`.
    """
    outline, arrays = taken_apart(state)
    is_flat = isinstance(state, Mapping) and all(
        isinstance(name, str) and isinstance(value, torch.Tensor) for name, value in state.items()
    )
    entries = {key: value for key, value in (metadata or {}).items() if key != OUTLINE_KEY}
    metadata = entries if is_flat else entries | {OUTLINE_KEY: outline}
    _writer.save(path, arrays, metadata=metadata, compression=compression, storage_options=storage_options)


def load(
    path: Path,
    device: Any = None,
    *,
    names: str | Iterable[str] | None = None,
    io: IoMode = "auto",
    storage_options: StorageOptions | None = None,
) -> Any:
    """As `resview.load`, but reads the arrays at once into writable tensors, ready for `load_state_dict`.

    What `save` stored comes back nested as it was. With `names`, the result is a flat dict of those tensors.
    """
    arrays = open_arrays(path, io, storage=storage_for(path, storage_options))
    if names is not None or (outline := arrays.metadata.get(OUTLINE_KEY)) is None:
        return arrays._read(names, device, _tensor)
    return put_together(os.fspath(path), outline, lambda wanted: arrays._read(wanted, device, _tensor), arrays)
