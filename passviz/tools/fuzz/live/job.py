"""Runs a `Search` in a worker: prepares the seeds once, and then forks a process for each lane."""

from __future__ import annotations

import os
import pickle
import time
import traceback
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import BinaryIO

from msgspec import json

from passviz.files import write_whole
from passviz.interpret.closeness import Tolerance
from passviz.protocol.request import Numerics, Request
from passviz.tools.fuzz.jobs import Progress, Search, Tally
from passviz.tools.fuzz.live.real_flow import RealFlow
from passviz.tools.fuzz.live.screen import Screen
from passviz.tools.fuzz.live.search import TargetSearch
from passviz.tools.fuzz.live.seeds import ReadySeed, ready, runnable
from passviz.tools.fuzz.live.sketch import Invalid, Sketch
from passviz.tools.fuzz.live.subject import Subject
from passviz.trace import Outcome
from passviz.trace.writer import TraceWriter
from passviz.worker.containment import Containment

_MOST_SEEDS, _MOST_LOST = 8, 4  # of one target, since each costs a lowering
_LAST_SUSPECTS = 4  # kinds of suspects that still get the real flow when the time is up
_HANG_FACTOR, _LEAST_HANG_SECONDS = 5, 10.0

_Prepared = dict[str, tuple[Screen, list[ReadySeed]]]


def run_job(request: Request, file: BinaryIO) -> None:
    task = request.task(Search)
    assert task
    writer = TraceWriter(file, request.recipe)
    flow = RealFlow(request, task.model)
    prepared, tallies = _prepared(task, flow, request.numerics or Numerics())
    deadline, lanes = time.monotonic() + task.seconds, []
    for lane in range(task.lanes):
        if (pid := os.fork()) == 0:
            try:
                _run_lane(task, lane, prepared, flow, tallies, deadline)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        lanes.append(pid)
    has_failed = sum(os.waitpid(pid, 0)[1] for pid in lanes)
    writer.end(Outcome("failed", message="A search failed.") if has_failed else Outcome("done"))


def _prepared(
    task: Search, flow: RealFlow, numerics: Numerics
) -> tuple[_Prepared, dict[str, Tally]]:
    seeds: dict[str, list[list[Sketch]]] = {}
    for each in task.seeds:
        seeds.setdefault(each.target, []).extend(pickle.loads(Path(each.path).read_bytes()))
    stem, subjects = Path(task.folder, "seed"), dict[str, Subject]()
    prepared: _Prepared = {}
    tallies = {target: Tally() for target in seeds}
    longest = 0.0
    for target, own in seeds.items():
        Random(0).shuffle(own)  # so that they do not all come from the first source
        for sketch in (each for seed in own[:_MOST_LOST] for each in runnable(seed)):
            if target in subjects:
                break
            subjects = flow.catch(sketch, list(seeds), stem) | subjects
        if target not in subjects:
            tallies[target].lost_seeds = len(own)
            continue
        screen, tally = (
            Screen(subjects[target], Tolerance(numerics.atol, numerics.rtol)),
            tallies[target],
        )
        kept: list[ReadySeed] = []
        for seed in own:
            if tally.seeds == _MOST_SEEDS or tally.lost_seeds >= _MOST_LOST + tally.seeds:
                break
            start = _cpu_seconds()
            # The match alone gives the plainest faults, and its context those that need more.
            parts = (ready(part, target, screen, flow, stem) for part in (seed[:1], seed[1:]))
            found = [each for each in parts if each]
            if [each.is_faulty for each in found] == [True, False]:
                found[0] = found[0]._replace(is_bare=True)
            if found and found[-1].crash and not any(each.has_failed for each in task.seeds):
                # The source got through, so this is likelier a gap in how its calls are repeated.
                tally.notes["unrepeatable"], found = found[-1].crash, []
            longest = max(longest, _cpu_seconds() - start)
            kept += [each for each in found if each.is_fast or each.is_bare or each is found[-1]]
            tally.seeds += bool(found)
            tally.lost_seeds += not found
            tally.slow_seeds += bool(found) and not any(each.is_fast for each in found)
        for fast in [seed for seed in kept if seed.is_fast][:1]:
            # This fills torch's caches and compiles the probes, which each fork would do anew.
            with screen.probe.watching(), suppress(Invalid):
                screen.outcome(fast.sketch)
                start = _cpu_seconds()
                screen.outcome(fast.sketch)
                screen.seconds = max(1.0, _HANG_FACTOR**2 * (_cpu_seconds() - start))
        tally.taken = {branch for seed in kept if seed.is_fast for branch in seed.taken}
        if kept:
            prepared[target] = screen, kept
    flow.seconds = max(_LEAST_HANG_SECONDS, _HANG_FACTOR * longest)
    return prepared, tallies


def _run_lane(
    task: Search,
    lane: int,
    prepared: _Prepared,
    flow: RealFlow,
    tallies: dict[str, Tally],
    deadline: float,
) -> None:
    began, folder = time.monotonic(), Path(task.folder, f"lane_{lane}")
    folder.mkdir()
    searches = [
        TargetSearch(
            name,
            seeds,
            screen,
            flow,
            tallies[name],
            Random(f"{task.random_seed} {lane} {name}"),
            folder,
        )
        for name, (screen, seeds) in prepared.items()
    ]

    def publish(is_done: bool = False) -> None:
        assert Containment.active
        found = [each for search in searches for each in search.found]
        progress = Progress(tallies, found, time.monotonic() - began, _cpu_seconds(), is_done)
        text = Containment.active.view.real_path(json.encode(progress).decode())
        write_whole(folder.with_suffix(".json"), text.encode())

    def room() -> int:
        return (task.variants or 1 << 62) - sum(tally.variants for tally in tallies.values())

    publish()
    while time.monotonic() < deadline and room() > 0:
        if not (going := [search for search in searches if not search.is_exhausted]):
            break
        for search in going:
            if time.monotonic() < deadline and room() > 0:
                search.step(deadline, room())
                publish()
    for search in searches:
        for _ in range(_LAST_SUSPECTS):
            search.confirm_some(most_rejections=0)
    publish(is_done=True)


def _cpu_seconds() -> float:
    return sum(os.times()[:4])
