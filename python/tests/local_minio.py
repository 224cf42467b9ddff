"""A MinIO server on this machine that can reach nothing outside it."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from urllib.request import urlopen

import boto3
from botocore.config import Config

KEY = "testkey"
SECRET = "testsecret"
REGION = "us-east-1"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def minio(directory):
    """Gives its port. `$MINIO` is the program, as `scripts/minio` prints it."""
    if "LOOPBACK_ONLY" not in os.environ:
        raise RuntimeError("start MinIO only under scripts/loopback-only")
    port = free_port()
    settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_SITE_REGION": REGION}
    settings |= dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
    command = [os.environ["MINIO"], "server", "--quiet", "--address", f"127.0.0.1:{port}", directory / "objects"]
    environment = os.environ | settings | {"HOME": str(directory)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(OSError):
                    urlopen(f"http://127.0.0.1:{port}/minio/health/cluster").close()
                    break
                time.sleep(0.1)
            yield port
        finally:
            server.kill()


def options_for(endpoint):
    return {"endpoint": endpoint, "access_key_id": KEY, "secret_access_key": SECRET, "region": REGION}


def environment_for(endpoint):
    names = ["AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"]
    return dict(zip(names, options_for(endpoint).values(), strict=True))


def client_for(endpoint, service="s3"):
    """Another tool's view of the server."""
    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
    config = Config(max_pool_connections=64, signature_version="s3v4" if service == "s3" else "v4")
    return boto3.client(service, REGION, endpoint_url=endpoint, config=config, **keys)
