"""Remembers how far a script lowers, so that its trials can end before the rest of it runs."""

from __future__ import annotations

from typing import NamedTuple

from passviz.protocol.messages import stamp_of
from passviz.protocol.request import Extent
from passviz.session.recipes import script_files
from passviz.trace import Recipe, Trace


class _Known(NamedTuple):
    extent: Extent
    is_complete: bool  # the script ran to its end
    files: list[str]  # the user's own code
    since: int  # when the run started, in the nanoseconds of `stamp_of`


class KnownExtents:
    """The extent of each script that a session has run, for as long as its code is unedited."""

    def __init__(self) -> None:
        self._known: dict[object, _Known] = {}

    def learn(self, trace: Trace, since: int) -> None:
        recipe, outcome = trace.recipe, trace.outcome
        known = self._current(recipe)
        if not recipe.script or outcome is None or (known and known.is_complete):
            return
        passes = [
            step
            for step in trace.steps
            if step.kind == "pass" and all(outer.kind != "pass" for outer in trace.ancestors(step))
        ]
        is_complete = outcome.status == "done"
        # Where the script failed outside a pass, a trial must get that far to show anything.
        if not passes or not (is_complete or (outcome.status == "failed" and passes[-1].error)):
            return
        last_stage = trace.children(None)[-1].name
        ends_with_program = is_complete and outcome.programs > 0 and last_stage == "to_executorch"
        extent = Extent((passes[-1].name, passes[-1].run), outcome.programs, ends_with_program)
        files = [*map(str, script_files(recipe)), *outcome.user_files]
        self._known[recipe.script, recipe.directory] = _Known(extent, is_complete, files, since)

    def of(self, recipe: Recipe) -> Extent | None:
        known = self._current(recipe)
        return known.extent if known else None

    def _current(self, recipe: Recipe) -> _Known | None:
        known = self._known.get((recipe.script, recipe.directory))
        if known and all(stamp_of(file) < known.since for file in known.files):
            return known
        return None
