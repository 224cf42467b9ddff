"""Hugging Face's datasets as Arrow tables that hold their media."""

import json
import sys
from collections.abc import Iterator
from typing import Any

_MEDIA = ("Audio", "Image", "Nifti", "Pdf", "Video")
_ROWS_AT_ONCE = 1000
_MEDIA_ROWS_AT_ONCE = 64


def is_dataset(source: Any) -> bool:
    datasets = sys.modules.get("datasets")
    # A program's own module may have this name.
    if not hasattr(datasets, "IterableDatasetDict") or datasets is None:
        return False
    if isinstance(source, datasets.DatasetDict | datasets.IterableDatasetDict):
        raise TypeError(f"a {type(source).__name__} holds several datasets; write one of {list(map(str, source))}")
    return isinstance(source, datasets.Dataset | datasets.IterableDataset)


def tables(source: Any) -> Iterator[Any]:
    """The rows of a `Dataset` or `IterableDataset`, in its own order. The tables' metadata has the class names."""
    from datasets.table import table_cast

    if form := getattr(source, "format", None):
        if form["type"] == "custom":
            raise TypeError("a dataset's transform is not stored; apply it with map, or drop it with with_format(None)")
        if not form["output_all_columns"] and form["columns"] != source.column_names:
            source = source.select_columns(form["columns"])
    schema = source.features.arrow_schema if source.features else None
    has_media = schema is not None and _has_media(_features(schema))
    is_empty = True
    for table in source.with_format("arrow").iter(_MEDIA_ROWS_AT_ONCE if has_media else _ROWS_AT_ONCE):
        is_empty = False
        yield _embedded(table if schema is None else table_cast(table, schema))
    if is_empty and schema is not None:
        yield schema.empty_table()


def _features(schema: Any) -> dict[str, Any]:
    try:
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError):
        return {}


def _has_media(feature: Any) -> bool:
    if isinstance(feature, dict):
        return feature.get("_type") in _MEDIA or any(map(_has_media, feature.values()))
    return isinstance(feature, list) and any(map(_has_media, feature))


def _embedded(table: Any) -> Any:
    import pyarrow

    features = _features(table.schema)
    for position, field in enumerate(table.schema):
        if _has_media(features.get(field.name)):
            values = table.column(position).to_pylist()
            if sum(_fill(value, features[field.name]) for value in values):
                table = table.set_column(position, field, pyarrow.array(values, field.type))
    return table


def _fill(value: Any, feature: Any) -> int:
    """Reads and counts the files that a value names. A feature is a list of one, has a `_type`, or is a struct."""
    if isinstance(feature, list):
        feature = {"_type": "List", "feature": feature[0]}
    if not isinstance(feature, dict):
        return 0
    kind = feature.get("_type")
    if isinstance(value, list):
        return sum(_fill(item, feature.get("feature")) for item in value)
    if not isinstance(value, dict):
        return 0
    if kind not in _MEDIA:
        return sum(_fill(item, feature.get(key)) for key, item in value.items())
    if value.get("bytes") is not None or value.get("path") is None:
        return 0
    value["bytes"] = _read_as_datasets_does(value["path"])
    return 1


def _read_as_datasets_does(path: str) -> bytes:
    """A streamed dataset may name a member of an archive, or a file of its repository."""
    from datasets.utils.file_utils import xopen

    with xopen(path, "rb") as file:
        return bytes(file.read())
