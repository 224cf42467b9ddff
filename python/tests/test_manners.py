import ast
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from support import checked_ids, epoch_ids, numbered, python, write

import resview
from resview import _native


@contextmanager
def interrupted():
    """Sends Ctrl-C from another thread, which can do so only while the GIL is free."""
    timer = threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)


def test_ctrl_c_stops_writing_and_leaves_nothing(path):
    huge = np.broadcast_to(np.uint8(1), (1 << 24, 1024))
    with interrupted():
        resview.save(path, {"x": huge})
    with interrupted():
        write(path, {"x": huge})
    assert os.listdir(path.parent) == []


def test_ctrl_c_stops_the_wait_for_another_builder(path):
    building, may_finish = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(resview.open_or_build, path, lambda _: building.set() or may_finish.wait(120), key="1")
        building.wait()
        with interrupted():
            resview.open_or_build(path, pytest.fail, key="1")
        assert not first.done()
        may_finish.set()


def test_a_signal_handler_can_abort_a_writer(path):
    writer = resview.Writer(path)
    previous = signal.signal(signal.SIGALRM, lambda *_: writer.abort())
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    try:
        with pytest.raises(InterruptedError):
            writer.write_array("x", np.broadcast_to(np.uint8(1), (1 << 24, 1024)))
    finally:
        signal.signal(signal.SIGALRM, previous)
    with pytest.raises((InterruptedError, ValueError)):
        writer.finish()
    assert os.listdir(path.parent) == []


def test_a_signal_handler_can_save_the_state_of_a_waiting_loader(path):
    loader, states = numbered(path, 50_000).loader(25_000), []
    previous = signal.signal(signal.SIGALRM, lambda *_: states.append(loader.state_dict()))
    signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
    try:
        while len(states) < 10:
            assert sum(len(batch["id"]) for batch in loader) == 50_000
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize("call", ["verify", "read", "loader", "copy_if"])
def test_work_releases_the_gil(path, call):
    dataset, values, mask = numbered(path, 20_000), np.zeros((400, 10_000)), np.ones(400, bool)
    work = {
        "verify": dataset.verify,
        "read": lambda: dataset[:],
        "loader": lambda: list(dataset.loader(10_000)),
        "copy_if": lambda: resview.copy_if(values, mask),
    }[call]
    may_run, has_run, interval = threading.Event(), threading.Event(), sys.getswitchinterval()
    # With so long an interval, the other thread runs only if this one gives the GIL up.
    sys.setswitchinterval(1000)
    try:
        threading.Thread(target=lambda: (may_run.wait(), has_run.set())).start()
        may_run.set()
        assert any((work(), has_run.is_set())[1] for _ in range(200))
    finally:
        sys.setswitchinterval(interval)


def test_threads_share_a_dataset_and_a_writer(path, tmp_path):
    dataset = numbered(path)

    def work(seed):
        rows = np.random.default_rng(seed).integers(1000, size=200)
        assert checked_ids(dataset.take(rows)) == rows.tolist()
        for batch in dataset.loader(100, seed=seed):
            writer.write(batch)

    with resview.Writer(tmp_path / "copies.resv") as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert sorted(checked_ids(resview.open(tmp_path / "copies.resv")[:])) == sorted(list(range(1000)) * 4)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_during_prefetch_hangs_nobody(path, tmp_path):
    dataset = numbered(path, 5000)
    order = epoch_ids(dataset.loader(50))
    for _ in range(5):
        held = {"batches": iter(dataset.loader(50)), "pages": iter(dataset.scan()), "unused": iter(dataset.loader(50))}
        held["writer"] = resview.Writer(tmp_path / "parent.resv")
        held["writer"].write({"x": [1]})
        seen = epoch_ids(islice(held["batches"], 2))
        next(held["unused"]), next(held["pages"])

        def in_child(held=held, seen=seen):
            assert seen + epoch_ids(held["batches"]) == order
            with pytest.raises(resview.UnsupportedError, match="forked"):
                list(held["pages"])
            assert epoch_ids(dataset.scan()) == list(range(5000))
            held.clear()

        child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
        child.start()
        child.join(120)
        assert child.exitcode == 0
        held["writer"].finish()
        assert seen + epoch_ids(held["batches"]) == order
        assert epoch_ids(held["pages"])[-1] == 4999
        assert resview.open(tmp_path / "parent.resv")["x"].tolist() == [1]


