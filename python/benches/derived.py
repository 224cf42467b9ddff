"""Splits, mixtures, packing and map, beside plain datasets, Grain and Hugging Face. Arguments pick cases by name."""

import itertools
import os
import resource
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from timing import compare, drain, seconds, wanted

import resview

ROUNDS = 5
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


def packed_eighths(dataset: resview.Dataset) -> resview.Mixture:
    parts = eighths(dataset).items()
    return resview.mix({name: part.pack("tokens", LENGTH, overflow="split") for name, part in parts})


def packed(case: str, directory: Path) -> None:
    dataset = documents(directory / "tokens.resv", 1_000_000, 400)
    train = dataset.split(0.9)[0]
    contenders: dict[str, Any] = {
        "mixture of eight, run on": packed_eighths(dataset),
        "split, run on": train.pack("tokens", LENGTH, overflow="split"),
        "split, whole": train.pack("tokens", LENGTH, overflow="truncate"),
    }
    cold = dataset.path if "cold" in case else None
    windows = dataset.loader(32, seq_len=LENGTH)
    runs = {"token windows": epoch(windows, len(windows) * 32, cold)}
    for name, data in contenders.items():
        runs[name] = epoch(data.loader(32), len(data), cold)
        if not cold:
            runs[f"{name}, tokens alone"] = epoch(data.loader(32, columns="tokens"), len(data))
    compare(case, LENGTH * 1e-6, "M tokens/s", ROUNDS, runs)


def padding(case: str, directory: Path) -> None:
    dataset = documents(directory / "tokens.resv", 1_000_000, 400)
    whole = dataset.split(0.9)[0].pack("tokens", LENGTH, overflow="truncate")
    real = sum(np.count_nonzero(page["segment_ids"]) for page in whole.select("segment_ids").scan())
    print(f"{case}\n  real tokens in whole documents' rows: {real / (len(whole) * LENGTH):.2%}")
    batches = dataset.loader(64, group_by_length="tokens", pad={"tokens": None})
    real, total = np.sum([(batch["tokens_length"].sum(), batch["tokens"].size) for batch in batches], axis=0)
    print(f"  padding when grouped by length: {1 - real / total:.2%}")


def array_records(path: Path, records: Iterable[bytes]) -> Any:
    """A Grain dataset, from a file with the settings for random access."""
    import grain
    from array_record.python.array_record_module import ArrayRecordWriter

    writer = ArrayRecordWriter(str(path), "group_size:1,uncompressed")
    for record in records:
        writer.write(record)
    writer.close()
    return grain.MapDataset.source(grain.sources.ArrayRecordDataSource(str(path)))


def peers(case: str, directory: Path) -> None:
    """Rows that are packed before are packed outside of the time."""
    import datasets
    import grain

    train = documents(directory / "tokens.resv", 50_000, 400).split(0.9)[0]
    ours = train.pack("tokens", LENGTH, overflow="split")
    resview.export(ours, directory / "packed.arrow", format="arrow-stream")
    arrow = datasets.Dataset.from_file(str(directory / "packed.arrow")).with_format("numpy")
    unpacked = array_records(directory / "documents", (row["tokens"].tobytes() for row in train))
    rows = array_records(directory / "rows", (b"".join(column.tobytes() for column in row.values()) for row in ours))
    # Over cached files, its threads only slow it.
    reading = grain.ReadOptions(num_threads=0)

    def grain_packing() -> Any:
        shuffled = unpacked.shuffle(0).map(lambda record: {"tokens": np.frombuffer(record, np.uint16)})
        options = {"length_struct": {"tokens": LENGTH}, "split_full_length_features": True}
        return grain.experimental.ConcatThenSplitIterDataset(shuffled.to_iter_dataset(reading), **options).batch(32)

    def grain_packed_before() -> Any:
        return rows.shuffle(0).map(lambda record: np.frombuffer(record, np.uint8)).batch(32).to_iter_dataset(reading)

    def timed(batches: Callable[[], Any]) -> Callable[[], float]:
        return lambda: seconds(lambda: drain(batches())) / len(ours)

    runs = {
        "resview": epoch(ours.loader(32), len(ours)),
        "Hugging Face datasets, packed before": timed(lambda: arrow.shuffle().iter(32)),
        "Grain": timed(grain_packing),
        "Grain, packed before": timed(grain_packed_before),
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
    "packed rows, warm": packed,
    "packed rows, cold": packed,
    "padding": padding,
    "beside peers": peers,
    "map with GPT-2's tokenizer": tokenizing,
}

if __name__ == "__main__":
    for name, case in CASES.items():
        if wanted(name):
            with tempfile.TemporaryDirectory() as scratch:
                case(name, Path(scratch))
