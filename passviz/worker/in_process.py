"""Records the program that it is part of: `passviz.record`, and the process of `passviz run`."""

from __future__ import annotations

import atexit
import os
import signal
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec

from passviz import signals
from passviz.capture.tracebacks import format_without_us
from passviz.errors import InputError
from passviz.files import write_whole
from passviz.outputs import TRACE, ForeignFile, check_output
from passviz.protocol.messages import encoded
from passviz.protocol.request import Numerics, Request
from passviz.protocol.switch_names import check_switch_names
from passviz.scratch import scratch_folder
from passviz.switches import parse_option, read_switch_file
from passviz.trace import Recipe, Trace, load
from passviz.trace.coverage import Coverage
from passviz.trace.saving import shareable
from passviz.worker.run import Run
from passviz.worker.script_target import ScriptTarget
from passviz.worker.target import Target
from passviz.worker.tuning import with_stack_room

PathLike = str | os.PathLike[str]

_RECORDS_ITSELF = "A child process called passviz.record, so its lowering is in that trace instead."


class BlockRecording:
    """The object that `with passviz.record() as recording` binds."""

    def __init__(self, path: PathLike | None) -> None:
        self._scratch = scratch_folder()
        self._live = Path(self._scratch.name, "block.passviz")
        self.path = self._live if path is None else Path(path).absolute()
        self._trace: Trace | None = None
        self._ended = False

    @property
    def trace(self) -> Trace:
        """The trace. Inside the block it has the steps so far, and lacks most findings."""
        if self._trace:
            return self._trace
        trace = load(self._live)
        self._trace = trace if self._ended else None
        return trace

    def _save(self) -> None:
        """Write the trace to its path. A full disk gives a warning, and not an exception."""
        live = self._live.read_bytes() if self._live.exists() else b""
        if b"\n" not in live:  # not even the header was written
            return
        content = shareable(live)
        with suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True)  # the block may have removed it
        try:
            write_whole(self.path, content)
        except InputError as error:
            warnings.warn(f"passviz: {error}", stacklevel=1)
            # As much as fits is still a trace, but it must not replace an earlier one.
            with suppress(OSError), self.path.open("xb") as file:
                file.write(content)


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
    if Run.active and Run.active.is_child:  # The program's own recording comes first.
        from passviz.worker.children.child import ChildRecording

        Run.active.writer.coverage(Coverage("recording", "skipped", _RECORDS_ITSELF))
        ChildRecording.end_current()
    if Run.active:
        raise InputError("A recording is already under way in this process. End it first.")
    recording, pid = BlockRecording(path), os.getpid()
    try:
        check_output(recording.path, TRACE)
    except ForeignFile:
        raise InputError(
            f"{path} already exists and is not {TRACE.name}. Choose another name."
        ) from None
    try:
        with _recording(recording._live, request, Target()):
            yield recording
    finally:
        recording._ended = True
        if path is not None and os.getpid() == pid:  # A forked child leaves that to its parent.
            recording._save()
    if (typed := request.recipe.option_switches) and os.getpid() == pid:
        check_switch_names(recording.trace, typed)


def main() -> None:
    """Run the script of `passviz run`, given the trace's descriptor and the request."""
    descriptor, request = int(sys.argv[1]), msgspec.json.decode(sys.argv[2], type=Request)
    os.set_inheritable(descriptor, False)
    _treat_termination_as_interrupt()
    target, exits = ScriptTarget(request.recipe), ExitStack()
    exits.enter_context(_recording(descriptor, request, target))
    raised: BaseException | None = None
    # This handler is registered first, so it runs after the program's own handlers and threads.
    atexit.register(lambda: exits.__exit__(type(raised) if raised else None, raised, None))
    try:
        with_stack_room(target.execute)
    except BaseException as error:
        raised = error
        if sys.excepthook is sys.__excepthook__:
            sys.excepthook = lambda kind, raised, _: sys.stderr.write(format_without_us(raised))
        if isinstance(error, signals.Interrupted):
            sys.exit(signals.exit_code(error.number))
        raise


def _treat_termination_as_interrupt() -> None:
    """Have SIGTERM end the trace properly, unless the script sets a handler of its own."""
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, signals.interrupt)

    def reset_in_child() -> None:
        if signal.getsignal(signal.SIGTERM) is signals.interrupt:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    os.register_at_fork(after_in_child=reset_in_child)


@contextmanager
def _recording(path: Path | int, request: Request, target: Target) -> Iterator[None]:
    try:
        file = open(path, "wb")  # noqa: SIM115 (closing it must not raise on a full disk)
        run = Run(request, file, target)
    except OSError as error:
        raise InputError(
            f"Cannot write the trace in {tempfile.gettempdir()}: {error.strerror}."
        ) from error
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
