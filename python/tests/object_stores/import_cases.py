import gzip
import io
import os
import stat

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from buckets import every
from support import run

import resview


def parquet(first, rows, **options):
    ids = np.arange(first, first + rows)
    noise = np.random.default_rng(first).random((3, rows))
    table = pa.table({"id": ids, "word": [f"w{id % 7}" for id in ids], "a": noise[0], "b": noise[1], "c": noise[2]})
    file = io.BytesIO()
    pq.write_table(table, file, **options)
    return file.getvalue()


def mirrored(bucket, folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    bucket.upload(folder, "raw data")
    return bucket.url("raw data")


CSV = "".join(["id,word\n", *(f"{id},é{id % 7}\n" for id in range(150_000))]).encode()
FILES = {
    "partitions": {
        "day=2/part-10.parquet": parquet(0, 10),
        "day=2/part-9.parquet": parquet(10, 50_000, row_group_size=20_000),
        "день=x.txt": b"a note",
        "day=3/part-0.parquet": parquet(7, 5),
        "_SUCCESS": b"",
        "_temporary/part-1.parquet": parquet(0, 1),
    },
    "csv": {"a.csv": CSV, "a.csv.gz": gzip.compress(CSV), "b.csv.gz": gzip.compress(b"id,word\n1,b\n"), "c.csv": b""},
    "jsonl": {"a.jsonl": b'{"id": 1, "tags": ["x"]}\n' * 1000, "README.md": b"# Data"},
}


@pytest.mark.parametrize("kind", FILES)
def test_an_import_from_a_bucket_equals_one_from_a_disk(bucket, tmp_path, kind):
    url = mirrored(bucket, tmp_path / "raw", FILES[kind])
    bucket.put("raw data/", b"")
    bucket.proxy.rule = every(5, ["503", "reset", "cut"])
    local = resview.import_files(tmp_path / "raw", tmp_path / "local.resv")
    assert resview.import_files(url, bucket.url("out.resv")).id == local.id
    assert len(local) >= 1000


def test_patterns_lone_objects_and_lines(bucket, tmp_path):
    url = mirrored(
        bucket, tmp_path / "raw", FILES["partitions"] | {"t/a.txt": b"x\ny\n", "t/a.txt.gz": gzip.compress(b"x\ny\n")}
    )
    for rest, options in [
        ("*/part-?.parquet", {}),
        ("day=[23]", {}),
        ("**/*10.parquet", {}),
        ("day=3/part-0.parquet", {}),
        ("t", {"format": "lines"}),
    ]:
        local = resview.import_files(f"{tmp_path}/raw/{rest}", tmp_path / "local.resv", **options)
        assert resview.import_files(f"{url}/{rest}", tmp_path / "remote.resv", **options).id == local.id
    assert stat.S_IMODE((tmp_path / "remote.resv").stat().st_mode) == 0o600
    with pytest.raises(FileNotFoundError, match="no object"):
        resview.import_files(f"{url}/*.csv", tmp_path / "none.resv")


def test_only_the_chosen_columns_are_fetched_in_few_requests(bucket, tmp_path):
    data = parquet(0, 400_000, data_page_size=16 << 10)
    bucket.put("a.parquet", data)
    assert len(resview.import_files(bucket.url("a.parquet"), tmp_path / "a.resv", columns="b")) == 400_000
    assert bucket.proxy.fetched_bytes() < len(data) / 2
    assert len(bucket.proxy.requests) < 12


def test_an_import_is_repeated_only_if_an_object_has_changed(bucket, tmp_path):
    def imported():
        return run(os.environ["RESVIEW"], "import", bucket.url("raw"), "-o", bucket.url("a.resv"))

    def puts():
        return sum(request.method == "PUT" for request in bucket.proxy.requests)

    bucket.put("raw/a.csv", b"x\n1\n")
    imported()
    imported()
    assert puts() == 1
    bucket.put("raw/a.csv", b"x\n2\n")
    imported()
    assert (puts(), bucket.open("a.resv")[0]) == (2, {"x": 2})


def test_an_object_that_is_replaced_during_an_import(bucket, tmp_path):
    bucket.put("a.csv", CSV)

    def replace_midway(request):
        if bucket.proxy.fetched_bytes() > len(CSV) // 8:
            bucket.put("a.csv", CSV.replace(b"1", b"2"))

    bucket.proxy.rule = replace_midway
    with pytest.raises(resview.ChangedError, match=r"a\.csv.*replaced"):
        resview.import_files(bucket.url("a.csv"), tmp_path / "a.resv")


@pytest.mark.parametrize("log", ["_delta_log/0.json", ".hoodie/hoodie.properties", "metadata/v1.metadata.json"])
def test_a_table_with_a_log_is_refused(bucket, tmp_path, log):
    bucket.put(f"t/{log}", b"{}")
    bucket.put("t/data/day=1/a.parquet", parquet(0, 1))
    for source in "t", "t/data/day=1", "t/**/*.parquet":
        with pytest.raises(resview.UnsupportedError, match="deleted and replaced rows"):
            resview.import_files(bucket.url(source), tmp_path / "a.resv")


def test_other_formats_and_foreign_outputs_are_refused(bucket, tmp_path):
    np.save(tmp_path / "a.npy", [1])
    bucket.upload(tmp_path / "a.npy", "a.npy")
    bucket.put("notes", b"Somebody's only copy.")
    with pytest.raises(resview.UnsupportedError, match="cannot be imported from a URL"):
        resview.import_files(bucket.url("a.npy"), tmp_path / "a.resv")
    with pytest.raises(ValueError, match="is not a dataset"):
        resview.import_files(tmp_path / "a.npy", bucket.url("notes"), force=True)


def test_a_cache_and_its_sources_in_a_bucket(bucket, keyless, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def opened():
        def build(writer):
            builds.append(bucket.get("raw/a"))
            writer.write({"text": builds[-1:]})

        options = {"sources": bucket.url("raw"), "key": "1", "storage_options": bucket.options}
        return resview.open_or_build(bucket.url("a.resv"), build, **options)[0]["text"]

    builds = []
    bucket.put("raw/a", b"old")
    assert opened() == opened() == b"old"
    bucket.put("raw/a", b"new")
    assert (opened(), builds, os.listdir()) == (b"new", [b"old", b"new"], [])
