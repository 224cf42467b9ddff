"""Importing small images and WebDataset tars, and a shuffled epoch beside WebDataset's. Arguments pick cases."""

import os
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
import webdataset
from timing import compare, drain, seconds, wanted

import resview

IMAGES = 100_000
IMAGE_BYTES = 3000
CLASSES = 100
SAMPLES = 20_000
SAMPLE_BYTES = 100_000
BATCH = 64
ROUNDS = 3


def read(files: Iterable[Path]) -> None:
    for file in files:
        file.read_bytes()


def copy(files: Iterable[Path], output: Path) -> None:
    with output.open("wb") as joined:
        for file in files:
            joined.write(file.read_bytes())
        joined.flush()
        os.fsync(joined.fileno())


def time_import(case: str, folder: Path, files: list[Path], rows: int) -> Path:
    output = folder.with_suffix(".resv")
    joined = folder.with_suffix(".joined")

    def ours() -> float:
        output.unlink(missing_ok=True)
        return seconds(lambda: resview.import_files(folder, output))

    def copying() -> float:
        taken = seconds(lambda: copy(files, joined))
        joined.unlink()
        return taken

    contenders = {"resview": ours, "reading": partial(seconds, partial(read, files)), "copying, and fsync": copying}
    compare(case, rows, "rows/s", ROUNDS, contenders)
    if len(resview.open(output)) != rows:
        raise RuntimeError("the import lost rows")
    return output


def images(folder: Path) -> None:
    rng = np.random.default_rng(0)
    files = [folder / f"class{number * CLASSES // IMAGES}" / f"{number}.jpg" for number in range(IMAGES)]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(rng.bytes(IMAGE_BYTES))
    time_import("Image folder import", folder, files, IMAGES)


def tars(folder: Path) -> None:
    rng = np.random.default_rng(0)
    folder.mkdir()
    with webdataset.ShardWriter(str(folder / "%03d.tar"), maxcount=1000, verbose=0) as writer:
        for number in range(SAMPLES):
            writer.write({"__key__": str(number), "jpg": rng.bytes(SAMPLE_BYTES), "cls": number % CLASSES})
    files = sorted(folder.iterdir())
    dataset = resview.open(time_import("Tar import", folder, files, SAMPLES))
    theirs = webdataset.WebDataset(list(map(str, files)), shardshuffle=len(files)).shuffle(1000)
    loaders = {"resview": dataset.loader(BATCH), "WebDataset": theirs.to_tuple("jpg", "cls").batched(BATCH)}
    contenders = {name: partial(seconds, partial(drain, loader)) for name, loader in loaders.items()}
    compare("Shuffled epoch", SAMPLES, "rows/s", ROUNDS, contenders)


if __name__ == "__main__":
    for case in [images, tars]:
        if wanted(case.__name__):
            with tempfile.TemporaryDirectory() as directory:
                case(Path(directory) / "source")
