"""The loader's options, and their checks."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, TypedDict

from ._arrays import device_ordinal
from ._dtypes import tag_named
from ._options import count, names
from ._task import Transform

_MOST_WORKERS = 1024

# For those who know PyTorch's DataLoader.
_INSTEAD = {
    "collate_fn": "; pass transform=",
    "drop_last": '; pass last="drop"',
    "num_workers": "; it uses threads, and workers= processes for a transform",
    "pin_memory": '; pass device="cuda"',
}


@dataclass(frozen=True)
class Pad:
    """How to pad a ragged column: to `width` items, or to the longest row of each batch.

    A row longer than `width` is an error unless `truncate` is set. `fill` appears as it is, after any conversion.
    `side` is where the fill goes, `multiple` rounds the width up, and `mask` names an added `int64` column that is 1 at
    the items and 0 at the fill.
    """

    __module__ = "resview"

    width: int | None = None
    fill: float = 0
    truncate: bool = False
    side: Literal["left", "right"] = "right"
    multiple: int | None = None
    mask: str | None = None


@dataclass(frozen=True)
class Convert:
    """Turns a column's values into `value * scale + bias` of another dtype. A value that does not fit is an error."""

    __module__ = "resview"

    dtype: Any
    scale: float = 1.0
    bias: float = 0.0


class LoaderOptions(TypedDict, total=False):
    columns: str | Iterable[str] | None
    shuffle: Literal["window", "full"] | bool | None
    seed: int
    rank: int
    world_size: int
    last: Literal["keep", "drop", "pad", "even"] | None
    memory_budget: int
    seq_len: int | None
    stride: int | None
    group_by_length: str | None
    pad: Mapping[str, Pad | int | None] | None
    convert: Mapping[str, Any] | None
    row_numbers: bool
    device: Any
    resident: bool
    pin_cache: int | None
    chunk_bytes: int | None
    lanes: int | None
    threads: int | None
    transform: Transform | None
    workers: int


def checked(options: LoaderOptions) -> LoaderOptions:
    """A copy that can be used again and again. The native loader checks the rest."""
    if unknown := options.keys() - LoaderOptions.__annotations__.keys():
        raise TypeError(f"a loader has no option {min(unknown)!r}{_INSTEAD.get(min(unknown), '')}")
    for name in ("pad", "convert"):
        if not isinstance(options.get(name), Mapping | None):
            raise TypeError(f"{name} must be a dict by column name, not {options.get(name)!r}")
    if (transform := options.get("transform")) is not None:
        if not callable(transform):
            raise TypeError(f"transform must be a function of a batch and a random generator, not {transform!r}")
        if options.get("resident"):
            raise ValueError("a transform runs on the host, so it cannot go with resident=True")
    if (count("workers", options.get("workers")) or 0) > _MOST_WORKERS:
        raise ValueError(f"a loader takes at most {_MOST_WORKERS} workers, not {options['workers']}")
    options = options.copy()
    if options.get("columns") is not None:
        options["columns"] = names(options["columns"] or [])
    return options


def native_settings(columns: list[str], batch_size: int, options: LoaderOptions) -> dict[str, Any]:
    """For the native loader, of a dataset with these columns."""
    defaults = {"batch_size": batch_size, "seed": 0, "rank": 0, "world_size": 1}
    given: dict[str, Any] = {**defaults, **options}
    if missing := [name for name in defaults if given[name] is None]:
        raise TypeError(f"{missing[0]} must be an integer, not None")
    counts = (*defaults, "memory_budget", "pin_cache", "chunk_bytes", "lanes", "threads")
    shuffle, device = given.get("shuffle", True), device_ordinal(given.get("device"))
    if given.get("resident") and device is None:
        raise ValueError('resident=True needs a device, such as device="cuda"')
    conversions = {
        name: to if isinstance(to, Convert) else Convert(to) for name, to in (given.get("convert") or {}).items()
    }
    return {name: count(name, given.get(name)) for name in counts} | {
        "columns": given.get("columns") if given.get("seq_len") is None else given.get("columns") or columns,
        "shuffle": "window" if shuffle is True else shuffle or "none",
        "last": given.get("last"),
        "windows": _windows(given.get("columns") or columns, given.get("seq_len"), given.get("stride")),
        "group_by_length": given.get("group_by_length"),
        "pad": [_padding(name, how) for name, how in (given.get("pad") or {}).items()],
        "convert": [(name, tag_named(to.dtype), to.scale, to.bias) for name, to in conversions.items()],
        "row_numbers": bool(given.get("row_numbers")),
        "device": device,
        "resident": bool(given.get("resident")),
    }


def _windows(columns: list[str], seq_len: int | None, stride: int | None) -> tuple[str, int, int] | None:
    if seq_len is None:
        if stride is not None:
            raise ValueError("stride needs seq_len")
        return None
    if not columns:
        raise ValueError("token windows need a column")
    return columns[0], count("seq_len", seq_len), count("stride", seq_len if stride is None else stride)


def _padding(name: str, how: Pad | int | None) -> tuple[Any, ...]:
    pad = how if isinstance(how, Pad) else Pad(how)
    if not isinstance(pad.fill, Real):
        raise TypeError(f"column {name!r}: the fill must be a number, not {pad.fill!r}")
    if pad.side not in ("left", "right"):
        raise ValueError(f'column {name!r}: unknown side {pad.side!r}; choose "left" or "right"')
    width = count("width", pad.width)
    return (
        name,
        width,
        bool(pad.truncate),
        pad.fill or None,
        pad.side == "left",
        count("multiple", pad.multiple),
        pad.mask,
    )
