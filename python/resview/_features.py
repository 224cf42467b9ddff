"""A batch's columns as the matrix that XGBoost takes."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xgboost
from numpy.typing import NDArray

from ._columns import SparseIndices, Text
from ._dataset import Dataset


@dataclass
class Layout:
    """What a model's features are, which every matrix given to it must agree with."""

    names: list[str] | None = None
    # For each categorical feature, an Arrow array of the names of its codes.
    categories: dict[str, Any] = field(default_factory=dict)
    width: int = 0

    @classmethod
    def of_model(cls, booster: xgboost.Booster) -> "Layout":
        layout = cls(booster.feature_names, width=booster.num_features())
        if "c" in (booster.feature_types or ()):
            known = booster.get_categories(export_to_arrow=True).to_arrow()
            layout.categories = {name: categories for name, categories in known if categories is not None}
        return layout

    def arrange(self, dataset: Dataset, columns: list[str]) -> list[str]:
        """Those of the columns that are features, in their order."""
        if self.names is None:
            return columns
        schema = dataset.select(dict.fromkeys(columns)).schema
        owners = {feature: column for column in columns for feature in _names_of(column, schema[column].shape)}
        if lacking := [feature for feature in self.names if feature not in owners]:
            raise ValueError(f"the reference has features that these columns lack, such as {lacking[0]!r}")
        return list(dict.fromkeys(owners[feature] for feature in self.names))


class Features:
    """Some columns of a dataset as features, laid out as the `reference` is, if there is one."""

    def __init__(self, dataset: Dataset, columns: list[str], reference: Layout | None) -> None:
        self.columns = columns = reference.arrange(dataset, columns) if reference else columns
        self.layout = Layout()
        # For each column that is stored as codes, XGBoost's code for each, or -1.
        self._codes: dict[str, NDArray[np.int32]] = {}
        empty = dataset.select(dict.fromkeys(columns))[:0]
        self._is_sparse = len(columns) == 2 and isinstance(empty[columns[0]], SparseIndices)
        if self._is_sparse:
            self.layout.width = reference.width if reference else empty[columns[0]].width
            return
        schema = dataset.schema
        for name in columns:
            column = empty[name]
            stored = schema[name].categories
            is_number = isinstance(column, np.ndarray) and column.dtype.kind in "biuf"
            is_categorical = isinstance(column, Text) or (is_number and column.ndim == 1 and stored is not None)
            if not is_categorical and (not is_number or stored is not None):
                raise TypeError(f"column {name!r} is {schema[name].type}; XGBoost needs numbers, text or categories")
            if reference and is_categorical != (_safe(name) in reference.categories):
                # A column without a single value was stored with no type of its own.
                if is_categorical or not _is_all_missing(dataset, name):
                    raise TypeError(f"column {name!r} is categorical in only one of the dataset and its reference")
                is_categorical = True
                stored = ()
            if is_categorical:
                self._add_categorical(dataset, name, stored, reference)
        names = [feature for name in columns for feature in _names_of(name, schema[name].shape)]
        self.layout.width = len(names)
        # One matrix has no order to confuse, and without names its model also predicts from a bare array.
        is_lone_matrix = len(columns) == 1 and schema[columns[0]].shape
        if reference.names if reference else not is_lone_matrix:
            self.layout.names = names

    def _add_categorical(
        self, dataset: Dataset, name: str, stored: tuple[str, ...] | None, reference: Layout | None
    ) -> None:
        if not hasattr(xgboost.Booster, "get_categories"):
            raise TypeError(f"column {name!r} is categorical, and a model remembers categories from XGBoost 3.1 on")
        # Not pandas: from a frame, XGBoost garbles names that are not ASCII.
        import pyarrow as pa
        import pyarrow.compute as pc

        if reference:
            categories = reference.categories[_safe(name)].cast(pa.string())
        else:
            # XGBoost cannot take a feature with no categories.
            categories = pa.array((_distinct(dataset, name) if stored is None else stored) or [""], pa.string())
        self.layout.categories[_safe(name)] = categories
        if stored is not None:
            # A missing value is looked up as 0, even if there are no names.
            self._codes[name] = pc.index_in(pa.array(stored or [""], pa.string()), categories).fill_null(-1).to_numpy()

    def matrix(self, batch: dict[str, Any]) -> Any:
        """A sparse matrix, an array, or an Arrow table if there are categories."""
        if self._is_sparse:
            matrix = batch[self.columns[0]].to_csr(batch[self.columns[1]])
            matrix.resize(matrix.shape[0], self.layout.width)
            return matrix
        if not self.layout.categories:
            blocks = [_numbers(batch[name]) for name in self.columns]
            return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)
        import pyarrow as pa

        arrays = []
        for name in self.columns:
            if _safe(name) in self.layout.categories:
                arrays.append(self._dictionary(name, batch[name]))
            else:
                arrays.extend(_numbers(batch[name]).T)
        return pa.table(arrays, names=self.layout.names)

    def _dictionary(self, name: str, column: Any) -> Any:
        import pyarrow as pa
        import pyarrow.compute as pc

        categories = self.layout.categories[_safe(name)]
        if isinstance(column, Text):
            codes = pc.index_in(_strings(column), categories)
        else:
            known = self._codes[name][np.ma.filled(column, 0).astype(np.intp)]
            codes = pa.array(known, mask=np.ma.getmaskarray(column) | (known < 0))
        return pa.DictionaryArray.from_arrays(codes, categories)


def _safe(name: str) -> str:
    """XGBoost allows none of these characters in a feature's name."""
    return name.replace("[", "%5B").replace("]", "%5D").replace("<", "%3C")


def _names_of(name: str, shape: tuple[int, ...]) -> list[str]:
    safe = _safe(name)
    return [f"{safe}.{item}" for item in range(math.prod(shape))] if shape else [safe]


def _numbers(column: NDArray[Any]) -> NDArray[np.float32]:
    return np.ma.filled(column.astype(np.float32, copy=False), np.nan).reshape(len(column), -1)


def _strings(column: Text) -> Any:
    import pyarrow as pa

    valid = None if column.valid is None else pa.py_buffer(np.packbits(column.valid, bitorder="little"))
    return pa.LargeStringArray.from_buffers(
        len(column), pa.py_buffer(column.offsets), pa.py_buffer(column.values), valid
    )


def _distinct(dataset: Dataset, name: str) -> list[str]:
    found: set[str] = set()
    for page in dataset.select(name).scan():
        found.update(_strings(page[name]).drop_null().unique().to_pylist())
    return sorted(found)


def _is_all_missing(dataset: Dataset, name: str) -> bool:
    return all(np.ma.getmaskarray(page[name]).all() for page in dataset.select(name).scan())
