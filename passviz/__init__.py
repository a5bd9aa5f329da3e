"""passviz: a debugger for torch.fx and ExecuTorch graph passes.

The names in `__all__` and the data classes of `passviz.trace` are the
public API. Importing this package imports nothing else, so the command line starts at once.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from passviz.errors import InputError

if TYPE_CHECKING:
    from contextlib import AbstractContextManager
    from os import PathLike

    from passviz.render.step_summary import StepSummary
    from passviz.trace import Step, Trace
    from passviz.worker.in_process import BlockRecording

__all__ = ["InputError", "apply_switches", "assert_clean", "load", "record", "summarize"]


def record(
    path: str | PathLike[str] | None = None,
    *,
    switches: str = "",
    switch_file: str | PathLike[str] | None = None,
    check: bool = False,
    numerics: bool = False,
) -> AbstractContextManager[BlockRecording]:
    """Record every lowering and fx pass that runs inside the `with` block.

    The `with` statement gives an object whose `trace` is the recording. It is also saved to `path`,
    if one is given. `switches` has the form of `--switch` ("A:off;B:on") and overrides
    `switch_file`. `check` checks the graph after each step, and `numerics` its values too. An
    exception in the block is recorded and raised again. No patch outlives the block.

    Raises InputError if the switches are bad, `path` cannot be written, or another recording is
    under way. It is also raised at the end of the block if a name in `switches` matched no pass.
    """
    from passviz.worker.in_process import block_request, recording_block

    return recording_block(path, block_request(switches, switch_file, check, numerics))


def apply_switches(
    switches: str = "", *, switch_file: str | PathLike[str] | None = None
) -> AbstractContextManager[None]:
    """Turn passes off in the lowerings and compiles inside the `with` block, without recording.

    `switches` has the form of `--switch` ("A:off;B:on") and overrides `switch_file`. No patch
    outlives the block.

    Raises InputError if the switches are bad. It is also raised at the end of the block if a name
    in `switches` matched no pass, or if a pass that is switched off could not be skipped.
    """
    from passviz.apply.block import switched_block

    return switched_block(switches, switch_file)


def assert_clean(trace: Trace, *, allow_unchecked: bool = False) -> None:
    """Raise AssertionError unless the verdict of `passviz check` on the trace is "clean".

    For an error, the message names the pass, the node and the line. An inconclusive verdict, where
    no error was found but something could not be checked, also fails unless `allow_unchecked`.
    """
    __tracebackhide__ = True
    from passviz.tools.check.assertion import why_not_clean

    if reason := why_not_clean(trace, allow_unchecked):
        raise AssertionError(reason)


def summarize(trace: Trace, step: Step | int | str) -> StepSummary:
    """Return a step's op counts, its numbers of iterations and rewrites, and its diff as text.

    `step` is a step, its id, or any text that `--step` takes. Raises InputError if it names none.
    """
    from passviz.render.step_summary import step_summary

    return step_summary(trace, trace.step(step) if isinstance(step, int | str) else step)


def load(path: str | PathLike[str]) -> Trace:
    """Open a trace, without importing torch or running code. Raises InputError for a bad file."""
    from passviz.trace import load

    return load(path)
