"""A checksummed dataset cache that streams to NumPy, PyTorch, XGBoost and the GPU.

>>> with resview.Writer("train.resv") as writer:
...     writer.write({"x": x, "y": y})
>>> for batch in resview.open("train.resv").loader(batch_size=256):
...     train(batch["x"], batch["y"])

`save` and `load` keep named arrays, `import_files` and `export` convert, and `open_or_build` keeps a cache fresh. The
modules `resview.torch`, `resview.transformers`, `resview.xgboost` and `resview.ray` each need the library that they are
named after.
"""

import importlib
from typing import TYPE_CHECKING

from . import _native
from ._columns import Binary, Masked, Ragged, SparseIndices, Text
from ._compute import copy_if
from ._dataset import Dataset, Field, Scan, concat, open
from ._errors import (
    ChangedError,
    ChecksumError,
    DeviceError,
    Error,
    FormatError,
    LimitError,
    SchemaError,
    UnsupportedError,
)
from ._formats import export, import_files
from ._loader import Loader, LoaderStats
from ._loader_options import Convert, Pad
from ._mixture import Mixture, mix
from ._named import Arrays, load
from ._native import DeviceArray
from ._store import commit, open_or_build, vacuum, verify
from ._writer import PartWriter, Writer, append, save

__version__ = _native.VERSION

__all__ = [
    "Arrays",
    "Binary",
    "ChangedError",
    "ChecksumError",
    "Convert",
    "Dataset",
    "DeviceArray",
    "DeviceError",
    "Error",
    "Field",
    "FormatError",
    "LimitError",
    "Loader",
    "LoaderStats",
    "Masked",
    "Mixture",
    "Pad",
    "PartWriter",
    "Ragged",
    "Scan",
    "SchemaError",
    "SparseIndices",
    "Text",
    "UnsupportedError",
    "Writer",
    "append",
    "commit",
    "concat",
    "copy_if",
    "export",
    "import_files",
    "load",
    "mix",
    "open",
    "open_or_build",
    "save",
    "vacuum",
    "verify",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("ray", "torch", "transformers", "xgboost"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
