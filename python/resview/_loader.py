"""The loader."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from . import _native
from ._arrays import device_ordinal, staged_indices
from ._dtypes import tag_named
from ._errors import FormatError
from ._options import DEFAULT_BUDGET, count, names

if TYPE_CHECKING:
    from ._dataset import Dataset

# For those who know PyTorch's DataLoader.
_INSTEAD = {"drop_last": '; pass last="drop"', "num_workers": "; it uses threads", "pin_memory": '; pass device="cuda"'}


@dataclass(frozen=True)
class Pad:
    """How to pad a ragged column: to `width` items, or to the longest row of each batch.

    A row longer than `width` is an error unless `truncate` is set. `fill` appears as it is, after any conversion.
    """

    __module__ = "resview"

    width: int | None = None
    fill: float = 0
    truncate: bool = False


@dataclass(frozen=True)
class Convert:
    """Turns a column's values into `value * scale + bias` of another dtype. A value that does not fit is an error."""

    __module__ = "resview"

    dtype: Any
    scale: float = 1.0
    bias: float = 0.0


@dataclass(frozen=True)
class LoaderStats:
    """What a loader has done. If `seconds_waited` is a small part of the run, loading is not the bottleneck."""

    __module__ = "resview"

    batches: int
    rows: int
    bytes_read: int
    seconds_waited: float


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
    pad: Mapping[str, Pad | int | None] | None
    convert: Mapping[str, Any] | None
    row_numbers: bool
    device: Any
    resident: bool
    chunk_bytes: int | None
    lanes: int | None
    threads: int | None


class Loader:
    """One rank's batches of a dataset, made ahead by threads.

    Each `for` loop runs a new epoch, whether or not the last loop ran to its end. After `load_state_dict`, the next
    loop runs the rest of the saved epoch. A batch is a dict of writable arrays that stay valid while they are kept.

    Options:
        batch_size: Rows in a batch on each rank.
        columns: The columns to load. Default: all.
        shuffle: "window" (the default) for data of any size, "full" for data that the page cache holds, or `None`.
        seed: The shuffle's seed, which all ranks share. Default: 0.
        rank, world_size: This process and the number of processes. Every rank takes the same number of steps.
        last: For an epoch's last global batch. "keep" gives each row once, so a batch may be short or empty; "drop"
            leaves the remainder out; "pad" repeats rows and marks them in the column `_repeated`. "even" gives each row
            once and no empty batch. Default: "keep" on one rank, "even" on several.
        memory_budget: The most bytes held, apart from batches handed over. Default: 512 MiB.
        seq_len, stride: Loads windows of `seq_len` tokens from one column laid end to end, in place of rows. One
            starts every `stride` tokens, by default every `seq_len`.
        pad: Ragged columns to pad, each with a `Pad`, a width or `None`. Lengths come in the column `NAME_length`.
        convert: Columns to convert, each with a `Convert` or a dtype. A device loader converts on the device.
        row_numbers: Adds each row's index in the dataset as the column `_row`.
        device: "cuda" or "cuda:N" for batches of `DeviceArray`s.
        resident: Copies the columns to the device once, and gathers the batches there.
        chunk_bytes, lanes: The window shuffle's chunk size, and how many chunks it draws from at once.
        threads: The most threads that assemble batches.
    """

    __module__ = "resview"

    _wrap: Callable[[Any], Any] | None = None

    def __init__(self, dataset: "Dataset", batch_size: int = 256, **options: Unpack[LoaderOptions]) -> None:
        if not hasattr(dataset, "_clone"):
            raise TypeError(f"a loader takes a dataset from resview.open, not a {type(dataset).__name__}")
        if unknown := options.keys() - LoaderOptions.__annotations__.keys():
            raise TypeError(f"a loader has no option {min(unknown)!r}{_INSTEAD.get(min(unknown), '')}")
        for name in ("pad", "convert"):
            if not isinstance(options.get(name), Mapping | None):
                raise TypeError(f"{name} must be a dict by column name, not {options.get(name)!r}")
        if options.get("columns") is not None:
            options["columns"] = names(options["columns"] or [])
        self._dataset, self._batch_size, self._options = dataset._clone(), batch_size, options
        self._loops = 0
        self._start(None)

    def _start(self, state: bytes | None) -> None:
        settings = _settings(self._dataset, self._batch_size, self._options)
        self._handle = _native.Loader(self._dataset._handle, settings, state, self._wrap)
        self._restored = state is not None

    def __len__(self) -> int:
        """The batches in a whole epoch."""
        return self._handle.position()[1]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        epoch, steps, left = self._handle.position()
        if left < steps and not self._restored:
            self._handle.start_epoch(epoch + 1)
        self._restored = False
        self._loops += 1
        return _Loop(self, self._loops)

    @property
    def epoch(self) -> int:
        """The epoch of the present position, counted from 0. It moves on when a loop ends or the next one starts."""
        return self._handle.position()[0]

    def set_epoch(self, epoch: int) -> None:
        """Moves to the start of an epoch. Right after `load_state_dict`, the saved epoch keeps its position."""
        if not (self._restored and epoch == self.epoch):
            self._handle.start_epoch(count("epoch", epoch))
            self._restored = False

    def take(self, indices: Any) -> dict[str, Any]:
        """One batch of these rows or token windows, in the form that the options ask for. The position stays."""
        return self._handle.take(staged_indices(indices, self._handle.rows()))

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed over. It is the same on every rank, and fits JSON."""
        return {"resview": self._handle.state().hex()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes to a saved position, with any batch size and world size, without reading the rows before it.

        The state's seed and shuffle replace this loader's. Raises `ChangedError` if it is for another dataset.
        """
        try:
            saved = bytes.fromhex(state["resview"])
        except (KeyError, TypeError, ValueError):
            raise FormatError("this is not the state_dict of a resview loader") from None
        try:
            self._handle.restore(saved)
        except InterruptedError:
            # Ctrl-C in an earlier restore has cancelled this native loader's reading for good.
            self._start(saved)
        self._restored = True

    def stats(self) -> LoaderStats:
        """Counters that tell whether loading is the bottleneck."""
        return LoaderStats(*self._handle.stats())

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_handle": self._handle.state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._start(state["_handle"])
        self._restored = state["_restored"]

    def __repr__(self) -> str:
        epoch, steps, left = self._handle.position()
        return f"<resview.Loader at step {steps - left:,} of {steps:,} in epoch {epoch}, over {self._dataset!r}>"


