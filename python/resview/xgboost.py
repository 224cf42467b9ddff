"""XGBoost: training from external memory."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import xgboost
from numpy.typing import NDArray

from ._columns import SparseIndices, Text
from ._dataset import Dataset
from ._features import Features, Layout
from ._options import DEFAULT_BUDGET, Path, count, names

__all__ = ["DataIter"]

_BATCH_BYTES = 64 << 20


class DataIter(xgboost.DataIter):
    """A dataset's rows, in order, for `xgboost.ExtMemQuantileDMatrix`, `QuantileDMatrix` or `DMatrix`.

    Args:
        features: The columns that form the matrix, side by side and under their names, with missing values as NaN. Text
            and categories are categorical features, and need pyarrow and XGBoost 3.1. Or one sparse matrix, by the name
            it was written under, or as its two columns, such as `["indices", "values"]` from LIBSVM. Default: every
            column that has no other role.
        label, weight, base_margin, qid: The columns in those roles. A query is never split between batches, and its
            rows must have one weight. Those of an imported LIBSVM file need not be named, but for the label.
        reference: For a test set, the model or the training set's `DataIter`. Its features, their order and its codes
            are used, and a category that it lacks is missing.
        training: Says that this is the training set, whose categories set the codes. Where a feature or the label is
            categorical, either this or a `reference` is required.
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
        reference: "DataIter | xgboost.Booster | None" = None,
        training: bool = False,
        batch_size: int | None = None,
        cache_prefix: Path | None = None,
        on_host: bool = True,
    ) -> None:
        super().__init__(cache_prefix=None if cache_prefix is None else str(cache_prefix), on_host=on_host)
        roles = {"label": label, "weight": weight, "base_margin": base_margin, "qid": qid}
        self._roles = {role: column for role, column in roles.items() if column is not None}
        training_set = reference if isinstance(reference, DataIter) else None
        if features is None:
            self._roles = _libsvm_roles(dataset, self._roles.values()) | self._roles
            features = None if training_set is None else training_set._features.columns
        columns = _feature_columns(dataset, features, self._roles.values())
        self._features: Features = Features(dataset, columns, _layout_of(reference))
        self._dataset = dataset.select(dict.fromkeys([*self._features.columns, *self._roles.values()]))
        empty = self._dataset[:0]
        for name in self._roles.values():
            if not (isinstance(empty[name], np.ndarray) and empty[name].dtype.kind in "biuf"):
                raise TypeError(f"column {name!r} is {dataset.schema[name].type}; XGBoost needs numbers")
        if reference is None and not training:
            _check_needs_no_codes(dataset.select(dict.fromkeys([*columns, *([label] if label else [])])))
        own_classes = None if label is None else dataset.schema[label].categories
        known_classes = None if training_set is None else training_set._classes
        self._classes: tuple[str, ...] | None = known_classes or own_classes
        self._label_codes = None
        if own_classes and self._classes and own_classes != self._classes:
            codes = {name: code for code, name in enumerate(self._classes)}
            self._label_codes = np.array([codes.get(name, -1) for name in own_classes])
        self._row_bytes = max(1, dataset._handle.decoded_bytes() // max(1, len(dataset)))
        default_size = max(1, _BATCH_BYTES // self._row_bytes)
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
        # XGBoost keeps the matrix's `enable_categorical` here, and by default refuses what the schema calls for.
        self._enable_categorical = True
        matrix = self._features.matrix(batch)
        input_data(data=matrix, feature_names=self._features.layout.names, **self._role_arrays(batch))
        return True

    def _role_arrays(self, batch: dict[str, Any]) -> dict[str, NDArray[Any]]:
        for column in self._roles.values():
            if np.ma.is_masked(batch[column]):
                raise ValueError(f"column {column!r} has missing values, which only features may have")
        roles = {role: np.asarray(batch[column]) for role, column in self._roles.items()}
        if self._label_codes is not None:
            roles["label"] = self._label_codes[roles["label"]]
            if (roles["label"] < 0).any():
                raise ValueError(f"column {self._roles['label']!r} has a class that the reference lacks")
        if "qid" in roles:
            # XGBoost would cut an id to 32 bits. It needs only their order.
            _, first_rows, roles["qid"] = np.unique(roles["qid"], return_index=True, return_inverse=True)
            if "weight" in roles:
                by_query = roles["weight"][first_rows]
                if not np.array_equal(by_query[roles["qid"]], roles["weight"], equal_nan=True):
                    column = self._roles["weight"]
                    raise ValueError(f"column {column!r} varies within a query, and XGBoost weighs whole queries")
                roles["weight"] = by_query
        return roles

    def _read(self) -> Iterator[dict[str, Any]]:
        if "qid" not in self._roles:
            # Room for a few batches in flight, whatever their size.
            batch_bytes = self._batch_size * self._row_bytes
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


def _check_needs_no_codes(dataset: Dataset) -> None:
    """Left to itself, XGBoost scores a category that training lacked as the next one in the alphabet, with no error."""
    for name, column in dataset[:0].items():
        if isinstance(column, Text) or dataset.schema[name].categories is not None:
            raise ValueError(
                f"column {name!r} is categorical, so a test set must get the codes of its training set: pass "
                "training=True for the training set, and for any other pass reference= the model or that DataIter"
            )


def _layout_of(reference: DataIter | xgboost.Booster | None) -> Layout | None:
    if isinstance(reference, DataIter):
        return reference._features.layout
    return None if reference is None else Layout.of_model(reference)


def _libsvm_roles(dataset: Dataset, taken: Iterable[str]) -> dict[str, str]:
    """The columns beside a LIBSVM file's matrix that have the names of their roles."""
    free = set(dataset.columns) - set(taken)
    if free - {"qid", "weight"} != {"indices", "values"} or not isinstance(dataset[:0]["indices"], SparseIndices):
        return {}
    return {role: role for role in ("qid", "weight") if role in free}


def _feature_columns(dataset: Dataset, features: str | Iterable[str] | None, taken: Iterable[str]) -> list[str]:
    if isinstance(features, str) and features not in dataset.schema and f"{features}.indices" in dataset.schema:
        return [f"{features}.indices", f"{features}.values"]
    taken = set(taken)
    columns = [name for name in dataset.columns if name not in taken] if features is None else names(features)
    if not columns:
        raise ValueError("there are no feature columns")
    return columns
