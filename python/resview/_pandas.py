"""Datasets as pandas' frames."""

from dataclasses import dataclass
from typing import Any

from . import _native


@dataclass
class _Whole:
    dataset: _native.Dataset

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.dataset.arrow_whole()


def frame_of(dataset: _native.Dataset) -> Any:
    """pyarrow alone would make floats of integers that lack values, and objects of dates."""
    import pandas
    import pyarrow

    table = pyarrow.table(_Whole(dataset))
    nullable = {pyarrow.bool_(): pandas.BooleanDtype()}
    for name in (f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)):
        nullable[pyarrow.type_for_alias(name.lower())] = pandas.api.types.pandas_dtype(name)
    named = zip(table.column_names, table.columns, strict=True)
    gapped = [name for name, column in named if column.null_count and column.type in nullable]
    frame = table.drop_columns(gapped).to_pandas(date_as_object=False, integer_object_nulls=True)
    if not gapped:
        return frame
    return pandas.concat([frame, table.select(gapped).to_pandas(types_mapper=nullable.get)], axis=1)[table.column_names]
