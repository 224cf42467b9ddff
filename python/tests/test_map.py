import os
import signal

import numpy as np
import pytest
from support import numbered, python, write

import resview

KILLED = """
import os, sys, resview

def double(batch):
    with open("calls", "a") as calls:
        print(batch["id"][0], file=calls)
    if batch["id"][0] == int(os.environ["LAST"]):
        os.kill(int(os.environ["PARENT"]), 9)
        os.kill(os.getpid(), 9)
    return {"y": batch["id"].repeat(batch["id"] % 3)}

if __name__ == "__main__":
    os.environ["PARENT"] = str(os.getpid())
    print(resview.open("in.resv").map(double, sys.argv[1], batch_size=25, workers=int(sys.argv[2])).id)
"""


def test_a_result_is_kept_until_the_function_or_the_source_changes(path, tmp_path):
    dataset = numbered(path, 100)

    def run(source, factor):
        result = source.map(lambda batch: {"y": batch["id"] * factor}, tmp_path / "out", columns="id")
        return result["y"].tolist(), len(list((tmp_path / "out" / "parts").iterdir()))

    assert run(dataset, 2) == run(dataset, 2) == (list(range(0, 200, 2)), 1)
    assert run(dataset, 3) == (list(range(0, 300, 3)), 2)
    assert run(dataset.subset([7]), 3) == ([21], 3)
    assert run(dataset.subset([]), 3) == ([], 4)
    resview.verify(tmp_path / "out")


@pytest.mark.parametrize("workers", [0, 2])
def test_after_kills_only_unfinished_parts_are_redone(tmp_path, workers):
    numbered(tmp_path / "in.resv", 500)
    (tmp_path / "job.py").write_text(KILLED)

    def run(out, last, workers, status=0):
        (tmp_path / "calls").write_text("")
        printed = python("job.py", out, workers, cwd=tmp_path, env=os.environ | {"LAST": str(last)}, status=status)
        return printed, set(map(int, (tmp_path / "calls").read_text().split()))

    whole, batches = run("whole", -1, 0)
    for last in np.sort(np.random.default_rng(workers).choice(range(100, 500, 100), 2, replace=False)):
        run("out", last, workers, -signal.SIGKILL)
        parts = (tmp_path / "out" / "parts").glob("*.resv")
        noted = {int(resview.open(part).metadata["resview.map"].split()[1]) for part in parts}
        assert noted >= set(range(0, last, 25 * max(1, workers)))
        if workers:
            break
    assert run("out", -1, workers) == (whole, batches - noted)
    ids = np.arange(500)
    assert resview.open(tmp_path / "out")["y"].tolist() == ids.repeat(ids % 3).tolist()


def changing(batch):
    return {"a" if batch["id"][0] < 500 else "b": batch["id"]}


@pytest.mark.parametrize(("workers", "batch_size"), [(0, 7), (2, 100)])
def test_columns_that_change_publish_nothing(path, tmp_path, workers, batch_size):
    with pytest.raises(resview.SchemaError, match=r"\['a'\] for one batch, and \['b'\]"):
        numbered(path).map(changing, tmp_path / "out", workers=workers, batch_size=batch_size)
    with pytest.raises(FileNotFoundError):
        resview.open(tmp_path / "out")


def test_only_a_result_of_map_is_replaced(path, tmp_path):
    dataset = numbered(path)
    write(tmp_path / "other", {"x": [1]}, append=True)
    with pytest.raises(FileExistsError, match="did not make"):
        dataset.map(dict, tmp_path / "other")
    result = dataset.map(dict, tmp_path / "out")
    with pytest.raises(ValueError, match="the dataset that it reads"):
        dataset.with_columns(result).map(dict, tmp_path / "out")
    with pytest.raises(TypeError, match="dict of columns"):
        dataset.map(len, tmp_path / "out")
    assert resview.open(tmp_path / "out").id == result.id


def test_a_result_is_no_more_open_than_its_source(path, tmp_path):
    dataset = numbered(path)
    (tmp_path / "out").mkdir(0o755)
    os.chmod(path, 0o600)
    dataset.map(dict, tmp_path / "out")
    assert [(tmp_path / "out" / name).stat().st_mode & 0o77 for name in ("parts", "manifests")] == [0, 0]


def test_the_death_of_a_worker_is_an_error(path, tmp_path):
    with pytest.raises(RuntimeError, match=r"worker process \d+ ended with status 3"):
        numbered(path).map(lambda batch: os._exit(3), tmp_path / "out", workers=1, key="dies")


def test_batches_and_whole_parts_may_give_empty_lists(path, tmp_path):
    def late(batch):
        return {"y": [[int(row)] for row in batch["id"] if 605 < row < 700]}

    result = numbered(path).map(late, tmp_path / "out", batch_size=10, compression={"y": "ans"})
    assert result["y"].tolist() == [[row] for row in range(606, 700)]


def test_rows_added_to_a_result_are_neither_returned_nor_lost(path, tmp_path):
    dataset = numbered(path).select("id")
    resview.append(dataset.map(dict, tmp_path / "out").path, dataset[:1])
    for key in ("", "another"):
        with pytest.raises(FileExistsError, match="did not make all"):
            dataset.map(dict, tmp_path / "out", key=key)
