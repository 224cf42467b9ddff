"""Importing small images and WebDataset tars, a shuffled epoch, and `to_pandas`. Arguments pick cases."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import webdataset
from timing import compare, drain, seconds, wanted

import resview

IMAGES = 100_000
IMAGE_BYTES = 3000
CLASSES = 100
SAMPLES = 20_000
SAMPLE_BYTES = 100_000
FRAME_ROWS = 5_000_000
BATCH = 64
ROUNDS = 3


def read(files: Iterable[Path], output: Path | None = None) -> None:
    """Reads the files in turn through one buffer. With an output, it joins them there durably."""
    buffer = memoryview(bytearray(1 << 20))
    with open(output or os.devnull, "wb", len(buffer)) as joined:
        for file in files:
            with open(file, "rb", buffering=0) as source:
                while count := source.readinto(buffer):
                    if output:
                        joined.write(buffer[:count])
        if output:
            joined.flush()
            os.fsync(joined.fileno())


def evict(files: Iterable[Path]) -> None:
    for file in files:
        with open(file, "rb", buffering=0) as source:
            os.posix_fadvise(source.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def time_import(case: str, folder: Path, files: list[Path], rows: int) -> None:
    output = folder.with_suffix(".resv")
    joined = folder.with_suffix(".joined")

    def run(work: Callable[[], object], is_cold: bool) -> float:
        output.unlink(missing_ok=True)
        joined.unlink(missing_ok=True)
        evict(files if is_cold else [])
        return seconds(work)

    def ours() -> None:
        if len(resview.import_files(folder, output)) != rows:
            raise RuntimeError("the import lost rows")

    os.sync()
    works = {"resview": ours, "reading": partial(read, files), "copying, and fsync": partial(read, files, joined)}
    for state in ("warm", "cold"):
        if wanted(f"{case}, {state}"):
            contenders = {name: partial(run, work, state == "cold") for name, work in works.items()}
            compare(f"{case}, {state}", rows, "rows/s", ROUNDS, contenders)


def print_memory(case: str, tenth: list[Path], whole: Path) -> None:
    program = "import sys, resview; resview.import_files(sys.argv[2:], sys.argv[1], force=True); " + (
        "print(next(line for line in open('/proc/self/status') if 'VmHWM' in line).split()[1])"
    )
    for share, sources in {"a tenth": tenth, "all": [whole]}.items() if wanted(case) else []:
        command = [sys.executable, "-c", program, str(whole.with_suffix(".resv")), *map(str, sources)]
        print(f"{case}, {share}: {int(subprocess.check_output(command)) / 1024:.0f} MiB", flush=True)


def images(folder: Path) -> None:
    rng = np.random.default_rng(0)
    files = [folder / f"class{number * CLASSES // IMAGES}" / f"{number}.jpg" for number in range(IMAGES)]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(rng.bytes(IMAGE_BYTES))
    time_import("images: import", folder, files, IMAGES)
    print_memory("images: peak memory", sorted(folder.iterdir())[: CLASSES // 10], folder)


def tars(folder: Path) -> None:
    rng = np.random.default_rng(0)
    folder.mkdir()
    with webdataset.ShardWriter(str(folder / "%03d.tar"), maxcount=1000, verbose=0) as writer:
        for number in range(SAMPLES):
            writer.write({"__key__": str(number), "jpg": rng.bytes(SAMPLE_BYTES), "cls": number % CLASSES})
    files = sorted(folder.iterdir())
    time_import("tars: import", folder, files, SAMPLES)
    print_memory("tars: peak memory", files[: len(files) // 10], folder)
    if wanted("tars: epoch"):
        time_epoch(resview.import_files(folder, folder.with_suffix(".resv")), files)


def time_epoch(dataset: resview.Dataset, files: list[Path]) -> None:
    theirs = webdataset.WebDataset(list(map(str, files)), shardshuffle=len(files)).shuffle(1000)
    batches = theirs.to_tuple("jpg", "cls").batched(BATCH)
    contenders = {
        "resview": lambda: seconds(lambda: drain(resview.open(dataset.path).loader(BATCH))),
        "WebDataset": lambda: seconds(lambda: drain(batches)),
        "WebDataset, two workers": lambda: seconds(
            lambda: drain(webdataset.WebLoader(batches, batch_size=None, num_workers=2))
        ),
    }
    compare("tars: epoch", SAMPLES, "rows/s", ROUNDS, contenders)


def to_pandas(folder: Path) -> None:
    rng = np.random.default_rng(0)
    numbers = rng.integers(1 << 30, size=FRAME_ROWS)
    table = pa.table(
        {f"x{column}": rng.random(FRAME_ROWS) for column in range(6)}
        | {"id": numbers, "count": pa.array(numbers, mask=numbers % 10 == 0), "time": numbers.astype("M8[ms]")}
        | {"name": pa.array(numbers).cast(pa.string()), "class": pd.Categorical.from_codes(numbers % 3, list("abc"))}
    )
    ours = folder.with_suffix(".resv")
    theirs = folder.with_suffix(".arrow")
    with resview.Writer(ours) as writer:
        writer.write(table)
    pyarrow.feather.write_feather(table, theirs, compression="uncompressed")
    contenders = {
        "resview": lambda: seconds(lambda: resview.open(ours).to_pandas()),
        "pyarrow, from a mapped Arrow file": lambda: seconds(
            lambda: pyarrow.feather.read_table(theirs, memory_map=True).to_pandas()
        ),
        "pyarrow, reading that file": lambda: seconds(lambda: pyarrow.feather.read_feather(theirs)),
    }
    compare("to_pandas", FRAME_ROWS, "rows/s", 2 * ROUNDS + 1, contenders)


if __name__ == "__main__":
    for case in [images, tars, to_pandas]:
        if len(sys.argv) == 1 or any(word.startswith(case.__name__) for word in sys.argv[1:]):
            with tempfile.TemporaryDirectory() as directory:
                case(Path(directory) / "source")
