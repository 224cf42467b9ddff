"""Fixtures for the tests that need MinIO. `test_object_stores.py` runs those in a network namespace."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from faulty_proxy import Proxy
from local_minio import client_for, environment_for, minio, options_for

import resview

ROW_BYTES = 1024
# A window of 1 MiB, so that a few megabytes are read as a large dataset is.
SMALL_WINDOW = {"chunk_bytes": 256 << 10, "lanes": 4}

_numbers = itertools.count()


class Bucket:
    """A new bucket. resview reaches it through `proxy`, and `s3` goes straight to it."""

    def __init__(self, port, s3):
        self.name = f"bucket-{next(_numbers)}"
        self.port = port
        self.s3 = s3
        self.proxy = Proxy(port)
        self.options = options_for(self.proxy.endpoint)
        s3.create_bucket(Bucket=self.name)

    def url(self, key):
        return f"s3://{self.name}/{key}"

    def open(self, key, **options):
        return resview.open(self.url(key), **options)

    def keys(self, prefix=""):
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return [entry["Key"] for page in pages for entry in page.get("Contents", [])]

    def uploads(self):
        """The multipart uploads that were begun through the proxy, and are neither complete nor aborted."""
        begun = {
            request.target.split("/", 2)[2].split("?")[0]
            for request in self.proxy.requests
            if "?uploads" in request.target
        }
        assert begun
        return [
            found
            for key in begun
            for found in self.s3.list_multipart_uploads(Bucket=self.name, Prefix=key).get("Uploads", [])
        ]

    def put(self, key, data):
        self.s3.put_object(Bucket=self.name, Key=key, Body=data)

    def get(self, key):
        return self.s3.get_object(Bucket=self.name, Key=key)["Body"].read()

    def upload(self, path, key):
        files = [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda file: self.put(str(key / file.relative_to(path)), file.read_bytes()), files))

    def download(self, key, path):
        for name in self.keys(f"{key}/"):
            file = path / name.removeprefix(f"{key}/")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(self.get(name))

    def open_to_all(self):
        rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:*"}
        rule["Resource"] = [f"arn:aws:s3:::{self.name}", f"arn:aws:s3:::{self.name}/*"]
        self.s3.put_bucket_policy(Bucket=self.name, Policy=json.dumps({"Version": "2012-10-17", "Statement": [rule]}))


@pytest.fixture(scope="session")
def server():
    # MinIO syncs every object, which takes most of the tests' time on a disk.
    in_memory = "/dev/shm" if shutil.disk_usage("/dev/shm").free > 2 << 30 else None
    with (
        tempfile.TemporaryDirectory(dir=in_memory, ignore_cleanup_errors=True) as directory,
        minio(Path(directory)) as port,
    ):
        yield port, client_for(f"http://127.0.0.1:{port}")


@pytest.fixture
def bucket(server, monkeypatch, tmp_path):
    """Its endpoint and keys are in the environment."""
    bucket = Bucket(*server)
    for name, value in environment_for(bucket.proxy.endpoint).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    yield bucket
    bucket.proxy.close()


@pytest.fixture
def keyless(bucket, monkeypatch):
    """Takes the keys out of the environment. Whoever then asks for the machine's role asks the proxy, in vain."""
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", bucket.proxy.endpoint)


def wide_rows(ids):
    return {"id": ids, "x": ids[:, None].astype(np.int32) * 1000 + np.arange(ROW_BYTES // 4, dtype=np.int32)}


def wide(path, files=4, rows=4096, first=0):
    """A directory of files of `rows` KiB each."""
    for start in range(first, first + files * rows, rows):
        resview.append(path, wide_rows(np.arange(start, start + rows)))
    return path


def wide_ids(batches):
    """The ids in batches from `wide`, after checking the rest of them."""
    ids = []
    for batch in batches:
        assert np.array_equal(batch["x"], wide_rows(batch["id"])["x"])
        ids += batch["id"].tolist()
    return ids


def start(code, *arguments):
    command = [sys.executable, "-c", f"import sys, numpy as np, resview\n{code}", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def every(period, faults, applies=lambda request: True):
    """A rule that gives each `period`th request the next of these faults. Its `count` is how many it has given."""
    requests = itertools.count(1)

    def rule(request):
        if applies(request) and next(requests) % period == 0:
            rule.count += 1
            return faults[rule.count % len(faults)]
        return None

    rule.count = 0
    return rule


def bytes_on_disk(directory):
    return sum(os.stat(file).st_blocks * 512 for file in directory.rglob("*") if file.is_file())
