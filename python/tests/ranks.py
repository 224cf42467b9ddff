"""Runs a function as the ranks of a job. They are forks of the test's process, so a framework is imported only once."""

import multiprocessing
import os
import pickle
import socket
import tempfile
import time
import traceback
from multiprocessing.connection import wait
from pathlib import Path

import torch.distributed

TIME_LIMIT_SECONDS = 600


def on_ranks(world_size, work):
    """What `work(rank)` returns on each rank, in the environment that `torchrun` would give it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def run(rank, result):
        os.environ.update(GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
        if world_size > 1:
            os.environ.update(dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank)))
            os.environ.update(dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(world_size)))
        try:
            result.write_bytes(pickle.dumps(work(rank)))
            if torch.distributed.is_initialized():
                torch.distributed.barrier()
        except BaseException:
            result.with_suffix(".error").write_text(f"rank {rank}: {traceback.format_exc()}")
            os._exit(1)

    with tempfile.TemporaryDirectory() as directory:
        results = [Path(directory, str(rank)) for rank in range(world_size)]
        ranks = [multiprocessing.get_context("fork").Process(target=run, args=entry) for entry in enumerate(results)]
        try:
            for rank in ranks:
                rank.start()
            deadline = time.monotonic() + TIME_LIMIT_SECONDS
            while (running := [rank for rank in ranks if rank.is_alive()]) and not any(rank.exitcode for rank in ranks):
                assert wait([rank.sentinel for rank in running], deadline - time.monotonic()), "the ranks hang"
        finally:
            for rank in ranks:
                rank.kill()
                rank.join()
        errors = "\n".join(error.read_text() for error in Path(directory).glob("*.error"))
        assert not any(rank.exitcode for rank in ranks), errors
        return [pickle.loads(result.read_bytes()) for result in results]


def in_a_group(world_size, work):
    """As `on_ranks`, with the process group made."""

    def run(rank):
        torch.distributed.init_process_group("gloo")
        return work(rank)

    return on_ranks(world_size, run)
