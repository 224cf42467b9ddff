import os
import re
import socket

import pytest
from support import EXAMPLES, python


@pytest.mark.parametrize("command", [["torch_classifier.py"], ["xgboost_external_memory.py", "--rounds=3"]])
def test_classifiers_learn(command):
    output = python(EXAMPLES / command[0], *command[1:])
    assert float(re.search(r"test accuracy (\S+)", output)[1]) > 0.65


def test_language_model_batches(tmp_path, monkeypatch):
    monkeypatch.delenv("HF_HUB_OFFLINE")
    output = python(EXAMPLES / "language_model.py", "--cache", tmp_path / "tokens.resv")
    left, steps = map(int, re.search(r"last (\d+) of (\d+) steps", output).groups())
    assert "step 2: (8, 128)" in output
    assert left == steps - 3 > 50


def test_a_mixture_trains_and_resumes_on_two_ranks(tmp_path):
    command = [EXAMPLES / "pretrain_mixture.py", tmp_path]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    first = python(*command)
    second = python("-m", "torch.distributed.run", *launch, *command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    assert "at step 20 " in first and "at step 40 " in second
    assert float(re.search(r"loss (.+?),", second)[1]) < float(re.search(r"loss (.+?),", first)[1])
