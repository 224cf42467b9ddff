import re

import pytest
from support import EXAMPLES, python


@pytest.mark.parametrize("command", [["torch_classifier.py"], ["xgboost_external_memory.py", "--rounds=3"]])
def test_classifiers_learn(command):
    output = python(EXAMPLES / command[0], *command[1:])
    assert float(re.search(r"test accuracy (\S+)", output)[1]) > 0.65


def test_language_model_batches(tmp_path):
    output = python(EXAMPLES / "language_model.py", "--cache", tmp_path / "tokens.resv")
    left, steps = map(int, re.search(r"last (\d+) of (\d+) steps", output).groups())
    assert "step 2: (8, 128)" in output
    assert left == steps - 3 > 50
