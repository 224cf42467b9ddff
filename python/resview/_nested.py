"""Rows that hold dicts. Each key is a column with a dotted name, and the metadata says where the dicts were."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC
from itertools import islice, pairwise
from typing import Any

import numpy as np

from ._columns import Binary, Ragged, Text
from ._errors import SchemaError
from ._meanings import bare, meaning_of

STRUCT_KEY = "resview.struct."

# By the dotted name of each dict, the number of lists around it: 1 for `messages`, and 0 for `user`.
Structs = dict[str, int]
# The way to a column: each key, with the number of lists between it and the next.
_Steps = list[tuple[str, int]]

_MOST_LEVELS = 64
# Python's values take many times the bytes of a page.
_RECORDS_AT_ONCE = 1024


def structs_in(metadata: Mapping[str, str]) -> Structs:
    entries = ((key, lists) for key, lists in metadata.items() if key.startswith(STRUCT_KEY))
    return {key.removeprefix(STRUCT_KEY): int(lists) for key, lists in entries if lists.isdecimal()}


def structs_around(columns: Iterable[str], structs: Structs) -> Structs:
    return {outer: structs[outer] for name in columns for outer in _outer_names(name) if outer in structs}


def _outer_names(name: str) -> list[str]:
    return [name[:dot] for dot, letter in enumerate(name) if letter == "."]


def are_records(rows: Any) -> bool:
    return isinstance(rows, list | tuple) and (not rows or isinstance(rows[0], Mapping))


def columns_of(records: Sequence[Any], known: Iterable[str], structs: Structs) -> dict[str, list[Any]]:
    """A list for each key of any record, and for each that leads to a known column. An absent key is missing."""
    for number, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise TypeError(f"row {number} is a {type(record).__name__}, but the first is a dict")
    keys = _keys(records, "", known, structs)
    return {key: [record.get(key) for record in records] for key in keys}


def flattened(columns: Mapping[str, Any], known: Iterable[str], structs: Structs) -> tuple[dict[str, Any], Structs]:
    """The columns, with one for each key in place of those that hold dicts; and where those dicts were."""
    flat: dict[str, Any] = {}
    found: Structs = {}

    def add(name: str, values: Any, level: int, parents: int) -> None:
        """`parents` counts the dicts around this name, and `level` their lists."""
        if level + parents > _MOST_LEVELS:
            raise ValueError(f"column {name[:100]!r}: the values nest too deeply")
        lists = _lists_around_dicts(_items(values, level)) if isinstance(values, list | tuple) else None
        if lists is not None and structs.get(name, lists) != lists:
            raise SchemaError(f"column {name!r}: its dicts are within {lists} lists, but were within {structs[name]}")
        if lists is None and isinstance(values, list | tuple) and name in structs:
            lists = structs[name]
        keys = [] if lists is None else _keys(_dicts(name, values, level + lists), f"{name}.", known, structs)
        if lists is not None and keys:
            found[name] = lists
            for key in keys:
                add(f"{name}.{key}", _picked(values, key, level + lists), level + lists, parents + 1)
        elif name in flat:
            raise ValueError(f"the name {name!r} is used twice")
        else:
            # A dict without keys holds no value.
            flat[name] = values if lists is None else _picked(values, "", level + lists)

    for name, values in columns.items():
        if isinstance(name, str):
            add(name, values, 0, 0)
        else:
            flat[name] = values
    return flat, found


def _items(values: Iterable[Any], levels: int) -> Iterator[Any]:
    for value in values:
        if levels and isinstance(value, list | tuple):
            yield from _items(value, levels - 1)
        elif value is not None:
            yield value


def _lists_around_dicts(values: Iterable[Any]) -> int | None:
    """Judged by the first value that is no list, so that a column of tokens costs nothing."""
    waiting = [iter(values)]
    while waiting and len(waiting) <= _MOST_LEVELS:
        value = next((value for value in waiting[-1] if value is not None), None)
        if value is None:
            waiting.pop()
        elif isinstance(value, list | tuple):
            waiting.append(iter(value))
        else:
            return len(waiting) - 1 if isinstance(value, Mapping) else None
    return None


def _dicts(name: str, values: Iterable[Any], levels: int) -> Iterator[Any]:
    for value in values:
        if value is None:
            continue
        if not isinstance(value, list | tuple if levels else Mapping):
            wanted = "lists" if levels else "dicts"
            raise TypeError(f"column {name!r}: there is a {type(value).__name__} among {wanted}")
        yield from _dicts(name, value, levels - 1) if levels else [value]


def _keys(dicts: Iterable[Any], prefix: str, known: Iterable[str], structs: Structs) -> list[str]:
    keys = dict.fromkeys(key for item in dicts for key in item)
    for key in keys:
        if not isinstance(key, str):
            raise TypeError(f"a name must be a string, not {key!r}")
    for name in known:
        if name.startswith(prefix):
            rest = name[len(prefix) :]
            outer = _outer_names(rest)
            if rest not in keys:
                keys.setdefault(next((key for key in outer if prefix + key in structs or key in keys), rest))
    return list(keys)


def _picked(values: Iterable[Any], key: str, levels: int) -> list[Any]:
    if levels:
        return [None if value is None else _picked(value, key, levels - 1) for value in values]
    return [None if value is None else value.get(key) for value in values]


def records(batches: Iterable[Mapping[str, Any]], structs: Structs) -> Iterator[dict[str, Any]]:
    """The rows as Python's own values, with their dicts restored."""
    for batch in batches:
        for first in range(0, max(map(len, batch.values()), default=0), _RECORDS_AT_ONCE):
            rows = slice(first, first + _RECORDS_AT_ONCE)
            yield from _records({name: column[rows] for name, column in batch.items()}, structs)


