"""The top line: what is being lowered, how far it has got, and how it ended."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from rich.text import Text
from textual.strip import Strip

from passviz.analysis.pass_runs import owning_step
from passviz.render import ink
from passviz.render.steps import step_label
from passviz.render.text.titles import recipe_facts, title_line
from passviz.render.theme import Theme
from passviz.tools.check.panel import SEVERITIES
from passviz.trace import Finding, Trace
from passviz.tui.state.runs import Runs
from passviz.tui.widgets.bar import Bar

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_TICK_SECONDS = 0.2


class StatusBar(Bar):
    def __init__(self, theme: Theme, runs: Runs, watching: bool) -> None:
        super().__init__(theme)
        self.findings: Sequence[Finding] = ()
        self._runs = runs
        self._watching = watching
        self._began = (0, time.monotonic())

    def on_mount(self) -> None:
        self.set_interval(_TICK_SECONDS, lambda: self._runs.running and self.refresh())

    def on_click(self) -> None:
        self.call_later(self.run_action, "screen.act('show_findings')")

    def render_line(self, y: int) -> Strip:
        trace = self._runs.shown.trace
        recipe = trace.recipe if trace else self._runs.request.recipe
        facts = ["watching" if self._watching else "", _tally(trace) if trace else ""]
        left = ink.line(" ", title_line(recipe, [*recipe_facts(recipe), *filter(None, facts)]))
        right = Text("  ").join(filter(None, (self._state(), self._finding_counts()))) + " "
        right.truncate(self.size.width * 2 // 3, overflow="ellipsis")
        left.truncate(max(self.size.width - right.cell_len - 1, 1), overflow="ellipsis", pad=True)
        return self.strip(left + " " + right)

    def _state(self) -> Text:
        run = self._runs.latest
        if self._runs.running:
            if self._began[0] != run.number:
                self._began = run.number, time.monotonic()
            seconds = time.monotonic() - self._began[1]
            spinner = _SPINNER[int(seconds / _TICK_SECONDS) % len(_SPINNER)]
            return ink.line((f"{spinner} {seconds:.0f} s ", "changed"), _progress(run.trace))
        if run.problem or run.trace is None:
            return ink.line(("✗ could not run", "failed"))
        if run.trace.outcome is None:
            return ink.line(("⚠ cut short", "warning"))
        ends: dict[str, ink.Part] = {
            "failed": ("✗ failed", "failed"),
            "stopped": ("■ stopped", "warning"),
            "done": ("✓ done", "added"),
        }
        return ink.line(ends[run.trace.outcome.status])

    def _finding_counts(self) -> Text:
        counts = Counter(
            finding.severity for finding in self.findings if finding.severity != "note"
        )
        parts = [
            ink.line((ink.counted(number, severity), SEVERITIES[severity][1]))
            for severity, number in counts.items()
        ]
        return Text(", ").join(parts)


def _progress(trace: Trace | None) -> str:
    if trace is None or not trace.steps:
        return "starting"
    last = trace.steps[-1]
    return f"step {last.id:,}: {step_label(owning_step(trace, last))}"


@lru_cache(maxsize=1)
def _tally(trace: Trace) -> str:
    runs = Counter(step.status for step in trace.steps if step.kind == "pass")
    if not runs:
        return ""
    skipped = f", {runs['skipped']:,} off" if runs["skipped"] else ""
    passes = ink.counted(runs.total(), "pass", "passes")
    return f"{runs['changed']:,} of {passes} changed the graph{skipped}"
