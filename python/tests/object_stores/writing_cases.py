import itertools
import os
import re
import signal
import threading
import time
from datetime import timedelta
from functools import partial

import numpy as np
import pytest
from buckets import SMALL_WINDOW, every, start, wide_ids, wide_rows
from support import assert_same, checked_ids, numbered, part, random_array, rows_numbered, run, write

import resview

MIB = 1 << 20


def is_commit(request):
    return request.method == "PUT" and request.target.endswith(".manifest")


def test_what_is_written_is_what_a_disk_would_get(bucket, tmp_path):
    key = "a b/données 日本"
    for target in bucket.url(key), tmp_path / "local":
        resview.append(target, rows_numbered(np.arange(10)))
        receipts = [part(target, rows_numbered(np.arange(first, first + 10))) for first in (10, 20)]
        assert resview.commit(target, receipts) == resview.commit(target, receipts)
    bucket.download(key, tmp_path / "copy")
    assert resview.open(tmp_path / "copy").id == bucket.open(key).id == resview.open(tmp_path / "local").id
    assert checked_ids(bucket.open(key)[:]) == list(range(30))
    assert len(bucket.keys()) == 3 + 2 + 1
    resview.verify(bucket.url(key))


@pytest.mark.parametrize("faults", [[None], ["503", "reset", "lose", "lose as 503"]])
def test_a_large_file_goes_in_parts(bucket, path, faults):
    arrays = {"w": random_array("u1", (20 * MIB,))}
    bucket.proxy.rule = every(2, faults)
    resview.save(bucket.url("w.resv"), arrays)
    resview.save(path, arrays)
    assert bucket.get("w.resv") == path.read_bytes()
    assert_same(resview.load(bucket.url("w.resv"))["w"], arrays["w"])


def test_a_completed_upload_whose_answer_is_lost(bucket):
    turns = itertools.count()
    bucket.proxy.rule = lambda request: (
        (request.method == "POST" and "uploadId" in request.target and not next(turns) and "lose") or None
    )
    resview.save(bucket.url("w.resv"), {"w": np.zeros(9 * MIB, np.uint8)})
    assert next(turns) == 2
    resview.verify(bucket.url("w.resv"))


@pytest.mark.parametrize("how", ["raised", "failed", "interrupted"])
def test_an_upload_that_does_not_finish_is_aborted(bucket, how):
    resview.save(bucket.url("w.resv"), {"old": np.arange(3)})
    is_under_way = threading.Event()

    def fail_second_part(request):
        if "partNumber=2" in request.target:
            is_under_way.set()
            return {"failed": "503", "interrupted": "hang"}.get(how)
        return None

    bucket.proxy.rule = fail_second_part
    if how == "interrupted":
        child = start("resview.save(sys.argv[1], {'w': np.zeros(20 << 20, np.uint8)})", bucket.url("w.resv"))
        assert is_under_way.wait(60)
        assert bucket.uploads()
        child.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in child.communicate(timeout=60)[0]
    else:
        writer = resview.Writer(bucket.url("w.resv"), storage_options={"retry_seconds": 0.3})
        with pytest.raises(KeyError if how == "raised" else OSError), writer:
            writer.write_array("w", np.zeros(20 * MIB, np.uint8))
            assert bucket.uploads()
            if how == "raised":
                raise KeyError
    assert not bucket.uploads()
    assert list(resview.load(bucket.url("w.resv"))) == ["old"]


@pytest.mark.parametrize("rows", [5, 10_000])
def test_a_column_gets_its_type_after_rows_were_sent(bucket, path, rows):
    batches = [
        wide_rows(np.arange(rows)) | {"note": [None] * rows},
        wide_rows(np.arange(rows, rows + 1)) | {"note": ["a"]},
    ]
    assert write(bucket.url("a.resv"), *batches).id == write(path, *batches).id


