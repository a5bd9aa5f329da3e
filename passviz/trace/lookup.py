"""Finds the step that a user names."""

from __future__ import annotations

from collections.abc import Sequence

from passviz.errors import InputError, did_you_mean
from passviz.trace.step import Step


def step_named(steps: Sequence[Step], among: Sequence[Step], text: str) -> Step:
    """Return the step with this id, name, Name#K or key.

    A name means its first run that changed the graph, or else its first run. Only an id is looked
    up outside `among`.
    """
    text = text.strip()
    if text.isdecimal():
        if len(text) > 9 or not 0 < int(text) <= len(steps):
            raise InputError(f"There is no step {text}: ids run from 1 to {len(steps)}.")
        return steps[int(text) - 1]
    name, _, number = text.rpartition("#")
    runs = [step for step in among if step.kind == "pass" and step.name == name]
    for step in runs:
        if str(step.run) == number:
            return step
    named = [step for step in among if step.name == text]
    named = [step for step in named if step.kind == "pass"] or named
    if named:
        return next((s for s in named if s.status in ("changed", "failed")), named[0])
    for step in among:
        if step.key == text:
            return step
    if runs:
        raise InputError(f"There is no {text}: {name} has runs #{runs[0].run} to #{runs[-1].run}.")
    known = {s.key if "/" in text else s.name for s in among if s.kind != "rewrite"}
    raise InputError(
        f"There is no step {text!r}.{did_you_mean(text, sorted(known))} "
        "`passviz steps --all` lists them."
    )
