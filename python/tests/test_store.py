import logging
import os
import shutil
import struct
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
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
    resview.open_or_build(path, lambda writer: writer.write({"x": [1]}), key="v1")
    with pytest.raises(ZeroDivisionError):
        resview.open_or_build(path, lambda writer: (writer.write({"x": [2]}), 1 / 0), key="v2")
    batch = {"x": [2]}
    results = [batch, [batch], (batch,), np.ones(2), ["a", "b"], {0: batch}.values()]
    for returns_rows in [lambda _: (yield batch), *(lambda _, result=result: result for result in results)]:
        with pytest.raises(TypeError, match="must pass its rows"):
            resview.open_or_build(path, returns_rows, key="v2")
    with pytest.raises(ValueError, match="closed"):
        resview.open_or_build(path, resview.Writer.abort, key="v2")
    assert resview.open_or_build(path, pytest.fail, key="v1")["x"].tolist() == [1]


def test_a_build_may_write_no_rows(path):
    assert len(resview.open_or_build(path, lambda writer: [writer.write(batch) for batch in []])) == 0
    resview.open_or_build(path, lambda writer: writer.write_array("mean", np.ones(2)) or ["mean"])
    assert list(resview.load(path)) == ["mean"]


def test_a_dataset_that_is_no_cache_is_replaced_only_by_force(path, tmp_path):
    np.save(tmp_path / "x.npy", np.ones(3))
    builds = [
        lambda **force: resview.open_or_build(path, lambda writer: writer.write({"x": [1]}), **force),
        lambda **force: resview.import_files(tmp_path / "x.npy", path, **force),
    ]
    for build in builds:
        numbered(path, 10)
        with pytest.raises(FileExistsError, match="force"):
            build()
        assert len(resview.open(path)) == 10
        assert len(build(force=True)) != 10


def test_an_import_follows_its_sources_bytes_and_names(path, tmp_path):
    def imported(*names):
        dataset = resview.import_files([tmp_path / name for name in names], path, as_columns=True)
        return {name: int(value) for name, value in dataset[0].items()}, path.stat().st_ino

    np.save(tmp_path / "y.npy", [0])
    for value in 1, 2:
        np.save(tmp_path / "x.npy", [value])
        os.utime(tmp_path / "x.npy", (0, 0))
        first = imported("x.npy", "y.npy")
        assert first[0] == {"x": value, "y": 0}
    (tmp_path / "copy").mkdir()
    shutil.copy(tmp_path / "x.npy", tmp_path / "copy")
    assert imported("copy/x.npy", "y.npy") == first
    os.rename(tmp_path / "x.npy", tmp_path / "z.npy")
    assert imported("z.npy", "y.npy")[0] == {"z": 2, "y": 0}


def test_imports_and_exports_of_private_data_are_private(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    request.addfinalizer(partial(os.umask, os.umask(0o022)))
    os.mkdir("closed", 0o700)
    for name in "open.csv", "private.csv", "closed/open.csv":
        Path(name).write_text("a,b\n1,2\n")
    os.chmod("private.csv", 0o600)
    for source, mode in ("open.csv", 0o644), ("private.csv", 0o600), ("closed", 0o600):
        resview.export(resview.import_files(source, f"{source}.resv"), f"{source}.parquet")
        assert [os.stat(source + ending).st_mode & 0o777 for ending in (".resv", ".parquet")] == [mode, mode]
    resview.export("open.csv.resv", "private.csv.parquet")
    resview.append("directory", {"x": [1]})
    next(Path("directory/parts").iterdir()).chmod(0o600)
    resview.export("directory", "directory.parquet")
    assert [os.stat(f"{name}.parquet").st_mode & 0o777 for name in ("private.csv", "directory")] == [0o600, 0o600]


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's access lists")
def test_an_access_list_is_kept_and_not_taken_for_the_groups_rights(path, tmp_path):
    # user::rw-, user:4242:r--, group::---, mask::r--, other::---
    entries = [(1, 6, -1), (2, 4, 4242), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    listed = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    numbered(path, 10)
    try:
        os.setxattr(path, "system.posix_acl_access", listed)
    except OSError:
        pytest.skip("this file system has no access lists")
    numbered(path, 20)
    assert os.getxattr(path, "system.posix_acl_access") == listed
    resview.export(path, tmp_path / "a.parquet")
    assert (tmp_path / "a.parquet").stat().st_mode & 0o777 == 0o600


def test_verify_names_the_parts_that_no_manifest_holds(path, caplog):
    resview.append(path, {"x": [1]})
    [first] = (path / "parts").iterdir()
    resview.append(path, {"x": [2]})
    [second] = set((path / "parts").iterdir()) - {first}
    max((path / "manifests").iterdir()).unlink()
    with pytest.raises(resview.ChangedError, match=second.name):
        resview.verify(path)
    next(path.glob("*.committed")).unlink()
    resview.verify(path)
    assert second.name in caplog.text and first.name not in caplog.text
    printed = subprocess.run([sys.executable, "-m", "resview", "verify", path], capture_output=True, check=True)
    assert second.name.encode() in printed.stderr


def test_a_part_that_an_append_writes_again_stays_private_and_keeps_its_readers(path, caplog):
    resview.append(path, pa.table({"x": [None]}))
    [original] = (path / "parts").iterdir()
    original.chmod(0o600)
    os.utime(original, (0, 0))
    reader = resview.open(path)
    resview.append(path, pa.table({"x": ["text"]}))
    [copy] = set((path / "parts").glob(f"*{original.name[8:]}")) - {original}
    resview.verify(path)
    resview.vacuum(path)
    assert (len(reader["x"]), copy.stat().st_mode & 0o777, caplog.text) == (1, 0o600, "")
    os.utime(copy, (0, 0))
    assert resview.vacuum(path) == [original]


@pytest.mark.parametrize("kind", [str, Path])
def test_a_url_of_an_unknown_kind_is_refused(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", [1])
    numbered(tmp_path / "a.resv", 10)
    calls = [resview.open, resview.load, resview.verify, resview.vacuum, resview.Writer, resview.PartWriter]
    calls += [
        lambda url: resview.append(url, {"x": [1]}),
        lambda url: resview.save(url, {"x": [1]}),
        lambda url: resview.commit(url, []),
        lambda url: resview.open_or_build(url, pytest.fail, key="v1"),
        lambda url: resview.open_or_build("b.resv", pytest.fail, key="v1", sources=url),
        lambda url: resview.import_files(url, "b.resv"),
        lambda url: resview.import_files("x.npy", url),
        lambda url: resview.export("a.resv", url),
    ]
    for call in calls:
        with pytest.raises(resview.UnsupportedError, match=r"^hdfs:/+bucket/a: this is a URL"):
            call(kind("hdfs://bucket/a"))
    assert sorted(os.listdir()) == ["a.resv", "x.npy"]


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
