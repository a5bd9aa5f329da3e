"""Which loops were fixpoints, by their source and by what they did, and how each ended."""

from __future__ import annotations

from passviz.capture.inside.events import Loop, changes_in, is_eventful
from passviz.trace.step import LoopEnd


def is_fixpoint(loop: Loop) -> bool:
    site = loop.site
    if not site.repeats:
        return False
    worked = any(is_eventful(turn.events) for turn in loop.turns)
    if site.takes is not None:
        return worked and not loop.grew_idle
    searches = sum(turn.searched for turn in loop.turns)
    if worked:
        return searches > 0 or site.retries
    # It changed nothing, and still did not end by itself.
    return searches > 1 and site.blind and (loop.aborted or (site.limited and loop.exhausted))


def ending_of(loop: Loop) -> LoopEnd | None:
    site = loop.site
    if loop.aborted:
        return "stopped"
    # A closing retrace may refresh shapes in a turn that found nothing.
    idle = not any(c.edits and c.kind != "between" for c in changes_in(loop.turns[-1]))
    if not loop.exhausted or (site.counts and idle) or (site.takes is not None and not site.counts):
        return "converged"
    return "limit" if site.limited else "converged" if idle else None