def test_a_dataset_pickles_small_and_notices_a_new_file(path, monkeypatch):
    numbered(path, 10_000)
    monkeypatch.chdir(path.parent)
    pickled = pickle.dumps(resview.open(path.name).select("id"))
    monkeypatch.chdir("/")
    assert len(pickled) < 1000
    assert pickle.loads(pickled)[77] == {"id": 77}
    numbered(path, 10_001)
    with pytest.raises(resview.ChangedError, match="replaced") as caught:
        pickle.loads(pickled)
    assert pickle.loads(pickle.dumps(caught.value)).path == str(path)


def test_import_needs_only_numpy_and_leaves_cuda_alone(path):
    script = """if True:
        import sys, numpy
        before = set(sys.modules)
        import resview
        resview.append(sys.argv[1], {"x": [1]})
        list(resview.open(sys.argv[1]).loader())
        print(*{name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names - {"numpy"})
    """
    # The dynamic linker logs each library that is asked for, even one that is not there.
    log = path.with_name("linker")
    assert python("-c", script, path, env=os.environ | {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(log)}) == "resview\n"
    asked = "".join(file.read_text() for file in path.parent.glob("linker.*"))
    assert "_native" in asked and "libcuda" not in asked


def test_exit_with_work_in_flight(path):
    numbered(path, 5000)
    script = """if True:
        import sys, threading, time, resview
        dataset = resview.open(sys.argv[1])
        def forever(work):
            while True:
                work()
        for work in [lambda: list(dataset.loader(2)), dataset.verify, lambda: resview.save(sys.argv[2], {"x": 1})]:
            threading.Thread(target=forever, args=[work], daemon=True).start()
        batches = iter(dataset.loader(10))
        print(len(next(batches)["id"]))
        time.sleep(0.05)
    """
    for _ in range(3):
        assert python("-c", script, path, path.with_name("saved.resv")) == "10\n"


def test_errors_are_the_usual_ones(path, tmp_path):
    dataset = numbered(path)
    (tmp_path / "text.resv").write_text("not a dataset, but long enough to hold a header and a trailer" * 9)
    (tmp_path / "cut.resv").write_bytes(path.read_bytes()[:-9])
    for error, call in [
        (FileNotFoundError, lambda: resview.open(tmp_path / "missing")),
        (FileNotFoundError, lambda: resview.load(tmp_path / "missing.npy")),
        (FileNotFoundError, lambda: resview.Writer(tmp_path / "missing" / "x.resv")),
        (resview.FormatError, lambda: resview.open(tmp_path / "text.resv")),
        (resview.FormatError, lambda: resview.load(tmp_path / "cut.resv")),
        (ValueError, lambda: resview.open(path, io="fast")),
        (ValueError, lambda: resview.save(tmp_path / "model.safetensors", {})),
        (ValueError, lambda: list(dataset.loader(pad={"tokens": 3}))),
        (IndexError, lambda: dataset[1000]),
        (IndexError, lambda: dataset[-1001]),
        (IndexError, lambda: dataset.take([0, 2**64])),
        (KeyError, lambda: dataset["nope"]),
        (KeyError, lambda: dataset.arrays["nope"]),
        (TypeError, lambda: dataset[1.5]),
        (TypeError, lambda: dataset.take([True])),
        (TypeError, lambda: resview.open(None)),
        (resview.DeviceError, lambda: resview.load(path, device="cuda:999")),
    ]:
        with pytest.raises(error):
            call()