def test_a_commit_gives_parts_one_type(bucket, tmp_path):
    for target in bucket.url("a"), tmp_path / "a":
        resview.append(target, {"note": [None]})
        resview.commit(target, [part(target, {"note": ["a"]}), part(target, {"note": [None]})])
    assert bucket.open("a").id == resview.open(tmp_path / "a").id
    assert list(bucket.open("a").records()) == [{"note": None}, {"note": "a"}, {"note": None}]


def test_a_file_and_a_directory_do_not_share_a_name(bucket):
    resview.append(bucket.url("a"), {"x": [1]})
    resview.save(bucket.url("b"), {"x": [1]})
    with pytest.raises(ValueError, match="is a directory"):
        resview.save(bucket.url("a"), {"x": [1]})
    with pytest.raises(ValueError, match="is a file"):
        resview.append(bucket.url("b"), {"x": [1]})


APPENDER = """
url, worker = sys.argv[1], int(sys.argv[2])
for turn in range(3):
    rows = {"worker": [worker] * 5, "turn": [turn] * 5}
    resview.append(url, rows, storage_options={"user_agent": f"worker-{worker}"})
    print(turn, flush=True)
"""


def test_sixteen_racing_appenders_of_which_some_are_killed(bucket):
    faults = every(5, ["lose", "503", "lose as 503", "reset"], lambda request: request.method == "PUT")
    workers = []
    has_all = threading.Event()
    commits = [itertools.count() for _ in range(16)]

    def rule(request):
        has_all.wait()
        worker = int(request.headers["user-agent"].partition("worker-")[2] or 15)
        # They die with a commit on its way, which then lands or not.
        if worker < 5 and is_commit(request) and next(commits[worker]) == worker % 3:
            workers[worker].kill()
            return "lose" if worker % 2 else "reset"
        return faults(request)

    bucket.proxy.rule = rule
    workers += [start(APPENDER, bucket.url("a"), worker) for worker in range(16)]
    has_all.set()
    printed = [worker.communicate(timeout=500)[0] for worker in workers]
    assert [worker.returncode for worker in workers] == [-signal.SIGKILL] * 5 + [0] * 11, printed
    bucket.proxy.rule = None
    resview.vacuum(bucket.url("a"), grace=timedelta(0))
    resview.verify(bucket.url("a"))
    rows = bucket.open("a")[:]
    for worker, acknowledged in enumerate(map(len, map(str.split, printed))):
        turns = rows["turn"][rows["worker"] == worker].tolist()
        allowed = [acknowledged, acknowledged + 1] if worker in (1, 3) else [acknowledged]
        assert turns in [np.repeat(np.arange(count), 5).tolist() for count in allowed]
    assert len(bucket.keys("a/parts/")) == len(rows["turn"]) // 5
    assert sum(map(is_commit, bucket.proxy.requests)) > len(rows["turn"]) // 5 + 5


@pytest.mark.parametrize("fault", ["lose", "lose as 503", "reset"])
@pytest.mark.parametrize("others", [0, 20])
def test_a_commit_whose_answer_is_lost_lands_once(bucket, fault, others):
    """Twenty other commits make the manifest obsolete, and remove it, before the second attempt."""
    direct = {"endpoint": f"http://127.0.0.1:{bucket.port}"}
    resview.append(bucket.url("a"), {"x": [0]})
    attempts = itertools.count()

    def rule(request):
        attempt = next(attempts) if is_commit(request) else None
        for _ in range(others if attempt == 1 else 0):
            resview.append(bucket.url("a"), {"x": [2]}, storage_options=direct)
        return fault if attempt == 0 else None

    bucket.proxy.rule = rule
    resview.append(bucket.url("a"), {"x": [1]})
    assert sorted(bucket.open("a")[:]["x"]) == [0, 1] + [2] * others


