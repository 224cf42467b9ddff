import collections
import dataclasses
import gc
import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
import time
from itertools import islice

import numpy as np
import psutil
import pytest
from support import assert_same, checked_ids, damage, epoch_ids, numbered, python, write

import resview

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
on_threads_and_in_workers = pytest.mark.parametrize("workers", [0, 2])


@pytest.fixture
def dataset(path):
    return numbered(path, 200)


@pytest.fixture(autouse=True)
def nothing_is_left():
    before = leftovers()
    yield
    gc.collect()
    assert leftovers() <= before


def leftovers():
    threads = {thread for thread in threading.enumerate() if thread.name.startswith("resview")}
    return threads | set(multiprocessing.active_children())


def augment(batch, rng):
    time.sleep(rng.random() / 500)
    return checked_ids(batch), rng.random()


def draw_from_the_globals(batch, rng):
    return rng.random(), random.random(), np.random.random()


@on_threads_and_in_workers
def test_order_and_state_are_as_without_a_transform(dataset, workers):
    plain, loader = dataset.loader(32), dataset.loader(32, transform=augment, workers=workers)
    draws = []
    for _ in range(2):
        for batch, (ids, draw) in zip(plain, loader, strict=True):
            assert (ids, loader.state_dict(), repr(loader)) == (checked_ids(batch), plain.state_dict(), repr(plain))
            assert (loader.stats().batches, loader.stats().rows) == (plain.stats().batches, plain.stats().rows)
            draws.append(draw)
    assert len(set(draws)) == 14 and loader.epoch == 2


@on_threads_and_in_workers
def test_a_resume_from_every_step_repeats_the_random_numbers(dataset, workers):
    loader = dataset.loader(48, seed=7, transform=augment)
    steps = [(batch, loader.state_dict(), pickle.dumps(loader)) for _ in range(2) for batch in loader]
    for number, (_, state, pickled) in enumerate(steps, 1):
        resumed = dataset.loader(48, transform=augment, workers=workers)
        resumed.load_state_dict(state)
        assert [batch for _ in range(resumed.epoch, 2) for batch in resumed] == [step[0] for step in steps[number:]]
        assert pickle.loads(pickled).state_dict() == state


def test_random_numbers_follow_the_seed_epoch_position_and_rank_alone(dataset):
    def draws(workers=1, **options):
        loader = dataset.loader(50, world_size=2, transform=draw_from_the_globals, workers=workers, **options)
        return [number for _ in range(2) for batch in loader for number in batch]

    first = draws()
    random.seed(1)
    np.random.seed(1)
    assert draws(workers=2, columns="id") == first
    assert draws(workers=0)[::3] == first[::3]
    assert len({*first, *draws(rank=1), *draws(seed=1), *draws(seed=2**32)}) == 4 * 12


@on_threads_and_in_workers
def test_loops_that_stop_early_or_change_epoch(dataset, workers):
    plain, loader = dataset.loader(16), dataset.loader(16, transform=lambda batch, rng: batch, workers=workers)
    for _ in range(2):
        assert epoch_ids(islice(loader, 3)) == epoch_ids(islice(plain, 3))
        assert not leftovers() and loader.state_dict() == plain.state_dict()
    loops = iter(loader), iter(plain)
    assert checked_ids(next(loops[0])) == checked_ids(next(loops[1]))
    loader.set_epoch(9)
    plain.set_epoch(9)
    assert epoch_ids(loops[0]) == epoch_ids(loops[1])
    assert checked_ids(loader.take([5, 3])) == [5, 3]


@on_threads_and_in_workers
def test_a_transform_runs_ahead_but_not_far(dataset, tmp_path, workers):
    def record(batch, rng):
        (tmp_path / f"{batch['id'][0]}.seen").touch()

    batches = iter(dataset.loader(1, shuffle=None, transform=record, workers=workers, threads=2))
    assert next(batches) is None
    assert next(batches) is None
    wait_until(lambda: (tmp_path / "4.seen").exists())
    time.sleep(0.1)
    assert len(list(tmp_path.glob("*.seen"))) == 5


def test_any_result_crosses_from_a_worker(path):
    def results(batch, rng):
        return batch, np.arange(1 << 20).reshape(1024, 1024).T, {"text": "é", "set": {1}}

    rows = {"s": ["é", None], "n": [None, 2], "when": np.array([1, 2], "M8[s]"), "large": np.ones((2, 1 << 20))}
    [(batch, large, other)] = write(path, rows).loader(shuffle=None, transform=results, workers=1)
    assert (batch["s"].tolist(), batch["n"].tolist(), other) == (rows["s"], rows["n"], {"text": "é", "set": {1}})
    assert_same(batch["when"], rows["when"])
    assert_same(batch["large"], rows["large"])
    assert_same(large, results(None, None)[1])
    assert large.flags.writeable and batch["when"].flags.writeable


class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


