"""Searches the neighbourhood of one target's seeds.

No choice here depends on the clock, so the same random seed gives the same variants in the same
order. A longer run only gets further.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from passviz.tools.fuzz.jobs import Cause, Confirmed, Symptom, Tally
from passviz.tools.fuzz.live.edits import Mutation, mutated, reductions
from passviz.tools.fuzz.live.forks import Died, forked, in_fork
from passviz.tools.fuzz.live.labels import op_name
from passviz.tools.fuzz.live.mutations import FAMILIES, Mutator
from passviz.tools.fuzz.live.real_flow import RealFlow, Verdict
from passviz.tools.fuzz.live.screen import Outcome, Screen
from passviz.tools.fuzz.live.seeds import ReadySeed
from passviz.tools.fuzz.live.sketch import Call, Invalid, Sketch

_BATCH = 100  # variants for each fork
_SLOW_BATCH = 2
_DRAWS = 6  # for each variant of a batch, since many draws are invalid or were tried before
_BARE = Mutation("context", "the ops around the match are left out", ())
_REFILL = 5  # variants
_DEEPEST = 4  # mutations in one variant
_TRIES = 2  # how often a kind of suspect is rejected before it is taken for unreachable
_AUDIT_EVERY = 4  # batches


class Variant(NamedTuple):
    """A seed, and the mutations to apply to it."""

    seed: int
    mutations: tuple[Mutation, ...] = ()

    @property
    def key(self) -> str:
        return repr(self)

    def cause(self, target: str, symptom: Symptom) -> Cause:
        return Cause(target, symptom, frozenset(each.topic for each in self.mutations))


class TargetSearch:
    """Keeps the variants worth mutating further, and the suspects that wait for the real flow."""

    def __init__(
        self,
        target: str,
        seeds: Sequence[ReadySeed],
        screen: Screen,
        flow: RealFlow,
        tally: Tally,
        random: Random,
        folder: Path,
    ) -> None:
        self._target, self._seeds, self._screen, self._flow = target, seeds, screen, flow
        self.tally, self._random, self._folder = tally, random, folder
        self.found: list[Confirmed] = []
        self._vocabulary = screen.subject.vocabulary()
        self._seconds = 10 * screen.seconds  # for one piece of work in a fork
        self._corpus: list[Variant] = []
        self._reserve: list[Variant] = []  # healthy ones that took no new way
        self._unaudited: list[Variant] = []
        self._features: set[Any] = {branch for seed in seeds for branch in seed.taken}
        self._tried: set[str] = set()
        self._suspects: dict[Cause, list[tuple[Variant, Symptom]]] = {}
        self._rejected: Counter[Cause] = Counter()
        self._known: list[Cause] = []  # the suspects' causes that have been confirmed
        self._batches, self._stems = count(), count()
        self._began = time.monotonic()
        self.is_exhausted, self.failures = False, 0
        for number, seed in enumerate(seeds):
            if seed.symptom:
                self._suspect(Variant(number, (_BARE,) * seed.is_bare), seed.symptom)

    def step(self, deadline: float, most: int) -> None:
        """Try one batch of at most `most` variants, and give a few of them the real flow."""
        batch, tried, before = next(self._batches), len(self._tried), self.tally.variants
        seeds = [(number, seed) for number, seed in enumerate(self._seeds) if not seed.is_bare]
        fast = [number for number, seed in seeds if seed.is_fast]
        slow = [number for number, seed in seeds if not seed.is_fast]
        self.confirm_some(most_rejections=0)
        if fast:
            self._screen_batch(fast, deadline, min(most, _BATCH))
        if slow and (not fast or batch % _AUDIT_EVERY == 1):
            self._slow_batch(slow, deadline, min(most, _SLOW_BATCH))
        self.is_exhausted = len(self._tried) == tried and not self._reserve
        if self.tally.variants - before < _BATCH:  # the variants at hand have few neighbours left
            self._random.shuffle(self._reserve)
            self._corpus += [self._reserve.pop() for _ in self._reserve[:_REFILL]]
        # A kind of suspect that keeps being rejected is still tried now and then.
        self.confirm_some(_TRIES if batch % _AUDIT_EVERY != 2 else batch)
        if self._unaudited and batch % _AUDIT_EVERY == 0:
            # Some faults show only in later passes, or on the runtime.
            chosen = self._random.randrange(len(self._unaudited))
            self._lower_unscreened(self._unaudited.pop(chosen))

    def confirm_some(self, most_rejections: int) -> None:
        """Lower suspects, of kinds that were rejected at most so often, until one is rejected."""
        while waiting := self._waiting(most_rejections):
            cause = waiting[0]
            if not self._confirm(*self._suspects[cause].pop(0)):
                self._rejected[cause] += 1
                break
            self._known.append(cause)
        self.tally.unconfirmed = len(self._waiting(0))

    def _waiting(self, most_rejections: int) -> list[Cause]:
        """Return the kinds of suspects to try, starting with those least often rejected."""

        def rank(cause: Cause) -> tuple[int, int, int]:
            alike = {e: n for e, n in self._rejected.items() if e.symptom.resembles(cause.symptom)}
            own = sum(number for each, number in alike.items() if each.explains(cause))
            return own, len(cause.topics), sum(alike.values())

        waiting = (cause for cause, variants in self._suspects.items() if variants)
        due = (each for each in waiting if rank(each)[0] <= most_rejections)
        return sorted(filter(self._is_open, due), key=rank)

    def _is_open(self, cause: Cause) -> bool:
        return not any(each.explains(cause) for each in self._known)

    def _screen_batch(self, seeds: list[int], deadline: float, size: int) -> None:
        random, running = Random(self._random.random()), None
        try:
            work = forked(lambda: self._screened(seeds, random, deadline, size), self._seconds)
            for kind, *message in work:
                if kind == "drawn":
                    self._tried.add(message[0])
                elif kind == "running":
                    running = message[0]
                elif kind == "screened":
                    self._count(*message)
                    running = None
                elif kind == "suspect":
                    self._suspect(*message)
                else:
                    self.tally.branches |= message[0]
        except Died as death:
            if running:
                self._count(running, Outcome(True, symptom := death.symptom))
                if self._is_open(running.cause(self._target, symptom)):
                    self._suspect(self._fewest(running, self._shows(symptom)), symptom)

    def _screened(
        self, seeds: list[int], random: Random, deadline: float, size: int
    ) -> Iterator[Any]:
        """Run a batch, and yield what the parent must know. This runs in a fork."""
        screen = self._screen
        with screen.probe.watching():
            for variant, sketch, values in self._draws(seeds, random, deadline, size):
                yield "drawn", variant.key
                if values is None:
                    continue
                yield "running", variant
                try:
                    outcome = screen.outcome(sketch, values)
                except Invalid:
                    yield "running", None
                    continue
                yield "screened", variant, outcome
                if outcome.symptom and self._is_open(variant.cause(self._target, outcome.symptom)):
                    simplest = self._fewest(variant, self._shows(outcome.symptom))
                    yield "suspect", simplest, outcome.symptom
        yield "branches", screen.probe.branches()

    def _draws(
        self, seeds: list[int], random: Random, deadline: float, size: int
    ) -> Iterator[tuple[Variant, Sketch, Any]]:
        """Yield new variants, each with its values, or with None if eager mode rejects it."""
        options: dict[Any, list[Mutation]] = {}
        corpus = [each for each in self._corpus if each.seed in seeds]
        for _ in range(size * _DRAWS):
            if not size or time.monotonic() > deadline:
                return
            base = Variant(random.choice(seeds))
            family = random.randrange(len(FAMILIES))
            # A seed's own neighbours come first, and then those of variants that took a new way.
            for attempt in range(2):
                if corpus and (attempt or random.random() < 0.4):
                    base = random.choice(corpus)
                if (key := (base.key, family)) not in options:
                    options[key] = self._mutations(base, family, random)
                if options[key]:
                    break
            else:
                continue
            variant = Variant(base.seed, (*base.mutations, options[key].pop()))
            try:
                sketch = self._sketch(variant)
                values = sketch.run()
                self._seeds[base.seed].check_plausible(sketch, values)
            except Invalid:
                yield variant, self._seeds[variant.seed].sketch, None
            else:
                size -= 1
                yield variant, sketch, values

    def _mutations(self, base: Variant, family: int, random: Random) -> list[Mutation]:
        sketch, style = self._sketch(base), self._screen.subject.style
        # Nearly every pass that removes an op is wrong if that op's result is then written to.
        # That is of interest only where the pass or its model has to do with in-place ops.
        writes = self._vocabulary.knows_in_place or self._seeds[base.seed].sketch.has_write
        is_functional = style.is_functional or not writes
        mutator = Mutator(sketch, sketch.run(), self._vocabulary, is_functional, not style.is_edge)
        found = list(FAMILIES[family](mutator))
        random.shuffle(found)
        untried = (
            m for m in found if Variant(base.seed, (*base.mutations, m)).key not in self._tried
        )
        return list(islice(untried, _BATCH // 4))

    def _count(self, variant: Variant, outcome: Outcome) -> None:
        tally = self.tally
        tally.variants += 1
        tally.rewritten += outcome.is_rewritten
        tally.compared += outcome.is_rewritten and outcome.is_compared
        tally.taken |= outcome.taken
        last = variant.mutations[-1]
        features: set[Any] = {*outcome.taken}
        if outcome.is_rewritten and len(variant.mutations) == 1:
            features.add((variant.seed, last.topic, *{edit.what for edit in last.edits[-1:]}))
        # Ops skip their checks on an empty tensor, so its variants need not be models at all.
        is_empty = any(edit.what == "shape" and 0 in edit.value for edit in last.edits)
        can_grow = len(variant.mutations) < _DEEPEST and not is_empty
        if not outcome.symptom and not features <= self._features:
            self._features |= features
            self._corpus += [variant] * can_grow
            self._unaudited += [variant] * outcome.is_rewritten
        elif outcome.is_rewritten and not outcome.symptom and len(self._reserve) < 10 * _BATCH:
            self._reserve += [variant] * can_grow

    def _suspect(self, variant: Variant, symptom: Symptom) -> None:
        cause = variant.cause(self._target, symptom)
        waiting = self._suspects.setdefault(cause, [])
        if len(waiting) < _TRIES and (key := f"suspect {variant.key}") not in self._tried:
            self._tried.add(key)
            waiting.append((variant, symptom))

    def _slow_batch(self, seeds: list[int], deadline: float, size: int) -> None:
        random = Random(self._random.random())

        def drawn() -> Iterator[tuple[Variant, bool]]:
            for variant, _, values in self._draws(seeds, random, deadline, size):
                yield variant, values is not None

        with suppress(Died):
            for variant, is_valid in list(forked(drawn, self._seconds)):
                self._tried.add(variant.key)
                if is_valid and (verdict := self._lower_unscreened(variant)).is_lowered:
                    self._count(variant, Outcome(verdict.is_rewritten, verdict.symptom))

    def _lower_unscreened(self, variant: Variant) -> Verdict:
        verdict, _ = self._lower(self._sketch(variant))
        if verdict.symptom and not self._is_found(self._real_cause(variant, verdict)):
            variant = self._fewest(variant, lambda v: self._keeps(self._sketch(v), verdict))
            sketch = _smallest(self._sketch(variant), lambda each: self._keeps(each, verdict))
            self._report(variant, sketch, *self._lower(sketch))
        return verdict

    def _confirm(self, variant: Variant, symptom: Symptom) -> bool:
        """Lower a suspect: first as small as its symptom allows, and then as it is."""
        whole = smallest = self._sketch(variant)
        with suppress(Died):
            shows = self._shows(symptom)
            smallest = in_fork(lambda: _smallest(whole, shows), self._seconds)
        is_smaller = len(smallest.items) < len(whole.items) or smallest.outputs != whole.outputs
        for sketch in (smallest, whole)[: 1 + is_smaller]:
            verdict, stem = self._lower(sketch)
            if verdict.symptom:
                self._report(variant, sketch, verdict, stem)
                return True
            if verdict.is_rewritten:  # it did reach the pass, and a larger one would do no better
                break
        return False

    def _report(self, variant: Variant, sketch: Sketch, verdict: Verdict, stem: Path) -> None:
        cause = self._real_cause(variant, verdict) if verdict.symptom else None
        if cause and not self._is_found(cause):
            model, trace = str(stem.with_suffix(".pt2")), str(stem.with_suffix(".passviz"))
            changes = tuple(mutation.text for mutation in variant.mutations)
            ops, seconds = _outline(sketch), time.monotonic() - self._began
            self.found.append(Confirmed(cause, changes, model, trace, verdict.fault, ops, seconds))

    def _real_cause(self, variant: Variant, verdict: Verdict) -> Cause:
        symptom = verdict.symptom
        assert symptom
        if symptom.detail == "alias":
            symptom = Symptom("alias")
        elif not (symptom.is_fatal or verdict.has_raised):
            # A wrong graph may be found invalid, stale or merely different, or crash a later pass.
            symptom = Symptom("wrong", place=symptom.place * (symptom.kind == "crash"))
        return variant.cause(self._target, symptom)

    def _is_found(self, cause: Cause) -> bool:
        return any(each.cause.explains(cause) for each in self.found)

    def _lower(self, sketch: Sketch) -> tuple[Verdict, Path]:
        stem = self._folder / f"{id(self)}_{next(self._stems)}"
        verdict = self._flow.verdict(sketch, self._target, self._screen.subject, stem)
        self.tally.lowered += verdict.is_lowered
        if verdict.elsewhere:
            self.tally.notes.setdefault("elsewhere", verdict.elsewhere)
        if verdict.is_aliased:
            self.tally.notes["alias"] = ""
        for file in () if verdict.symptom else self._folder.glob(f"{stem.name}.*"):
            file.unlink()
        return verdict, stem

    def _keeps(self, sketch: Sketch, verdict: Verdict) -> bool:
        return self._lower(sketch)[0].symptom == verdict.symptom

    def _sketch(self, variant: Variant) -> Sketch:
        return mutated(self._seeds[variant.seed].sketch, variant.mutations)

    def _shows(self, symptom: Symptom) -> Callable[[Any], bool]:
        """Return a test of whether a variant or a sketch has a symptom, with the pass alone."""

        def symptom_of(thing: Variant | Sketch) -> Symptom | None:
            with suppress(Invalid):
                sketch = self._sketch(thing) if isinstance(thing, Variant) else thing
                return self._screen.outcome(sketch).symptom
            return None

        def kills(thing: Variant | Sketch) -> bool:
            try:
                in_fork(lambda: symptom_of(thing), self._seconds)
            except Died as death:
                return death.symptom == symptom
            return False

        return kills if symptom.is_fatal else lambda thing: symptom_of(thing) == symptom

    def _fewest(self, variant: Variant, is_faulty: Callable[[Variant], bool]) -> Variant:
        """Leave out each mutation that the fault does not need. It needs the last one."""
        for mutation in variant.mutations[:-1]:
            fewer = variant._replace(
                mutations=tuple(m for m in variant.mutations if m is not mutation)
            )
            with suppress(Invalid):
                variant = fewer if is_faulty(fewer) else variant
        return variant


def _outline(sketch: Sketch) -> tuple[str, ...]:
    """Describe each op by its name, and by which of its arguments are given."""
    calls = sketch.each(Call)
    return tuple(f"{op_name(sketch, name)}{len(c.args), sorted(c.kwargs)}" for name, c in calls)


def _smallest(sketch: Sketch, is_faulty: Callable[[Sketch], bool]) -> Sketch:
    for reduction in reductions(sketch, sketch.run()):
        with suppress(Invalid):
            smaller = mutated(sketch, [reduction])
            smaller.run()
            if is_faulty(smaller):
                return _smallest(smaller, is_faulty)
    return sketch