@pytest.mark.parametrize("fault", ["lose", "reset"])
def test_an_append_that_gives_up_names_the_receipt_that_settles_it(bucket, fault):
    bucket.proxy.rule = lambda request: fault if is_commit(request) else None
    with pytest.raises(OSError, match="may have landed") as caught:
        resview.append(bucket.url("a"), {"x": [1]}, storage_options={"retry_seconds": 0.2})
    bucket.proxy.rule = None
    resview.commit(bucket.url("a"), re.findall(r"resv-part-1:[\w:]+", str(caught.value)))
    assert bucket.open("a")[:]["x"].tolist() == [1]


@pytest.mark.parametrize("lands", [False, True])
def test_ctrl_c_during_a_commit_tells_what_became_of_the_rows(bucket, lands):
    is_committing, was_signalled = threading.Event(), threading.Event()

    def hold_commit(request):
        if not is_commit(request):
            return None
        is_committing.set()
        was_signalled.wait(60)
        return None if lands else "hang"

    bucket.proxy.rule = hold_commit
    child = start("resview.append(sys.argv[1], {'x': [1]})", bucket.url("a"))
    assert is_committing.wait(60)
    child.send_signal(signal.SIGINT)
    time.sleep(0.3)
    was_signalled.set()
    told = child.communicate(timeout=60)[0].partition("KeyboardInterrupt\n")[2]
    bucket.proxy.rule = None
    if "is complete" not in told:
        resview.commit(bucket.url("a"), re.findall(r"resv-part-1:[\w:]+", told))
    assert bucket.open("a")[:]["x"].tolist() == [1]


def test_a_put_that_fails_after_the_time_for_retries_is_repeated(bucket):
    turns = itertools.count()

    def fail_late(request):
        if request.method == "PUT" and not next(turns):
            time.sleep(1)
            return "reset"
        return None

    options = {"retry_seconds": 0.5}
    with resview.Writer(bucket.url("a.resv"), storage_options=options) as writer:
        writer.write({"x": [1]})
        bucket.proxy.rule = fail_late
    assert bucket.open("a.resv")[:]["x"].tolist() == [1]


@pytest.mark.parametrize("codec", ["ans", "zstd"])
def test_compression_with_a_cache_and_copies(bucket, tmp_path, codec):
    resview.append(bucket.url("a"), wide_rows(np.arange(8192)), compression=codec)
    remote = bucket.open("a", cache=tmp_path / "cache")
    assert remote.nbytes < 8192 * 1024 / 2
    assert sorted(wide_ids(remote.loader(256, **SMALL_WINDOW))) == list(range(8192))
    bucket.proxy.requests.clear()
    assert sorted(wide_ids(remote.loader(256, **SMALL_WINDOW))) == list(range(8192))
    assert not bucket.proxy.requests
    resview.import_files(bucket.url("a"), bucket.url("plain.resv"), compression="none")
    assert bucket.open("plain.resv").nbytes > 8192 * 1024
    mapped = bucket.open("plain.resv").map(dict, bucket.url("b"), compression=codec)
    assert mapped.nbytes < 8192 * 1024 / 2
    assert wide_ids(mapped.scan()) == list(range(8192))


def test_map_reports_an_outage_and_keeps_its_parts(bucket, path):
    source = numbered(path, 2000)
    run_map = partial(source.map, _doubled, bucket.url("b"), storage_options={"retry_seconds": 0.2})
    bucket.proxy.rule = lambda request: "503" if request.is_range and "/parts/" in request.target else None
    with pytest.raises(OSError, match="503"):
        run_map()
    parts = bucket.keys("b/parts/")
    bucket.proxy.rule = None
    assert len(run_map()) == 2000
    assert bucket.keys("b/parts/") == parts


def test_a_store_that_ignores_conditions_is_refused_for_commits(bucket):
    bucket.open_to_all()
    unsigned = {"storage_options": {"skip_signature": True}}
    bucket.proxy.rule = lambda request: request.headers.pop("if-none-match", None) and None
    with pytest.raises(resview.UnsupportedError, match="conditional puts"):
        resview.append(bucket.url("a"), {"x": [1]}, **unsigned)
    assert not bucket.keys()
    with pytest.raises(resview.UnsupportedError, match="conditional puts"):
        resview.commit(bucket.url("a"), [part(bucket.url("a"), {"x": [1]}, **unsigned)], **unsigned)
    assert not bucket.keys("a/manifests")
    resview.save(bucket.url("w.resv"), {"w": [1]}, **unsigned)


