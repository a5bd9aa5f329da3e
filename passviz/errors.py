"""The error that users see without a traceback, and the exceptions that end a run early."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """The usage or the input is bad. The message names the cause and what to try next."""


class SdkMissing(Exception):
    """The flow has gone as far as it can without a vendor's SDK. The message says what to get."""


class RunStopped(BaseException):
    """Unwinds the running pass when a worker ends its run early.

    The worker exits as soon as that pass ends, so the script around it cannot catch this.
    """


def nearest(word: str, known: Iterable[str]) -> list[str]:
    """Return the known names that a mistyped or shortened name most likely means."""
    by_folded = {name.casefold(): name for name in known}
    folded = word.casefold()
    close = get_close_matches(folded, by_folded, n=3)
    containing = [name for name in by_folded if folded in name]
    return [by_folded[name] for name in dict.fromkeys(close + containing)][:3]


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a sentence to append to an error, or an empty string if no name is close."""
    names = nearest(word, known)
    return f" Did you mean {', '.join(names)}?" if names else ""