@dataclass(slots=True, repr=False, eq=False)
class _Loop(Iterator[dict[str, Any]]):
    loader: Loader | None
    """`None` after the end."""
    number: int

    def __next__(self) -> dict[str, Any]:
        if (loader := self.loader) is not None:
            if loader._loops != self.number:
                raise RuntimeError("a later loop has taken over this loader; give each of two nested loops its own")
            if (batch := next(loader._handle, None)) is not None:
                return batch
            self.loader = None
        raise StopIteration


def _settings(dataset: "Dataset", batch_size: int, options: LoaderOptions) -> dict[str, Any]:
    defaults = {"batch_size": batch_size, "seed": 0, "rank": 0, "world_size": 1, "memory_budget": DEFAULT_BUDGET}
    given: dict[str, Any] = {**defaults, **options}
    if missing := [name for name in defaults if given[name] is None]:
        raise TypeError(f"{missing[0]} must be an integer, not None")
    counts = (*defaults, "chunk_bytes", "lanes", "threads")
    shuffle, device = given.get("shuffle", True), device_ordinal(given.get("device"))
    if given.get("resident") and device is None:
        raise ValueError('resident=True needs a device, such as device="cuda"')
    conversions = {
        name: to if isinstance(to, Convert) else Convert(to) for name, to in (given.get("convert") or {}).items()
    }
    return {name: count(name, given.get(name)) for name in counts} | {
        "columns": given.get("columns"),
        "shuffle": "window" if shuffle is True else shuffle or "none",
        "last": given.get("last"),
        "windows": _windows(given.get("columns") or dataset.columns, given.get("seq_len"), given.get("stride")),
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
    if len(columns) != 1:
        raise ValueError(f"token windows run over one column; choose one of {columns} with columns=")
    return columns[0], count("seq_len", seq_len), count("stride", seq_len if stride is None else stride)


def _padding(name: str, how: Pad | int | None) -> tuple[Any, ...]:
    pad = how if isinstance(how, Pad) else Pad(how)
    if not isinstance(pad.fill, Real):
        raise TypeError(f"column {name!r}: the fill must be a number, not {pad.fill!r}")
    return name, count("width", pad.width), bool(pad.truncate), pad.fill or None
