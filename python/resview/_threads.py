"""Threads that run calls in the order given."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

# How long stopping waits for calls that are running.
_GRACE_SECONDS = 1.0


class Threads:
    """Unlike a `ThreadPoolExecutor`, it lets a program end while a call is stuck."""

    def __init__(self, count: int, name: str) -> None:
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._is_stopped = False
        self._threads = [threading.Thread(target=self._serve, name=name, daemon=True) for _ in range(count)]
        for thread in self._threads:
            thread.start()

    def submit(self, call: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        self._calls.put((future, call))
        return future

    def stop(self) -> None:
        """Cancels the calls that have not started."""
        self._is_stopped = True
        for _ in self._threads:
            self._calls.put(None)
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in self._threads:
            # The garbage collector may call this on any thread.
            if thread is not threading.current_thread():
                thread.join(max(0, deadline - time.monotonic()))

    def _serve(self) -> None:
        while entry := self._calls.get():
            self._run(*entry)
            # The result must not live on while this thread waits.
            del entry

    def _run(self, future: Future[Any], call: Callable[[], Any]) -> None:
        if self._is_stopped:
            future.cancel()
            return
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)
