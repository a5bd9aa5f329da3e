"""Binary searches in which a trial may fail in another way, and so tell nothing."""

from __future__ import annotations

from collections.abc import Callable

from passviz.tools.check import TrialVerdict

Names = tuple[str, ...]


def first_guilty(
    passes: Names, without: Callable[[Names], TrialVerdict], later: Names = ()
) -> tuple[str, Names] | None:
    """The first pass with which the fault is there, and the passes without which it was gone.

    The fault is known to be there without `later`. `without` should remember its answers.
    """
    if len(passes) < 2:
        off = (*passes, *later)
        return (passes[0], off) if passes and without(off) == "gone" else None
    first, second = passes[: len(passes) // 2], passes[len(passes) // 2 :]
    verdict = without((*second, *later))
    if verdict == "kept":
        return first_guilty(first, without, (*second, *later))
    found = first_guilty(second, without, later)
    # The second half holds a pass that the lowering needs, so it stays on.
    return found or (first_guilty(first, without, later) if verdict == "other" else None)


def first_harmful(count: int, with_first: Callable[[int], TrialVerdict]) -> int | None:
    """The index of the item that brings the fault, which is there with all `count` of them.

    None where a trial tells nothing, or the fault is there with none of them.
    """
    gone, kept = -1, count
    while kept - gone > 1:
        middle = (gone + kept + 1) // 2
        verdict = with_first(middle)
        if verdict == "other":
            return None
        gone, kept = (middle, kept) if verdict == "gone" else (gone, middle)
    return gone if gone >= 0 else None
