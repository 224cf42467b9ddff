"""The steps that make a dataset of others, in a form that pickles."""

from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import on_host, staged_indices
from ._options import count

Step = Callable[..., _native.Dataset]
"""Takes the native datasets of the sources, and then its own arguments."""


def choice_of(rows: Any, length: int) -> tuple[Step, Any]:
    """The step, and its argument, for the rows that indices, a mask or a slice choose."""
    if isinstance(rows, slice):
        rows = range(length)[rows]
    if isinstance(rows, range):
        if rows.step == 1 and 0 <= rows.start <= rows.stop <= length:
            return run, rows
        if rows and not all(-length <= end < length for end in (rows[0], rows[-1])):
            raise IndexError(f"{rows} is out of bounds for {length} rows")
        rows = np.arange(rows.start, rows.stop, rows.step)
    array = on_host(rows)
    if array.dtype == bool:
        return masked, packed_flags([_flags(array, length)])
    return listed, staged_indices(array, length).numpy()


def flags_from(function: Callable[[dict[str, Any]], Any], batch: dict[str, Any]) -> NDArray[np.bool_]:
    return _flags(function(batch), len(next(iter(batch.values()))))


def _flags(mask: Any, length: int) -> NDArray[np.bool_]:
    """A missing flag is false."""
    flags = np.ma.filled(on_host(mask), False)
    if flags.dtype != bool:
        raise TypeError(f"a mask is a boolean for each row of the batch, not {flags.dtype}{list(flags.shape)}")
    if flags.shape != (length,):
        hint = "" if flags.ndim else "; a filter gets a batch of rows, and gives a flag for each"
        raise ValueError(f"a mask of shape {list(flags.shape)} does not fit {length} rows{hint}")
    return flags


def packed_flags(pieces: Iterable[NDArray[np.bool_]]) -> bytes:
    bits = bytearray()
    rest = np.zeros(0, bool)
    for piece in pieces:
        rest = np.concatenate([rest, piece])
        whole = len(rest) // 8 * 8
        bits += np.packbits(rest[:whole], bitorder="little").data
        rest = rest[whole:]
    return bytes(bits + np.packbits(rest, bitorder="little").data)


def split_settings(sizes: tuple[float, ...], seed: int, shuffle: bool, stratify: Any, by: Any) -> dict[str, Any]:
    if any(isinstance(size, bool) or not isinstance(size, Real) for size in sizes):
        raise TypeError(f"split takes fractions or numbers of rows, as in split(0.9, 0.1), not {sizes}")
    if seed is None:
        raise TypeError("seed must be an integer, not None")
    are_counts = all(isinstance(size, Integral) for size in sizes)
    given: Any = sizes
    checked = [count("a number of rows", size) for size in given] if are_counts else list(map(float, sizes))
    return {"sizes": checked, "seed": count("seed", seed), "shuffle": bool(shuffle), "stratify": stratify, "by": by}


def numbers_by_name(what: str, numbers: Mapping[str, float]) -> list[tuple[str, float]]:
    if not isinstance(numbers, Mapping) or not all(isinstance(number, Real) for number in numbers.values()):
        raise TypeError(f"{what} must be a dict of numbers by name, not {numbers!r}")
    return list(numbers.items())


def run(source: _native.Dataset, rows: range) -> _native.Dataset:
    return source.slice(rows.start, rows.stop)


def listed(source: _native.Dataset, rows: NDArray[np.uint64]) -> _native.Dataset:
    return source.subset(staged_indices(rows, source.rows))


def masked(source: _native.Dataset, bits: bytes) -> _native.Dataset:
    return source.subset_where(bits)


def part(source: _native.Dataset, settings: dict[str, Any], number: int) -> _native.Dataset:
    return source.split(settings)[number]


def end_to_end(first: _native.Dataset, *others: _native.Dataset) -> _native.Dataset:
    return first.concat(others)


def side_by_side(source: _native.Dataset, other: _native.Dataset) -> _native.Dataset:
    return source.with_columns(other)


def renamed(source: _native.Dataset, names: list[tuple[str, str]]) -> _native.Dataset:
    return source.rename(names)


def packed(
    source: _native.Dataset, columns: list[str], length: int, overflow: str, fills: list[tuple[str, float]]
) -> _native.Dataset:
    return source.pack(columns, length, overflow, fills)
