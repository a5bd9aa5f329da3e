"""Starts a search for each setup, follows them, and adds up what they have done."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import json
from msgspec.structs import replace

from passviz.errors import InputError
from passviz.files import tail
from passviz.session.runner import Runner
from passviz.tools.fuzz.jobs import Confirmed, Progress, Search, Tally, distinct
from passviz.tools.fuzz.setups import Setup

_POLL_SECONDS = 0.2
_COUNTS = ("variants", "rewritten", "compared", "lowered", "unconfirmed")


@dataclass(frozen=True)
class Budget:
    """How much to search, and from which random seed."""

    seconds: float
    variants: int | None
    random_seed: int
    jobs: int


@dataclass
class Totals:
    """What all lanes of all searches have done so far."""

    tallies: dict[str, Tally] = field(default_factory=dict)
    found: list[tuple[Setup, Confirmed]] = field(default_factory=list)
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    has_begun: bool = False
    is_stopped: bool = False
    failure: str = ""  # set if passviz itself failed

    def count(self, name: str) -> int:
        return sum(getattr(tally, name) for tally in self.tallies.values())


def run_campaign(
    runner: Runner,
    setups: Sequence[Setup],
    budget: Budget,
    folder: Path,
    show: Callable[[Totals], None],
) -> Totals:
    """Search until the budget is spent. Ctrl-C ends the search, and keeps what it has found."""
    folders = [folder / f"search_{number}" for number in range(len(setups))]
    with ExitStack() as stack:
        recordings = []
        for number, (setup, own) in enumerate(zip(setups, folders, strict=True)):
            own.mkdir()
            lanes = max(1, len(range(number, budget.jobs, len(setups))))
            variants = budget.variants and -(-budget.variants // (lanes * len(setups)))
            limits = budget.random_seed, lanes, budget.seconds, variants
            task = Search(tuple(setup.seeds), setup.lowering.model, str(own), *limits)
            request = replace(setup.lowering.request, tasks={}, timeout=None).with_task(task)
            recordings.append(stack.enter_context(runner.start(request)))
        try:
            while not all(each.done for each in recordings):
                time.sleep(_POLL_SECONDS)
                for each in recordings:
                    each.poll()
                show(_totals(setups, folders))
        except KeyboardInterrupt:
            stack.close()
            totals = _totals(setups, folders)
            totals.is_stopped = True
            return totals
        totals = _totals(setups, folders)
        for each in recordings:
            outcome = each.trace.outcome if each.trace else None
            if each.problem or (outcome and outcome.status != "done"):
                with each.log_path.open("rb") as log:
                    printed = "\n".join(tail(log).splitlines()[-25:])
                totals.failure = f"{each.problem or (outcome and outcome.message)}\n{printed}"
    if totals.failure and not totals.has_begun:
        raise InputError(f"The search could not begin. {totals.failure}")
    return totals


def _totals(setups: Sequence[Setup], folders: Sequence[Path]) -> Totals:
    totals, found = Totals(), dict[Confirmed, Setup]()
    for setup, folder in zip(setups, folders, strict=True):
        for lane, file in enumerate(sorted(folder.glob("lane_*.json"))):
            progress = json.decode(file.read_bytes(), type=Progress)
            totals.has_begun = True
            totals.seconds = max(totals.seconds, progress.seconds)
            totals.cpu_seconds += progress.cpu_seconds
            found |= dict.fromkeys(progress.found, setup)
            for target, tally in progress.tallies.items():
                total = totals.tallies.setdefault(target, Tally())
                # The lanes of one search share its seeds.
                for name in (*_COUNTS, *("seeds", "slow_seeds", "lost_seeds") * (lane == 0)):
                    setattr(total, name, getattr(total, name) + getattr(tally, name))
                total.branches |= tally.branches
                total.taken |= tally.taken
                total.notes = tally.notes | total.notes
    totals.found = [(found[each], each) for each in distinct(found)]
    return totals
