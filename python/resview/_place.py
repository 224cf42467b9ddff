"""A loader's place in its row order, read from the state that docs/row-order.md specifies."""

import struct
from typing import NamedTuple, Self

from . import _native

_STATE = struct.Struct("<10xBBI16s7Q")
_SHUFFLES = (None, "full", "window")


class Place(NamedTuple):
    state: bytes
    steps: int
    """The batches in a whole epoch."""
    steps_left: int
    dataset_id: str
    windows: tuple[int, int, int]
    """The token windows' column, length and stride, or zeros."""
    shuffle: str | None
    seed: int
    chunk_bytes: int
    lanes: int
    epoch: int
    position: int
    """The rows of this epoch that all ranks together have been given."""

    @classmethod
    def of(cls, loader: _native.Loader) -> Self:
        state, steps, steps_left = loader.place()
        shuffle, lane_bits, column, dataset, _, length, stride, seed, chunk_bytes, epoch, position = _STATE.unpack_from(
            state
        )
        return cls(
            state=state,
            steps=steps,
            steps_left=steps_left,
            dataset_id=dataset.hex(),
            windows=(column, length, stride),
            shuffle=_SHUFFLES[shuffle],
            seed=seed,
            chunk_bytes=chunk_bytes,
            lanes=1 << lane_bits,
            epoch=epoch,
            position=position,
        )