def test_vacuum(bucket):
    url = bucket.url("a")
    resview.append(url, {"x": [1]})
    old = bucket.open("a")
    resview.commit(url, [part(url, {"x": [2]})], replace=True)
    part(url, {"x": [3]})
    bucket.put("a/parts/notes.txt", b"mine")
    before = bucket.keys()
    assert resview.vacuum(url) == []
    planned = resview.vacuum(url, grace=timedelta(0), dry_run=True)
    assert (len(planned), bucket.keys()) == (3, before)
    assert sorted(resview.vacuum(url, grace=timedelta(0))) == sorted(planned)
    assert sorted(map(bucket.url, set(before) - set(bucket.keys()))) == sorted(planned)
    assert bucket.open("a")[:]["x"].tolist() == [2]
    with pytest.raises(resview.ChangedError, match="vanished"):
        old[:]
    with pytest.raises(FileNotFoundError):
        resview.vacuum(bucket.url("b"))


def test_verify_looks_past_the_cache_and_finds_a_lost_manifest(bucket, tmp_path):
    resview.append(bucket.url("a"), wide_rows(np.arange(100)))
    remote = bucket.open("a", cache=tmp_path)
    remote[:]
    [key] = bucket.keys("a/parts")
    data = bytearray(bucket.get(key))
    data[len(data) // 2] ^= 1
    bucket.put(key, data)
    assert wide_ids([remote[:]]) == list(range(100))
    with pytest.raises(resview.ChecksumError, match='column "x"'):
        remote.verify()
    resview.append(bucket.url("a"), wide_rows(np.arange(1)))
    bucket.s3.delete_object(Bucket=bucket.name, Key=bucket.keys("a/manifests")[-1])
    with pytest.raises(resview.ChangedError, match="is lost"):
        resview.verify(bucket.url("a"))


def _doubled(rows):
    return {"id": 2 * rows["id"]}


@pytest.mark.parametrize("workers", [0, 2])
def test_map_from_a_bucket_to_a_bucket(bucket, keyless, path, workers, monkeypatch):
    monkeypatch.chdir(path.parent)
    numbered(path, 2000)
    bucket.upload(path, "a.resv")
    source = bucket.open("a.resv", storage_options=bucket.options)
    assert source.map(_doubled, bucket.url("b"), workers=workers)[:]["id"].tolist() == list(range(0, 4000, 2))
    bucket.proxy.requests.clear()
    assert len(source.map(_doubled, bucket.url("b"))) == 2000
    assert {request.method for request in bucket.proxy.requests} == {"GET"}
    assert not os.path.exists("s3:")


def test_the_command(bucket, tmp_path):
    def command(*arguments, **options):
        return run(os.environ["RESVIEW"], *arguments, cwd=tmp_path, **options)

    url = bucket.url("a")
    resview.append(url, {"x": np.arange(10)})
    assert "rows  10" in command("info", url)
    assert command("head", url, "-n", 2, "--json").split() == ['{"x":0}', '{"x":1}']
    assert command("verify", url).startswith("ok")
    assert "removed 0 files" in command("vacuum", url)
    command("export", url, "-o", "x.npy")
    assert_same(np.load(tmp_path / "x.npy"), np.arange(10))
    command("split", url, f"{url}.train.resv=8", "valid.resv=2")
    assert len(bucket.open("a.train.resv")) == 8
    assert "it exists" in command("split", url, f"{url}.train.resv=8", status=1)
    assert "no such bucket" in command("info", "s3://no-such-bucket/a", status=1)
    assert sorted(os.listdir(tmp_path)) == ["valid.resv", "x.npy"]
