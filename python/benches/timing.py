"""What the benchmarks share: interleaved timing, the report format of the Rust benchmarks, and planted damage."""

import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from statistics import median

import resview

Run = Callable[[], float]


def wanted(case: str) -> bool:
    """Whether the command line asks for this case."""
    return len(sys.argv) == 1 or any(word in case for word in sys.argv[1:])


def seconds(work: Callable[[], object]) -> float:
    """The time that `work` takes. Its result is dropped after the clock stops."""
    start = time.perf_counter()
    _result = work()
    return time.perf_counter() - start


def drain(batches: Iterable[object]) -> None:
    for _ in batches:
        pass


def compare(case: str, amount: float, unit: str, rounds: int, contenders: Mapping[str, Run]) -> None:
    """Runs the contenders in turn, after a round that is dropped, and prints how many times faster the first is."""
    names = list(contenders)
    times: dict[str, list[float]] = {name: [] for name in names}
    for round_ in range(rounds + 1):
        for turn in range(len(names)):
            name = names[(turn + round_) % len(names)]
            taken = contenders[name]()
            if round_:
                times[name].append(taken)
    print(case)
    for name, own in times.items():
        ratios = [theirs / first for theirs, first in zip(own, times[names[0]], strict=True)]
        spread = f"   ratio {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})" if name != names[0] else ""
        print(f"  {name:<52} {amount / median(own):>12.3f} {unit}{spread}", flush=True)


def check_detects_damage(path: Path, read: Callable[[], object]) -> None:
    """Flips a bit in the middle of a file, and fails unless `read` reports it."""

    def flip() -> None:
        with path.open("r+b") as file:
            middle = file.seek(path.stat().st_size // 2)
            byte = file.read(1)[0]
            file.seek(middle)
            file.write(bytes([byte ^ 1]))

    flip()
    try:
        read()
    except resview.ChecksumError:
        return
    finally:
        flip()
    sys.exit("a planted flipped bit went unnoticed")