@pytest.mark.parametrize(
    ("workers", "fault", "error", "message"),
    [
        (0, lambda: {}["label"], KeyError, "label"),
        (2, lambda: {}["label"], KeyError, "label"),
        (0, lambda: next(iter([])), RuntimeError, "StopIteration"),
        (2, lambda: next(iter([])), RuntimeError, "StopIteration"),
        (2, lambda: exec("raise Unpicklable(1, 2)"), RuntimeError, "Unpicklable: 1 and 2"),
        (2, threading.Lock, TypeError, "cannot pickle"),
        (2, lambda: os.kill(os.getpid(), signal.SIGKILL), RuntimeError, "killed by signal 9"),
        (2, lambda: os._exit(3), RuntimeError, "ended with status 3"),
    ],
)
def test_a_fault_reaches_the_caller_at_its_batch(dataset, tmp_path, workers, fault, error, message):
    def transform(batch, rng):
        return fault() if batch["id"][0] == 50 and not (tmp_path / "mended").exists() else batch

    batches = iter(dataset.loader(10, shuffle=None, transform=transform, workers=workers))
    assert epoch_ids(islice(batches, 5)) == list(range(50))
    with pytest.raises(error, match=message) as caught:
        next(batches)
    assert not leftovers()
    if workers and error is KeyError:
        assert "in transform" in caught.value.__notes__[0]
    (tmp_path / "mended").touch()
    assert epoch_ids(batches) == list(range(50, 200))


@on_threads_and_in_workers
def test_a_batch_that_cannot_be_loaded_fails_in_its_turn(path, workers):
    dataset = write(path, {"x": [[1]] * 30 + [[1, 2]] + [[1]] * 9})
    batches = iter(dataset.loader(10, shuffle=None, pad={"x": 1}, transform=lambda batch, rng: 1, workers=workers))
    assert list(islice(batches, 3)) == [1, 1, 1]
    with pytest.raises(ValueError, match='"x"'):
        next(batches)


def test_damage_stops_an_epoch(dataset, path):
    damage(path, np.arange(100, 102))
    with pytest.raises(resview.ChecksumError):
        list(resview.open(path).loader(64, transform=augment, workers=1))


def test_a_forked_child_goes_on_by_itself(dataset):
    expected = list(dataset.loader(20, transform=augment))
    batches = iter(dataset.loader(20, transform=augment, workers=2))
    first = next(batches)

    def go_on():
        assert [first, *batches] == expected

    child = multiprocessing.get_context("fork").Process(target=go_on)
    child.start()
    child.join(120)
    assert child.exitcode == 0
    go_on()


def test_spawned_workers(dataset, path, tmp_path):
    (script := tmp_path / "spawned.py").write_text("""
import multiprocessing, sys, resview
def transform(batch, rng):
    return batch["id"].tolist(), rng.random()
if __name__ == "__main__":
    multiprocessing.set_start_method("spawn")
    dataset = resview.open(sys.argv[1])
    print(list(dataset.loader(64, transform=transform, workers=2)) == list(dataset.loader(64, transform=transform)))
""")
    assert python(script, path) == "True\n"


def wait_until(is_so):
    deadline = time.monotonic() + 60
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("workers", "ending"), [(0, "ctrl-c"), (2, "ctrl-c"), (2, "kill"), (0, "exit"), (2, "exit")])
def test_a_job_ends_while_its_transform_is_stuck(dataset, path, workers, ending):
    script = """if True:
        import signal, sys, time, resview
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def transform(batch, rng):
            time.sleep(3600 * int(batch["id"][0]))
        batches = iter(resview.open(sys.argv[1]).loader(8, shuffle=None, transform=transform, workers=int(sys.argv[2])))
        next(batches)
        print(flush=True)
        if sys.stdin.read():
            next(batches)
    """
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script, path, str(workers)], start_new_session=True, **pipes) as job:
        try:
            job.stdout.readline()
            processes = [psutil.Process(job.pid), *psutil.Process(job.pid).children()]
            assert len(processes) == 1 + workers
            assert not any("/dev/shm" in held.path for process in processes for held in process.memory_maps())
            job.stdin.write(b"" if ending == "exit" else b"go on")
            job.stdin.close()
            time.sleep(0.2)
            if ending == "ctrl-c":
                os.killpg(job.pid, signal.SIGINT)
            if ending == "kill":
                job.kill()
            assert job.wait(60) == {"ctrl-c": -signal.SIGINT, "kill": -signal.SIGKILL, "exit": 0}[ending]
            wait_until(lambda: all(map(has_ended, processes)))
            assert job.stderr.read().count(b"Traceback") == (ending == "ctrl-c")
        finally:
            job.kill()


def test_every_array_of_a_result_is_uploaded(path, monkeypatch):
    Pair = collections.namedtuple("Pair", "left right")
    Box = dataclasses.make_dataclass("Box", ["item"], frozen=True)

    def transform(batch, rng):
        return [Pair(batch, "text"), Box(np.eye(2, 3).T), np.array(["é"]), None]

    monkeypatch.setattr(resview._native, "upload", lambda array, ordinal: (ordinal, array.numpy().tolist()))
    dataset = write(path, {"lists": [[1], [2, 3]], "n": [None, 2]})
    [[pair, box, strings, nothing]] = dataset.loader(shuffle=None, transform=transform, device="cuda:3")
    lists, gaps = pair.left["lists"], pair.left["n"]
    assert (lists.values, lists.offsets) == ((3, [1, 2, 3]), (3, [0, 1, 3]))
    assert (gaps.values, gaps.valid) == ((3, [0, 2]), (3, [False, True]))
    assert (pair.right, box, strings.tolist(), nothing) == ("text", Box((3, [[1, 0], [0, 1], [0, 0]])), ["é"], None)
