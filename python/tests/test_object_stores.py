import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from support import EXAMPLES, ROOT, assert_same, random_array, run

import resview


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
    command = [sys.executable, "-m", "pytest", "-k", os.environ.get("CASES", ""), *cases]
    run(ROOT / "scripts" / "loopback-only", *command, env=inherited | settings)


@pytest.mark.gpu
@pytest.mark.parametrize("order", [{"lanes": 4}, {"shuffle": "full"}, {"resident": True}])
def test_a_url_to_a_device(path, order):
    """From a plain web server, which needs no keys and no MinIO."""
    import torch

    x = random_array("u1", (4096, 4096))
    with resview.Writer(path) as writer:
        writer.write({"x": x, "id": np.arange(len(x))})
        writer.write_array("w", x)
    data = path.read_bytes()

    class Ranges(BaseHTTPRequestHandler):
        def do_GET(self):
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(data)}")
            self.send_header("Content-Length", str(last + 1 - first))
            self.end_headers()
            self.wfile.write(data[first : last + 1])

    class Server(ThreadingHTTPServer):
        request_queue_size = 1024

    with Server(("127.0.0.1", 0), Ranges) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a.resv"
        ids = []
        for batch in resview.open(url).loader(512, device="cuda", **order):
            rows = {name: torch.from_dlpack(column).cpu().numpy() for name, column in batch.items()}
            assert_same(rows["x"], x[rows["id"]])
            ids += rows["id"].tolist()
        assert sorted(ids) == list(range(len(x)))
        assert_same(torch.from_dlpack(resview.load(url, device="cuda")["w"]).cpu().numpy(), x)
        server.shutdown()
