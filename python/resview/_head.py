"""The first rows of a dataset, as a table to look at."""

import io
import warnings
from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np

from ._columns import Binary, Ragged, Text
from ._nested import python_values
from ._tables import Picture, html_table, shown_name, text_table

_COLUMNS = 30
_CHARACTERS = 60
_ITEMS = 8
_THUMBNAIL = (96, 96)
_SMALLEST_SIDE = 8
# A small file may claim a huge image.
_MOST_PIXELS = 50_000_000
_IMAGE_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "TIFF", "WEBP")


class Head(dict[str, Any]):
    """What `Dataset.head` gives: a dict of columns that prints as a table, in a notebook with thumbnails."""

    def __init__(self, columns: Mapping[str, Any], types: Mapping[str, str], footer: str) -> None:
        super().__init__(columns)
        self._types = types
        self._footer = footer

    def __repr__(self) -> str:
        rows = [[_shown(column, row) for column in self._columns()] for row in self._rows()]
        return text_table(self._headings(), rows, self._note())

    def _repr_html_(self) -> str:
        rows = [[_picture(column, row) or _shown(column, row) for column in self._columns()] for row in self._rows()]
        return html_table(self._headings(), rows, self._note())

    def _columns(self) -> list[Any]:
        return list(islice(self.values(), _COLUMNS))

    def _rows(self) -> range:
        return range(min(map(len, self._columns()), default=0))

    def _headings(self) -> list[list[str]]:
        names = list(islice(self, _COLUMNS))
        return [list(map(shown_name, names)), [shown_name(self._types.get(name, "")) for name in names]]

    def _note(self) -> str:
        return self._footer + (f"; {len(self) - _COLUMNS:,} columns are not shown" if len(self) > _COLUMNS else "")


def _shown(column: Any, row: int) -> str:
    """One entry in brief. Only what is shown of a long one is converted."""
    if isinstance(column, Text | Binary):
        value = column[row]
        if isinstance(value, bytes) and len(value) > _CHARACTERS // 4:
            return f"{len(value):,} bytes"
        return "None" if value is None else repr(value[:_CHARACTERS]) + "..." * (len(value) > _CHARACTERS)
    if not isinstance(column, Ragged) and column.ndim == 1:
        value = python_values(column[row : row + 1])[0]
        if isinstance(value, float):
            # NumPy prints the fewest digits that tell a narrow float from its neighbours.
            return str(column[row])
        return repr(value[:_CHARACTERS]) + "..." * (len(value) > _CHARACTERS) if isinstance(value, str) else str(value)
    items = column[row]
    if items is None or (not isinstance(column, Ragged) and np.ma.is_masked(items)):
        return "None"
    parts: list[str] = []
    while len(parts) < min(len(items), _ITEMS) and sum(map(len, parts)) < _CHARACTERS // 2:
        parts.append(_shown(items, len(parts)))
    return "[" + ", ".join(parts + ["..."] * (len(parts) < len(items))) + "]"


def _picture(column: Any, row: int) -> Picture | None:
    """A thumbnail, if the entry is an image file or a matrix of bytes, and Pillow is installed."""
    is_pixels = isinstance(column, np.ndarray) and column.dtype == np.uint8 and column.ndim in (3, 4)
    if not (is_pixels or isinstance(column, Binary)) or (value := column[row]) is None or np.ma.is_masked(value):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            image = _image(value)
            if image is None or image.width * image.height > _MOST_PIXELS:
                return None
            caption = f"{image.width} x {image.height} image"
            image.thumbnail(_THUMBNAIL)
            png = io.BytesIO()
            image.convert("RGBA").save(png, "PNG")
    except Exception:
        # Pillow's decoders raise errors of many types, and bytes that are no image are shown as bytes.
        return None
    return Picture(png.getvalue(), caption)


def _image(value: Any) -> Any:
    from PIL import Image

    if isinstance(value, bytes):
        return Image.open(io.BytesIO(value), formats=_IMAGE_FORMATS)
    pixels = np.atleast_3d(np.asarray(value))
    if pixels.shape[0] in (1, 3, 4):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.shape[2] not in (1, 3, 4) or min(pixels.shape[:2]) < _SMALLEST_SIDE:
        return None
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)
