"""Decoding and cropping JPEGs with Pillow in worker processes, against a stock `DataLoader`. Arguments pick cases."""

import io
import multiprocessing
import os
import random
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil
import torch
from numpy.typing import NDArray
from PIL import Image
from timing import check_detects_damage, compare, drain, seconds, wanted
from torch.utils.data import DataLoader

import resview.torch

IMAGES = 1536
BATCH = 64
SIZE = (500, 375)
CROP = 224
WORKERS = os.cpu_count() or 1
ROUNDS = 5
# A step of training that about keeps up with two workers, and one that lets every queue fill.
STEP_SECONDS = (0.1, 0.3)


def photograph(rng: np.random.Generator) -> bytes:
    """Smooth shapes with grain, at the size of a typical ImageNet file."""
    shapes = Image.fromarray(rng.integers(256, size=(24, 32, 3), dtype=np.uint8)).resize(SIZE, Image.Resampling.BICUBIC)
    grain = rng.normal(0, 12, (SIZE[1], SIZE[0], 1))
    encoded = io.BytesIO()
    Image.fromarray((np.asarray(shapes) + grain).clip(0, 255).astype(np.uint8)).save(encoded, "JPEG", quality=92)
    return encoded.getvalue()


def random_crop(jpeg: bytes) -> NDArray[np.uint8]:
    image = Image.open(io.BytesIO(jpeg))
    left = random.randrange(image.width - CROP)
    top = random.randrange(image.height - CROP)
    return np.array(image.crop((left, top, left + CROP, top + CROP)))


def decode(batch: dict[str, Any], rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.from_numpy(np.stack([random_crop(jpeg) for jpeg in batch["jpeg"]])), batch["label"]


class Files(torch.utils.data.Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __len__(self) -> int:
        return IMAGES

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return torch.from_numpy(random_crop((self.folder / f"{index}.jpg").read_bytes())), index


def write(folder: Path) -> Path:
    rng = np.random.default_rng(0)
    photographs = [photograph(rng) for _ in range(32)] * (IMAGES // 32)
    for index, jpeg in enumerate(photographs):
        (folder / f"{index}.jpg").write_bytes(jpeg)
    with resview.Writer(folder / "images.resv") as writer:
        writer.write({"jpeg": photographs, "label": np.arange(IMAGES)})
    print(f"{IMAGES} images of {np.mean([len(jpeg) for jpeg in photographs]) / 1000:.0f} kB, {WORKERS} workers")
    return folder / "images.resv"


def used_bytes() -> int:
    """The private memory of this process and all below it, each page once, and the machine's shared memory."""
    # A batch in flight from a stock worker is mapped by no process.
    total = psutil.virtual_memory().shared
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        rollup = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
        total += 1024 * int(rollup.partition("Pss_Anon:")[2].split()[0])
    return int(total)


def peak_bytes(make_loader: Callable[[], Iterable[object]], step_seconds: float) -> int:
    """What the starts of two epochs add to a new process and its workers, apart from the page cache."""

    def run() -> None:
        started.wait()
        loader = make_loader()
        for _ in range(2):
            for _ in islice(loader, 10):
                time.sleep(step_seconds)

    context = multiprocessing.get_context("fork")
    started = context.Event()
    child = context.Process(target=run)
    child.start()
    before = peak = used_bytes()
    started.set()
    while child.is_alive():
        # A worker may end while it is measured.
        with suppress(OSError, IndexError, psutil.Error):
            peak = max(peak, used_bytes())
        time.sleep(0.02)
    if child.exitcode:
        raise RuntimeError("the measured job failed")
    return peak - before


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        path = write(Path(directory))

        def ours(**options: Any) -> resview.torch.Loader:
            return resview.torch.Loader(resview.open(path), BATCH, transform=decode, **options)

        stock = partial(DataLoader, Files(Path(directory)), BATCH, shuffle=True, num_workers=WORKERS)
        makers = {
            "resview, workers=": partial(ours, workers=WORKERS),
            "DataLoader": stock,
            "DataLoader, persistent workers": partial(stock, persistent_workers=True),
            'resview, workers=, shuffle="full"': partial(ours, workers=WORKERS, shuffle="full"),
            "resview, on threads": ours,
        }
        for step in STEP_SECONDS:
            if wanted(case := f"JPEG memory, steps of {step} s"):
                print(case)
                for name, make in list(makers.items())[:3]:
                    print(
                        f"  {name:<52} {median(peak_bytes(make, step) for _ in range(3)) / 1e6:>12.0f} MB", flush=True
                    )
        if wanted("speed"):
            check_detects_damage(path, lambda: drain(ours(workers=WORKERS)))
            contenders = {name: partial(seconds, partial(drain, make())) for name, make in makers.items()}
            compare("JPEG speed", IMAGES, "images/s", ROUNDS, contenders)


if __name__ == "__main__":
    main()
