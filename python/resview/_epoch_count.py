"""Following Lightning's count of the epochs.

It is the loader's own, except after a resume in a run that is limited by `max_steps`:

- Lightning counts an epoch that `max_steps` cut short as finished, and yet resumes in the middle of it.
- From the end of an epoch, it first runs an epoch of one batch or none, and its next one is then a batch too long.

So in a resumed run the loader's place holds, and the two counts differ by an offset.
"""

import inspect
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from ._place import Place


class Start(NamedTuple):
    epoch: int | None
    """`None` to go on from the present place."""
    most_steps: float = math.inf
    """Where the epoch ends under `limit_train_batches`, whatever Lightning has counted."""


@dataclass
class EpochCount:
    offset: int = 0
    restored: Place | None = None
    """Where the last `load_state_dict` went, until an epoch is set."""
    resumer: int | None = None
    """The `id` of the trainer that did so."""
    last_given: int = 0

    def start_for(self, given: int, place: Place) -> Start:
        wanted = max(given + self.offset, 0)
        is_first = self.restored is not None and place.state == self.restored.state
        trainer = _calling_trainer() if is_first or self.resumer else None
        limit = getattr(trainer, "num_training_batches", math.inf)
        # A loader that is shorter than Lightning's epoch runs in cycles beside a longer one.
        is_same_run = (is_first or (self.resumer == id(trainer) and given > self.last_given)) and place.steps >= limit
        self.restored = None
        self.resumer = id(trainer) if is_same_run else None
        self.last_given = given
        if not (is_first or is_same_run):
            return Start(wanted)
        if is_first and wanted == place.epoch:
            return Start(None, limit)
        taken = place.steps - place.steps_left
        is_over = taken >= min(place.steps, limit) or (not is_first and taken > 0 and _ended_early(trainer))
        self.offset = place.epoch + is_over - given
        return Start(place.epoch + 1 if is_over else None, limit)


def _ended_early(trainer: Any) -> bool:
    """Whether a hook ended the last epoch on purpose."""
    return bool(trainer.fit_loop.epoch_loop.batch_progress.current.ready < trainer.num_training_batches)


def _calling_trainer() -> Any:
    """Lightning tells no loader how long its epochs are, so its calling loop is asked."""
    frame = inspect.currentframe()
    while frame and not frame.f_globals.get("__name__", "").endswith(".loops.fit_loop"):
        frame = frame.f_back
    return frame and getattr(frame.f_locals.get("self"), "trainer", None)
