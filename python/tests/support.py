import subprocess
import sys
from pathlib import Path

import numpy as np

import resview

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "python" / "examples"

DTYPES = ["u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8", "c16", "?"]


def write(path, *batches, **options):
    with resview.Writer(path, **options) as writer:
        for batch in batches:
            writer.write(batch)
    return resview.open(path)


def part(path, rows, **options):
    with resview.PartWriter(path, **options) as writer:
        writer.write(rows)
    return writer.receipt


def numbered(path, rows=1000, **options):
    """A dataset of several pages whose every value follows from its row's `id`."""
    return write(path, rows_numbered(np.arange(rows)), **{"page_bytes": 8192} | options)


def rows_numbered(ids):
    lengths = ids % 5
    tokens = resview.Ragged(np.repeat(ids, lengths).astype(np.uint16), np.concatenate([[0], np.cumsum(lengths)]))
    return {"id": ids, "x": (ids[:, None] + np.arange(4) / 4).astype(np.float32), "tokens": tokens}


def checked_ids(batch):
    """The ids in a batch from `numbered`, after checking the rest of it."""
    ids = np.asarray(batch["id"])
    expected = rows_numbered(ids)
    assert_same(np.asarray(batch["x"]), expected["x"])
    assert batch["tokens"].tolist() == expected["tokens"].tolist()
    return ids.tolist()


def epoch_ids(batches):
    return [row for batch in batches for row in checked_ids(batch)]


def assert_same(actual, expected):
    """Equal in type, shape and every bit."""
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype.newbyteorder("="), expected.shape)
    assert actual.tobytes() == expected.astype(actual.dtype).tobytes()


def random_array(dtype, shape):
    dtype, random = np.dtype(dtype), np.random.default_rng(0)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    return np.frombuffer(random.bytes(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape).copy()


def damage(path, values):
    """Flips a bit where the file holds these values."""
    data = bytearray(path.read_bytes())
    data[data.index(values.tobytes())] ^= 1
    path.unlink()
    path.write_bytes(data)


def run(*command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout if status == 0 else done.stderr


def python(*arguments, **options):
    return run(sys.executable, *arguments, **options)
