"""Worker processes that run a transform."""

import ctypes
import multiprocessing
import os
import pickle
import select
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import cycle
from typing import Any

from . import _wire
from ._task import Task, Transform
from ._threads import Threads

# Asked of the system, which may grant less. A larger buffer means fewer switches between the two processes.
_SOCKET_BYTES = 1 << 20
# From this size, results take more memory than the processes that make them.
_LARGE_RESULT_BYTES = 4 << 20
_IDLE_MILLISECONDS = 10


class Workers:
    """Processes that take tasks in turn. Two threads serve each, so neither it nor the caller waits for the other."""

    def __init__(self, count: int, transform: Transform, finish: Callable[[Any], Any]) -> None:
        self._finish = finish
        self._workers: list[_Worker] = []
        try:
            for _ in range(count):
                self._workers.append(_Worker(transform))
        except BaseException:
            self.stop()
            raise
        self._turns = cycle(self._workers)

    @property
    def has_large_results(self) -> bool:
        """Until one has come, they are taken to be."""
        return self._workers[0].has_large_results

    def submit(self, task: Task) -> Future[Any]:
        return next(self._turns).submit(task, self._finish)

    def stop(self) -> None:
        for worker in self._workers:
            worker.process.kill()
        for worker in self._workers:
            worker.release()


class _Worker:
    def __init__(self, transform: Transform) -> None:
        # Asking for the default context would fix it, and the program could no longer choose another.
        method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
        context: Any = multiprocessing.get_context(method)
        self._connection, theirs = socket.socketpair()
        with theirs:
            for end in (self._connection, theirs):
                end.setblocking(True)
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
            self.process = context.Process(target=_serve, args=(theirs, transform), name="resview-worker", daemon=True)
            self.process.start()
        self.has_large_results = True
        # They start with the first task, when every worker has been forked.
        self._threads: tuple[Threads, Threads] | None = None

    def submit(self, task: Task, finish: Callable[[Any], Any]) -> Future[Any]:
        if self._threads is None:
            self._threads = Threads(1, "resview-send"), Threads(1, "resview-receive")
        sender, receiver = self._threads
        # Sending fails only if the worker has died, which the receiver reports.
        sender.submit(partial(_wire.send, self._connection, _wire.pack(task)))
        return receiver.submit(lambda: finish(self._receive()))

    def _receive(self) -> Any:
        try:
            pickled, buffers = _wire.receive(self._connection)
        except EOFError:
            raise RuntimeError(f"worker process {self.process.pid} {self._fate()}") from None
        self.has_large_results = _is_large([pickled, *buffers])
        result, error = pickle.loads(pickled, buffers=buffers)
        if error is not None:
            raise error
        return result

    def _fate(self) -> str:
        self.process.join(1)
        status = self.process.exitcode
        if status is None or status >= 0:
            return f"ended with status {status}"
        hint = ", as when memory runs out" if -status == signal.SIGKILL else ""
        return f"was killed by signal {-status} ({signal.strsignal(-status)}){hint}"

    def release(self) -> None:
        """Waits for the killed process, and for its threads."""
        self.process.join()
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        for threads in self._threads or ():
            threads.stop()
        self._connection.close()


def _serve(connection: socket.socket, transform: Transform) -> None:
    # Ctrl-C reaches every process of a terminal, and is the parent's to answer. So are a framework's handlers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, args=[os.getppid()], daemon=True).start()
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    connection.setblocking(True)
    with suppress(EOFError, ConnectionError):
        while True:
            answer = _answer(transform, *_wire.receive(connection))
            _wire.send(connection, answer)
            was_large = _is_large(answer)
            del answer
            if was_large:
                _shrink_if_idle(connection)


def _is_large(message: list[Any]) -> bool:
    return sum(map(len, message)) >= _LARGE_RESULT_BYTES


def _shrink_if_idle(connection: socket.socket) -> None:
    """glibc keeps freed memory, which only a worker that has its next task already can put to use."""
    if sys.platform == "linux":
        tasks = select.poll()
        tasks.register(connection, select.POLLIN)
        if not tasks.poll(_IDLE_MILLISECONDS) and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
            trim(0)


def _end_with_parent(first_parent: int) -> None:
    parent = multiprocessing.parent_process()
    # A later fork of the parent can keep its sentinel open.
    while parent and parent.is_alive() and os.getppid() == first_parent:
        parent.join(1)
    os._exit(1)


def _answer(transform: Transform, pickled: memoryview, buffers: list[Any]) -> _wire.Message:
    try:
        task: Task = pickle.loads(pickled, buffers=buffers)
        task.seed_global_generators()
        return _wire.pack((task.run(transform), None))
    except BaseException as error:
        return _wire.pack((None, _portable(error)))
    finally:
        # A worker ends by being killed, which would lose what the transform printed.
        with suppress(AttributeError, OSError, ValueError):
            sys.stdout.flush()


def _portable(error: BaseException) -> BaseException:
    """The error with its traceback as a note, or its text if it cannot cross to the parent."""
    note = f"In worker process {os.getpid()}:\n{''.join(traceback.format_exception(error))}"
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(note)
    return error
