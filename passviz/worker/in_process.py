"""Records the program that it is part of: `passviz.record`, and the process of `passviz run`."""

from __future__ import annotations

import atexit
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec

from passviz.capture.tracebacks import format_without_us
from passviz.errors import InputError
from passviz.protocol.messages import encoded
from passviz.protocol.request import Numerics, Request
from passviz.switches import parse_option, read_switch_file
from passviz.trace import Recipe, Trace, load
from passviz.worker.run import Run
from passviz.worker.script_target import ScriptTarget
from passviz.worker.target import Target
from passviz.worker.tuning import with_stack_room

PathLike = str | os.PathLike[str]


class BlockRecording:
    """What `with passviz.record() as recording` gives."""

    def __init__(self, path: PathLike | None) -> None:
        if path is None:
            self._scratch = tempfile.mkdtemp(prefix="passviz-")
            weakref.finalize(self, shutil.rmtree, self._scratch, ignore_errors=True)
        self.path = Path(self._scratch, "block.passviz") if path is None else Path(path).absolute()
        self._trace: Trace | None = None
        self._ended = False

    @property
    def trace(self) -> Trace:
        """The trace. Inside the block it has the steps so far, and lacks most findings."""
        if self._trace:
            return self._trace
        trace = load(self.path)
        self._trace = trace if self._ended else None
        return trace


def block_request(
    switches: str, switch_file: PathLike | None, check: bool, numerics: bool
) -> Request:
    file = Path(switch_file).absolute() if switch_file else None
    recipe = Recipe(
        backend="",
        switch_file=str(file) if file else None,
        file_switches=read_switch_file(file).entries if file else {},
        option_switches=parse_option([switches]),
    )
    encoded(recipe)
    return Request(recipe, check=check or numerics, numerics=Numerics() if numerics else None)


@contextmanager
def recording_block(path: PathLike | None, request: Request) -> Iterator[BlockRecording]:
    recording = BlockRecording(path)
    try:
        with _recording(recording.path, request, Target()):
            yield recording
    finally:
        recording._ended = True


def main() -> None:
    """The process of `passviz run`. Its arguments are the trace's path and the request."""
    request = msgspec.json.decode(sys.argv[2], type=Request)
    target, exits = ScriptTarget(request.recipe), ExitStack()
    exits.enter_context(_recording(sys.argv[1], request, target))
    raised: BaseException | None = None
    # Registered first, so it runs after the program's own handlers and threads.
    atexit.register(lambda: exits.__exit__(type(raised) if raised else None, raised, None))
    try:
        with_stack_room(target.execute)
    except BaseException as error:
        raised = error
        if sys.excepthook is sys.__excepthook__:
            sys.excepthook = lambda kind, raised, _: sys.stderr.write(format_without_us(raised))
        raise


@contextmanager
def _recording(path: PathLike, request: Request, target: Target) -> Iterator[None]:
    if Run.active:
        raise InputError("A recording is already under way in this process. End it first.")
    try:
        file = open(path, "wb")  # noqa: SIM115 (closing it must not raise on a full disk)
        run = Run(request, file, target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    try:
        run.begin()
        yield
    except BaseException as error:
        run.end(error)
        raise
    else:
        run.end(None)
    finally:
        with suppress(OSError):
            file.close()
