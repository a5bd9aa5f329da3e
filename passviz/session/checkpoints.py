"""Manages a session's checkpoints: finds those that fit a request, and limits their memory."""

from __future__ import annotations

import os
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from passviz.errors import InputError
from passviz.files import write_whole
from passviz.platforms import anonymous_memory, connect
from passviz.protocol.imports import framework_of
from passviz.protocol.messages import Checkpoint, MemoryAccount, Parking, stamp_of
from passviz.protocol.request import Request, switches_of
from passviz.scratch import scratch_folder

_POLL_SECONDS = 0.25
_TRIM_SECONDS = 2.0
_TRIM_SHARE = 0.02  # of one core, while there is room: measuring walks each checkpoint's pages
_EXIT_SECONDS = 5.0
_ROOM = 0.2  # of the budget is kept free, or a run could never leave a new checkpoint
_MOST = 48  # small ones fit the budget by the hundred


class Checkpoints:
    """The checkpoints of one session, kept within a memory budget."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._folder = scratch_folder()
        self._lifeline, self._their_end = socket.socketpair()
        self.parking = Parking(self._folder.name, self._their_end.fileno(), budget)
        self._parked: dict[Path, Checkpoint] = {}
        self._misses: Counter[Path] = Counter()  # how many requests in a row it did not fit
        self._lock = threading.RLock()
        self._trimming = threading.Lock()  # separate, so that a run never waits for a trim
        self._closed = threading.Event()
        threading.Thread(target=self._keep_trimming, daemon=True).start()

    def addresses_for(self, request: Request) -> Iterator[str]:
        """Yield the sockets of the checkpoints that fit a request, the one that saves most work
        first.
        """
        with self._lock:
            fitting = {path: each for path, each in self.parked().items() if fits(each, request)}
            for path in () if request.is_one_off else self._parked:
                self._misses[path] = 0 if path in fitting else self._misses[path] + 1
            while len(self._parked) > _MOST and (victim := self._least_useful({})):
                self._end(victim)
        stamp = cache(stamp_of)
        for path in sorted(fitting, key=lambda path: fitting[path].work, reverse=True):
            files = msgspec.json.decode(fitting[path].files, type=dict[str, int])
            if all(stamp(file) == then for file, then in files.items()):
                yield str(path.with_suffix(".sock"))
            else:
                self._end(path)

    def parked(self) -> dict[Path, Checkpoint]:
        with self._lock:
            for path in Path(self._folder.name).glob("*.json"):
                if path not in self._parked:
                    self._parked[path] = msgspec.json.decode(path.read_bytes(), type=Checkpoint)
            return dict(self._parked)

    def memory(self) -> int:
        return sum(anonymous_memory(each.pid)[0] for each in self.parked().values())

    def trim(self, room: float = 0.0) -> None:
        """End checkpoints until the rest fit the budget, leaving the fraction `room` of it free."""
        with self._trimming:
            while True:
                parked = self.parked()
                sizes = {path: anonymous_memory(each.pid) for path, each in parked.items()}
                total = sum(share for share, _ in sizes.values())
                limit = self.budget * (1 - room * (len(parked) > 1))
                if total <= limit or not (victim := self._victim(parked, sizes, limit)):
                    break
                # The pages that it shared count toward the others only once it has exited.
                self._end(victim, wait=True)
            account = MemoryAccount(frozenset(each.pid for each in parked.values()), total)
            write_whole(self.parking.account, msgspec.json.encode(account))

    def close(self) -> None:
        """End all checkpoints, and return once they have exited."""
        with self._lock:
            if self._closed.is_set():
                return
            self._closed.set()
        self._their_end.close()
        with self._lifeline, suppress(OSError):
            _hang_up_and_wait(self._lifeline)
        self._folder.cleanup()

    def _victim(
        self, parked: Mapping[Path, Checkpoint], sizes: Mapping[Path, tuple[int, int]], limit: float
    ) -> Path | None:
        """Choose the next checkpoint to end.

        One that would exceed the budget even alone goes first, or all the others would be ended in
        vain.
        """
        shares = {path: share for path, (share, _) in sizes.items()}
        wholes = {path: sizes[path][1] for path, each in parked.items() if each.holds == "lowering"}
        warm = sum(share for path, share in shares.items() if path not in wholes)
        largest = max(wholes, key=wholes.__getitem__, default=None)
        return largest if largest and warm + wholes[largest] > limit else self._least_useful(shares)

    def _least_useful(self, sizes: Mapping[Path, int]) -> Path | None:
        """Return the checkpoint that saves the least work per byte, discounted by recent misses."""
        parked = self.parked()

        def worth(path: Path) -> float:
            saved = parked[path].work - parked[path].since
            return saved / (1 + self._misses[path]) / max(sizes.get(path, 1), 1)

        return min(parked, key=worth, default=None)

    def _end(self, path: Path, *, wait: bool = False) -> None:
        with self._lock:
            path.unlink(missing_ok=True)
            if gone := self._parked.pop(path, None):
                for other, each in self._parked.items():
                    if each.since == gone.work:
                        self._parked[other] = replace(each, since=gone.since)
        address = path.with_suffix(".sock")
        with suppress(OSError), socket.socket(socket.AF_UNIX) as no_job:
            connect(no_job, str(address))
            if wait:
                _hang_up_and_wait(no_job)
        address.unlink(missing_ok=True)

    def _keep_trimming(self) -> None:
        measured: set[Path] = set()
        settled, due = True, time.monotonic() + _TRIM_SECONDS
        while not self._closed.wait(_POLL_SECONDS):
            start = time.thread_time()
            with suppress(OSError, InputError):  # the folder is being deleted
                present = set(self.parked())
                # No run leaves a checkpoint while the budget looks full, so that cannot wait.
                if time.monotonic() < due and not (present - measured and self._is_crowded()):
                    continue
                # A checkpoint's share grows for a while, as its parent run writes to shared pages.
                if present != measured or not settled:
                    self.trim(room=_ROOM)
                settled, measured = present == measured, present
            due = time.monotonic() + max(_TRIM_SECONDS, (time.thread_time() - start) / _TRIM_SHARE)

    def _is_crowded(self) -> bool:
        return self.parking.memory_parked() > self.budget * (1 - _ROOM)


def fits(checkpoint: Checkpoint, request: Request) -> bool:
    """Return whether a fresh run of the request would pass through the checkpoint's state."""
    if checkpoint.holds in ("torch", "executorch"):
        return framework_of(request.recipe) in (checkpoint.holds, "executorch")
    if checkpoint.holds == "backend":
        return (
            not request.recipe.script
            and checkpoint.request.recipe.backend == request.recipe.backend
        )
    if _apart_from_switches(checkpoint.request) != _apart_from_switches(request):
        return False
    old, new = switches_of(checkpoint.request.recipe), switches_of(request.recipe)
    return all(old.decide(*asked) == new.decide(*asked) for asked in checkpoint.asked)


def default_budget() -> int:
    """Return 2 GiB, or a quarter of the machine's memory if that is less."""
    return min(2 << 30, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4)


def _apart_from_switches(request: Request) -> Request:
    recipe = replace(
        request.recipe, switch_file=None, file_switches={}, option_switches={}, versions={}
    )
    return replace(request, recipe=recipe, program=None, timeout=None, method=None, extent=None)


def _hang_up_and_wait(connection: socket.socket) -> None:
    """Close our end, which tells a checkpoint to exit, and wait until it has."""
    connection.shutdown(socket.SHUT_WR)
    connection.settimeout(_EXIT_SECONDS)
    connection.recv(1)
