"""Following Lightning's count of the epochs.

It is the loader's own, except after a resume in a run that is limited by `max_steps`:

- Lightning counts an epoch that `max_steps` cut short as finished, and yet resumes in the middle of it.
- From the end of an epoch, it first runs an epoch of one batch or none.

So around a resume the loader's place holds, and the two counts differ by an offset from then on.
"""

import inspect
import math
from dataclasses import dataclass

from ._place import Place


@dataclass
class EpochCount:
    offset: int = 0
    restored: Place | None = None
    """Where the last `load_state_dict` went."""
    calls: int = 0
    """Those of `epoch_for` since then."""

    def epoch_for(self, given: int, place: Place) -> int | None:
        """The epoch to start, or `None` to go on from `place`."""
        self.calls += 1
        wanted = max(given + self.offset, 0)
        if self.calls == 1 and self._is_resuming(place) and wanted == place.epoch:
            return None
        if not self._is_resuming(place):
            return wanted
        if _is_at_end(place):
            self.offset = place.epoch + 1 - given
            return place.epoch + 1
        self.offset = place.epoch - given
        return None

    def _is_resuming(self, place: Place) -> bool:
        if self.restored is None or self.calls > 2:
            return False
        if self.calls == 1:
            return place.state == self.restored.state
        is_barely_started = place.epoch == self.restored.epoch + 1 and place.steps - place.steps_left <= 1
        return is_barely_started and _is_at_end(self.restored)


def _is_at_end(place: Place) -> bool:
    return place.steps_left == 0 or place.steps - place.steps_left >= _batches_in_lightnings_epoch()


def _batches_in_lightnings_epoch() -> float:
    """`limit_train_batches` ends an epoch early on purpose. Lightning tells no loader, so its calling loop is asked."""
    frame = inspect.currentframe()
    while frame and not frame.f_globals.get("__name__", "").endswith(".loops.fit_loop"):
        frame = frame.f_back
    trainer = frame and getattr(frame.f_locals.get("self"), "trainer", None)
    return getattr(trainer, "num_training_batches", math.inf)
