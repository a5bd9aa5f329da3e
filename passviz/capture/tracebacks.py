"""Finds the real cause of an exception, and formats tracebacks without passviz's frames.

It does not import torch, which a recorded program may not have loaded.
"""

from __future__ import annotations

import os
import traceback
from collections.abc import Iterator

from passviz.trace.writer import encodable

_PASSVIZ = os.path.dirname(os.path.dirname(__file__)) + os.sep


def causes(error: BaseException) -> Iterator[BaseException]:
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        yield link
        link = link.__cause__ or link.__context__


def real_cause(error: BaseException) -> BaseException:
    """Return the exception that a pass raised, which pass managers and Dynamo wrap in their own."""
    while True:
        inner = error.__cause__ if type(error) is Exception else None
        inner = inner or vars(error).get("inner_exception")
        if not isinstance(inner, BaseException):
            return error
        error = inner


def message_of(error: BaseException) -> str:
    """Return an exception's message without the node and advice that fx's interpreter appends."""
    return encodable(f"\n\n{error}".partition("\n\nWhile executing ")[0].removeprefix("\n\n"))


def failure_text(raised: BaseException, who: str) -> str:
    """Return the message for a trace's outcome. `who` is "lowering", "compile" or "program"."""
    cause = real_cause(raised)
    if isinstance(cause, SystemExit):
        code = cause.code  # pytest's is an enum
        return f"The {who} called sys.exit({int(code) if isinstance(code, int) else code!r})."
    return f"{type(cause).__name__}: {cause}".removesuffix(": ")


def is_ours(path: str) -> bool:
    return path.startswith(_PASSVIZ) and not path.startswith(_PASSVIZ + "samples")


def format_without_us(error: BaseException) -> str:
    summary = traceback.TracebackException.from_exception(error)
    if summary.stack and summary.stack[0].filename == "<string>":  # how `passviz run` starts
        del summary.stack[0]
    pending = [summary]
    while pending:
        link = pending.pop()
        link.stack[:] = [frame for frame in link.stack if not is_ours(frame.filename)]
        pending += [inner for inner in (link.__cause__, link.__context__) if inner]
    return encodable("".join(summary.format()))
