"""XGBoost: training from external memory."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import xgboost
from numpy.typing import NDArray

from ._columns import SparseIndices
from ._dataset import Dataset
from ._options import DEFAULT_BUDGET, Path, count, names

__all__ = ["DataIter"]

_BATCH_BYTES = 64 << 20


class DataIter(xgboost.DataIter):
    """A dataset's rows, in order, for `xgboost.ExtMemQuantileDMatrix`, `QuantileDMatrix` or `DMatrix`.

    Args:
        features: The numeric columns that form the matrix, side by side, with missing values as NaN. Or one sparse
            matrix, by the name it was written under, or as its two columns, such as `["indices", "values"]` from
            LIBSVM. Default: every column that has no other role.
        label, weight, base_margin, qid: The columns in those roles. A query is never split between batches.
        batch_size: Rows in a batch. Default: about 64 MiB of them.
        cache_prefix: Where XGBoost keeps its own pages, as in `xgboost.DataIter`.
    """

    def __init__(
        self,
        dataset: Dataset,
        features: str | Iterable[str] | None = None,
        label: str | None = None,
        *,
        weight: str | None = None,
        base_margin: str | None = None,
        qid: str | None = None,
        batch_size: int | None = None,
        cache_prefix: Path | None = None,
        on_host: bool = True,
    ) -> None:
        super().__init__(cache_prefix=None if cache_prefix is None else str(cache_prefix), on_host=on_host)
        roles = {"label": label, "weight": weight, "base_margin": base_margin, "qid": qid}
        self._roles = {role: column for role, column in roles.items() if column is not None}
        self._features = _feature_columns(dataset, features, self._roles.values())
        self._dataset = dataset.select(dict.fromkeys([*self._features, *self._roles.values()]))
        empty = self._dataset[:0]
        self._sparse = len(self._features) == 2 and isinstance(empty[self._features[0]], SparseIndices)
        for name, column in empty.items():
            is_numeric = isinstance(column, np.ndarray) and column.dtype.kind in "biuf"
            if not (is_numeric or (self._sparse and name in self._features)):
                raise TypeError(f"column {name!r} is {dataset.schema[name].type}; XGBoost needs numbers")
        default_size = max(1, _BATCH_BYTES * len(dataset) // max(1, dataset.nbytes))
        self._batch_size = default_size if batch_size is None else count("batch_size", batch_size)
        if not self._batch_size:
            raise ValueError("batch_size must be at least 1")
        self._batches: Iterator[dict[str, Any]] | None = None

    def reset(self) -> None:
        """Goes back to the first row."""
        self._batches = None

    def next(self, input_data: Callable[..., None]) -> bool:
        """Gives XGBoost the next batch, and returns whether there was one."""
        self._batches = self._batches or self._read()
        if (batch := next(self._batches, None)) is None:
            return False
        for column in self._roles.values():
            if np.ma.is_masked(batch[column]):
                raise ValueError(f"column {column!r} has missing values, which only features may have")
        roles = {role: np.asarray(batch[column]) for role, column in self._roles.items()}
        input_data(data=self._matrix([batch[column] for column in self._features]), **roles)
        return True

    def _read(self) -> Iterator[dict[str, Any]]:
        if "qid" not in self._roles:
            # Room for a few batches in flight, whatever their size.
            batch_bytes = self._batch_size * self._dataset.nbytes // max(1, len(self._dataset))
            size = min(self._batch_size, max(1, len(self._dataset)))
            yield from self._dataset.loader(size, shuffle=None, memory_budget=max(DEFAULT_BUDGET, 8 * batch_bytes))
            return
        start = 0
        while start < len(self._dataset):
            stop = self._end_of_query(min(start + self._batch_size, len(self._dataset)) - 1)
            yield self._dataset[start:stop]
            start = stop

    def _end_of_query(self, row: int) -> int:
        name = self._roles["qid"]
        queries = self._dataset.select(name)
        query = queries[row][name]
        while len(following := queries[row : row + 4096][name]):
            if len(others := np.flatnonzero(following != query)):
                return row + int(others[0])
            row += len(following)
        return row

    def _matrix(self, columns: list[Any]) -> Any:
        if self._sparse:
            return columns[0].to_csr(columns[1])
        blocks = [_with_nan(column).reshape(len(column), -1) for column in columns]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)


def _with_nan(column: NDArray[Any]) -> NDArray[np.float32]:
    return np.ma.filled(column.astype(np.float32, copy=False), np.nan)


def _feature_columns(dataset: Dataset, features: str | Iterable[str] | None, taken: Iterable[str]) -> list[str]:
    if isinstance(features, str) and features not in dataset.schema and f"{features}.indices" in dataset.schema:
        return [f"{features}.indices", f"{features}.values"]
    taken = set(taken)
    columns = [name for name in dataset.columns if name not in taken] if features is None else names(features)
    if not columns:
        raise ValueError("there are no feature columns")
    return columns
