"""Chooses the fixes to offer: the few that no other one beats on every count."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from passviz.tools.accuracy.result import TriedFix

_MOST_OFFERED = 3
# Smaller differences than these are ties: decibels, and then fractions of a size and of a time.
_SAME_GAIN, _SAME_SIZE, _SAME_TIME = 0.5, 0.01, 0.1


def chosen(fixes: Sequence[TriedFix]) -> list[TriedFix]:
    """Return the fixes with a rejection on those not to offer. The offered ones come first, from
    the cheapest up, or in the order given if they have no prices."""
    open_fixes = [each for each in fixes if each.rejection is None]
    offered: list[TriedFix] = []
    for fix in sorted(open_fixes, key=_file_bytes):
        if not any(_is_as_good(other, fix) for other in offered):
            offered = [*(other for other in offered if not _is_as_good(fix, other)), fix]
    unbeaten = list(offered)
    best = max(offered, key=lambda each: each.gain, default=None)
    while len(offered) > _MOST_OFFERED:  # drop the one that adds the least to a cheaper one
        later = [(i, fix) for i, fix in enumerate(offered) if i and fix is not best]
        del offered[min((fix.gain - max(e.gain for e in offered[:i]), i) for i, fix in later)[1]]
    rest = (
        replace(each, rejection=each.rejection or ("surplus" if each in unbeaten else "beaten"))
        for each in fixes
        if each not in offered
    )
    return [*offered, *rest]


def _file_bytes(fix: TriedFix) -> int:
    return fix.price.file_bytes if fix.price else 0


def _is_as_good(fix: TriedFix, other: TriedFix) -> bool:
    ours, theirs = fix.price, other.price
    if not (ours and theirs) or fix.gain < other.gain - _SAME_GAIN:
        return False
    a, b = ours.slowdown, theirs.slowdown
    return (
        ours.file_bytes <= theirs.file_bytes * (1 + _SAME_SIZE)
        and ours.memory_bytes <= theirs.memory_bytes * (1 + _SAME_SIZE)
        and sum(ours.cpu_ops.values()) <= sum(theirs.cpu_ops.values())
        and not (a and b and a.ratio > b.ratio * (1 + _SAME_TIME) and a.low > b.high)
    )
