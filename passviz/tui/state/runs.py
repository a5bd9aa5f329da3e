"""Tracks the runs of a TUI session and the user's position in them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from passviz.analysis.select import find_graph, find_step, first_stop
from passviz.errors import InputError
from passviz.protocol.request import Numerics, Request
from passviz.protocol.switch_names import check_switch_names
from passviz.session.background import RunState
from passviz.tools.bisect.result import Skip
from passviz.trace import Trace
from passviz.tui.state.navigation import Navigator, Place
from passviz.tui.state.switches import SwitchState


class Runs:
    """The runs of one session: the displayed run, the latest run, and the comparison baseline."""

    def __init__(
        self,
        source: Trace | Request,
        trace_path: Path | None = None,
        step: str | None = None,
        graph: str | None = None,
        agreed: bool = False,
        on_first_run: Callable[[Trace], None] | None = None,
        typed_switches: Collection[str] = (),
    ) -> None:
        """Start a session. If `source` is a trace that lacks `step` or `graph`, raise InputError.

        `on_first_run` is called with the first run that finishes with the session's original
        switches. `typed_switches` are the names in `--switch`, each of which must match a pass.
        """
        self.request = self.first_request = (
            source if isinstance(source, Request) else _with_the_same_checks(source)
        )
        self.skipped: Skip | None = None  # the rewrite that the latest run leaves out
        self._typed_switches = typed_switches
        self.agreed = agreed  # whether --yes allowed the trace's code to run
        # Functions that make a request record a tool's data, by the name of the tool's tab.
        self.askings: dict[str, Callable[[Request], Request]] = {}
        self.first_tab: str | None = None
        self._on_first_run = on_first_run
        self.switch_state = SwitchState(self.request.recipe)
        self.may_run = isinstance(source, Request)  # running a trace's code needs consent
        self.latest = self.shown = RunState(0)
        self.baseline: RunState | None = None  # the last finished run before the latest
        self.navigator: Navigator | None = None
        self.saved_as = {0: trace_path} if trace_path else {}  # by run number
        self._last_good: RunState | None = None
        self._opening = step, graph
        if isinstance(source, Trace):
            self.take(RunState(0, source, done=True, path=trace_path))

    @property
    def running(self) -> bool:
        return self.latest.number > 0 and not self.latest.done

    @property
    def loading(self) -> bool:
        return self.running and self.navigator is None

    @property
    def why_no_steps(self) -> str:
        run = self.latest
        if self.running:
            what = "script" if self.request.recipe.script else "model"
            return f"Loading torch and the {what}. The steps appear as the lowering reaches them."
        message = run.trace.outcome.message if run.trace and run.trace.outcome else ""
        return run.problem or f"This trace has no steps.\n{message}"

    @property
    def fatal_problem(self) -> str | None:
        """The input error that prevented the latest run, if there is no earlier run to show
        instead.
        """
        return None if self._last_good else self.latest.problem

    @property
    def exit_code(self) -> int:
        """The exit code: 1 if the last lowering that ended in this session failed, or else 0."""
        run = self._last_good
        if run is None or run.trace is None or run.number == 0:
            return 0
        return int(run.trace.outcome is None or run.trace.outcome.status == "failed")

    def start(
        self,
        launch: Callable[[int, Request], None],
        tab: str | None = None,
        skip: Skip | None = None,
    ) -> None:
        """Start a run with the current switches, also recording what the open tab needs."""
        self.skipped = skip
        self.request = replace(self.request, recipe=self.switch_state.recipe)
        self.baseline = self._last_good
        self.latest = RunState(self.latest.number + 1)
        asking = self.askings.get(tab or "")
        request = self.request.with_task(skip)
        launch(self.latest.number, asking(request) if asking else request)

    def take(self, run: RunState) -> None:
        """Accept a run's progress.

        A new run is displayed once it gets past the current step. Updates from a superseded run are
        ignored.
        """
        if run.number != self.latest.number:
            return
        self.latest = run = self._with_names_checked(self._focused(run))
        if run.problem:
            if self._last_good:
                self._show(self._last_good)
            return
        if run.done:
            self._last_good = run
        if run.done or run.number == self.shown.number or self._has_passed_the_cursor(run):
            self._show(run)
        unswitched = self.request.recipe == self.first_request.recipe and not self.skipped
        if run.done and run.trace and unswitched and (tell := self._on_first_run):
            self._on_first_run = None
            tell(run.trace)

    def _focused(self, run: RunState) -> RunState:
        """Apply `--method` to a run. A missing method is an error only in a successful run."""
        if run.trace is None or run.problem:
            return run
        try:
            return dataclasses.replace(run, trace=run.trace.focused_on(self.request.method))
        except InputError as error:
            whole = run.done and run.trace.outcome and run.trace.outcome.status == "done"
            return dataclasses.replace(run, problem=str(error)) if whole else run

    def _with_names_checked(self, run: RunState) -> RunState:
        """Reject the first run if `--switch` names no pass. Later runs have the TUI's switches."""
        if run.number == 1 and run.done and run.trace and not run.problem:
            try:
                check_switch_names(run.trace, self._typed_switches)
            except InputError as error:
                return dataclasses.replace(run, problem=str(error))
        return run

    def _has_passed_the_cursor(self, run: RunState) -> bool:
        if run.trace is None or self.navigator is None:
            return self.navigator is None
        key = self.navigator.step.key
        return any(step.key == key and step.finished for step in run.trace.steps)

    def _show(self, run: RunState) -> None:
        same_run, self.shown = run.number == self.shown.number, run
        trace, navigator = run.trace, self.navigator
        if trace is None or not trace.steps:
            self.navigator = None
        elif navigator is None or (same_run and not navigator.moved):
            self.navigator = Navigator(trace)
            self._open(self.navigator, run.done)
        elif same_run:
            navigator.grow(trace)
        else:
            navigator.switch_to(trace)
            navigator.moved = True

    def _open(self, navigator: Navigator, whole: bool) -> None:
        """Go to `--step` and `--graph`. A missing one is an error only once the run has ended."""
        step_text, graph_text = self._opening
        if step_text is None and graph_text is None:
            return
        trace = navigator.trace
        with suppress(*() if whole else (InputError,)):
            step = find_step(trace, step_text) if step_text else first_stop(trace) or trace.step(1)
            graph = find_graph(trace, graph_text, step) if graph_text else None
            navigator.go_to(Place(step.id, graph))
            navigator.moved = whole


def _with_the_same_checks(trace: Trace) -> Request:
    """Return the request that runs a trace again, so that the two runs' errors can be compared."""
    numerics = Numerics() if trace.ran("values") else None
    return Request(trace.recipe, check=trace.ran("graphs"), numerics=numerics, method=trace.focus)
