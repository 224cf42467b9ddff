"""Python's dates, times and durations as NumPy's."""

from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np

TYPES = date | timedelta


def numpy_times(items: list[Any]) -> tuple[list[Any], bool]:
    """The items as NumPy's scalars, and whether they have zones. Those that do become UTC."""
    kinds = {_kind(item) for item in items}
    if len(kinds) > 1:
        raise TypeError(f"the rows are a mix of {' and '.join(sorted(kinds))}")
    return list(map(_scalar, items)), kinds == {"times with a zone"}


def _kind(item: date | timedelta) -> str:
    if isinstance(item, datetime):
        return "times without a zone" if item.tzinfo is None else "times with a zone"
    return "dates" if isinstance(item, date) else "durations"


def _scalar(item: Any) -> Any:
    # pandas' subclasses may hold nanoseconds.
    if hasattr(item, "to_numpy"):
        return item.to_numpy()
    if isinstance(item, timedelta):
        return np.timedelta64(item // timedelta(microseconds=1), "us")
    if isinstance(item, datetime) and item.tzinfo is not None:
        item = item.astimezone(UTC).replace(tzinfo=None)
    return np.datetime64(item)
