"""Finds what was really raised. It needs no torch, which a recorded program may not have loaded."""

from __future__ import annotations

from collections.abc import Iterator


def causes(error: BaseException) -> Iterator[BaseException]:
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        yield link
        link = link.__cause__ or link.__context__


def real_cause(error: BaseException) -> BaseException:
    """Pass managers wrap whatever a pass raises in a bare Exception."""
    while type(error) is Exception and error.__cause__ is not None:
        error = error.__cause__
    return error


def message_of(error: BaseException) -> str:
    """Without the node and the long advertisement that fx's interpreter appends."""
    return f"\n\n{error}".partition("\n\nWhile executing ")[0].removeprefix("\n\n")


def failure_text(raised: BaseException, who: str) -> str:
    """The message of a trace's outcome. `who` is the lowering, or the program."""
    cause = real_cause(raised)
    if isinstance(cause, SystemExit):
        return f"The {who} called sys.exit({cause.code!r})."
    return f"{type(cause).__name__}: {cause}".removesuffix(": ")
