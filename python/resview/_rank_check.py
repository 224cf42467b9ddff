"""Making sure that all ranks run the same epoch, through the process group's store and with no collective call.

A loop is named by all that decides its rows. Each rank sets a key with that name, and looks for the same key of the
next rank. If every rank finds it, all agree. Before the epoch's last batch a rank waits for it. The key of a loop that
ended early is withdrawn.

The next rank may be late, absent or in another loop. To tell, a rank also keeps a report of its latest loop in the
store. Two ranks that each see the other move in an unknown loop differ for certain, and fail at once. Absence can only
be timed.
"""

import hashlib
import json
import secrets
import time
import weakref
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch.distributed

from ._errors import Error

PATIENCE_SECONDS = 30.0
# Rank 0 is often late for good reason, as when it saves a checkpoint.
PATIENCE_WITH_RANK_0_SECONDS = 600.0
_LONGEST_PAUSE_SECONDS = 0.05
# One rank may look at a few batches of any loader by itself.
_MOST_STEPS_OF_A_LOOK = 32

_ALONE = "To give one rank every row, pass rank=0 and world_size=1"


class RankError(Error, RuntimeError):
    """The ranks do not run the same epoch."""


@dataclass
class _History:
    """This process's loops in one process group."""

    joined: set[str] = field(default_factory=set)
    left: set[str] = field(default_factory=set)
    """Those that ended early."""
    to_withdraw: list[str] = field(default_factory=list)
    finished: Counter[str] = field(default_factory=Counter)


_histories: weakref.WeakKeyDictionary[Any, _History] = weakref.WeakKeyDictionary()


class RankCheck:
    """Watches one loop. `order` holds, by name, all that decides its rows."""

    def __init__(self, order: dict[str, Any], may_be_a_look: bool) -> None:
        self._order = {name: str(value) for name, value in order.items()}
        self._may_be_a_look = may_be_a_look
        self._rank = torch.distributed.get_rank()
        self._peer = (self._rank + 1) % torch.distributed.get_world_size()
        self._store = torch.distributed.distributed_c10d._get_default_store()
        self._history = _histories.setdefault(torch.distributed.group.WORLD, _History())
        self._digest = hashlib.sha256(json.dumps(self._order).encode()).hexdigest()[:32]
        # An evaluation may run the same epoch many times.
        self._name = f"{self._digest}-{self._history.finished[self._digest]}"
        self._token = secrets.token_hex(8)
        self._reports = 0
        self._stranger: dict[str, Any] | None = None
        """The next rank's last report, if it is of a loop that this rank has not run."""
        self._has_met_peer = False
        self._is_finished = False
        self._failure: str | None = None

    def before_step(self, taken: int, left: int) -> None:
        # A first batch may be a look, unless it is also the last.
        if self._failure is None and not self._is_finished and (taken or left == 1):
            if left <= 1 and (taken or not self._may_be_a_look):
                self._compare("waiting")
                self._is_finished = True
                self._history.finished[self._digest] += self._failure is None
            elif not self._has_met_peer and taken.bit_count() <= 1:
                self._compare("running" if taken >= _MOST_STEPS_OF_A_LOOK else "looking")
        if self._failure is not None:
            raise RankError(self._failure)

    def close(self) -> None:
        # This may run in the garbage collector or at exit, so the store hears of it with the next loop.
        if self._reports and not self._is_finished and self._failure is None:
            self._history.to_withdraw.append(self._name)

    def _compare(self, stage: str) -> None:
        # After an error of the store, the rank that holds it has finished and gone.
        with suppress(torch.distributed.DistError):
            while self._history.to_withdraw:
                self._announce(self._history.to_withdraw.pop(), "left")
            self._announce(self._name, "joined")
            if stage == "waiting":
                self._wait()
            else:
                self._poll(stage)
            if self._failure is not None:
                self._announce(self._name, "failed")

    def _announce(self, name: str, status: str) -> None:
        self._write(self._rank, name, status)
        self._history.joined.discard(name)
        (self._history.joined if status == "joined" else self._history.left).add(name)

    def _wait(self) -> None:
        start = time.monotonic()
        while not self._poll("waiting"):
            waited = time.monotonic() - start
            patience = PATIENCE_WITH_RANK_0_SECONDS if self._peer == 0 and not self._stranger else PATIENCE_SECONDS
            if waited < patience:
                time.sleep(min(0.001 + waited / 4, _LONGEST_PAUSE_SECONDS))
            elif self._stranger:
                return self._refuse(self._stranger)
            else:
                self._failure = (
                    f"rank {self._rank} ran an epoch of this loader alone, and so saw only its share of the rows: rank "
                    f"{self._peer} has not joined in {patience:g} s. {_ALONE}. If the other ranks are only late, call "
                    "torch.distributed.barrier() before the loop"
                )
                return

    def _poll(self, stage: str) -> bool:
        """Whether the comparison has a result."""
        self._reports += 1
        report = {"name": self._name, "order": self._order, "token": self._token, "stage": stage}
        self._write(self._rank, "latest", report | {"number": self._reports})
        # Read first: if the next rank has run this loop and gone on, its key is then sure to be there.
        latest = self._read(self._peer, "latest")
        status = self._read(self._peer, self._name)
        if status == "joined" or (status == "failed" and self._has_met_peer):
            self._has_met_peer = True
            return True
        if refusal := self._read(self._rank, self._token):
            self._fail_for(refusal["rank"], refusal["order"])
            return True
        earlier = self._stranger
        self._stranger = latest if latest and self._is_strange(latest) else None
        if self._stranger and earlier and earlier["token"] == latest["token"]:
            has_moved = earlier["number"] != latest["number"]
            if has_moved and latest["stage"] == stage != "looking":
                self._refuse(latest)
        return self._failure is not None

    def _is_strange(self, report: dict[str, Any]) -> bool:
        if report["name"] in self._history.joined:
            return False
        # A slower rank may yet leave a loop early, as this one did.
        return report["name"] not in self._history.left or report["stage"] == "waiting"

    def _refuse(self, report: dict[str, Any]) -> None:
        self._fail_for(self._peer, report["order"])
        self._write(self._peer, report["token"], {"rank": self._rank, "order": self._order})

    def _fail_for(self, other: int, order: dict[str, str]) -> None:
        differences = [
            f"the {name} is {ours} on rank {self._rank} and {order[name]} on rank {other}"
            for name, ours in self._order.items()
            if order.get(name, ours) != ours
        ]
        self._failure = (
            f"the ranks' loaders differ, so rows are lost and repeated: {'; '.join(differences)}. Every rank must make "
            f"the loader alike, load the same state and run the same loops, none of them alone. {_ALONE}"
        )

    def _write(self, rank: int, key: str, value: Any) -> None:
        self._store.set(f"resview/{rank}/{key}", json.dumps(value))

    def _read(self, rank: int, key: str) -> Any:
        """`None` if the key is not there, for which the store's own `get` would wait."""
        key = f"resview/{rank}/{key}"
        return json.loads(self._store.get(key)) if self._store.check([key]) else None
