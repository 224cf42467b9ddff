"""Writes a source file of about the given size with its format's usual writer: FORMAT PATH MIB.

One piece of random rows is repeated, which none of these formats can take advantage of.
"""

import io
import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

kind, path, size = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]) << 20
random = np.random.default_rng(1)


def table(rows: int) -> pa.Table:
    """Like a click log: identifiers, counts, measurements with gaps, a category and free text."""
    words = pa.array([f"word{number}" for number in range(5000)])
    columns = {"id": random.integers(0, 1 << 62, rows)}
    columns |= {f"count{n}": random.integers(0, 10 ** (n + 1), rows) for n in range(4)}
    columns |= {f"real{n}": random.normal(size=rows) for n in range(4)}
    columns |= {
        f"price{n}": pa.array(random.integers(0, 10**6, rows) / 100, mask=random.random(rows) < 0.05) for n in range(2)
    }
    columns["category"] = words.take(random.integers(0, 5000, rows))
    columns["text"] = pa.array([random.bytes(length).hex() for length in random.integers(4, 20, rows)])
    return pa.table(columns)


def repeat(header: bytes, piece: bytes, footer: bytes = b"") -> None:
    with path.open("wb") as file:
        file.write(header)
        for _ in range(-(-size // len(piece))):
            file.write(piece)
        file.write(footer)


if kind in ("npy", "fortran"):
    values = random.random((size // 4096, 1024), "f4")
    np.save(path, values if kind == "npy" else values.reshape(1024, -1).T)
elif kind == "safetensors":
    from safetensors.numpy import save_file

    save_file({f"layer{n}": random.random((1024, 1024), "f4") for n in range(size >> 22)}, path)
elif kind == "parquet":
    # Row groups of pyarrow's default size, at 83 bytes a row.
    rows, group = size // 83, table(1 << 20)
    with pq.ParquetWriter(path, group.schema) as writer:
        for start in range(0, rows, len(group)):
            writer.write_table(group.slice(0, rows - start))
elif kind == "arrow":
    piece = table(20_000)
    whole = pa.concat_tables([piece] * -(-size // piece.nbytes)).combine_chunks()
    with pa.ipc.new_file(path, whole.schema) as writer:
        writer.write_table(whole)
elif kind == "csv":
    text = io.BytesIO()
    pyarrow.csv.write_csv(table(20_000), text)
    header, body = text.getvalue().split(b"\n", 1)
    repeat(header + b"\n", body)
elif kind == "jsonl":
    repeat(b"", "".join(json.dumps(row) + "\n" for row in table(10_000).to_pylist()).encode())
elif kind == "json":
    objects = [json.dumps(row) for row in table(10_000).to_pylist()]
    repeat(b"[", "".join(f"{row}, " for row in objects).encode(), f"{objects[0]}]".encode())
elif kind == "libsvm":
    lines = []
    for label in random.integers(0, 2, 5000):
        indices = np.unique(random.integers(1, 1_000_000, random.integers(10, 90)))
        lines.append(f"{label} " + " ".join(f"{index}:{random.random():.6g}" for index in indices) + "\n")
    repeat(b"", "".join(lines).encode())
