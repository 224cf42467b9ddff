"""A Ray cluster on this machine that can reach nothing outside it."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

LOOPBACK_ONLY = Path(__file__).resolve().parents[2] / "scripts" / "loopback-only"


def restart_in_namespace() -> None:
    """Runs this program again under `scripts/loopback-only`, unless it is there already."""
    if "LOOPBACK_ONLY" not in os.environ:
        os.execv(LOOPBACK_ONLY, [LOOPBACK_ONLY, sys.executable, *sys.orig_argv[1:]])


@contextmanager
def cluster() -> Iterator[None]:
    if "LOOPBACK_ONLY" not in os.environ:
        raise RuntimeError(f"start Ray only under {LOOPBACK_ONLY}")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # Without this file, Ray asks the clouds' metadata addresses where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        # The last of these applies to Linux too, where it stops Ray from looking for an outward address.
        settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        with mock.patch.dict(os.environ, HOME=home, RAY_TMPDIR=home, **settings):
            import ray

            ray.init(
                "local",
                num_cpus=2,
                object_store_memory=256 << 20,
                include_dashboard=False,
                _node_ip_address="127.0.0.1",
            )
            try:
                yield
            finally:
                ray.shutdown()
