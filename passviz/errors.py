"""The error that users see without a traceback, and the two ways in which a run ends early."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """Bad usage or input. The message names the cause and the next thing to try."""


class SdkMissing(Exception):
    """The flow has gone as far as it can without a vendor's SDK. The message says what to get."""


class RunStopped(BaseException):
    """Unwinds the pass that is running when a worker ends its run early.

    The worker leaves as that pass ends, so the program around it never gets to catch this.
    """


def nearest(word: str, known: Iterable[str]) -> list[str]:
    """The known names that a mistyped or shortened one most likely meant."""
    by_folded = {name.casefold(): name for name in known}
    folded = word.casefold()
    close = get_close_matches(folded, by_folded, n=3)
    containing = [name for name in by_folded if folded in name]
    return [by_folded[name] for name in dict.fromkeys(close + containing)][:3]


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing where no name is near."""
    names = nearest(word, known)
    return f" Did you mean {', '.join(names)}?" if names else ""
