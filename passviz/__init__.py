"""passviz: a debugger for torch.fx and ExecuTorch graph passes.

`record`, `load`, `assert_clean`, `InputError` and the data classes of `passviz.trace` are the
public API. Importing this package imports nothing else, so the command line starts at once.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from passviz.errors import InputError

if TYPE_CHECKING:
    from contextlib import AbstractContextManager
    from os import PathLike

    from passviz.trace import Trace
    from passviz.worker.in_process import BlockRecording

__all__ = ["InputError", "assert_clean", "load", "record"]


def record(
    path: str | PathLike[str] | None = None,
    *,
    switches: str = "",
    switch_file: str | PathLike[str] | None = None,
    check: bool = False,
    numerics: bool = False,
) -> AbstractContextManager[BlockRecording]:
    """Record every lowering and fx pass that runs inside the `with` block.

    What it gives has the `trace`, which is also kept in `path`, if there is one. `switches` reads
    like `--switch` ("A:off;B:on") and outranks `switch_file`. `check` checks each step's graph, and
    `numerics` its values too. An exception in the block is recorded and raised again. Every patch
    is gone when the block ends.

    Raises InputError if the switches are bad, `path` cannot be written, or another recording is
    under way.
    """
    from passviz.worker.in_process import block_request, recording_block

    return recording_block(path, block_request(switches, switch_file, check, numerics))


def assert_clean(trace: Trace) -> None:
    """Raise AssertionError, naming the pass, node and line, if `passviz check` finds an error.

    A trace that was never checked, or was cut short, fails too.
    """
    __tracebackhide__ = True
    from passviz.tools.check.assertion import why_not_clean

    if reason := why_not_clean(trace):
        raise AssertionError(reason)


def load(path: str | PathLike[str]) -> Trace:
    """Open a trace, without torch and without running any code. Raises InputError if it is none."""
    from passviz.trace import load

    return load(path)
