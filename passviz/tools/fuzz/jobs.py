"""The tasks that `fuzz` gives to workers, and their answers, which they write to scratch files."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import Struct

from passviz.protocol.request import Task
from passviz.tools.reduce import ScriptModel

STRUCTURE = "structure"  # the topic of a mutation that adds, removes or replaces an op or operand


class CutSeeds(Task, frozen=True):
    """Cuts seeds out of a lowering. The answer is a list of `SeedFile`."""

    tool = "fuzz"

    targets: tuple[str, ...]
    answer: str  # the file for the answer; the seeds are saved beside it
    keep_values: bool = False
    inputs: str | None = None


class SeedFile(Struct, frozen=True):
    """The seeds of one target that one flow should be able to lower."""

    target: str
    path: str
    step: int  # the outermost pass in which the first of them was rewritten
    setting: str  # equal for seeds that came from the same stage, and a pass built in the same way
    is_quantized: bool
    has_failed: bool  # the target raised an exception in the source itself


class Search(Task, frozen=True):
    """Tries variants of seeds. Each lane keeps its `Progress` in a JSON file in `folder`."""

    tool = "fuzz"
    is_job = True

    seeds: tuple[SeedFile, ...]
    model: ScriptModel | None  # says how to lower a variant, unless the request's recipe does
    folder: str
    random_seed: int
    lanes: int  # how many processes search side by side
    seconds: float
    variants: int | None  # the most that one lane tries


class Symptom(Struct, frozen=True):
    """How a pass fails on a variant."""

    # One of those that `check` has, or "overdue" if the pass had to be interrupted, "hang" if its
    # process had to be killed, or "death" if that ended by itself.
    kind: str
    detail: str = ""  # such as the exception's type, or how the process ended
    place: str = ""  # the line that raised

    @property
    def is_fatal(self) -> bool:
        return self.kind in ("hang", "death")

    @property
    def is_specific(self) -> bool:
        """Whether all variants with this symptom are taken to have one fault."""
        return bool(self.place) or self.is_fatal or self.kind in ("overdue", "alias")

    def resembles(self, other: Symptom) -> bool:
        return (self.kind, self.detail) == (other.kind, other.detail)


class Cause(Struct, frozen=True):
    """What two failing variants must share to count as one fault."""

    target: str
    symptom: Symptom
    topics: frozenset[str]  # what the mutations that it needs are about

    def explains(self, other: Cause) -> bool:
        if self.target != other.target or not self.symptom.resembles(other.symptom):
            return False
        is_same = self.symptom.is_specific and self.symptom == other.symptom
        return is_same or self.topics <= other.topics


class Confirmed(Struct, frozen=True):
    """A reduced variant that has a fault in the real flow."""

    cause: Cause
    changes: tuple[str, ...]  # how it differs from its seed
    model: str
    trace: str
    fault: int | None  # its index in the trace's faults, or None if the lowering never ended
    ops: tuple[str, ...]  # of the reduced model, each with the arguments that it is given
    after_seconds: float

    def explains(self, other: Confirmed) -> bool:
        """Return whether another variant is taken to have the same fault as this one."""
        ours, theirs = self.cause, other.cause
        # If an inserted or replaced op reduces to this variant's model, it shows no new fault.
        if theirs.topics == {STRUCTURE} and self.ops == other.ops:
            return ours.target == theirs.target and ours.symptom.resembles(theirs.symptom)
        return ours.explains(theirs)


class Branch(Struct, frozen=True, order=True):
    """One outcome of one condition in a pass's source."""

    path: str
    line: int
    condition: str
    outcome: bool


class Tally(Struct):
    """What was tried on one target."""

    seeds: int = 0
    slow_seeds: int = 0  # those whose every variant has to go through the whole flow
    lost_seeds: int = 0  # those that the pass leaves alone once they are cut out
    variants: int = 0
    rewritten: int = 0
    compared: int = 0  # rewritten variants that could be judged
    lowered: int = 0  # variants that went through the whole flow
    unconfirmed: int = 0  # kinds of suspicious variants that were left untried at the end
    branches: set[Branch] = set()
    taken: set[Branch] = set()
    notes: dict[str, str] = {}  # by subject, so that each is said once


class Progress(Struct):
    """All that one lane has done so far."""

    tallies: dict[str, Tally] = {}
    found: list[Confirmed] = []
    seconds: float = 0.0
    cpu_seconds: float = 0.0


def distinct(found: Iterable[Confirmed]) -> list[Confirmed]:
    """Return the simplest variant of each cause."""

    def complexity(each: Confirmed) -> tuple[int, ...]:
        topics = each.cause.topics
        return len(topics), len(each.changes), len(each.ops), STRUCTURE in topics

    kept: list[Confirmed] = []
    for each in sorted(found, key=complexity):
        if not any(other.explains(each) for other in kept):
            kept.append(each)
    return kept
