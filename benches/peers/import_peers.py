"""Times one conversion by another tool for each line of input: FORMAT SOURCE OUTPUT."""

import os
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
from sklearn.datasets import load_svmlight_file

kind, source, output = sys.argv[1:]


def stream_to_arrow() -> None:
    if kind == "parquet":
        table = pq.ParquetFile(source)
        schema, batches = table.schema_arrow, table.iter_batches()
    else:
        batches = pyarrow.csv.open_csv(source) if kind == "csv" else pyarrow.json.open_json(source)
        schema = batches.schema
    with pa.OSFile(output, "wb") as file:
        with pa.ipc.new_file(file, schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
        os.fsync(file.fileno())


for _ in sys.stdin:
    start = time.perf_counter()
    # scikit-learn is spared writing its result.
    result = load_svmlight_file(source) if kind == "libsvm" else stream_to_arrow()
    seconds = time.perf_counter() - start
    del result
    Path(output).unlink(missing_ok=True)
    os.sync()
    print(seconds, flush=True)
