"""Splits, packing, mixtures and grouping, written from docs/row-order.md."""

import math
import sys
from dataclasses import replace
from itertools import accumulate

from support import ROOT
from xxhash import xxh3_64_intdigest

sys.path.append(str(ROOT / "tests" / "format_reader"))

from row_order import WRAP, State, derive, epoch_order, permute

__all__ = ["State", "grouped", "mixture", "pack", "split"]


def count(weights, taker, turns):
    if len(weights) == 1:
        return turns
    half = len(weights) // 2
    first = turns * sum(weights[:half]) // max(1, sum(weights))
    return count(weights[:half], taker, first) if taker < half else count(weights[half:], taker - half, turns - first)


def taker_of(weights, turn):
    return next(n for n in range(len(weights)) if count(weights, n, turn + 1) > count(weights, n, turn))


def split(values, fractions, seed, how):
    """The rows of each part, for a column of integers."""
    key = derive(seed, WRAP - 1)
    total = 2**53 if how == "by" else len(values)
    ends = [total if share >= 1 - 1e-9 else math.floor(share * total + 0.5) for share in accumulate(fractions)]
    hashes = [xxh3_64_intdigest(value.to_bytes(8, "little", signed=True)) for value in values]
    if how == "stratify":
        sizes = [end - start for start, end in zip([0, *ends], [*ends, total], strict=True)]
        sides = {}
        for stratum in dict.fromkeys(hashes):
            rows = [row for row, own in enumerate(hashes) if own == stratum]
            turns = permute(range(len(sides), len(sides) + len(rows)), derive(key, stratum))
            sides |= {row: taker_of(sizes, turn) for row, turn in zip(rows, turns, strict=True)}
    else:
        draws = [derive(key, own) >> 11 for own in hashes] if how == "by" else permute(range(total), key)
        sides = {row: sum(end <= draw for end in ends) for row, draw in enumerate(draws)}
    return [[row for row in sorted(sides) if sides[row] == side] for side in range(len(fractions))]


def pack(documents, length, overflow):
    """The documents, or pieces of them, in each row."""
    if overflow == "split":
        rows, room = [], 0
        for document in documents:
            while document:
                if not room:
                    rows.append([])
                    room = length
                rows[-1].append(document[:room])
                document = document[room:]
                room -= len(rows[-1][-1])
        return rows
    groups = [[]]
    for document in documents:
        groups[-1].append([] if overflow == "drop" and len(document) > length else document[:length])
        if sum(map(len, groups[-1])) >= 64 * length or len(groups[-1]) == 65536:
            groups.append([])
    return [row for group in groups for row in best_fit(group, length)]


def best_fit(group, length):
    rows, rooms = [], []
    for number, document in sorted(enumerate(group), key=lambda entry: -len(entry[1])):
        if document:
            _, row = min(((room, n) for n, room in enumerate(rooms) if room >= len(document)), default=(0, len(rows)))
            if row == len(rows):
                rows.append([])
                rooms.append(length)
            rows[row].append(number)
            rooms[row] -= len(document)
    return [[group[number] for number in sorted(row)] for row in rows]


def mixture(sizes, weights, state, rows):
    """For an epoch of a new loader: each position's source, that source's epoch, the lane and the row."""
    whole = [math.floor(weight / sum(weights.values()) * 720_720_000_000 + 0.5) for weight in weights.values()]
    lanes = 2**state.lane_bits
    lane_bits = [max(lanes * weight // sum(whole), min(4, lanes)).bit_length() - 1 for weight in whole]
    grown = max(lanes, 1 << (sum(2**bits for bits in lane_bits) - 1).bit_length())
    state = replace(state, chunk_bytes=state.chunk_bytes * lanes // grown)
    orders = {}
    for turn in range(state.epoch * rows, (state.epoch + 1) * rows):
        source = taker_of(whole, turn)
        name = list(weights)[source]
        epoch, position = divmod(count(whole, source, turn), len(sizes[name]))
        if (source, epoch) not in orders:
            seed = derive(state.seed, xxh3_64_intdigest(name.encode()))
            own = replace(state, seed=seed, epoch=epoch, lane_bits=lane_bits[source])
            # The one difference from a plain order, which these sizes avoid.
            assert sum(sizes[name]) > own.chunk_bytes << own.lane_bits
            orders[source, epoch] = epoch_order(sizes[name], own)
        row, lane = orders[source, epoch][position]
        yield source, epoch, lane, row


def grouped(sizes, lengths, state, batch_rows):
    """An epoch's global batches."""
    order = [(lane, position, row) for position, (row, lane) in enumerate(epoch_order(sizes, state))]
    stretch = batch_rows * min(512, max(1, 2**18 // batch_rows))
    for number, start in enumerate(range(0, len(order), stretch)):
        ranked = sorted(order[start : start + stretch], key=lambda entry: (-lengths[entry[2]], entry))
        runs = [ranked[first : first + batch_rows] for first in range(0, len(ranked), batch_rows)]
        whole = len(ranked) // batch_rows
        key = derive(derive(derive(state.seed, state.epoch), WRAP - 1), number)
        for run in permute(runs[:whole], key) + runs[whole:]:
            yield [row for _, _, row in sorted(run)]
