"""Fashion-MNIST for the examples: the repository's sample, or the full set from a directory."""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import resview

SAMPLE = Path(__file__).resolve().parents[2] / "examples" / "data"
SAMPLE_ROWS = {"train": slice(0, 1200), "t10k": slice(1200, None)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, help="the directory of the four .gz files; default: 1,500 sample images")
    parser.add_argument("--cache", type=Path, help="where to keep the caches; default: a temporary directory")


@contextmanager
def splits(arguments: argparse.Namespace) -> Iterator[tuple[resview.Dataset, resview.Dataset]]:
    """The training and the test set, with the columns `image` and `label`."""
    with tempfile.TemporaryDirectory() as temporary:
        cache = arguments.cache or Path(temporary)
        yield _cached(cache, arguments.data, "train"), _cached(cache, arguments.data, "t10k")


def _cached(cache: Path, data: Path | None, split: str) -> resview.Dataset:
    prefix, rows = (data / split, slice(None)) if data else (SAMPLE / "fashion-mnist-sample", SAMPLE_ROWS[split])
    sources = {"image": f"{prefix}-images-idx3-ubyte.gz", "label": f"{prefix}-labels-idx1-ubyte.gz"}

    def build(writer: resview.Writer) -> None:
        writer.write({column: resview.load(source)["data"][rows] for column, source in sources.items()})

    return resview.open_or_build(cache / f"{split}.resv", build, sources=sources.values(), key="v1")
