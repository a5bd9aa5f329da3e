"""Prepares seeds: makes them small, and verifies that the target still rewrites them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from passviz.tools.fuzz.jobs import Branch, Symptom, Tally
from passviz.tools.fuzz.live.edits import Edit, Mutation, mutated, resizing
from passviz.tools.fuzz.live.forks import Died, cpu_seconds, in_fork
from passviz.tools.fuzz.live.real_flow import RealFlow
from passviz.tools.fuzz.live.screen import STALE, Outcome, Screen
from passviz.tools.fuzz.live.sketch import Invalid, Layer, Leaf, Sketch, unchecked_operands

MOST_LOST = 4  # how many more places may give no seed than give one

_MOST_SEEDS = 8  # of one target, since each costs lowerings
_HANG_FACTOR = 25
_LARGE = 16
_SMALL_SIZES = (6, 8, 10, 12, 14, 16, 18, 20)
_SETUP_SECONDS = 60.0


class ReadySeed(NamedTuple):
    """A seed that the target rewrites in the real flow."""

    sketch: Sketch
    is_fast: bool  # the target also does so alone, with the same result
    symptom: Symptom | None  # set if the seed itself is faulty
    taken: frozenset[Branch]
    unchecked: set[tuple[str, int, int]]  # as `unchecked_operands` gives them
    crash: str  # what the real flow raises on it, if anything
    is_bare: bool = False  # it has its fault only because it lacks its context

    def check_plausible(self, variant: Sketch, values: dict[str, Any]) -> None:
        """Raise Invalid for a variant that runs, but that is no model which anybody could have."""
        if not unchecked_operands(variant, values) <= self.unchecked:
            raise Invalid("a private op gets an operand that it may not check")
        if self.sketch.has_input and not variant.has_input:
            raise Invalid("it has no input")


def runnable(seed: Sequence[Sketch]) -> Iterator[Sketch]:
    """Yield the versions of a seed that run, with smaller sizes, and positive inputs if needed."""
    for sketch in seed:
        inputs = [name for name, leaf in sketch.each(Leaf) if leaf.bounds == Leaf(()).bounds]
        positive = Mutation("", "", [Edit(name, "bounds", (0.5, 2.0)) for name in inputs])
        smaller = Mutation("", "", resizing(sketch, _smaller_sizes(sketch)))
        is_large = any(max(leaf.shape, default=0) > _LARGE for _, leaf in sketch.each(Leaf))
        for start in ([smaller], []) if is_large else ([],):
            for ending in ([], [positive]):
                with suppress(Invalid):
                    (each := mutated(sketch, [*start, *ending])).run()
                    yield each
                    break


def ready_seeds(
    places: Sequence[Sequence[Sketch]],
    target: str,
    screen: Screen,
    flow: RealFlow,
    stem: Path,
    tally: Tally,
    has_failed: bool,  # a target raised an exception in the source itself
) -> list[ReadySeed]:
    """Return the seeds of the first places that the target still rewrites, and count them."""
    kept: list[ReadySeed] = []
    for place in places:
        if tally.seeds == _MOST_SEEDS or tally.lost_seeds >= MOST_LOST + tally.seeds:
            break
        # The match alone gives the plainest faults, and its context those that need more.
        parts = (_ready(part, target, screen, flow, stem) for part in (place[:1], place[1:]))
        found = [each for each in parts if each]
        if [bool(each.symptom) for each in found] == [True, False]:
            found[0] = found[0]._replace(is_bare=True)
        if found and found[-1].crash and not has_failed:
            # The source got through, so this is likelier a gap in how its calls are repeated.
            tally.notes["unrepeatable"], found = found[-1].crash, []
        kept += [each for each in found if each.is_fast or each.is_bare or each is found[-1]]
        tally.seeds += bool(found)
        tally.lost_seeds += not found
        tally.slow_seeds += bool(found) and not any(each.is_fast for each in found)
    fast = [seed for seed in kept if seed.is_fast and not seed.is_bare]
    tally.taken = {branch for seed in fast for branch in seed.taken}
    for seed in fast[:1]:
        # The first run fills torch's caches and compiles the probes, which each fork would repeat.
        with screen.probe.watching():
            screen.outcome(seed.sketch)
            start = cpu_seconds()
            screen.outcome(seed.sketch)
            screen.seconds = max(1.0, _HANG_FACTOR * (cpu_seconds() - start))
    return kept


def _ready(
    seed: Sequence[Sketch], target: str, screen: Screen, flow: RealFlow, stem: Path
) -> ReadySeed | None:
    """Return the smallest version of a seed that the target rewrites, if there is any."""

    def screened(sketch: Sketch) -> tuple[Sketch, Outcome]:
        with screen.probe.watching(), suppress(Invalid):
            return _simplified(sketch, screen)
        return sketch, Outcome()

    versions: list[tuple[Sketch, Sketch, Outcome]] = []
    for sketch in runnable(seed):
        with suppress(Died):
            simple, outcome = in_fork(partial(screened, sketch), _SETUP_SECONDS)
            versions.append((sketch, simple, outcome))
            if outcome.is_rewritten:
                versions.insert(0, versions.pop())
                break
    for whole, simple, outcome in versions[:1] + versions[1:][-1:]:
        for sketch in dict.fromkeys((simple, whole)):
            verdict = flow.verdict(sketch, target, screen.subject, stem)
            if verdict.is_rewritten:
                if outcome.symptom == STALE and not verdict.symptom:
                    screen.checks_meta, outcome = False, outcome._replace(symptom=None)
                is_judged = outcome.is_rewritten and outcome.is_compared
                is_fast = is_judged and bool(outcome.symptom) <= bool(verdict.symptom)
                symptom = verdict.symptom and (outcome.symptom or verdict.symptom)
                unchecked = unchecked_operands(sketch, sketch.run())
                has_crashed = verdict.symptom is not None and verdict.symptom.kind == "crash"
                crash = verdict.summary if has_crashed else ""
                return ReadySeed(sketch, is_fast, symptom, outcome.taken, unchecked, crash)
    return None


def _simplified(sketch: Sketch, screen: Screen) -> tuple[Sketch, Outcome]:
    """Give generic values to weights that are all zero or one, which would hide most mistakes."""
    outcome = screen.outcome(sketch)
    if not outcome.is_rewritten:
        return sketch, outcome
    for name, leaf in list(sketch.each(Leaf)):
        if leaf.bounds in ((0, 0), (1, 1)) and leaf.shape and leaf.dtype.is_floating_point:
            generic = replace(
                sketch, items={**sketch.items, name: replace(leaf, bounds=(0.5, 2.0))}
            )
            with suppress(Invalid):
                sketch = generic if screen.outcome(generic) == outcome else sketch
    return sketch, outcome


def _smaller_sizes(sketch: Sketch) -> dict[int, int]:
    sizes = {size for _, leaf in sketch.each(Leaf) for size in leaf.shape}
    settings = (value for _, layer in sketch.each(Layer) for value in layer.settings.values())
    sizes |= {value for value in settings if type(value) is int}
    free = (size for size in _SMALL_SIZES if size not in sizes)
    return dict(zip(sorted(size for size in sizes if size > _LARGE), free, strict=False))
