"""Tells passviz's frames from the program's, which are all that a user should see."""

import os
import traceback

from passviz.capture.patches import TRAMPOLINE_FILE

_PASSVIZ = os.path.dirname(os.path.dirname(__file__)) + os.sep


def is_ours(path: str) -> bool:
    return path == TRAMPOLINE_FILE or (
        path.startswith(_PASSVIZ) and not path.startswith(_PASSVIZ + "samples")
    )


def format_without_us(error: BaseException) -> str:
    summary = traceback.TracebackException.from_exception(error)
    if summary.stack and summary.stack[0].filename == "<string>":  # how `passviz run` starts
        del summary.stack[0]
    pending = [summary]
    while pending:
        link = pending.pop()
        link.stack[:] = [frame for frame in link.stack if not is_ours(frame.filename)]
        pending += [inner for inner in (link.__cause__, link.__context__) if inner]
    return "".join(summary.format())
