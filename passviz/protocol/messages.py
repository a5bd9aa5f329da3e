"""The messages between the viewing side and a worker, which are JSON lines on a socket.

The viewer sends one `Job`, and the worker answers with reports. Closing the socket ends the run.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Raw, Struct, json

from passviz.errors import InputError
from passviz.protocol.request import Request
from passviz.trace import Recipe

# How far a checkpoint has got: it has imported torch, also ExecuTorch, also its request's backend,
# or it is in the middle of a lowering.
Holds = Literal["torch", "executorch", "backend", "lowering"]
Asked = tuple[str, int, bool]  # the arguments of `Switches.decide`


def stamp_of(path: str) -> int:
    """Return a number that changes whenever the file is written, replaced or removed."""
    try:
        return os.stat(path).st_ctime_ns
    except OSError:
        return -1


class Parking(Struct, frozen=True):
    """Tells a run where to register its checkpoints, and how much memory they may use."""

    folder: str
    lifeline: int  # an inherited socket; every checkpoint exits once it closes
    budget: int  # bytes, for all of them together

    @property
    def account(self) -> Path:
        """The file in which the viewer keeps its latest `MemoryAccount`."""
        return Path(self.folder, "account")

    def memory_parked(self) -> int:
        """Return the viewer's last measurement, plus the most that newer checkpoints can have
        added.
        """
        account, added = MemoryAccount(), 0
        with suppress(FileNotFoundError):
            account = json.decode(self.account.read_bytes(), type=MemoryAccount)
        for path in Path(self.folder).glob("*.json"):
            if int(path.stem) not in account.pids:
                with suppress(FileNotFoundError):
                    added += json.decode(path.read_bytes(), type=Checkpoint).size
        return account.size + added


class MemoryAccount(Struct, frozen=True):
    """The memory that some checkpoints held together when they were last measured."""

    pids: frozenset[int] = frozenset()
    size: int = 0


class Job(Struct, frozen=True):
    """A request, with the folders in which a worker carries it out."""

    request: Request
    folder: str  # a scratch folder, which the worker deletes if the viewer is killed
    directory: str  # the viewer's current folder
    parking: Parking | None = None

    @property
    def trace(self) -> Path:
        return Path(self.folder, "trace.passviz")

    @property
    def program(self) -> Path:
        """The file in which the worker leaves the .pte, if the request asks for it."""
        return Path(self.folder, "program.pte")

    @property
    def log(self) -> Path:
        """The file that receives everything the lowering prints."""
        return Path(self.folder, "output.txt")


class Report(Struct, frozen=True, tag=True):
    """The base class of the messages that a worker sends to the viewer."""


class Forked(Report, frozen=True):
    """A checkpoint has taken the job. The run leads a process group with this id."""

    pid: int


class Exited(Report, frozen=True):
    """A forked run has ended. The code is negative if a signal ended it."""

    code: int


class BadInput(Report, frozen=True):
    """The user's input kept the lowering from running. The message says how to fix it."""

    message: str


class Broke(Report, frozen=True):
    """The worker is about to exit with its trace unfinished. The message says why."""

    message: str


AnyReport = Forked | Exited | BadInput | Broke


class Checkpoint(Struct, frozen=True):
    """A paused fork of a worker, registered as PID.json beside the PID.sock that it listens on.

    It exits when a connection closes without sending a job.
    """

    pid: int
    request: Request
    holds: Holds
    asked: list[Asked]  # every switch that the lowering has looked up so far
    work: float  # the CPU seconds that it saves
    since: float  # the `work` of the checkpoint before it
    size: int  # the bytes that it adds to what the others hold, at most
    files: Raw  # {path: stamp} for what it has loaded; long, so decoded only when needed


def encoded(message: Job | Request | Recipe) -> bytes:
    """Return a message as JSON. Raises InputError for a path or an argument that is not UTF-8."""
    try:
        return json.encode(message)
    except UnicodeEncodeError as error:
        name = os.fsencode(error.object).decode(errors="backslashreplace")
        raise InputError(
            f"{name} is not UTF-8, as every name in a trace must be. Rename it, or copy it to a "
            "path that is."
        ) from error