def _records(batch: Mapping[str, Any], structs: Structs) -> list[dict[str, Any]]:
    columns = [(_steps(name, _depth(column), structs), python_values(column)) for name, column in batch.items()]
    return _joined(columns)


def group(batch: Mapping[str, Any], name: str, structs: Structs) -> list[Any]:
    """Each row's value under the name that the batch's columns start with. It has the lists of the dicts around it."""
    lists = sum(structs.get(key, 0) for key in [*_outer_names(name), name])
    inner = {f"_{key[len(name) :]}": count for key, count in structs.items() if key.startswith(f"{name}.")}
    renamed = {f"_{key[len(name) :]}": column for key, column in batch.items()}
    lists = min(lists, *map(_depth, batch.values()))
    return [row["_"] for row in _records(renamed, inner | {"_": lists})]


def python_values(column: Any) -> list[Any]:
    """A column's rows as numbers, strings, dates and lists. Categories are their names."""
    if isinstance(column, Text | Binary):
        return column.tolist()
    if isinstance(column, Ragged):
        items = python_values(column.values)
        lists = [items[start:stop] for start, stop in pairwise(column.offsets.tolist())]
        present = [True] * len(lists) if column.valid is None else column.valid.tolist()
        return [row if is_present else None for row, is_present in zip(lists, present, strict=True)]
    meaning = meaning_of(column)
    array = bare(column)
    if array.ndim > 1:
        missing: Any = np.ma.getmaskarray(array).any(axis=tuple(range(1, array.ndim))).tolist()
        if meaning is None and array.dtype.kind not in "mM":
            rows = np.asarray(array).tolist()
        else:
            rows = [python_values(row) for row in map(column.__getitem__, range(len(column)))]
        return [None if is_missing else row for row, is_missing in zip(rows, missing, strict=True)]
    values: list[Any] = array.tolist()
    if array.dtype.kind in "mM":
        # Where Python's types cannot hold a time, as in nanoseconds, NumPy gives a bare integer.
        values = [array[row] if isinstance(value, int) else value for row, value in enumerate(values)]
    if meaning and (names := meaning.categories) is not None:
        return [None if code is None else names[code] for code in values]
    if meaning and meaning.zone:
        return [value.replace(tzinfo=UTC) if hasattr(value, "tzinfo") else value for value in values]
    return values


def _depth(column: Any) -> int:
    return 1 + _depth(column.values) if isinstance(column, Ragged) and not isinstance(column, Text | Binary) else 0


def _steps(name: str, depth: int, structs: Structs) -> _Steps:
    steps = []
    start = 0
    for dot, letter in enumerate(name):
        if letter == "." and (lists := structs.get(name[:dot], depth + 1)) <= depth:
            steps.append((name[start:dot], lists))
            depth -= lists
            start = dot + 1
    return [*steps, (name[start:], 0)]


def _joined(columns: list[tuple[_Steps, list[Any]]]) -> list[dict[str, Any]]:
    """A dict for each entry of columns that are equally long."""
    groups: dict[tuple[str, int | None], list[tuple[_Steps, list[Any]]]] = {}
    for ((key, lists), *rest), values in columns:
        groups.setdefault((key, lists if rest else None), []).append((rest, values))
    fields = {
        key: members[0][1] if lists is None else _within(members, lists) for (key, lists), members in groups.items()
    }
    if len(fields) < len(groups):
        raise SchemaError("a name is both a column and a group of columns; select one of them")
    return [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]


def _within(members: list[tuple[_Steps, list[Any]]], lists: int) -> list[Any]:
    if not lists:
        return _joined(members)
    items: list[list[Any]] = [[] for _ in members]
    lengths = []
    for row in zip(*(values for _, values in members), strict=True):
        length = max((len(value) for value in row if value is not None), default=None)
        lengths.append(length)
        for (steps, _), own, value in zip(members, items, row, strict=True):
            if value and len(value) != length:
                raise SchemaError(f"a list of {steps[0][0]!r} has {len(value)} items, and one of its group {length}")
            # A key that was unknown when a row was written has no list there.
            own += value or [None] * (length or 0)
    dicts = iter(_within([(steps, own) for (steps, _), own in zip(members, items, strict=True)], lists - 1))
    return [None if length is None else list(islice(dicts, length)) for length in lengths]
