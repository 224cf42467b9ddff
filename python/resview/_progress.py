"""Progress bars for long calls. They show in a terminal or a notebook, and never in a pipe or a file."""

import sys
import threading
import time
from functools import cache
from typing import Any

# Seconds. A shorter call shows nothing, and does not pay for importing tqdm.
_DELAY = 1.0


class Bar:
    """A bar on standard error that appears once the work has taken a while, and is erased when it is closed."""

    def __init__(self, title: str, unit: str) -> None:
        self._title = title
        self._unit = unit
        self._start = time.monotonic()
        self._is_wanted = _is_watched()
        self._bar: Any = None

    def show(self, done: int, total: int = 0) -> None:
        """A total of 0 is unknown."""
        if not self._is_wanted or time.monotonic() - self._start < _DELAY:
            return
        if self._bar is None:
            style = {"unit": self._unit, "unit_scale": True, "leave": False, "miniters": 0}
            self._bar = _tqdm()(desc=self._title, initial=done, total=total or None, **style)
        self._bar.total = total or None
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        self._is_wanted = False
        if self._bar is not None:
            self._bar.close()


def _is_watched() -> bool:
    stream = sys.stderr
    if type(stream).__module__.startswith("ipykernel."):
        return True
    return hasattr(stream, "isatty") and not getattr(stream, "closed", False) and stream.isatty()


@cache
def _tqdm() -> Any:
    """tqdm without its watchdog thread, and without the lock whose making fixes `multiprocessing`'s start method."""
    from tqdm import tqdm

    kind: Any = type("tqdm", (tqdm,), {"monitor_interval": 0})
    kind.set_lock(threading.RLock())
    return kind
