import os

import local_ray
import numpy as np
import ray

import resview.ray


def test_ray_builds_and_reads_a_dataset_with_keys_that_only_the_driver_has(bucket, keyless, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reach = {"storage_options": bucket.options}
    with local_ray.cluster():
        rows = ray.data.range(1000, override_num_blocks=3)
        written = resview.ray.write(rows, bucket.url("a"), **reach)
        assert np.sort(written["id"]).tolist() == list(range(1000))
        assert len(bucket.keys("a/parts")) > 1
        read = resview.ray.read(bucket.url("a"), override_num_blocks=2, **reach)
        assert sorted(row["id"] for row in read.take_all()) == list(range(1000))
    assert not os.listdir()
