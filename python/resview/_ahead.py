"""Running a transform ahead of a loop, on threads or in processes, and keeping the batches in order."""

import os
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from . import _native
from ._place import Place
from ._task import Task, Transform
from ._threads import Threads
from ._workers import Workers

# One to work on, and one so as not to wait for the next. Large batches are slow, and half as many spares will do.
_BATCHES_PER_RUNNER = 2
_LARGE_BATCHES_PER_WORKER = 1.5


class Step(NamedTuple):
    result: Future[Any]
    after: Place
    rows: int
    repeated: Any
    """The column `_repeated` as it was before the transform, if there is one."""


class Ahead:
    """The rest of one epoch. It moves the native loader beyond the batches that it has handed over.

    Its threads and processes stop with it, also when it is dropped.
    """

    def __init__(
        self,
        loader: _native.Loader,
        rank: int,
        transform: Transform,
        finish: Callable[[Any], Any],
        workers: int,
        threads: int,
    ) -> None:
        self._loader = loader
        self._rank = rank
        self._next = Place.of(loader)
        self._steps: deque[Step] = deque()
        self._runners = workers or threads
        self._has_failed = False
        self._process = os.getpid()
        if workers:
            _let_go_of_buffers(loader, self._next)
        count = min(workers or threads, self._next.steps_left)
        self._runner = Workers(count, transform, finish) if workers else _OnThreads(count, transform, finish)
        self.stop = weakref.finalize(self, _stop, self._runner, self._steps, self._process)

    @property
    def is_running(self) -> bool:
        return self.stop.alive and self._process == os.getpid()

    def next_step(self) -> Step:
        """There must be one. Its result may not be ready."""
        are_large = isinstance(self._runner, Workers) and self._runner.has_large_results
        most_steps = self._runners * (_LARGE_BATCHES_PER_WORKER if are_large else _BATCHES_PER_RUNNER)
        while len(self._steps) < most_steps and self._next.steps_left and not self._has_failed:
            self._steps.append(self._start_step())
        return self._steps.popleft()

    def _start_step(self) -> Step:
        before = self._next
        rows_before = self._loader.stats()[1]
        try:
            batch = next(self._loader)
        except Exception as error:
            # The batches before this one come first.
            self._has_failed = True
            failed: Future[Any] = Future()
            failed.set_exception(error)
            return Step(failed, before, 0, None)
        self._next = Place.of(self._loader)
        rows = self._loader.stats()[1] - rows_before
        repeated = batch.get("_repeated")
        result = self._runner.submit(Task(batch, (before.seed, before.epoch, before.position, self._rank)))
        return Step(result, self._next, rows, repeated)


class _OnThreads:
    def __init__(self, count: int, transform: Transform, finish: Callable[[Any], Any]) -> None:
        self._transform = transform
        self._finish = finish
        self._threads = Threads(count, "resview-transform")

    def submit(self, task: Task) -> Future[Any]:
        return self._threads.submit(lambda: self._finish(task.run(self._transform)))

    def stop(self) -> None:
        self._threads.stop()


def _let_go_of_buffers(loader: _native.Loader, place: Place) -> None:
    """Forked workers would keep a copy of each buffer that the loader fills again. A jump in the order frees them."""
    try:
        loader.start_epoch((place.epoch + 2) % 2**64)
    finally:
        loader.restore(place.state)


def _stop(runner: Workers | _OnThreads, steps: deque[Step], process: int) -> None:
    # A forked child has a copy of this, but the workers are its parent's.
    if process == os.getpid():
        runner.stop()
        steps.clear()
