"""Mixtures of datasets."""

from collections.abc import Mapping
from typing import Any, Unpack

from . import _native
from ._dataset import Dataset, checked_dataset
from ._derived import numbers_by_name
from ._loader import Loader
from ._loader_options import LoaderOptions
from ._options import count

_SOURCES_IN_REPR = 10
_SAMPLED_RUNS = 16
_ROWS_PER_RUN = 16


class Mixture:
    """Datasets that a loader draws from by weight. `resview.mix` makes one, and it pickles."""

    __module__ = "resview"

    def __init__(
        self, sources: Mapping[str, Dataset], weights: Mapping[str, float] | None = None, num_rows: int | None = None
    ) -> None:
        if not isinstance(sources, Mapping):
            raise TypeError(f"mix takes a dict of datasets by name, not a {type(sources).__name__}")
        if others := [name for name in sources if not isinstance(name, str)]:
            raise TypeError(f"the names of sources are strings, not {others[0]!r}")
        self._sources = {name: checked_dataset(source)._clone() for name, source in sources.items()}
        given = None if weights is None else numbers_by_name("weights", weights)
        self._weights = None if given is None else dict(given)
        self._num_rows = count("num_rows", num_rows)
        handles = [(name, source._handle) for name, source in self._sources.items()]
        self._handle = _native.Dataset.mix(handles, given, self._num_rows)

    def _clone(self) -> "Mixture":
        return self

    @property
    def names(self) -> list[str]:
        """The sources' names, in the order that the column `_source` numbers them."""
        return list(self._sources)

    @property
    def columns(self) -> list[str]:
        """The names of the columns, in order."""
        return next(iter(self._sources.values())).columns

    @property
    def id(self) -> str:
        """A fingerprint of the sources, the weights and the length of an epoch."""
        return self._handle.id

    def __len__(self) -> int:
        """The rows in an epoch. With `seq_len`, a loader counts token windows instead."""
        return self._num_rows or self._handle.rows

    def loader(self, batch_size: int = 256, **options: Unpack[LoaderOptions]) -> Loader:
        """Batches that have each source's share, and its number in the column `_source`. See `resview.Loader`."""
        return Loader(self, batch_size, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return Mixture, (self._sources, self._weights, self._num_rows)

    def __repr__(self) -> str:
        weights = self._weights or {name: len(source) for name, source in self._sources.items()}
        shown = self.names[:_SOURCES_IN_REPR]
        words = [f"{name!r}: {weights[name] / (sum(weights.values()) or 1):.1%} of rows" for name in shown]
        ragged = [field.name for field in self._sources[shown[0]].schema.values() if field.ragged_depth]
        if ragged and len(shown) == len(self._sources):
            items = [weights[name] * _mean_length(self._sources[name].select(ragged[0])) for name in shown]
            shares = [f" and about {own / (sum(items) or 1):.0%} of the items of {ragged[0]!r}" for own in items]
            words = [rows + share for rows, share in zip(words, shares, strict=True)]
        if len(shown) < len(self._sources):
            words.append(f"and {len(self._sources) - len(shown):,} more")
        return f"<resview.Mixture of {len(self):,} rows: {{{', '.join(words)}}}>"


def _mean_length(column: Dataset) -> float:
    """From runs of rows at even distances."""
    step = max(_ROWS_PER_RUN, len(column) // _SAMPLED_RUNS)
    runs = [column[start : start + _ROWS_PER_RUN][column.columns[0]] for start in range(0, len(column), step)]
    return sum(int(run.offsets[-1]) for run in runs) / (sum(map(len, runs)) or 1)


def mix(
    sources: Mapping[str, Dataset], weights: Mapping[str, float] | None = None, *, num_rows: int | None = None
) -> Mixture:
    """Mixes datasets that have the same columns. Weights are shares of a loader's rows, and need not add up to 1.

    By default each source weighs its size, and an epoch has as many rows as all of them, so it has each row once. Each
    source runs through epochs of its own, and carries on from one epoch of the mixture to the next. A loader's state
    holds their places by name, so it also restores under other weights, and with sources added or removed.
    """
    return Mixture(sources, weights, num_rows)
