"""`check` in the TUI: the findings tab, the verdict in the status bar, and the key for numerics."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from rich.text import Text

from passviz.analysis.timing import timing
from passviz.protocol.request import Numerics, Request
from passviz.render import ink
from passviz.render.ink import Part
from passviz.render.steps import step_label
from passviz.tools.check.culprits import add_findings, confirm_culprits
from passviz.tools.check.progress import errors_change
from passviz.tools.check.result import checker_crashed, findings
from passviz.tools.check.text import FOLDED, idle_text, timing_lines, verdict_lines
from passviz.tools.check.verdict import open_gaps
from passviz.trace import Finding, Trace
from passviz.tui.handlers import panes, running
from passviz.tui.handlers.questions import allowed
from passviz.tui.keymap import Action, DrawerTab
from passviz.tui.listings.lines import BLANK, Line, Listing, line
from passviz.tui.screen import MainScreen, ToolPanel
from passviz.tui.state.navigation import Place

SEVERITIES: dict[str, Part] = {
    "error": ("✗", "failed"),
    "warning": ("⚠", "warning"),
    "note": ("·", "muted"),
}
_MOST_SHOWN = 300
_TAB = DrawerTab(
    "findings",
    "2",
    "Findings: what is wrong, and who did it",
    "Findings come once the lowering has ended.",
    stays_open=True,
)


async def toggle_numerics(ui: MainScreen) -> None:
    runs = ui.runs
    if runs.request.numerics and not runs.running:
        runs.request = replace(runs.request, check=runs.first_request.check, numerics=None)
        ui.notice.say("Later runs will leave the values unchecked.")
    elif await allowed(ui):
        numerics = runs.first_request.numerics or Numerics()
        runs.request = replace(runs.request, check=True, numerics=numerics)
        ui.drawer.put(_TAB.name, None)
        panes.open_tab(ui, _TAB.name, focus=True)
        running.start(ui)
        ui.notice.say("Values are checked in this run and later ones. Press N again to stop.")


async def find_faults(ui: MainScreen, trace: Trace) -> None:
    """Show the findings, and then confirm their culprits by re-runs, as `passviz check` does."""
    request = ui.runs.request

    def rerun(again: Request) -> Trace:
        return ui.background.aside(again).result().focused_on(trace.focus)

    await _show_findings(ui, trace)
    # A trial could not skip the same rewrite, since other switches renumber them.
    if (
        request.check
        and not ui.runs.skipped
        and (settled := await ui.compute(lambda: [*confirm_culprits(trace, request, rerun)]))
    ):
        await _show_findings(ui, add_findings(trace, settled))


async def _show_findings(ui: MainScreen, trace: Trace) -> None:
    found = await ui.compute(findings, trace)
    ui.drawer.put(_TAB.name, await ui.compute(findings_listing, trace, found))
    earlier = ui.runs.baseline and ui.runs.baseline.trace
    change = await ui.compute(errors_change, earlier, trace) if earlier else None
    ui.status.remarks[_TAB.action.name] = verdict(trace, found, change)
    ui.steps.mark_at_fault(_steps_at_fault(trace, found))
    is_wrong = any(finding.severity != "note" for finding in found)
    ui.urgent_hints[_TAB.action.name] = "findings" if is_wrong else ""
    ui.redraw()


def _steps_at_fault(trace: Trace, found: Sequence[Finding]) -> set[int]:
    """Return the steps that errors are blamed on, with the iterations and passes around them."""
    blamed = (trace.step(f.step) for f in found if f.severity == "error" and f.step and f.culprit)
    around = (each for step in blamed for each in (step, *trace.ancestors(step)))
    return {step.id for step in around if trace.pass_of(step)}


def verdict(trace: Trace, found: Sequence[Finding], change: Text | None = None) -> Text:
    """Return the verdict for the status bar. It has a tick only if the values are clean too.

    `change` compares the errors with those of the previous run, and replaces their count.
    """
    counts = Counter(finding.severity for finding in found if finding.severity != "note")
    parts: list[Part | Text] = [change] if change else []
    for kind, number in counts.items():
        if not (change and kind == "error"):
            parts.append((ink.counted(number, kind), SEVERITIES[kind][1]))
    if checker_crashed(trace) or not trace.ran("graphs"):
        parts.append(("not checked", "warning"))
    elif not trace.ran("values"):
        parts.append(("values not checked", "warning"))
    elif open_gaps(trace):
        parts.append(("partly checked", "warning"))
    elif not counts["error"]:
        parts.append(("✓ checked", "added"))
    return Text(", ").join(map(ink.line, parts))


def findings_listing(trace: Trace, found: Sequence[Finding]) -> Listing:
    listed = list(_folded(found))
    lines = [row for finding in listed[:_MOST_SHOWN] for row in _lines(trace, finding)]
    if len(listed) > _MOST_SHOWN:
        rest = f"… and {len(listed) - _MOST_SHOWN:,} more, which `passviz check` lists."
        lines.append(line((rest, "muted")))
    lines += map(Line, verdict_lines(trace, found))
    lines += [line((note, "muted")) for note in trace.notes[:_MOST_SHOWN]]
    lines += [BLANK, *map(Line, timing_lines(timing(trace)))]
    caption = "" if trace.ran("values") else "N also checks the values"
    return Listing(lines, cursor=0 if found else None, caption=caption)


def _folded(found: Sequence[Finding]) -> Iterator[Finding]:
    """Yield the findings, with the notes that many passes share combined into one."""
    idle = [finding for finding in found if finding.kind == FOLDED]
    yield from (finding for finding in found if finding.kind != FOLDED)
    if idle:
        yield replace(idle[0], message=idle_text([finding.culprit or "" for finding in idle]))


def _lines(trace: Trace, finding: Finding) -> list[Line]:
    glyph, role = SEVERITIES[finding.severity]
    place = Place(finding.step, node=finding.node) if finding.step else None
    if finding.severity == "note":
        return [line((f"{glyph} {' '.join(finding.message.splitlines())}", role), place=place)]
    seen = f"at {step_label(trace.step(finding.step))}" if finding.step else ""
    head = line(
        (f"{glyph} {finding.kind}  ", role), (finding.culprit or seen, "title"), place=place
    )
    return [head, *(line(f"  {row}") for row in finding.message.splitlines())]


_NUMERICS = Action(
    "numerics",
    "N",
    "Run again, checking graphs and numerics",
    {"tree": "numerics", "listing": "numerics"},
)
PANEL = ToolPanel([(_NUMERICS, toggle_numerics)], [_TAB], find_faults)
