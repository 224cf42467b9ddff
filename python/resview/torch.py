"""PyTorch: a loader that yields tensors, and named arrays as tensors."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Unpack

import torch
import torch.distributed
import torch.utils.data

from . import _loader
from ._dataset import Dataset
from ._loader import LoaderOptions
from ._named import open_arrays
from ._native import DeviceArray, HostArray
from ._options import IoMode, Path

__all__ = ["Loader", "load"]


def _tensor(array: HostArray | DeviceArray) -> torch.Tensor:
    return torch.from_dlpack(array.writable_capsule() if isinstance(array, HostArray) else array.__dlpack__())


class Loader(_loader.Loader, torch.utils.data.IterableDataset):
    """A `resview.Loader` whose batches hold tensors, on the CPU or with `device="cuda"` on a GPU.

    `rank` and `world_size` default to those of `torch.distributed`, if it is initialised. A CUDA tensor is complete
    when it is handed over: read it on any stream and delete it at any time, with no `wait_stream` or `record_stream`.
    """

    _wrap = staticmethod(_tensor)

    def __init__(self, dataset: Dataset, batch_size: int = 256, **options: Unpack[LoaderOptions]) -> None:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            options.setdefault("rank", torch.distributed.get_rank())
            options.setdefault("world_size", torch.distributed.get_world_size())
        super().__init__(dataset, batch_size, **options)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        worker = torch.utils.data.get_worker_info()
        if worker is None:
            return super().__iter__()
        return self._share_of(worker.id, worker.num_workers)

    def _share_of(self, worker: int, workers: int) -> Iterator[dict[str, Any]]:
        """One `DataLoader` worker's steps. All workers together give the rows and the steps of this loader alone."""
        batches = super().__iter__()
        # Up to the last step, which may be short, the workers act as ranks, so each reads only its own rows.
        if shared_steps := max(0, self._handle.position()[2] - 1) // workers:
            options = self._options.copy()
            rank, ranks = options.get("rank", 0), options.get("world_size", 1)
            options["rank"], options["world_size"] = rank * workers + worker, ranks * workers
            options["last"] = options.get("last") or ("keep" if ranks == 1 else "pad")
            share = Loader(self._dataset, self._batch_size, **options)
            share.load_state_dict(self.state_dict())
            yield from islice(_loader.Loader.__iter__(share), shared_steps)
            self._handle.restore(share._handle.state())
            del share
        yield from islice(batches, worker, None, workers)


def load(
    path: Path, device: Any = None, *, names: str | Iterable[str] | None = None, io: IoMode = "auto"
) -> dict[str, torch.Tensor]:
    """As `resview.load`, but reads the arrays at once into writable tensors, ready for `load_state_dict`."""
    return open_arrays(path, io)._read(names, device, _tensor)
