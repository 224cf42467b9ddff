"""Draws the bold rows of docs/performance.md: python3 benches/chart.py > docs/performance.svg"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
ROW = re.compile(r"\| \*\*(.+?)\*\*.*? \| (.+?) \| (.+?) \| ([\d.]+) \(([\d.]+) to ([\d.]+)\) \|")
CEILING = "ceiling: "

WIDTH, ROW_HEIGHT, HEADING_HEIGHT = 900, 22, 58
SPEED_RIGHT, BARS_LEFT, BARS_WIDTH = 390, 400, 230


class Result(NamedTuple):
    work: str
    speed: str
    other: str
    ratio: float
    low: float
    high: float


def results() -> Iterator[Result]:
    for row in ROW.finditer(PAGE.read_text(encoding="utf-8").replace("`", "")):
        yield Result(row[1], row[2], row[3], float(row[4]), float(row[5]), float(row[6]))


def text(x: float, y: float, words: str, anchor: str = "start", weight: str = "normal") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" font-weight="{weight}">{escape(words)}</text>'


def panel(
    top: int, title: str, rows: Sequence[Result], ticks: Sequence[float], scale: Callable[[float], float], colour: str
) -> Iterator[str]:
    """Bars start at the first tick. `scale` maps a ratio to its place on the axis, in any unit."""

    def x(ratio: float) -> float:
        share = (scale(ratio) - scale(ticks[0])) / (scale(ticks[-1]) - scale(ticks[0]))
        return BARS_LEFT + BARS_WIDTH * share

    first = top + HEADING_HEIGHT
    yield text(12, top + 28, title, weight="bold")
    for tick in ticks:
        yield text(x(tick), first - 6, f"{tick:g}", "middle")
        yield f'<path d="M{x(tick):.0f} {first}v{len(rows) * ROW_HEIGHT}" stroke="#d0d7de"/>'
    for index, row in enumerate(rows):
        middle = first + index * ROW_HEIGHT + ROW_HEIGHT // 2
        yield text(12, middle + 4, row.work) + text(SPEED_RIGHT, middle + 4, row.speed, "end")
        yield f'<path d="M{BARS_LEFT} {middle}H{x(row.ratio):.0f}" stroke="{colour}" stroke-width="14"/>'
        yield f'<path d="M{x(row.low):.0f} {middle}H{x(row.high):.0f}" stroke="#1f2328"/>'
        label = f"{row.ratio:g} \N{MULTIPLICATION SIGN} {row.other.removeprefix(CEILING)}"
        yield text(BARS_LEFT + BARS_WIDTH + 12, middle + 4, label)


def chart() -> Iterator[str]:
    peers = [row for row in results() if not row.other.startswith(CEILING)]
    ceilings = [row for row in results() if row.other.startswith(CEILING)]
    second = HEADING_HEIGHT + len(peers) * ROW_HEIGHT
    height = second + HEADING_HEIGHT + len(ceilings) * ROW_HEIGHT + 12
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif">'
    yield '<rect width="100%" height="100%" fill="white"/><g font-size="13" fill="#1f2328">'
    title = "Times the speed of a peer (log scale; lines show the range)"
    yield from panel(0, title, peers, [1, 3, 10, 30, 100, 300], math.log, "#54aeff")
    yield from panel(second, "Share of the ceiling", ceilings, [0, 0.25, 0.5, 0.75, 1, 1.25], float, "#4ac26b")
    yield "</g></svg>"


if __name__ == "__main__":
    print("\n".join(chart()).encode("ascii", "xmlcharrefreplace").decode())
