"""passviz: a debugger for torch.fx and ExecuTorch graph passes.

`record`, `load`, `InputError` and the data classes of `passviz.trace` are the public API.
Importing this package imports nothing else, so the command line starts at once.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from passviz.errors import InputError

if TYPE_CHECKING:
    from contextlib import AbstractContextManager
    from os import PathLike

    from passviz.trace import Trace

__all__ = ["InputError", "load", "record"]


def record(
    path: str | PathLike[str],
    *,
    switches: str = "",
    switch_file: str | PathLike[str] | None = None,
) -> AbstractContextManager[None]:
    """Record every lowering and fx pass that runs inside the `with` block, to the trace `path`.

    `switches` reads like `--switch` ("A:off;B:on") and outranks `switch_file`. An exception in the
    block is recorded and raised again. Every patch is gone when the block ends.

    Raises InputError if the switches are bad, `path` cannot be written, or another recording is
    under way.
    """
    from passviz.worker.in_process import recipe_with, recording

    return recording(path, recipe_with(switches, switch_file))


def load(path: str | PathLike[str]) -> Trace:
    """Open a trace, without torch and without running any code. Raises InputError if it is none."""
    from passviz.trace import load

    return load(path)
