"""The loader."""

import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, Unpack

import numpy as np

from . import _native
from ._arrays import staged_indices
from ._errors import FormatError
from ._loader_options import LoaderOptions, checked, native_settings
from ._options import count
from ._place import Place
from ._task import Task, Transform
from ._upload import map_leaves, upload

if TYPE_CHECKING:
    from ._ahead import Ahead
    from ._dataset import Dataset
    from ._mixture import Mixture

# More would mostly take the GIL from the thread that trains.
_MOST_TRANSFORM_THREADS = 4
# One thread assembles batches far faster than a worker takes them through its socket.
_WORKERS_PER_THREAD = 8
# The workers have queues of their own, so few batches need wait for them.
_READY_BYTES_PER_WORKER = 2 << 20

NOT_A_DATASET = (
    "a resview loader makes its own batches, so it cannot go inside a DataLoader or be indexed. Loop over the loader "
    "itself, or give it to Lightning, Accelerate or resview.transformers.Trainer. For work in Python, pass it "
    "transform= and workers="
)

# A transform may return anything, `None` too.
_END: Any = object()


@dataclass(frozen=True)
class LoaderStats:
    """What a loader has done. If `seconds_waited` is a small part of the run, loading is not the bottleneck."""

    __module__ = "resview"

    batches: int
    rows: int
    bytes_read: int
    seconds_waited: float
    bytes_direct: int = 0
    """What went to the device straight from the pinned page cache."""
    bytes_staged: int = 0
    """What went to the device through buffers that the host filled."""
    bytes_pinned: int = 0
    """How much of the dataset's files is pinned now."""


class Watcher(Protocol):
    """Follows one loop."""

    def before_step(self, taken: int, left: int) -> None:
        """Called before each batch, and once more when none is left."""

    def close(self) -> None:
        """Called when the loop ends or is dropped."""