def test_odd_arguments_never_panic(path, tmp_path):
    dataset, out = numbered(path, 20), tmp_path / "out"
    odd = [None, 0, -1, 2**31, 2**47, 2**63, 2**64 - 1, 2**70, 0.5, float("nan"), "", "\0", "\udc80", [], [[]], {}]
    options = ["seed", "rank", "world_size", "memory_budget", "chunk_bytes", "lanes", "threads", "columns", "device"]
    calls = [lambda value, name=name: list(islice(dataset.loader(4, **{name: value}), 2)) for name in options] + [
        lambda value: list(dataset.loader(value)),
        lambda value: list(dataset.loader(4, columns="tokens", seq_len=value)),
        lambda value: list(dataset.loader(4, columns="tokens", seq_len=2, stride=value)),
        lambda value: next(iter(dataset.loader(4, pad={"tokens": value}))),
        lambda value: list(dataset.loader(4, convert={"id": resview.Convert("uint8", value)})),
        lambda value: dataset.loader(4).set_epoch(value),
        lambda value: list(dataset.scan(value)),
        lambda value: list(dataset.scan(memory_budget=value)),
        lambda value: (dataset[value], dataset.select(value)),
        lambda value: dataset.take([value]),
        lambda value: write(out, {"x": [1]}, page_bytes=value),
        lambda value: write(out, {"x": [1]}, alignment=value),
        lambda value: write(out, {"x": [value]}),
        lambda value: write(out, {"x": resview.Ragged([1], [0, value])}),
        lambda value: write(out, {"x": resview.SparseIndices([0], [0, 1], width=value)}),
        lambda value: resview.save(out, {value: value}),
        lambda value: resview.commit(out, [value]),
        lambda value: resview.copy_if([value], [True]),
        lambda value: resview.open(value),
    ]
    for call in calls:
        for value in odd:
            # A panic is a BaseException, which this lets through.
            with suppress(Exception):
                call(value)
    assert checked_ids(dataset[:]) == list(range(20))


def test_repr_shows_the_schema(path):
    dataset = numbered(path)
    assert repr(dataset) == f"<resview.Dataset '{path}': 1,000 rows of {{id: i64, x: f32[4], tokens: list<u16>}}>"
    assert "step 0 of 4 in epoch 0" in repr(dataset.loader(256))


def test_the_stub_matches_the_native_module():
    for node in ast.parse(Path(_native.__file__).with_name("_native.pyi").read_text()).body:
        if isinstance(node, ast.ClassDef):
            stubbed = {member.name for member in node.body if isinstance(member, ast.FunctionDef)}
            present = set(vars(getattr(_native, node.name)))
            assert stubbed <= present and all(name.startswith("__") for name in present - stubbed), node.name
        elif isinstance(node, ast.FunctionDef):
            parameters = ", ".join(parameter.arg for parameter in node.args.args)
            assert getattr(_native, node.name).__text_signature__ == f"({parameters})"


def test_a_cut_file_is_an_error_under_a_later_signal_handler(path):
    numbered(path, 50_000)
    program = """
import faulthandler, os, sys, resview
dataset = resview.open(sys.argv[1])
rows = range(0, 50_000, 50)
dataset.take(rows)
faulthandler.enable()
os.truncate(sys.argv[1], 8192)
try:
    dataset.take(rows)
except resview.Error as error:
    print(error)
"""
    assert path.name in python("-c", program, path)


def test_a_limit_on_address_space_is_a_memory_error(path):
    write(path, {"x": np.zeros((1 << 15, 4096), np.uint8)})
    program = """
import resource, sys, resview
dataset = resview.open(sys.argv[1])
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + int(sys.argv[2]), resource.RLIM_INFINITY))
try:
    list(dataset.loader(256))
except MemoryError:
    print("refused")
"""
    for room in 1 << 20, 16 << 20, 100 << 20:
        assert python("-c", program, path, room).strip() == "refused"
