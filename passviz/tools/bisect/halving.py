"""Binary searches in which a trial may fail in another way, and so prove nothing."""

from __future__ import annotations

from collections.abc import Callable

from passviz.tools.check import TrialVerdict

Names = tuple[str, ...]


def first_faulty_pass(
    passes: Names, without: Callable[[Names], TrialVerdict], later: Names = ()
) -> tuple[str, Names] | None:
    """Return the first pass that causes the fault, and the passes without which it was gone.

    `later` are passes that are already known not to matter, and stay off. `without` runs a trial
    with the given passes off, and should cache its results.
    """
    if len(passes) < 2:
        off = (*passes, *later)
        return (passes[0], off) if passes and without(off) == "gone" else None
    first, second = passes[: len(passes) // 2], passes[len(passes) // 2 :]
    verdict = without((*second, *later))
    if verdict == "kept":
        return first_faulty_pass(first, without, (*second, *later))
    found = first_faulty_pass(second, without, later)
    # The second half holds a pass that the lowering needs, so it stays on.
    return found or (first_faulty_pass(first, without, later) if verdict == "other" else None)


def first_faulty_index(count: int, with_first: Callable[[int], TrialVerdict]) -> int | None:
    """Return the index of the item that causes a fault which shows with all `count` items.

    `with_first(n)` runs a trial with only the first n items. The result is None if a trial proves
    nothing, or if the fault shows with no items at all.
    """
    gone, kept = -1, count
    while kept - gone > 1:
        middle = (gone + kept + 1) // 2
        verdict = with_first(middle)
        if verdict == "other":
            return None
        gone, kept = (middle, kept) if verdict == "gone" else (gone, middle)
    return gone if gone >= 0 else None