class Loader:
    """One rank's batches of a dataset, made ahead by threads.

    Each `for` loop runs a new epoch, whether or not the last loop ran to its end. After `load_state_dict`, the next
    loop runs the rest of the saved epoch. A batch is a dict of writable arrays that stay valid while they are kept.

    Options:
        batch_size: Rows in a batch on each rank.
        columns: The columns to load. Default: all.
        shuffle: "window" (the default) for data of any size, "full" for data that the page cache holds, or `None`.
        seed: The shuffle's seed, which all ranks share. Default: 0.
        rank, world_size: This process and the number of processes. Every rank takes the same number of steps.
        last: For an epoch's last global batch. "keep" gives each row once, so a batch may be short or empty; "drop"
            leaves the remainder out; "pad" repeats rows to fill it; "even" gives each row once and no empty batch, and
            repeats a row only if a rank could not otherwise have one. The last two mark repeats in the column
            `_repeated`. Default: "keep" on one rank, "even" on several.
        memory_budget: The most bytes held, apart from batches handed over. Default: 512 MiB.
        seq_len, stride: Loads windows of `seq_len` tokens laid end to end, in place of rows. One starts every `stride`
            tokens, by default every `seq_len`. All the columns are cut alike, and must be equally long in each row.
        group_by_length: A ragged column. Rows of like length in it share a global batch, and need little padding.
        pad: Ragged columns to pad, each with a `Pad`, a width or `None`. Lengths come in the column `NAME_length`.
        convert: Columns to convert, each with a `Convert` or a dtype. A device loader converts on the device.
        row_numbers: Adds each row's index in the dataset as the column `_row`.
        device: "cuda" or "cuda:N" for batches of `DeviceArray`s.
        resident: Copies the columns to the device once, and gathers the batches there.
        pin_cache: The most bytes of the page cache that the process may pin, so that chunks go to the device with no
            copy on the host; 0 turns that off. By default the files are pinned if they are cached already, and fit a
            quarter of the process's memory, half of what is available, and any `memory_budget` that you set.
        chunk_bytes, lanes: The window shuffle's chunk size, and how many chunks it draws from at once.
        threads: The most threads that assemble batches, and that run a transform.
        transform: `transform(batch, rng)` runs ahead on the host, and the loop gets what it returns; with `device`,
            the arrays in that are uploaded. `rng` is a NumPy generator that depends only on the seed, the epoch, the
            position and the rank. Without `workers`, several threads call it at once.
        workers: Runs the transform in this many processes. There, the global generators of PyTorch, NumPy and Python
            are seeded for each batch as `rng` is.
    """

    __module__ = "resview"

    _wrap: Callable[[Any], Any] | None = None

    def __init__(self, dataset: "Dataset | Mixture", batch_size: int = 256, **options: Unpack[LoaderOptions]) -> None:
        if not hasattr(dataset, "_clone"):
            raise TypeError(f"a loader takes a dataset from resview.open, not a {type(dataset).__name__}")
        self._dataset = dataset._clone()
        self._batch_size = batch_size
        self._options = checked(options)
        self._transform = options.get("transform")
        self._loops = 0
        self._is_restored = False
        self._is_fresh = True
        self._before_look: tuple[bytes, bool] | None = None
        """The state and `_is_restored` at the start of the first loop, until that asks for its second batch."""
        self._counted = LoaderStats(0, 0, 0, 0.0)
        """What the present native loader does not count."""
        self._ahead: weakref.ref[Ahead] | None = None
        self._most_steps = math.inf
        """Where the next loop ends its epoch early."""
        self._start(None)

    def _start(self, state: bytes | None) -> None:
        """Makes the native loader, for the rank that this process has now."""
        ranks = self._find_ranks()
        settings = native_settings(self._dataset.columns, self._batch_size, self._options | ranks)
        settings["ready_bytes"] = None
        if self._transform is not None and (workers := self._options.get("workers")):
            settings["ready_bytes"] = workers * _READY_BYTES_PER_WORKER
            if settings["threads"] is None:
                settings["threads"] = -(-workers // _WORKERS_PER_THREAD)
        device = None
        if self._transform is not None and settings["device"] is not None:
            device = settings["device"]
            settings["device"] = None
            # A device that is not there is an error now, as it is without a transform.
            upload(np.zeros(1), device)
        self._handle = _native.Loader(self._dataset._handle, settings, state, self._wrap)
        self._ranks = ranks
        self._upload_to: int | None = device
        self._handed_over: Place | None = None
        """The caller's place, while a transform's read-ahead has moved the native loader beyond it."""

    def _restart(self, state: bytes) -> None:
        counted = self.stats()
        self._stop_ahead()
        self._start(state)
        self._counted = counted

    def _find_ranks(self) -> LoaderOptions:
        return {"rank": self._options.get("rank", 0), "world_size": self._options.get("world_size", 1)}

    def _follow_ranks(self) -> None:
        if self._find_ranks() != self._ranks:
            self._restart(self._place().state)

    def _place(self) -> Place:
        return self._handed_over or Place.of(self._handle)

    def _stop_ahead(self) -> None:
        if ahead := self._ahead and self._ahead():
            ahead.stop()

    def _end_read_ahead(self) -> None:
        """Brings the native loader back to the caller's place."""
        self._stop_ahead()
        if self._handed_over is not None:
            self._handle.restore(self._handed_over.state)
            self._handed_over = None

    def _undo_look(self) -> None:
        """People look at a first batch on one rank alone, which must not put that rank an epoch ahead."""
        if self._before_look is not None and self._ranks["world_size"] > 1:
            state, self._is_restored = self._before_look
            self._handle.restore(state)
        self._before_look = None

    def _watchers(self) -> list[Watcher]:
        """For a loop that is about to take its first batch."""
        return []

    @staticmethod
    def _stage(leaf: Any, ordinal: int) -> Any:
        """The part of the upload of a transform's result that can be done ahead, on any thread."""
        return upload(leaf, ordinal)

    @staticmethod
    def _deliver(result: Any, ordinal: int) -> Any:
        """The rest of it, on the caller's thread."""
        return result

    def _finish(self) -> Callable[[Any], Any]:
        if self._upload_to is None:
            return lambda result: result
        return partial(map_leaves, function=partial(self._stage, ordinal=self._upload_to))

    def __len__(self) -> int:
        """The batches in a whole epoch."""
        self._follow_ranks()
        return self._place().steps

    def __iter__(self) -> Iterator[Any]:
        self._follow_ranks()
        self._end_read_ahead()
        self._undo_look()
        place = self._place()
        if place.position > 0 and not self._is_restored:
            self._handle.start_epoch((place.epoch + 1) % 2**64)
        self._loops += 1
        return Loop(self)

    def __getitem__(self, index: object) -> NoReturn:
        raise TypeError(NOT_A_DATASET)

    @property
    def epoch(self) -> int:
        """The epoch of the present position, counted from 0. It moves on when a loop ends or the next one starts."""
        return self._place().epoch

    def set_epoch(self, epoch: int) -> None:
        """Moves to the start of an epoch. Right after `load_state_dict`, the saved epoch keeps its position."""
        epoch = count("epoch", epoch)
        self._follow_ranks()
        self._end_read_ahead()
        self._undo_look()
        if not (self._is_restored and epoch == self.epoch):
            self._handle.start_epoch(epoch)
            self._is_restored = False

    def take(self, indices: Any) -> Any:
        """One batch of these rows or token windows, in the form that the options ask for. The position stays."""
        rows = staged_indices(indices, self._handle.rows())
        batch = self._handle.take(rows)
        if self._transform is None:
            return batch
        place = self._place()
        result = self._finish()(Task(batch, (place.seed, place.epoch, *rows.numpy().tolist())).run(self._transform))
        return result if self._upload_to is None else self._deliver(result, self._upload_to)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed over. It is the same on every rank, and fits JSON."""
        return {"resview": self._place().state.hex()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes to a saved position, with any batch size and world size, without reading the rows before it.

        The state's seed and shuffle replace this loader's. Raises `ChangedError` if it is for another dataset.
        """
        try:
            saved = bytes.fromhex(state["resview"])
        except (KeyError, TypeError, ValueError):
            raise FormatError("this is not the state_dict of a resview loader") from None
        self._end_read_ahead()
        try:
            self._handle.restore(saved)
        except InterruptedError:
            # Ctrl-C in an earlier restore has cancelled this native loader's reading for good.
            self._restart(saved)
        self._is_restored = True
        self._before_look = None

    def stats(self) -> LoaderStats:
        """Counters that tell whether loading is the bottleneck."""
        batches, rows, bytes_read, seconds, direct, staged, pinned = self._handle.stats()
        if self._transform is not None:
            return _added(self._counted, 0, 0, bytes_read, 0)
        stats = _added(self._counted, batches, rows, bytes_read, seconds)
        return replace(stats, bytes_direct=direct, bytes_staged=staged, bytes_pinned=pinned)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_handle": self._place().state, "_ahead": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._start(state["_handle"])

    def __repr__(self) -> str:
        place = self._place()
        step = place.steps - place.steps_left
        return f"<resview.Loader at step {step:,} of {place.steps:,} in epoch {place.epoch}, over {self._dataset!r}>"


def _added(stats: LoaderStats, batches: int, rows: int, bytes_read: int, seconds: float) -> LoaderStats:
    return LoaderStats(
        stats.batches + batches, stats.rows + rows, stats.bytes_read + bytes_read, stats.seconds_waited + seconds
    )


class Loop(Iterator[Any]):
    """One `for` loop over a loader, which threads may share.

    It starts nothing until it is asked for a batch: Lightning makes loops that it never runs, and sets the epoch of
    one that it has already made.
    """

    def __init__(self, loader: Loader) -> None:
        self._loader: Loader | None = loader
        """`None` after the end."""
        self._number = loader._loops
        self._taken = 0
        self._most_steps = math.inf
        self._plain_epoch: int | None = None
        """Set once all that is left to do is to pass on the native loader's batches of this epoch."""
        self._watchers: list[Watcher] | None = None
        self._ahead: Ahead | None = None
        self.repeated: Any = None
        """The column `_repeated` of the last batch, before its transform."""
        self._make_lock()

    def _make_lock(self) -> None:
        self._lock = threading.RLock()
        _live_loops.add(self)

    def __next__(self) -> Any:
        # Small batches would feel the lock.
        loader = self._loader
        epoch = self._plain_epoch
        is_plain = epoch is not None and loader is not None and loader._loops == self._number
        if is_plain and (batch := loader._handle.next_in(epoch)) is not None:  # type: ignore[union-attr]
            return batch
        with self._lock:
            if (loader := self._loader) is None:
                raise StopIteration
            if loader._loops != self._number:
                raise RuntimeError("a later loop has taken over this loader; give each of two nested loops its own")
            if (batch := self._step(loader)) is _END:
                self._loader = self._ahead = None
                _close(self._watchers or [])
                raise StopIteration
            return batch

    def _step(self, loader: Loader) -> Any:
        if self._watchers is None:
            self._watchers = self._begin(loader)
        elif self._taken:
            loader._before_look = None
        place = loader._place()
        left = place.steps_left
        if left and place.steps - left >= self._most_steps:
            return _END
        for watcher in self._watchers:
            watcher.before_step(self._taken, left)
        if left and loader._transform is not None:
            batch = self._transformed(loader, loader._transform)
        else:
            loader._end_read_ahead()
            batch = next(loader._handle, _END)
        loader._is_restored = False
        self._taken += 1
        if self._taken > 1 and not self._watchers and loader._transform is None and self._most_steps >= place.steps:
            self._plain_epoch = place.epoch
        return batch

    def _begin(self, loader: Loader) -> list[Watcher]:
        loader._follow_ranks()
        place = loader._place()
        # To take the last batch of a resumed epoch is no look.
        if loader._is_fresh and place.steps_left > (place.position > 0):
            loader._before_look = place.state, loader._is_restored
        loader._is_fresh = False
        self._most_steps = loader._most_steps
        loader._most_steps = math.inf
        if watchers := loader._watchers():
            weakref.finalize(self, _close, watchers)
        return watchers

    def _transformed(self, loader: Loader, transform: Transform) -> Any:
        start = time.perf_counter()
        if self._ahead is None or not self._ahead.is_running:
            # Only a program with a transform pays for importing `multiprocessing`.
            from ._ahead import Ahead

            loader._end_read_ahead()
            loader._handed_over = loader._place()
            workers = loader._options.get("workers") or 0
            threads = loader._options.get("threads") or min(os.cpu_count() or 1, _MOST_TRANSFORM_THREADS)
            self._ahead = Ahead(loader._handle, loader._ranks["rank"], transform, loader._finish(), workers, threads)
            loader._ahead = weakref.ref(self._ahead)
        try:
            step = self._ahead.next_step()
            result = step.result.result()
            if loader._upload_to is not None:
                result = loader._deliver(result, loader._upload_to)
        except BaseException:
            # The loader stays in front of this batch, and another call tries it again.
            self._ahead.stop()
            raise
        if not step.after.steps_left:
            self._ahead.stop()
        loader._handed_over = step.after
        loader._counted = _added(loader._counted, 1, step.rows, 0, time.perf_counter() - start)
        self.repeated = step.repeated
        return result

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_lock": None, "_ahead": None, "_watchers": None if self._watchers is None else []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._make_lock()


def _close(watchers: list[Watcher]) -> None:
    while watchers:
        watchers.pop().close()


_live_loops: weakref.WeakSet[Loop] = weakref.WeakSet()


def _replace_locks() -> None:
    """In a forked child, the thread that holds a lock is gone."""
    for loop in list(_live_loops):
        loop._make_lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_locks)
