"""Text files from their real writers. The forms that people type are in the crate's own tests."""

import gzip
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
import scipy.sparse
from conftest import CORPUS, Command, needs_corpus
from sklearn.datasets import dump_svmlight_file, load_svmlight_file


@needs_corpus
@pytest.mark.parametrize("path", sorted(CORPUS.glob("csv/*.csv")), ids=lambda path: path.stem)
def test_the_public_csv_files(resview: Command, path: Path) -> None:
    resview.load(path)
    found = [{name: "" if value is None else str(value) for name, value in row.items()} for row in resview.rows()]
    assert found == json.loads(path.with_suffix(".json").read_text())


def test_csv_from_pyarrow_over_several_chunks(resview: Command) -> None:
    random, rows = np.random.default_rng(1), 20_000
    table = pa.table(
        {
            "id": random.integers(-(2**63), 2**63, rows),
            "real": pa.array(
                random.normal(size=rows) * 10.0 ** random.integers(-300, 0, rows), mask=np.arange(rows) % 9 == 0
            ),
            "flag": random.random(rows) < 0.5,
            "text": [f'say "{row}",\r\nthen\nstop' for row in range(rows)],
        }
    )
    pyarrow.csv.write_csv(table, "a.csv")
    resview.load("a.csv")
    assert pa.ipc.open_file(resview.export("out.arrow")).read_all().equals(table)


def test_numpy_savetxt(resview: Command) -> None:
    values = np.random.default_rng(1).normal(size=(4, 3))
    np.savetxt("a.txt", values)
    resview.load("a.txt", "--stack", "x=*")
    assert resview.column("x") == values.tolist()


def test_json_lines_from_python(resview: Command) -> None:
    rows = [{"id": 2**64 - 1, "text": "\U0001f600\n", "ids": [[1], []]}, {"id": 0, "text": None, "ids": None}]
    Path("a.jsonl.gz").write_bytes(gzip.compress("".join(json.dumps(row) + "\n" for row in rows).encode()))
    resview.load("a.jsonl.gz")
    assert resview.rows() == rows


@pytest.mark.parametrize("zero_based", [True, False])
def test_libsvm_from_scikit_learn(resview: Command, zero_based: bool) -> None:
    matrix = scipy.sparse.random(300, 40, density=0.05, format="csr", random_state=1)
    dump_svmlight_file(
        matrix, np.arange(300) % 3 - 1, "a.txt", zero_based=zero_based, query_id=np.arange(300) // 7, comment="a"
    )
    expected, labels, queries = load_svmlight_file("a.txt", query_id=True)
    resview.load("a.txt")
    assert (resview.column("label"), resview.column("qid")) == (labels.tolist(), queries.tolist())
    assert resview.column("indices") == [row.indices.tolist() for row in expected]
    assert resview.column("values") == [row.data.tolist() for row in expected]
    assert resview.info()["metadata"]["libsvm.index_base"] == str(int(not zero_based))
    assert resview.types()["indices"] == "list<u32 as sparse indices[40]>"
