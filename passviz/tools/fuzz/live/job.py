"""Runs a `Search` in a worker: prepares the seeds once, and then forks a process for each lane."""

from __future__ import annotations

import os
import pickle
import time
import traceback
from pathlib import Path
from random import Random
from typing import BinaryIO

from msgspec import json

from passviz.diagnostics import is_strict, log
from passviz.files import write_whole
from passviz.interpret.closeness import Tolerance
from passviz.protocol.request import Numerics, Request
from passviz.tools.fuzz.jobs import Progress, Search, Tally
from passviz.tools.fuzz.live.forks import cpu_seconds
from passviz.tools.fuzz.live.real_flow import RealFlow
from passviz.tools.fuzz.live.screen import Screen
from passviz.tools.fuzz.live.search import TargetSearch
from passviz.tools.fuzz.live.seeds import MOST_LOST, ReadySeed, ready_seeds, runnable
from passviz.tools.fuzz.live.sketch import Sketch
from passviz.tools.fuzz.live.subject import Subject
from passviz.trace import Outcome
from passviz.trace.writer import TraceWriter
from passviz.worker.containment import Containment

_LAST_SUSPECTS = 4  # kinds of suspects that still get the real flow when the time is up
_MOST_FAILURES = 10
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
    places: dict[str, list[list[Sketch]]] = {}
    for each in task.seeds:
        places.setdefault(each.target, []).extend(pickle.loads(Path(each.path).read_bytes()))
    stem, subjects = Path(task.folder, "seed"), dict[str, Subject]()
    prepared: _Prepared = {}
    tallies = {target: Tally() for target in places}
    has_failed = any(each.has_failed for each in task.seeds)
    for target, own in places.items():
        Random(0).shuffle(own)  # so that they do not all come from the first source
        for sketch in (each for seed in own[:MOST_LOST] for each in runnable(seed)):
            if target in subjects:
                break
            subjects = flow.catch(sketch, list(places), stem) | subjects
        if target not in subjects:
            tallies[target].lost_seeds = len(own)
            continue
        screen = Screen(subjects[target], Tolerance(numerics.atol, numerics.rtol))
        if seeds := ready_seeds(own, target, screen, flow, stem, tallies[target], has_failed):
            prepared[target] = screen, seeds
    flow.seconds = max(_LEAST_HANG_SECONDS, _HANG_FACTOR * flow.longest_seconds)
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

    def publish() -> None:
        assert Containment.active
        found = [each for search in searches for each in search.found]
        progress = Progress(tallies, found, time.monotonic() - began, cpu_seconds())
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
                _step(search, deadline, room())
                publish()
    for search in searches:
        for _ in range(_LAST_SUSPECTS):
            search.confirm_some(most_rejections=0)
    publish()


def _step(search: TargetSearch, deadline: float, most: int) -> None:
    """A variant that passviz itself fails on costs only the rest of its batch."""
    try:
        search.step(deadline, most)
    except Exception as failure:  # in a fork, or here while a suspect is reduced
        search.failures += 1
        if is_strict() or search.failures == _MOST_FAILURES:
            raise
        log.exception("a batch of variants failed")
        search.tally.notes["bug"] = (str(failure).strip() or repr(failure)).splitlines()[-1]
