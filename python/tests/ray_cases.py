"""Tests that need a running Ray. `test_ray.py` runs them in a network namespace."""

import os
import signal
from datetime import timedelta

import local_ray
import numpy as np
import pytest
import ray
from support import assert_same, checked_ids, damage, numbered, write

import resview
import resview.ray


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with local_ray.cluster():
        yield


def test_rows_pass_through_ray_unchanged(path, tmp_path):
    numbered(path)
    rows = resview.ray.read(path, override_num_blocks=3)
    assert rows.count() == 1000
    assert rows.take_batch(5)["x"].shape == (5, 4)
    copy = resview.ray.write(rows, tmp_path / "copy")
    assert checked_ids(copy[:]) == list(range(1000))
    assert copy.schema == resview.open(path).schema
    assert resview.ray.read(copy.path, ["id"]).limit(2).take_all() == [{"id": 0}, {"id": 1}]


def test_a_derived_dataset_is_read(path):
    train, _ = numbered(path).filter(lambda batch: batch["id"] % 3 > 0).split(0.5, 0.5)
    rows = resview.ray.read(train, "id", override_num_blocks=3).take_all()
    assert sorted(row["id"] for row in rows) == train["id"].tolist()


def test_text_gaps_and_rows_of_many_lengths(path, tmp_path):
    write(path, {"text": ["a", "b", None, "é"], "n": [1, 2, 3, None]})
    copy = resview.ray.write(resview.ray.read(path, override_num_blocks=2), tmp_path / "copy")
    assert list(copy) == list(resview.open(path))

    def tokenize(batch):
        return {"tokens": [np.arange(row // 4 * (row % 4) + 1, dtype=np.uint16) for row in batch["id"]]}

    # The rows of the first block all have one length, so Ray gives it another type than the rest.
    rows = ray.data.range(12, override_num_blocks=3).map_batches(tokenize, batch_size=4)
    tokens = resview.ray.write(rows, tmp_path / "tokens", ragged="tokens")["tokens"]
    assert_same(tokens.values, np.concatenate(tokenize({"id": range(12)})["tokens"]))
    assert tokens.lengths.tolist() == [1, 1, 1, 1, 1, 2, 3, 4, 1, 3, 5, 7]


def test_modes_and_empty_results(path):
    rows = ray.data.range(10, override_num_blocks=2)
    assert resview.ray.write(rows.filter(lambda row: row["id"] < 3), path)["id"].tolist() == [0, 1, 2]
    with pytest.raises(FileExistsError):
        resview.ray.write(rows, path)
    assert len(resview.ray.write(rows, path, mode="append")) == 13
    assert len(resview.ray.write(rows.filter(lambda row: False), path, mode="overwrite")) == 0
    assert resview.ray.read(path).take_all() == []


def test_killed_and_retried_tasks_neither_lose_nor_double_rows(path, tmp_path):
    class Unlucky(resview.ray.Datasink):
        def write(self, blocks, ctx):
            def fail_once(task, failure):
                if ctx.task_idx == task and not (marker := tmp_path / f"failed-{task}").exists():
                    marker.touch()
                    failure()

            def kill():
                os.kill(os.getpid(), signal.SIGKILL)

            def killed_midway():
                yield from blocks
                fail_once(0, kill)

            result = super().write(killed_midway(), ctx)
            fail_once(1, kill)
            fail_once(2, lambda: 1 / 0)
            return result

    ray.data.range(400, override_num_blocks=4).write_datasink(Unlucky(path), ray_remote_args={"retry_exceptions": True})
    assert len(list(tmp_path.glob("failed-*"))) == 3
    assert len(resview.vacuum(path, grace=timedelta(0))) >= 2
    assert resview.open(path)["id"].tolist() == list(range(400))


def test_a_failed_job_publishes_nothing(path, tmp_path):
    numbered(path)
    damage(path, np.arange(900, 902))
    with pytest.raises(Exception, match="checksum mismatch"):
        resview.ray.write(resview.ray.read(path, override_num_blocks=3), tmp_path / "copy")
    with pytest.raises(FileNotFoundError):
        resview.open(tmp_path / "copy")
