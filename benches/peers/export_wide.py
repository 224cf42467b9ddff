"""Peak memory and CPU time of exporting wide tables to Parquet, beside pyarrow. Each runs in a process of its own."""

import os
import sys
import tempfile

ROWS = 288

MAKE = """
import numpy as np, pyarrow as pa, resview
values = np.random.default_rng(0).random(({columns}, {rows}))
table = pa.table({{f"c{{number}}": column for number, column in enumerate(values)}})
with pa.ipc.new_file("in.arrow", table.schema) as file:
    file.write(table)
resview.import_files("in.arrow", "in.resv")
"""

EXPORTS = {
    "resview": "import resview; resview.export('in.resv', 'out.parquet')",
    "pyarrow": "import pyarrow as pa, pyarrow.parquet as pq\n"
    "pq.write_table(pa.ipc.open_file(pa.memory_map('in.arrow')).read_all(), 'out.parquet')",
}


def measure(code: str) -> str:
    _, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.executable, [sys.executable, "-c", code]), 0)
    assert status == 0
    return f"{usage.ru_maxrss >> 10} MiB, {usage.ru_utime + usage.ru_stime:.2f} s of CPU"


for columns in (10_000, 100_000):
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        measure(MAKE.format(columns=columns, rows=ROWS))
        for name, code in EXPORTS.items():
            print(f"{columns} columns, {name}: {measure(code)}")
