"""Looking at a dataset, in a terminal and in a notebook."""

import base64
import io
import json
import os
import pty
import re
import subprocess
import sys
import termios
from contextlib import suppress
from datetime import UTC, date, datetime

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import numbered, python, write

import resview


@pytest.fixture
def frame():
    return pd.DataFrame(
        {
            "big": pd.array([2**60 + 1, None, 3], "Int64"),
            "x": np.array([0.1, np.nan, 2], np.float32),
            "flag": pd.array([True, None, False], "boolean"),
            "kind": pd.Categorical(["b", None, "a"], ["b", "a", "unused"], ordered=True),
            "when": pd.to_datetime(["2024-01-02", None, "2024-03-04"]).tz_localize("Asia/Tokyo").as_unit("us"),
            "text": ["日本", None, "a\x1b[2J"],
            "n": np.arange(3, dtype=np.uint8),
        }
    )


def test_to_pandas_keeps_nulls_categories_and_times(frame, path):
    back = write(path, frame).to_pandas()
    pd.testing.assert_frame_equal(back, frame)
    back.loc[0, "n"] = 7
    other = write(path, {"day": np.array(["2024-01-02", "NaT"], "M8[D]"), "ids": [[2**60 + 1, None], []]}).to_pandas()
    assert other["day"].dt.day[0] == 2 and other["day"].isna()[1]
    assert other["ids"][0].tolist() == [2**60 + 1, None]
    assert write(path, frame[["big"]]).to_pandas().equals(frame[["big"]])


def test_records_are_pythons_own_values(frame, path):
    first, second, _ = write(path, frame).records()
    assert (first["big"], first["kind"], first["when"]) == (2**60 + 1, "b", datetime(2024, 1, 1, 15, tzinfo=UTC))
    assert second == dict.fromkeys(frame) | {"n": 1}
    times = {"day": np.array([["2024-01-02"]], "M8[D]"), "fine": np.array([1], "M8[ns]")}
    [row] = write(path, times).records()
    assert row["day"] == [date(2024, 1, 2)] and row["fine"].dtype == "M8[ns]"


def test_head_prints_a_table(frame, path):
    dataset = write(path, frame).select(["x", "kind", "text"])
    lines = [line.split() for line in repr(dataset.head()).splitlines()]
    assert lines[0] == ["x", "kind", "text"]
    assert lines[2:5] == [["0.1", "'b'", "'日本'"], ["None"] * 3, ["2.0", "'a'", r"'a\x1b[2J'"]]
    assert dataset.head(1)["text"].tolist() == ["日本"]
    assert repr(dataset.head(0)).endswith("0 of 3 rows")
    long = write(path, {"tokens": [list(range(10_000))], "text": ["a" * 10_000], "x": np.zeros((1, 99, 99))})
    assert "[0, 1, 2, 3, 4, 5, 6, 7, ...]" in repr(long.head()) and len(repr(long.head())) < 600


def test_reprs(path):
    dataset = write(path, {"text": ["a", None, "b" * 99], "x": np.zeros((3, 2), np.float32)})
    assert repr(dataset.schema) == "{text: text?, x: f32[2]}"
    assert repr(dataset["text"]) == f"<resview.Text: 3 rows ['a', None, '{'b' * 40}'...]>"
    assert "uint8" in repr(resview.Text(np.array([255], np.uint8), [0, 1]))


def test_describe_covers_every_page(path):
    dataset = numbered(path, 5000)
    facts = dataset.describe()
    assert facts["id"] == pytest.approx(
        {"type": "i64", "count": 5000, "missing": 0, "min": 0, "max": 4999, "mean": 2499.5}
    )
    tokens = dataset["tokens"].values
    expected = {"items": len(tokens), "mean": tokens.mean(), "min_length": 0, "max_length": 4, "mean_length": 2}
    assert {key: facts["tokens"][key] for key in expected} == pytest.approx(expected)
    assert "10,000" in repr(facts)
    assert "tokens\n  tokens  10,000\n" in python("-m", "resview", "info", path)
    assert json.loads(python("-m", "resview", "info", path, "--json"))["tokens"] == {"tokens": 10_000}


