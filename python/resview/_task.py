"""One call of a loader's transform, and its random numbers."""

import random
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Transform = Callable[[dict[str, Any], "np.random.Generator"], Any]

_FOR_THE_ARGUMENT, _FOR_THE_GLOBALS = range(2)


class Task(NamedTuple):
    batch: dict[str, Any]
    key: tuple[int, ...]
    """All that the random numbers depend on, as unsigned 64-bit integers."""

    def run(self, transform: Transform) -> Any:
        try:
            return transform(self.batch, np.random.default_rng(self._seeds(_FOR_THE_ARGUMENT)))
        except StopIteration as error:
            # It would pass for the end of the epoch.
            raise RuntimeError("the transform raised StopIteration") from error

    def seed_global_generators(self) -> None:
        for_python, for_numpy, for_torch = self._seeds(_FOR_THE_GLOBALS).generate_state(3, np.uint64).tolist()
        random.seed(for_python)
        np.random.seed(divmod(for_numpy, 1 << 32))
        if torch := sys.modules.get("torch"):
            torch.default_generator.manual_seed(for_torch)

    def _seeds(self, purpose: int) -> "np.random.SeedSequence":
        # Words of one width, since NumPy drops an integer's leading zeros and two keys could then run together.
        return np.random.SeedSequence(np.array([purpose, *self.key], "<u8").view("<u4"))
