"""What a run records: a model under a built-in flow, a script, or a block of the user's code."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from passviz.capture.observer import LiveProgram, Observer
from passviz.capture.tracebacks import failure_text
from passviz.errors import InputError
from passviz.files import write_whole
from passviz.protocol.request import Request
from passviz.trace import Outcome

if TYPE_CHECKING:
    from passviz.capture.injected import InjectedPass
    from passviz.capture.recorder import Recorder


class Target:
    """The code that a run records. This base class is used for the block of `passviz.record`."""

    injected: Sequence[InjectedPass] = ()

    def __init__(self) -> None:
        self.look_for_functions: Callable[[], None] = lambda: None
        self.programs = 0
        self._size: int | None = None
        self._digest = hashlib.sha256()
        self._child_digest: str | None = None  # set if one child process built all the programs
        self._last_program: bytes | LiveProgram | None = None
        # Whether to keep the last program, which a request may want saved.
        self._keeps_program = False

    def attach(self, recorder: Recorder) -> None:
        """Set up the target once the recorder has started."""
        self.look_for_functions = recorder.look_for_functions()
        recorder.observers.append(_Programs(self.add_program))

    def execute(self) -> None:
        raise NotImplementedError("a block is run by its author")

    def write(self, piece: bytes) -> None:
        """Add a piece of a program to the size and the digest. This lets the target act as a
        file."""
        self._size = (self._size or 0) + len(piece)
        self._digest.update(piece)

    def add_program(self, program: bytes | LiveProgram) -> None:
        self.programs += 1
        if isinstance(program, bytes):
            self.write(program)
        else:
            program.write_to(self)
        self._last_program = program if self._keeps_program else None

    def add_programs_of(self, child: Outcome) -> None:
        """Count the programs that a child process has built, of which only the digest is known."""
        if child.program_size is not None:
            self._child_digest = child.program_sha256 if self._size is None else None
            self._size = (self._size or 0) + child.program_size
            self._digest.update(str(child.program_sha256).encode())
            self.programs += child.programs

    def completed(self, outcome: Outcome, request: Request) -> Outcome:
        """Add the programs' size and digest to the outcome, and save the last one if requested."""
        if self._size is None:
            return outcome
        if request.program and (last := self._last_program) is not None:
            try:
                write_whole(Path(request.program), last if isinstance(last, bytes) else last.pte)
            except InputError as error:  # the trace is still worth having
                return replace(outcome, status="failed", message=str(error))
        digest = self._child_digest or self._digest.hexdigest()
        return replace(
            outcome, program_size=self._size, program_sha256=digest, programs=self.programs
        )

    def failure_text(self, error: BaseException) -> str:
        """Return the outcome's message, or an empty string if the exception is a normal exit."""
        if isinstance(error, SystemExit) and not error.code:
            return ""
        return failure_text(error, "program")

    def why_nothing_was_recorded(self, outcome: Outcome) -> str:
        return f"No graph was recorded. {outcome.message}".strip()

    def why_not_forkable(self) -> str:
        """Return what a fork made now would share with this run, or an empty string."""
        return ""

    def files_read(self) -> list[str]:
        """Return the files, besides modules, whose change makes a checkpoint of this run stale."""
        return []


class _Programs(Observer):
    def __init__(self, add: Callable[[LiveProgram], None]) -> None:
        self._add = add

    def program_finished(self, program: LiveProgram) -> None:
        self._add(program)
