"""Splits, mixtures, packing and map, beside plain datasets and Hugging Face datasets. Arguments pick cases by name."""

import itertools
import os
import resource
import sysconfig
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from timing import compare, drain, seconds, wanted

import resview

ROUNDS = 3
LENGTH = 2048

random = np.random.default_rng(0)


def evict(path: str) -> None:
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def epoch(loader: resview.Loader, rows: int, cold: str | None = None) -> Callable[[], float]:
    """The seconds for each row of an epoch."""

    def run() -> float:
        if cold:
            # Stops the threads, which have read ahead into the next epoch.
            loader.set_epoch(loader.epoch + 2)
            evict(cold)
        return seconds(lambda: drain(loader)) / rows

    return run


def eighths(dataset: resview.Dataset) -> dict[str, resview.Dataset]:
    return {str(number): part for number, part in enumerate(dataset.split(*[1 / 8] * 8, shuffle=False))}


def documents(path: Path, count: int, mean: float) -> resview.Dataset:
    with resview.Writer(path) as writer:
        for _ in range(10):
            lengths = random.lognormal(np.log(mean) - 0.5, 1, count // 10).astype(np.int64) + 1
            tokens = random.integers(50_000, size=lengths.sum(), dtype=np.uint16)
            writer.write({"tokens": resview.Ragged(tokens, np.concatenate([[0], lengths.cumsum()]))})
    return resview.open(path)


def rows(case: str, directory: Path) -> None:
    with resview.Writer(directory / "x.resv") as writer:
        block = random.random((100_000, 256), np.float32)
        for _ in range(10):
            writer.write({"x": block})
    dataset = resview.open(directory / "x.resv")
    contenders: dict[str, Any] = {
        "plain": dataset,
        "90% split": dataset.split(0.9)[0],
        "mixture of eight": resview.mix(eighths(dataset)),
    }
    for state, cold in [("warm", None), ("cold", dataset.path)]:
        runs = {name: epoch(data.loader(256), len(data), cold) for name, data in contenders.items()}
        compare(f"{case}, {state}", 1e-6, "M rows/s", ROUNDS, runs)


def packed(case: str, directory: Path) -> None:
    dataset = documents(directory / "tokens.resv", 1_000_000, 400)
    train = dataset.split(0.9)[0]
    run_on = train.pack("tokens", LENGTH, overflow="split")
    whole = train.pack("tokens", LENGTH, overflow="truncate")
    mixture = resview.mix(
        {name: part.pack("tokens", LENGTH, overflow="split") for name, part in eighths(dataset).items()}
    )
    windows = dataset.loader(32, seq_len=LENGTH)
    runs = {"token windows": epoch(windows, len(windows) * 32)}
    contenders: dict[str, Any] = {"split, run on": run_on, "split, whole": whole, "mixture of eight, run on": mixture}
    for name, data in contenders.items():
        runs[f"{name}, tokens alone"] = epoch(data.loader(32, columns="tokens"), len(data))
        runs[f"{name}, all columns"] = epoch(data.loader(32), len(data))
    compare(case, LENGTH * 1e-6, "M tokens/s", ROUNDS, runs)
    real = sum(np.count_nonzero(page["segment_ids"]) for page in whole.select("segment_ids").scan())
    print(f"  real tokens in whole documents' rows: {real / (len(whole) * LENGTH):.2%}")
    batches = dataset.loader(64, group_by_length="tokens", pad={"tokens": None})
    real, total = np.sum([(batch["tokens_length"].sum(), batch["tokens"].size) for batch in batches], axis=0)
    print(f"  padding when grouped by length: {1 - real / total:.2%}")


def peer(case: str, directory: Path) -> None:
    """Hugging Face datasets packs with `map`, which is left out of its time."""
    import datasets

    ours = documents(directory / "tokens.resv", 100_000, 400).pack("tokens", LENGTH, overflow="split")
    resview.export(ours, directory / "packed.arrow", format="arrow-stream")
    theirs = datasets.Dataset.from_file(str(directory / "packed.arrow")).with_format("numpy")
    runs = {
        "resview": epoch(ours.loader(32), len(ours)),
        "Hugging Face datasets, packed before": lambda: seconds(lambda: drain(theirs.shuffle().iter(32))) / len(ours),
    }
    compare(case, LENGTH * 1e-6, "M tokens/s", ROUNDS, runs)


def planning(case: str, directory: Path) -> None:
    lengths = random.integers(1, 4, 1_000_000)
    block = {"tokens": resview.Ragged(np.ones(lengths.sum(), np.uint8), np.concatenate([[0], lengths.cumsum()]))}
    with resview.Writer(directory / "tokens.resv") as writer:
        for _ in range(100):
            writer.write(block)
    print(case)
    for count in (10**7, 10**8):
        dataset = resview.open(directory / "tokens.resv").subset(slice(count))
        start = time.perf_counter()
        dataset.split(0.9, 0.1)
        middle = time.perf_counter()
        dataset.pack("tokens", 8, overflow="error")
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(f"  {count:,}: split {middle - start:.2f} s, pack {time.perf_counter() - middle:.2f} s, peak {peak} MiB")


def many_sources(case: str, directory: Path) -> None:
    with resview.Writer(directory / "x.resv") as writer:
        block = random.random((100_000, 256), np.float32)
        for _ in range(10):
            writer.write({"x": block})
    parts = resview.open(directory / "x.resv").split(*[1000] * 1000, shuffle=False)
    mixture = resview.mix({str(number): part for number, part in enumerate(parts)})

    def resume(step: int) -> Callable[[], float]:
        saved = mixture.loader(256)
        saved.set_epoch(step // len(saved))
        drain(itertools.islice(saved, step % len(saved)))
        state = saved.state_dict()

        def first_batch() -> object:
            loader = mixture.loader(256)
            loader.load_state_dict(state)
            return next(iter(loader)), loader

        return lambda: seconds(first_batch)

    compare(case, 1, "resumes/s", ROUNDS, {"at step 0": resume(0), "at step 10^9": resume(10**9)})
    print(f"  an epoch: {1e-6 / epoch(mixture.loader(256), len(mixture))():.2f} M rows/s")
    print(f"  peak: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB")


def tokenizing(case: str, directory: Path) -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    import datasets
    from tokenizers import Tokenizer

    datasets.disable_progress_bars()
    tokenizer = Tokenizer.from_pretrained("openai-community/gpt2")
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    texts = [text for file in files for text in file.read_text().split("\n\n\n")]
    with resview.Writer(directory / "text.resv") as writer:
        writer.write({"text": texts})
    ours = resview.open(directory / "text.resv")
    datasets.Dataset.from_dict({"text": texts}).save_to_disk(directory / "text")
    theirs = datasets.load_from_disk(directory / "text")
    paths = (directory / f"out{number}" for number in itertools.count())

    def tokenize(text: list[str]) -> dict[str, Any]:
        return {"input_ids": [encoding.ids for encoding in tokenizer.encode_batch_fast(text)]}

    def map_theirs() -> object:
        options = {"batched": True, "num_proc": 2, "remove_columns": "text", "load_from_cache_file": False}
        return theirs.map(lambda batch: tokenize(batch["text"]), **options)

    def map_ours() -> object:
        return ours.map(lambda batch: tokenize(batch["text"].tolist()), next(paths), workers=2)

    runs = {"resview": lambda: seconds(map_ours), "Hugging Face datasets": lambda: seconds(map_theirs)}
    compare(case, sum(map(len, texts)) * 1e-6, "MB/s", ROUNDS, runs)


CASES = {
    "planning": planning,
    "1,000 sources": many_sources,
    "shuffled rows of 1 KiB": rows,
    "packed rows": packed,
    "beside a peer": peer,
    "map with GPT-2's tokenizer": tokenizing,
}

if __name__ == "__main__":
    for name, case in CASES.items():
        if wanted(name):
            with tempfile.TemporaryDirectory() as scratch:
                case(name, Path(scratch))
