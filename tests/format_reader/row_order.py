"""The loader's row order and saved state, written from docs/row-order.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import TypeVar

from reader import Column, Dataset, Item, require, without_checksum

G, A, B = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
WRAP = 1 << 64
NONE, FULL, WINDOW = range(3)

T = TypeVar("T")


@dataclass(frozen=True)
class State:
    shuffle: int
    lane_bits: int
    token_column: int
    dataset_id: bytes
    positions: int
    token_length: int
    token_stride: int
    seed: int
    chunk_bytes: int
    epoch: int
    position: int


def read_state(data: bytes) -> State:
    require(len(data) == 96 and data[:8] == b"RESVLOAD", "not a loader state")
    fields = without_checksum(data, "state")
    _, version, shuffle, lane_bits, token_column = fields.uints(8, 2, 1, 1, 4)
    require(version == 1, f"unknown version {version}")
    return State(shuffle, lane_bits, token_column, fields.take(16), *fields.uints(*[8] * 7))


def mix(x: int) -> int:
    x = (x ^ x >> 30) * A % WRAP
    x = (x ^ x >> 27) * B % WRAP
    return x ^ x >> 31


def derive(key: int, label: int) -> int:
    return mix((mix(key) + (label + 1) * G) % WRAP)


def permute(items: Sequence[T], key: int) -> list[T]:
    n, k = len(items), 3
    while 4**k < n:
        k += 1
    m = max(-(-n // 2**k), 8)

    def f(step: int, half: int) -> int:
        x = (half * A + key + step * G) % WRAP
        return (x ^ x >> 32) * B % WRAP

    def source(x: int) -> int:
        while True:
            high, low = divmod(x, 2**k)
            for step in (0, 2, 4):
                low ^= f(step, high) >> (64 - k)
                high = (high + ((f(step + 1, low) >> 32) * m >> 32)) % m
            x = high * 2**k + low
            if x < n:
                return x

    return [items[source(i)] for i in range(n)]


def item_size(column: Column, item: Item, level: int = 0) -> int:
    mask_byte = column.nullable_bits >> level & 1
    if level == column.depth:
        return column.type.size and column.type.size + mask_byte
    inner_items = item if isinstance(item, list) else []
    return 8 + mask_byte + sum(item_size(column, inner, level + 1) for inner in inner_items)


def row_sizes(dataset: Dataset, state: State) -> list[int]:
    if state.token_stride:
        return [state.token_stride * dataset.schema[state.token_column].type.size] * state.positions
    sizes = [[item_size(column, row) for row in dataset.rows[column.name]] for column in dataset.schema]
    return [sum(of_row) for of_row in zip(*sizes, strict=True)]


def cut_chunks(sizes: list[int], limit: int) -> list[list[int]]:
    chunks: list[list[int]] = []
    used = 0
    for row, size in enumerate(sizes):
        if not chunks or used + size > limit:
            chunks.append([])
            used = 0
        chunks[-1].append(row)
        used += size
    return chunks


def epoch_order(sizes: list[int], state: State) -> list[tuple[int, int]]:
    """The row and the lane of each position."""
    rows, lanes, key = range(len(sizes)), 2**state.lane_bits, derive(state.seed, state.epoch)
    if state.shuffle == NONE:
        return [(row, 0) for row in rows]
    if state.shuffle == FULL or sum(sizes) <= state.chunk_bytes * lanes:
        return [(row, 0) for row in permute(rows, derive(key, 0))]

    chunks = permute(cut_chunks(sizes, state.chunk_bytes), derive(key, 1))
    sequence = ((row, number) for number, chunk in enumerate(chunks) for row in chunk)
    lane_of = [int(f"{position % lanes:0{state.lane_bits}b}"[::-1], 2) for position in rows]
    filled: list[list[int]] = [[] for _ in range(lanes)]
    for lane, lane_rows in enumerate(filled):
        given = list(islice(sequence, lane_of.count(lane)))
        turn = derive(derive(key, 2), lane) % max(len(given), 1)
        for part in (given[turn:], given[:turn]):
            for _, of_chunk in groupby(part, key=lambda entry: entry[1]):
                piece = [row for row, _ in of_chunk]
                lane_rows += permute(piece, derive(key, 3 + piece[0]))
    return [(filled[lane][position // lanes], lane) for position, lane in enumerate(lane_of)]


def rank_rows(order: list[tuple[int, int]], batch_size: int, rank: int, ranks: int, last: str) -> list[int]:
    """The rows that one rank gets from these positions, under the rule "keep", "pad" or "even"."""
    rows: list[int] = []
    position = 0
    while left := len(order) - position:
        slots = ranks * batch_size
        is_shared = last == "even" and batch_size > 1 and slots < left < slots + ranks
        n = -(-left // 2) if is_shared else min(slots, left)
        step = order[position : position + n]
        position += n
        if last == "even" and n < ranks:
            rows += deal(step, 1, rank, ranks, pad=True)
        else:
            rows += deal(step, batch_size, rank, ranks, pad=last == "pad")
    return rows


def deal(step: list[tuple[int, int]], batch_size: int, rank: int, ranks: int, pad: bool) -> list[int]:
    slots = ranks * batch_size
    by_lane = sorted(step, key=lambda entry: entry[1])
    by_slot = {i * slots // len(step): row for i, (row, _) in enumerate(by_lane)}
    if pad:
        for slot in range(1, slots):
            by_slot.setdefault(slot, by_slot[slot - 1])
    return [by_slot[slot] for slot in range(rank * batch_size, (rank + 1) * batch_size) if slot in by_slot]
