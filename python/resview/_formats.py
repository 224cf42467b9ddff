"""Import and export."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from . import _native
from ._dataset import Dataset
from ._dtypes import categories_named, tag_named, time_type_named
from ._options import Compression, Path, absolute, codecs, count, is_url, names, paths
from ._storage import StorageOptions, storage_for

Names = str | Iterable[str]


def import_files(
    sources: Path | Iterable[Path],
    path: Path,
    *,
    format: str | None = None,
    split: str | None = None,
    columns: Names | None = None,
    stack: Mapping[str, Names] | None = None,
    cast: Mapping[str, Any] | None = None,
    rename: Mapping[str, str] | None = None,
    time_format: str | Mapping[str, str] | None = None,
    text: Names = (),
    as_columns: bool = False,
    dtype: Any = None,
    encoding: str | None = None,
    skip_rows: int = 0,
    skip_footer: int | None = None,
    delimiter: str | None = None,
    header_rows: int | None = None,
    decimal: str | None = None,
    null_values: Names = (),
    quotes: bool | None = None,
    escape: str | None = None,
    pad_rows: bool = False,
    keep_blank_rows: bool | None = None,
    index_base: int | None = None,
    width: int | None = None,
    weights: bool | None = None,
    force: bool = False,
    compression: Compression = None,
    page_bytes: int | None = None,
    storage_options: StorageOptions | None = None,
) -> Dataset:
    """Converts files of one format into a dataset at `path`, and opens it.

    A source is a file, a directory, or a pattern such as "data/**/*.parquet". Folders named `key=value` become columns.

    Nothing is done if `path` was made from these very files with these options, unless `force` is set. What the import
    decides or changes goes to the logger `resview` as warnings. Messages name options as `resview import` does:
    `--skip-rows` is `skip_rows`, `--null` is `null_values`, `--no-quotes` is `quotes=False`, and `--header` and
    `--no-header` are `header_rows=1` and `header_rows=0`.

    Args:
        format: "npy", "npz", "safetensors", "idx", "llmc", "tokens", "megatron", "parquet", "arrow", "csv", "jsonl",
            "libsvm", "media" (images or audio, in a folder for each class) or "webdataset". Default: by content or
            extension. Plain text needs "lines" for a row a line, or "files" for a row a file.
        split: The split to import, where the files are of several: "train", "train+validation" or "all".
        columns: The columns or arrays to keep. Here and below a name may be a pattern: "pixel*" or "f0..f99".
        stack: Matrix columns to make, each from numeric columns side by side.
        cast: The dtype to store a column as. A value that does not fit is an error.
            "category" makes codes for the sorted values, and a list of names or a `pandas.CategoricalDtype` for those.
            Text becomes dates and times with "datetime64[D]", "datetime64[ms]", "time[s]" and the like.
        time_format: How such text is written, for all its columns or by name: codes as in "%d/%m/%Y", or "excel",
            "unix" or "unix-ms" for numbers. Default: found.
        rename: New names for columns or arrays, by their old names, which the other options use.
        text: Columns of CSV, JSON Lines or folders to keep as text, whatever they look like.
            From Parquet and Arrow, it makes text of categories and decimals.
        as_columns: Makes arrays the columns of one table, not named arrays.
        dtype: The element type of bare token files.
        encoding, skip_rows, skip_footer: The encoding of text, and lines to skip at either end of each file.
            A last row that looks like a total needs `skip_footer`: 1 to drop it, or 0 to keep it.
        delimiter, header_rows, decimal: CSV's field separator, rows of header and decimal mark. Default: found.
        null_values: Cells of CSV that stand for a missing value.
        quotes, escape: Whether CSV has quoting (default: found), and the character that escapes a quote within quotes.
        pad_rows: Fills short rows of CSV with missing values.
        keep_blank_rows: Keeps all rows of CSV without a value, or with False (`--skip-blank-rows`) none. Default: all
            but those that pad the end of a spreadsheet.
        index_base, width: What to subtract from LIBSVM's indices (default: 0), and the number of features.
        weights: Whether a line of LIBSVM that starts with `a:b` has a label and a weight, or no label.
        compression: As for `Writer`. With it, the source may also be one dataset, which is copied.
        page_bytes: As for `Writer`.
        storage_options: As for `resview.open`. `path` may be a URL, and so may sources of Parquet, text or WebDataset.
    """
    times = {name: kind for name, to in (cast or {}).items() if (kind := time_type_named(to))}
    cast = {name: to for name, to in (cast or {}).items() if name not in times}
    time_formats = {"*": time_format} if isinstance(time_format, str) else time_format or {}
    counts = {"skip_rows": skip_rows, "skip_footer": skip_footer, "header_rows": header_rows}
    counts |= {"index_base": index_base, "width": width, "page_bytes": page_bytes}
    settings = {name: count(name, value) for name, value in counts.items()} | {
        "format": format,
        "split": None if split is None else str(split),
        "columns": None if columns is None else names(columns),
        "stack": [(name, names(members)) for name, members in (stack or {}).items()],
        "cast": [(name, tag_named(to)) for name, to in cast.items() if not categories_named(to)],
        "categories": [(name, *found) for name, to in cast.items() if (found := categories_named(to))],
        "times": list(times.items()),
        "time_formats": list(time_formats.items()),
        "rename": list((rename or {}).items()),
        "text": names(text),
        "as_columns": as_columns,
        "dtype": None if dtype is None else tag_named(dtype),
        "encoding": encoding,
        "codecs": codecs(compression),
        "delimiter": delimiter,
        "decimal": decimal,
        "null_values": names(null_values),
        "quotes": quotes,
        "escape": escape,
        "weights": weights,
        "pad_rows": pad_rows,
        "keep_blank_rows": keep_blank_rows,
        "force": force,
    }
    path = absolute(path)
    sources = paths(sources)
    storage = storage_for(next(filter(is_url, [path, *sources]), path), storage_options)
    native, notices = _native.import_files(sources, path, {**settings, "storage": storage})
    _report(notices)
    return Dataset._over(native, (path, "auto", True), storage=storage_for(path, storage_options))


def export(dataset: Dataset | Path, path: Path, *, format: str | None = None, columns: Names | None = None) -> None:
    """Writes a dataset, or these columns or arrays of it, in the format that `format` or the extension names.

    The formats are those of `resview export`. What it changes or leaves out goes to the logger `resview` as warnings.
    """
    source = dataset if isinstance(dataset, Dataset) else Dataset(dataset)
    _report(_native.export(source._handle, path, format, None if columns is None else names(columns)))


def _report(notices: list[str]) -> None:
    for notice in notices:
        logging.getLogger("resview").warning("%s", notice)
