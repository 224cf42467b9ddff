"""The codecs, written from the section "Compression" of docs/format.md."""

from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import zstandard

ZSTD, ANS = 1, 2
PLANES, ROTATED_SIGN, DIFFERENCES, RANKS = 1, 2, 3, 4
CONSTANT, RAW, CODED = 0, 1, 2
STRIPE_BYTES = 4 << 20
LANES, SLOTS, LOW = 32, 4096, 1 << 16


class CodecError(Exception):
    """The bytes break a rule of a codec."""


def require(holds: bool, rule: str) -> None:
    if not holds:
        raise CodecError(rule)


class Fields:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.position = 0

    def take(self, size: int) -> bytes:
        self.position += size
        require(self.position <= len(self.data), "a field runs past the end")
        return self.data[self.position - size : self.position]

    def uint(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def left(self) -> int:
        return len(self.data) - self.position


@dataclass
class Plane:
    kind: int
    value: int = 0
    # For each slot: its byte, that byte's frequency, and its first slot.
    slots: list[tuple[int, int, int]] = field(default_factory=list)


@dataclass
class Model:
    planes: list[Plane]
    dictionary: list[int]


def decode(codec: int, payload: bytes, decoded_bytes: int) -> bytes:
    require(codec in (ZSTD, ANS), f"unknown codec {codec}")
    sizes = [min(STRIPE_BYTES, decoded_bytes - start) for start in range(0, decoded_bytes, STRIPE_BYTES)]
    table = Fields(payload)
    starts = [table.uint(8) for _ in sizes[1:]]
    bounds = pairwise([table.position, *starts, len(payload)])
    return b"".join(stripe(codec, payload[start:end], size) for (start, end), size in zip(bounds, sizes, strict=True))


def stripe(codec: int, data: bytes, decoded_bytes: int) -> bytes:
    head = Fields(data[: Fields(data).uint(4)])
    head_bytes, frame_bits, width, transform, _ = (head.uint(size) for size in (4, 1, 1, 1, 1))
    require(12 <= frame_bits <= 16 and width in (1, 2, 4, 8) and decoded_bytes % width == 0, "bad sizes")
    sizes = [min(1 << frame_bits, decoded_bytes - start) for start in range(0, decoded_bytes, 1 << frame_bits)]
    bounds = [head_bytes, *(head.uint(4) for _ in sizes)]
    require(bounds == sorted(bounds) and bounds[-1] == len(data), "bad frame ends")
    frames = zip((data[start:end] for start, end in pairwise(bounds)), sizes, strict=True)
    if codec == ZSTD:
        require(transform in (0, PLANES), f"unknown transform {transform}")
        return b"".join(zstd_frame(frame, size, width if transform == PLANES else 1) for frame, size in frames)
    require(all(bound % 2 == 0 for bound in bounds), "a frame at an odd offset")
    model = read_model(head, width, transform)
    return b"".join(ans_frame(Fields(frame), size // width, width, transform, model) for frame, size in frames)


def interleave(planes: list[bytes]) -> bytes:
    joined = bytearray(sum(map(len, planes)))
    for number, plane in enumerate(planes):
        joined[number :: len(planes)] = plane
    return bytes(joined)


def zstd_frame(frame: bytes, size: int, planes: int) -> bytes:
    content = zstandard.decompress(frame, size)
    require(len(content) == size, "a frame of the wrong size")
    return interleave([content[start : start + size // planes] for start in range(0, size, size // planes)])


def read_model(head: Fields, width: int, transform: int) -> Model:
    require(transform in (PLANES, ROTATED_SIGN, DIFFERENCES, RANKS), f"unknown transform {transform}")
    model = Model([read_plane(head) for _ in range(2 if transform == RANKS else width)], [])
    if transform == RANKS:
        entry_bytes = head.uint(1)
        model.dictionary = [head.uint(entry_bytes) for _ in range(head.uint(2) + 1)]
    require(head.left() < 2, "bytes follow the model")
    return model


def read_plane(head: Fields) -> Plane:
    kind = head.uint(1)
    require(kind in (CONSTANT, RAW, CODED), f"unknown kind of plane {kind}")
    plane = Plane(kind, head.uint(1) if kind == CONSTANT else 0)
    byte = 0
    while kind == CODED and len(plane.slots) < SLOTS:
        code = head.uint(1)
        frequency = code if code < 128 else (code - 128) * 256 + head.uint(1)
        plane.slots += [(byte, frequency, len(plane.slots))] * frequency
        byte += head.uint(1) + 1 if code == 0 else 1
        require(byte <= 256 and frequency < SLOTS and len(plane.slots) <= SLOTS, "bad frequencies")
    return plane


def plane_bytes(frame: Fields, plane: Plane, count: int) -> bytes:
    if plane.kind == CONSTANT:
        return bytes([plane.value]) * count
    if plane.kind == RAW:
        return frame.take(count + count % 2)[:count]
    word_count = frame.uint(2)
    states = [frame.uint(4) for _ in range(LANES)]
    words = Fields(frame.take(2 * word_count))
    out = bytearray()
    for index in range(count):
        high, slot = divmod(states[index % LANES], SLOTS)
        byte, frequency, first = plane.slots[slot]
        out.append(byte)
        state = frequency * high + slot - first
        states[index % LANES] = state if state >= LOW else state * LOW + words.uint(2)
    require(states == [LOW] * LANES and not words.left(), "a plane does not end where it began")
    return bytes(out)


def ans_frame(frame: Fields, count: int, width: int, transform: int, model: Model) -> bytes:
    base = frame.uint(8) if transform == DIFFERENCES else 0
    joined = Fields(interleave([plane_bytes(frame, plane, count) for plane in model.planes]))
    require(not frame.left(), "bytes follow the planes")
    if transform == PLANES:
        return joined.data
    symbols = [joined.uint(len(model.planes)) for _ in range(count)]
    if transform == ROTATED_SIGN:
        elements = [symbol >> 1 | (symbol & 1) << (8 * width - 1) for symbol in symbols]
    elif transform == DIFFERENCES:
        steps = (-(symbol + 1) // 2 if symbol % 2 else symbol // 2 for symbol in symbols)
        elements = [(base + total) % 256**width for total in accumulate(steps)]
    else:
        require(max(symbols) < len(model.dictionary), "a rank outside the dictionary")
        elements = [model.dictionary[symbol] for symbol in symbols]
    return b"".join(element.to_bytes(width, "little") for element in elements)
