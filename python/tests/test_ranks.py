"""The rank that a loader finds, and the check between ranks."""

import time
from itertools import islice

import pytest
import torch.distributed as distributed
from ranks import in_a_group, on_ranks
from support import epoch_ids, numbered

import resview
from resview import _rank_check
from resview.torch import Loader

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

ALL = list(range(200))


@pytest.fixture
def dataset(path):
    return numbered(path, 200)


def in_step(batches):
    """As in training, where no rank goes on without the others."""
    for batch in batches:
        yield batch
        distributed.barrier()


def error_of(batches):
    try:
        list(batches)
    except resview.Error as error:
        return str(error)


def assert_shared(shares):
    assert sorted(row for share in shares for row in share) == ALL


def test_the_rank_is_found_when_a_loop_starts(dataset):
    def work(rank):
        loader = Loader(dataset, 10)
        before = len(loader), len(epoch_ids(loader))
        distributed.init_process_group("gloo")
        shared = len(loader), epoch_ids(in_step(loader))
        distributed.destroy_process_group()
        return before, shared, (len(epoch_ids(loader)), loader.epoch, loader.stats().rows)

    results = on_ranks(2, work)
    assert [(before, steps, after) for before, (steps, _), after in results] == [((20, 200), 10, (200, 3, 500))] * 2
    assert_shared(rows for _, (_, rows), _ in results)


@pytest.mark.parametrize("world_size", [2, 3])
def test_ranks_that_agree_get_no_error(dataset, world_size, monkeypatch):
    monkeypatch.setattr(_rank_check, "PATIENCE_SECONDS", 120)

    def work(rank):
        train, one_step = Loader(dataset, 10), Loader(dataset, 200)
        # The seed is no part of this order.
        in_order = Loader(dataset, 30, shuffle=None, seed=rank)
        if rank == 0:
            next(iter(train))
            next(iter(one_step))
            list(islice(Loader(dataset, 10), 3))
            list(islice(Loader(dataset, 2, seed=5), 20))
            assert sorted(epoch_ids(Loader(dataset, 10, world_size=1))) == ALL
        epochs = [epoch_ids(in_step(train)), epoch_ids(one_step)]
        for late in range(world_size):
            time.sleep(0.3 * (rank == late))
            in_order.set_epoch(0)
            epochs += [epoch_ids(in_order), epoch_ids(train)]
        list(islice(train, 4))
        return [*epochs, epoch_ids(train)]

    for shares in zip(*in_a_group(world_size, work), strict=True):
        assert_shared(shares)


def test_ranks_that_differ_are_told_how(dataset, tmp_path, monkeypatch):
    # No difference may need the time limit to be found.
    monkeypatch.setattr(_rank_check, "PATIENCE_SECONDS", 10_000)
    other = numbered(tmp_path / "other.resv", 199)

    def after(loader, steps):
        list(islice(loader, steps))
        return loader

    def resumed_after(steps):
        loader = Loader(dataset, 10)
        loader.load_state_dict(after(dataset.loader(20), steps).state_dict())
        return loader

    cases = {
        "the seed is": lambda rank: in_step(Loader(dataset, 10, seed=rank)),
        "memory_budget": lambda rank: in_step(Loader(dataset, 10, memory_budget=(64 + 64 * rank) << 20)),
        "the dataset's id is": lambda rank: in_step(Loader([dataset, other][rank], 10)),
        "the batch size is": lambda rank: Loader(dataset, 10 + rank),
        "the shuffle is": lambda rank: Loader(dataset, 200, shuffle=[None, "full"][rank]),
        "the epoch is": lambda rank: in_step(after(Loader(dataset, 10), 2 * rank)),
        "the position in the epoch is": lambda rank: resumed_after(2 * rank),
    }

    def work(rank):
        errors = [error_of(make(rank)) for make in cases.values()]
        return errors, epoch_ids(in_step(Loader(dataset, 10)))

    results = in_a_group(2, work)
    for errors, _ in results:
        assert all(cause in str(error) for cause, error in zip(cases, errors, strict=True)), errors
    assert_shared(rows for _, rows in results)


def test_one_rank_of_three_differs(dataset):
    errors = in_a_group(3, lambda rank: error_of(Loader(dataset, 10, seed=int(rank == 2))))
    assert "the seed is 1 on rank 2 and 0 on rank " in errors[2]


def test_a_long_epoch_fails_early(path):
    dataset = numbered(path, 2000)

    def work(rank):
        batches = iter(Loader(dataset, 1, seed=rank))
        for step in range(1000):
            error = error_of(islice(batches, 1))
            errors = [None, None]
            distributed.all_gather_object(errors, error)
            if any(errors):
                return step, str(errors)

    for step, errors in in_a_group(2, work):
        assert step <= 128 and "the seed is" in errors


@pytest.mark.parametrize("alone", [0, 1])
def test_an_evaluation_on_one_rank_is_an_error(dataset, alone, monkeypatch):
    monkeypatch.setattr(_rank_check, "PATIENCE_SECONDS", 0.5)
    monkeypatch.setattr(_rank_check, "PATIENCE_WITH_RANK_0_SECONDS", 0.5)

    def work(rank):
        loaders = [
            Loader(dataset, 10, shuffle=None),
            Loader(dataset, 200),
            Loader(dataset, 10, transform=lambda batch, rng: 0),
        ]
        next(iter(loaders[0]))
        errors = [error_of(loader) for loader in loaders] if rank == alone else []
        distributed.barrier()
        return errors

    errors = in_a_group(2, work)[alone]
    assert len(errors) == 3 and all("alone" in error and "world_size=1" in error for error in errors)
