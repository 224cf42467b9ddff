"""Text files from their real writers. The forms that people type are in the crate's own tests."""

import bz2
import datetime
import gzip
import itertools
import json
import lzma
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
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
    np.savetxt("a.txt", values, header="a run of mine\na b c", footer="the end")
    resview.load("a.txt", "--stack", "x=a..c")
    assert resview.column("x") == values.tolist()


@pytest.mark.parametrize("seed", range(6))
def test_frames_come_back_from_the_text_that_pandas_writes(resview: Command, seed: int) -> None:
    random = np.random.default_rng(seed)
    words = np.array(["a,b", 'say "hi"', "two\nlines", "\U0001f600", "back\\slash", " x"], object)
    frame = pd.DataFrame({"x": random.integers(-99, 99, 40) / 4, "t": random.choice(words, 40)})
    frame = frame.mask(random.random(frame.shape) < 0.4).sample(frac=1, random_state=seed)
    expected = frame.astype(object).where(frame.notna(), None).to_dict("records")
    frame.to_csv("index.csv")
    frame.to_csv("plain.csv", index=False)
    frame.to_json("columns.json", indent=seed % 2)
    frame.to_json("records.json", orient="records", indent=seed % 2)
    frame.to_json("lines.jsonl", orient="records", lines=True)
    for name in ["index.csv", "plain.csv", "columns.json", "records.json", "lines.jsonl"]:
        resview.load(name)
        assert resview.rows() == expected, name
    cuts = [0, *sorted(random.choice(np.arange(1, 40), 4, replace=False)), 40]
    for ending in "csv", "json", "jsonl":
        Path(ending).mkdir()
        for number, (start, stop) in enumerate(itertools.pairwise(cuts)):
            shard, path = frame.iloc[start:stop], f"{ending}/{number}.{ending}"
            shard.to_csv(path) if ending == "csv" else shard.to_json(path, orient="records", lines=ending == "jsonl")
        resview.load(ending)
        assert resview.rows() == expected, ending


def test_compressed_text(resview: Command) -> None:
    parts = [b"a,b\n1,x\n", b"2,y\n"]
    compressors = {
        "zst": lambda part: pa.compress(part, "zstd", asbytes=True),
        "bz2": bz2.compress,
        "xz": lzma.compress,
    }
    for ending, compress in compressors.items():
        Path(f"a.csv.{ending}").write_bytes(b"".join(map(compress, parts)))
    with zipfile.ZipFile("a.csv.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data/a.csv", b"".join(parts))
        archive.writestr("__MACOSX/data/._a.csv", b"\0")
    for ending in [*compressors, "zip"]:
        path = Path(f"a.csv.{ending}")
        resview.load(path)
        assert resview.rows() == [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}], ending
        path.write_bytes(path.read_bytes()[:-3])
        assert path.name in resview.refuses(path)
    np.save("a.npy", [1])
    Path("a.npy.xz").write_bytes(lzma.compress(Path("a.npy").read_bytes()))
    assert "decompress it first" in resview.refuses("a.npy.xz")


def test_an_archive_beside_its_contents_adds_no_rows(resview: Command) -> None:
    Path("d").mkdir()
    for name in ["a.csv", "a.csv.zip", "a.csv.gz", "b.csv.bz2"]:
        pd.DataFrame({"a": [1], "b": [2]}).to_csv(f"d/{name}", index=False)
    resview.load("d")
    assert resview.column("a") == [1, 1]


def test_text_of_any_source_is_cast_to_dates(resview: Command) -> None:
    cells = ["02.11.2024", None, "15.03.2024"]
    dates = [datetime.date(2024, 11, 2), None, datetime.date(2024, 3, 15)]
    stamps = pa.array(dates).cast(pa.timestamp("ms"))
    pq.write_table(pa.table({"t": cells, "u": pa.array(cells).dictionary_encode(), "v": stamps}), "a.parquet")
    resview.load("a.parquet", "--cast", "t,u,v=date")
    assert pq.read_table(resview.export("out.parquet")).to_pydict() == {"t": dates, "u": dates, "v": dates}
    np.save("a.npy", np.array(["1:02:03 PM"]))
    resview.load("a.npy", "--cast", "data=time[s]")
    assert pa.ipc.open_file(resview.export("out.arrow")).read_all().to_pydict() == {"data": [datetime.time(13, 2, 3)]}
    Path("a.jsonl").write_text(json.dumps({"t": cells[:2]}))
    resview.load("a.jsonl", "--cast", "t=date", "--time-format", "t=%d.%m.%Y")
    assert pq.read_table(resview.export("out.parquet")).to_pydict() == {"t": [dates[:2]]}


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
    expected, labels, queries = load_svmlight_file("a.txt", query_id=True, zero_based=zero_based)
    resview.load("a.txt", *([] if zero_based else ["--index-base", 1]))
    assert (resview.column("label"), resview.column("qid")) == (labels.tolist(), queries.tolist())
    assert resview.column("indices") == [row.indices.tolist() for row in expected]
    assert resview.column("values") == [row.data.tolist() for row in expected]
    assert resview.info()["metadata"]["libsvm.index_base"] == str(int(not zero_based))
    assert resview.types()["indices"] == "list<u32 as sparse indices[40]>"
