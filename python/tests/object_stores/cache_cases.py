import os
import stat
import sys
import threading
from contextlib import suppress

import pytest
from buckets import SMALL_WINDOW, bytes_on_disk, start, wide, wide_ids
from support import run

import resview

MIB = 1 << 20
ROWS = 16_384
DATA_BYTES = ROWS * 1032


@pytest.fixture
def cache(bucket, tmp_path):
    """The directory for a cache of the dataset `a`, which has four files."""
    bucket.upload(wide(tmp_path / "a"), "a")
    return tmp_path / "cache"


def fetched_by_epoch(bucket, key="a", first=0, seed=0, **cache):
    """As a share of the data."""
    bucket.proxy.requests.clear()
    loader = bucket.open(key, **cache).loader(256, seed=seed, **SMALL_WINDOW)
    assert sorted(wide_ids(loader)) == list(range(first, first + ROWS))
    return bucket.proxy.fetched_bytes() / DATA_BYTES


def test_a_later_epoch_asks_only_for_the_manifest(bucket, cache):
    cache.mkdir(0o777)
    assert 0.99 < fetched_by_epoch(bucket, cache=cache) < 1.1
    fetched_by_epoch(bucket, seed=1, cache=cache)
    assert len(bucket.proxy.requests) == 2
    assert {stat.S_IMODE(path.stat().st_mode) for path in cache.rglob("*")} == {0o700, 0o600}


def test_a_copy_under_another_name_has_the_same_blocks(bucket, cache, tmp_path):
    bucket.upload(tmp_path / "a", "b")
    fetched_by_epoch(bucket, cache=cache)
    assert fetched_by_epoch(bucket, "b", cache=cache) < 0.01


def test_a_cache_for_half_the_data_keeps_its_half(bucket, cache):
    shares = [fetched_by_epoch(bucket, seed=seed, cache=cache, cache_limit=DATA_BYTES // 2) for seed in range(3)]
    assert 0.4 < shares[1] < 0.7 and 0.4 < shares[2] < 0.7
    assert 0.45 * DATA_BYTES < bytes_on_disk(cache) <= DATA_BYTES // 2


def test_another_dataset_makes_room_and_so_does_a_lower_limit(bucket, cache, tmp_path):
    bucket.upload(wide(tmp_path / "b", first=ROWS), "b")
    cache.mkdir()
    (cache / "mine.txt").write_text("kept")
    options = {"cache": cache, "cache_limit": 20 * MIB}
    fetched_by_epoch(bucket, **options)
    fetched_by_epoch(bucket, "b", ROWS, **options)
    assert fetched_by_epoch(bucket, "b", ROWS, **options) < 0.01
    assert bytes_on_disk(cache) <= 20 * MIB
    for limit in 6 * MIB, 0:
        fetched_by_epoch(bucket, "b", ROWS, cache=cache, cache_limit=limit)
        assert bytes_on_disk(cache) <= limit + 8192
    assert (cache / "mine.txt").read_text() == "kept"


READER = """
loader = resview.open(sys.argv[1], cache=sys.argv[2]).loader(256, seed=int(sys.argv[3]), chunk_bytes=256 << 10, lanes=4)
print(sum(int((batch["x"][:, -1] == batch["id"] * 1000 + 255).sum()) for batch in loader))
"""


def test_processes_that_want_the_same_blocks_fetch_them_once(bucket, cache):
    all_started = threading.Barrier(4)

    def start_together(request):
        if request.target.endswith(".manifest") and len(bucket.proxy.requests) < 16:
            with suppress(threading.BrokenBarrierError):
                all_started.wait(5)

    bucket.proxy.delay = 0.03
    bucket.proxy.rule = start_together
    readers = [start(READER, bucket.url("a"), cache, 0) for _ in range(4)]
    assert [reader.communicate(timeout=300)[0] for reader in readers] == [f"{ROWS}\n"] * 4
    assert bucket.proxy.fetched_bytes() < 1.3 * DATA_BYTES


def test_the_cache_of_a_killed_reader_is_reused(bucket, cache):
    is_halfway = threading.Event()

    def hang_halfway(request):
        if bucket.proxy.fetched_bytes() > DATA_BYTES // 2:
            is_halfway.set()
            return "hang"
        return None

    bucket.proxy.rule = hang_halfway
    reader = start(READER, bucket.url("a"), cache, 0)
    assert is_halfway.wait(100)
    while bytes_on_disk(cache) < 0.4 * DATA_BYTES:
        assert reader.poll() is None
    reader.kill()
    reader.communicate()
    bucket.proxy.rule = None
    assert fetched_by_epoch(bucket, seed=1, cache=cache) < 0.7


@pytest.mark.parametrize("damage", ["flipped", "cut", "noise", "swapped", "removed"])
def test_a_damaged_cache_is_healed(bucket, cache, damage):
    fetched_by_epoch(bucket, cache=cache)
    files = sorted(cache.glob("*/*.blocks"))
    contents = [bytearray(file.read_bytes()) for file in files]
    for number, (file, data) in enumerate(zip(files, contents, strict=True)):
        if damage == "flipped":
            data[len(data) // 2] ^= 1
            data[-100] ^= 1
        blocks = 32 << 10
        damaged = {"cut": data[: len(data) // 3], "noise": data[:blocks] + os.urandom(len(data) - blocks)}
        file.write_bytes((damaged | {"swapped": contents[number - 1]}).get(damage, data))
        if damage == "removed":
            file.unlink()
    next(cache.glob("*/used")).write_bytes(os.urandom(16))
    assert fetched_by_epoch(bucket, cache=cache) > 0.01
    assert fetched_by_epoch(bucket, cache=cache) < 0.01


def test_a_full_disk_does_not_stop_reading(bucket, cache):
    """The namespace makes this user root, which may mount a small file system for one command."""
    cache.mkdir()
    mounted = ["unshare", "--mount", "sh", "-ec", 'mount -t tmpfs -o size=3m none "$0"; "$@"; "$@"; df -k "$0"', cache]
    *epochs, _, disk = run(
        *mounted, sys.executable, "-c", f"import sys, resview\n{READER}", bucket.url("a"), cache, 0
    ).splitlines()
    assert epochs == [str(ROWS)] * 2
    assert disk.split()[4] == "100%"


def test_a_cache_that_cannot_be_used_is_an_error_at_opening(bucket, cache, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="/file/"):
        bucket.open("a", cache=tmp_path / "file")
    cache.mkdir()
    (cache / f"resview-{os.geteuid()}").symlink_to(tmp_path)
    with pytest.raises(PermissionError, match="is a link"):
        bucket.open("a", cache=cache)
    with pytest.raises(ValueError, match="needs a cache"):
        resview.open(bucket.url("a"), cache_limit=1)
