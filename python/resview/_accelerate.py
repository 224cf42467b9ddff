"""Telling Accelerate where a loop is, as its own data loaders do."""

import sys


class AccelerateLoop:
    """Without it, `accumulate` would not step at an epoch's end, and `gather_for_metrics` would cut the rows of an
    evaluation to suit the loop around it."""

    end_of_dataloader = False
    remainder = 0

    def __init__(self) -> None:
        self._gradient_state = sys.modules["accelerate.state"].GradientState()
        self._gradient_state._add_dataloader(self)

    @staticmethod
    def is_wanted() -> bool:
        """Whether the program has made an `Accelerator`."""
        state = sys.modules.get("accelerate.state")
        return bool(state and state.GradientState._shared_state)

    def before_step(self, taken: int, left: int) -> None:
        self.end_of_dataloader = left <= 1

    def close(self) -> None:
        if self._gradient_state.initialized:
            self._gradient_state._remove_dataloader(self)
