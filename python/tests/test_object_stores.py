import os
import sys
from pathlib import Path

from support import EXAMPLES, ROOT, run


def test_object_stores_against_minio():
    """To run some of them, put their part of a name in `$CASES`."""
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "AZURE_", "GOOGLE_"))
    }
    settings = {
        "MINIO": run(ROOT / "scripts" / "minio").strip(),
        "PYTHONPATH": os.pathsep.join([str(EXAMPLES), *sys.path]),
    }
    cases = sorted(Path(__file__).with_name("object_stores").glob("*_cases.py"))
    pytest = [sys.executable, "-m", "pytest", "-k", os.environ.get("CASES", ""), *cases]
    run(ROOT / "scripts" / "loopback-only", *pytest, env=inherited | settings)