def test_describe_leaves_out_what_is_missing(frame, path):
    facts = write(path, frame).describe()
    assert (facts["big"]["missing"], facts["big"]["min"], facts["big"]["max"]) == (1, 3, 2**60 + 1)
    assert facts["kind"].keys() == {"type", "count", "missing"}
    assert facts["when"]["max"] == np.datetime64("2024-03-03T15")
    assert (facts["text"]["count"], facts["text"]["min_length"]) == (2, 5)
    facts = write(path, {"x": np.array([1, np.nan, 3]), "deep": [[[1, None], [5]], None, []]}).describe()
    assert (facts["x"]["nans"], facts["x"]["mean"]) == (1, 2)
    assert [facts["deep"][key] for key in ("missing", "items", "mean", "max_length")] == [1, 3, 3, 2]
    assert write(path, {"x": np.zeros(0)}).describe() == {"x": {"type": "f64", "count": 0, "missing": 0}}


LONG_CALLS = """
import resview, resview._progress
resview._progress._DELAY = 0
rows = {"x": list(range(1000))}
resview.open_or_build("built.resv", lambda writer: writer.write(rows), key="k", force=True).describe()
"""


def test_a_notebook_shows_tables_thumbnails_and_progress(tmp_path, path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    photo = io.BytesIO()
    Image.new("RGB", (400, 200), "red").save(photo, "PNG")
    markup = "<script>alert(1)</script>"
    pixels = np.full((2, 28, 28), 9, np.uint8)
    write(path, {"photo": [photo.getvalue(), photo.getvalue()[:60]], "pixels": pixels, f"{markup}!": [markup, None]})
    sources = [f"import resview; ds = resview.open({str(path)!r}); ds", "ds.describe()", "ds.schema", LONG_CALLS]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    nbclient.NotebookClient(notebook, startup_timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    table, description, schema = (cell.outputs[-1].data for cell in notebook.cells[:3])
    assert table["text/html"].count("&lt;script&gt;") == 2 and "u8[28, 28]" in table["text/html"]
    assert "&lt;script&gt;" in description["text/html"]
    assert "<script" not in table["text/html"] + description["text/html"]
    images = [
        Image.open(io.BytesIO(base64.b64decode(data))) for data in re.findall('base64,(.*?)"', table["text/html"])
    ]
    assert [image.size for image in images] == [(96, 48), (28, 28), (28, 28)]
    assert images[0].getpixel((0, 0)) == (255, 0, 0, 255) and "60 bytes" in table["text/html"]
    assert schema["text/plain"].count("photo") == 1
    assert "building" in "".join(output.get("text", "") for output in notebook.cells[3].outputs)


OTHER_LONG_CALLS = """
import datasets
dataset = resview.open("built.resv")
dataset.verify()
resview.export(dataset, "built.parquet")
resview.import_files("built.parquet", "imported.resv", force=True)
dataset.map(lambda batch: batch, tempfile.mkdtemp(dir=".") + "/mapped")
with resview.Writer("written.resv") as writer:
    writer.write(datasets.Dataset.from_dict(rows))
"""


def test_progress_shows_in_a_terminal_and_not_in_a_pipe(tmp_path):
    command = [sys.executable, "-c", "import tempfile" + LONG_CALLS + OTHER_LONG_CALLS]
    piped = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True, timeout=600)
    assert piped.stdout + piped.stderr == b""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    drawn = b""
    with subprocess.Popen(command, cwd=tmp_path, stderr=theirs) as process:
        os.close(theirs)
        with suppress(OSError):
            while more := os.read(ours, 4096):
                drawn += more
    os.close(ours)
    assert process.returncode == 0
    assert b"building: 1.00k rows" in drawn
    for title in b"describing", b"verifying", b"exporting", b"importing", b"mapping", b"writing":
        assert re.search(title + rb": +[1-9]\d*%", drawn), title
