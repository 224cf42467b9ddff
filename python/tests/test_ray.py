import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import EXAMPLES, ROOT, python, run

LOOPBACK_ONLY = ROOT / "scripts" / "loopback-only"


@pytest.fixture(autouse=True)
def namespace():
    tried = subprocess.run([LOOPBACK_ONLY, "cat", "/proc/net/route"], capture_output=True, text=True)
    if tried.returncode:
        pytest.fail(f'{tried.stderr}Ray is tested only there. To leave it out, pass -k "not ray".', pytrace=False)
    assert len(tried.stdout.splitlines()) <= 1, "the namespace has a route out"


def test_source_and_sink_on_a_local_cluster():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(EXAMPLES), *sys.path])}
    run(LOOPBACK_ONLY, sys.executable, "-m", "pytest", Path(__file__).with_name("ray_cases.py"), env=environment)


def test_the_example():
    output = python(EXAMPLES / "ray_cache.py")
    assert "2,400 rows of {image: f32[28, 28], label: u8}" in output
    assert "an epoch has 2400 rows" in output
