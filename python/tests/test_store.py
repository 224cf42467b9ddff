import logging
import os
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest
from support import checked_ids, damage, numbered, rows_numbered

import resview


def test_a_writer_publishes_on_a_clean_exit_only(path):
    numbered(path, 10)
    with pytest.raises(ZeroDivisionError), resview.Writer(path) as writer:
        writer.write({"x": [1]})
        raise ZeroDivisionError
    assert (len(resview.open(path)), os.listdir(path.parent)) == (10, [path.name])
    with pytest.raises(ValueError, match="closed"):
        writer.write({"x": [1]})


def test_a_writer_that_is_dropped_unfinished_warns(path):
    for kind in resview.Writer, resview.PartWriter:
        writer = kind(path)
        writer.write({"x": [1]})
        with pytest.warns(RuntimeWarning, match=f"{path.name}: the writer was never finished"):
            del writer
    program = "import resview, sys; writer = resview.Writer(sys.argv[1])"
    at_exit = subprocess.run([sys.executable, "-c", program, path / "a.resv"], capture_output=True, text=True)
    assert "never finished" in at_exit.stderr


def test_a_writer_that_was_ended_or_never_made_is_silent(path):
    with warnings.catch_warnings(record=True, action="always") as caught:
        resview.open_or_build(path, lambda writer: writer.write({"x": [1]}))
        resview.Writer(path).finish()
        resview.Writer(path).abort()
        with pytest.raises(TypeError):
            resview.Writer(path, metadata={"number": 1})
    assert caught == []


def test_a_write_that_stops_midway_publishes_nothing(path):
    text = resview.Text(np.append(np.zeros(9 << 20, np.uint8), np.uint8(255)), [0, 3 << 20, 6 << 20, (9 << 20) + 1])
    writer = resview.Writer(path)
    with pytest.raises(ValueError, match="UTF-8"):
        writer.write({"text": text})
    with pytest.raises(ValueError, match="stopped midway"):
        writer.finish()
    assert os.listdir(path.parent) == []


def test_appends_from_threads_all_land(path):
    resview.append(path, rows_numbered(np.arange(10)))
    snapshot = resview.open(path)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda ids: resview.append(path, rows_numbered(ids)), np.arange(10, 50).reshape(4, 10)))
    assert len(snapshot) == 10
    assert sorted(checked_ids(resview.open(path)[:])) == list(range(50))
    with pytest.raises(resview.SchemaError):
        resview.append(path, {"other": [1]})


def test_parts_appear_with_their_commit(path):
    receipts = []
    for ids in np.arange(30).reshape(3, 10):
        with resview.PartWriter(path) as writer:
            writer.write(rows_numbered(ids))
        receipts.append(writer.receipt)
    with pytest.raises(FileNotFoundError):
        resview.open(path)
    assert resview.commit(path, receipts[:2]) == resview.commit(path, receipts[:2]) == resview.open(path).id
    assert resview.vacuum(path) == []
    [orphan] = resview.vacuum(path, grace=timedelta(0))
    assert not orphan.exists()
    assert checked_ids(resview.open(path)[:]) == list(range(20))


def test_a_cache_is_built_only_when_stale(path, tmp_path, caplog):
    source, threads = tmp_path / "lines.txt", []

    def build(writer):
        threads.append(threading.current_thread())
        writer.write({"line": source.read_text().split()})

    def lines(key):
        return resview.open_or_build(path, build, sources=[source], key=key)["line"].tolist()

    source.write_text("a b")
    assert (lines("v1"), lines("v1"), len(threads)) == (["a", "b"], ["a", "b"], 1)
    with caplog.at_level(logging.INFO, "resview"):
        assert (lines("v2"), len(threads)) == (["a", "b"], 2)
    assert "the key changed" in caplog.text
    source.write_text("a b c")
    assert (lines("v2"), threads) == (["a", "b", "c"], [threading.current_thread()] * 3)


def test_a_failed_build_keeps_the_old_cache(path):
    resview.open_or_build(path, lambda writer: writer.write({"x": [1]}))
    with pytest.raises(ZeroDivisionError):
        resview.open_or_build(path, lambda writer: (writer.write({"x": [2]}), 1 / 0), key="v2")
    for returns_rows in [lambda _: {"x": [2]}, lambda _: (yield {"x": [2]})]:
        with pytest.raises(TypeError, match="must pass its rows"):
            resview.open_or_build(path, returns_rows, key="v2")
    with pytest.raises(ValueError, match="closed"):
        resview.open_or_build(path, resview.Writer.abort, key="v2")
    assert resview.open_or_build(path, pytest.fail)["x"].tolist() == [1]


def test_verify_names_the_place(path):
    numbered(path)
    resview.verify(path)
    damage(path, np.arange(900, 902))
    with pytest.raises(resview.ChecksumError) as caught:
        resview.verify(path)
    error = caught.value
    assert (error.path, error.column) == (str(path), "id")
    assert error.page > 0 and f"page {error.page}, byte {error.offset}" in str(error)
    assert resview.open(path, checksums=False)[900]["id"] == 901
