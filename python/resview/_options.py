"""Checks of arguments that give Python's usual errors before the native module sees them."""

import operator
import os
import re
from collections.abc import Iterable, Mapping
from typing import Literal, get_args, overload

Path = str | os.PathLike[str]
IoMode = Literal["auto", "mmap", "read", "direct"]
Codec = Literal["zstd", "ans", "none"]
Compression = Codec | Mapping[str, Codec | None] | None

DEFAULT_BUDGET = 512 << 20

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://|(abfss?|az|file|ftp|gcs|gs|hdfs|hf|https?|s3a?):/")


@overload
def count(name: str, value: int) -> int: ...
@overload
def count(name: str, value: int | None) -> int | None: ...
def count(name: str, value: int | None) -> int | None:
    """An argument that must be an unsigned 64-bit integer, if given."""
    if value is None:
        return None
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not 0 <= operator.index(value) < 2**64:
        raise ValueError(f"{name} must not be negative or past 64 bits, but is {value}")
    return operator.index(value)


def codecs(compression: Compression) -> list[tuple[str | None, str]]:
    """Each codec with the column or array that it is for, if it is not for all."""
    if compression is None:
        return []
    is_by_name = isinstance(compression, Mapping) and all(isinstance(name, str) for name in compression)
    if not (is_by_name or isinstance(compression, str)):
        raise TypeError(f'compression must be "zstd", "ans", or a dict of them by column, not {compression!r}')
    chosen = [(None, compression)] if isinstance(compression, str) else compression.items()
    for _, codec in chosen:
        if codec not in (*get_args(Codec), None):
            raise ValueError(f"unknown compression {codec!r}; there are zstd, ans and none")
    return [(name, codec or "none") for name, codec in chosen]


def names(value: str | Iterable[str]) -> list[str]:
    """One name, or several."""
    return [value] if isinstance(value, str) else list(value)


def paths(value: Path | Iterable[Path]) -> list[str]:
    """One path, or several."""
    return [os.fspath(value)] if isinstance(value, str | os.PathLike) else [os.fspath(path) for path in value]


def is_url(path: Path) -> bool:
    """As the native module judges it. `pathlib` leaves a URL one slash."""
    return bool(_URL.match(os.fspath(path)))


def absolute(path: Path) -> str:
    """A path that keeps its meaning in another working directory. Unlike `abspath`, it leaves `link/..` alone."""
    path = os.fspath(path)
    return path if os.path.isabs(path) or is_url(path) else os.path.join(os.getcwd(), path)
