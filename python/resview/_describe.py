"""Statistics of columns, gathered a page at a time."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._columns import Binary, Ragged, Text
from ._meanings import bare, meaning_of
from ._progress import Bar
from ._tables import html_table, shown_name, text_table

_HEADINGS = (
    "type",
    "count",
    "missing",
    "nans",
    "min",
    "max",
    "mean",
    "min_length",
    "max_length",
    "mean_length",
    "items",
)


class Description(dict[str, dict[str, Any]]):
    """What `Dataset.describe` gives: by column, the statistics that apply to it. It prints as a table."""

    def __repr__(self) -> str:
        return text_table(*self._cells())

    def _repr_html_(self) -> str:
        return html_table(*self._cells())

    def _cells(self) -> tuple[list[list[str]], list[list[str]]]:
        used = [heading for heading in _HEADINGS if any(heading in facts for facts in self.values())]
        rows = [[shown_name(name), *(_shown(facts.get(key, "")) for key in used)] for name, facts in self.items()]
        return [["column", *used]], rows


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.6g}"
    return f"{value:,}" if type(value) is int else shown_name(str(value))


@dataclass
class _Range:
    low: Any = None
    high: Any = None
    mean: float = 0.0
    count: int = 0

    def add(self, values: NDArray[Any]) -> None:
        if not values.size:
            return
        self.low = values.min() if self.low is None else min(self.low, values.min())
        self.high = values.max() if self.high is None else max(self.high, values.max())
        self.count += values.size
        if values.dtype.kind not in "mM":
            share = values.size / self.count
            with np.errstate(over="ignore", invalid="ignore"):
                self.mean = self.mean * (1 - share) + float(values.mean(dtype=np.float64)) * share

    def facts(self, suffix: str = "") -> dict[str, Any]:
        if not self.count:
            return {}
        if self.low.dtype.kind in "mM":
            return {"min": self.low, "max": self.high}
        return {f"min{suffix}": self.low.item(), f"max{suffix}": self.high.item(), f"mean{suffix}": self.mean}


class _Tally:
    def __init__(self) -> None:
        self._rows = 0
        self._missing = 0
        self._nans = 0
        self._items: int | None = None
        self._values = _Range()
        self._lengths = _Range()

    def add(self, column: Any) -> None:
        self._rows += len(column)
        if isinstance(column, Ragged):
            lengths = column.lengths if column.valid is None else column.lengths[column.valid]
            self._missing += len(column) - len(lengths)
            self._lengths.add(lengths)
            while isinstance(column, Ragged) and not isinstance(column, Text | Binary):
                column = column.values
                is_innermost = not isinstance(column, Ragged) or isinstance(column, Text | Binary)
                self._items = (self._items or 0) + (len(column) if is_innermost else 0)
        elif isinstance(column, np.ma.MaskedArray):
            self._missing += int(np.ma.getmaskarray(column).any(axis=tuple(range(1, column.ndim))).sum())
        meaning = meaning_of(column)
        if not isinstance(column, Ragged) and not (meaning and meaning.categories is not None):
            self._add_values(bare(column))

    def _add_values(self, values: NDArray[Any]) -> None:
        if isinstance(values, np.ma.MaskedArray):
            values = values.compressed()
        if values.dtype.type.__module__ == "ml_dtypes":
            values = values.astype(np.float32)
        if values.dtype.kind == "f" and (nans := np.isnan(values)).any():
            self._nans += int(nans.sum())
            values = values[~nans]
        if values.dtype.kind in "biufmM":
            self._values.add(values)

    def facts(self) -> dict[str, Any]:
        facts = {"count": self._rows - self._missing, "missing": self._missing}
        if self._nans:
            facts["nans"] = self._nans
        facts |= self._values.facts() | self._lengths.facts("_length")
        return facts if self._items is None else facts | {"items": self._items}


def described(types: Mapping[str, str], batches: Iterable[Mapping[str, Any]], rows: int) -> Description:
    tallies = {name: _Tally() for name in types}
    done = 0
    with closing(Bar("describing", " rows")) as bar:
        for batch in batches:
            for name, column in batch.items():
                tallies[name].add(column)
            done += max(map(len, batch.values()), default=0)
            bar.show(done, rows)
    return Description({name: {"type": types[name], **tally.facts()} for name, tally in tallies.items()})
