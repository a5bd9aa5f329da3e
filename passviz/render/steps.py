"""Labels and summarises steps, and folds unchanged ones, for every view of the step tree."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from passviz.analysis.diff import Counts, Mark, changed_graphs, meta_only, total_counts
from passviz.analysis.loops import cycle
from passviz.render.ink import Part, Role, counted
from passviz.render.labels import GLYPHS, printable
from passviz.trace import Error, Step, Trace
from passviz.trace.step import LoopEnd, Status

STATUS_GLYPHS: dict[Status, str] = {"changed": "●", "unchanged": "·", "skipped": "○", "failed": "✗"}
STATUS_ROLES: dict[Status, Role] = {
    "changed": "changed",
    "unchanged": "muted",
    "skipped": "skipped",
    "failed": "failed",
}
META_GLYPH = "◌"  # marks a step that changed only metadata

LOOP_ENDS: dict[LoopEnd, Part] = {
    "converged": ("converged", "muted"),
    "limit": ("hit its limit", "warning"),
    "stopped": ("stopped", "warning"),
}
_MESSAGE_WIDTH = 120


class Folded(NamedTuple):
    """Adjacent steps that are shown as one row, because they changed nothing or are in another
    method.
    """

    steps: tuple[Step, ...]
    method: str = ""  # their method, if `--method` selects a different one

    @property
    def label(self) -> str:
        if self.method:
            return printable(f"{counted(len(self.steps), 'step')} of {self.method}")
        if all(step.kind == "pass" for step in self.steps):
            return counted(len(self.steps), "unchanged pass", "unchanged passes")
        return counted(len(self.steps), "unchanged step")


def step_label(step: Step) -> str:
    """Return a label like `SpecPropPass#2`, `iteration 2 of 5 in fuse()` or `rewrite 1: relu`."""
    if step.kind == "pass":
        return printable(step.name if step.run <= 1 else f"{step.name}#{step.run}")
    if step.kind in ("round", "iteration", "rewrite"):
        label = numbered(step) + (f" of {step.turns:,}" if step.turns else "")
        label += f" in {loop_name(step)}" if step.loop else ""
        if not step.name or step.name.split()[:1] == [step.kind]:
            return label
        return printable(f"{label}: {step.name}")
    return printable(step.name)


def numbered(step: Step) -> str:
    """Return a step's kind and number, such as `rewrite 3`. Each run of a loop counts from 1."""
    return f"{step.kind} {step.turn}" if step.turn else step.key.rpartition("/")[2]


def step_glyph(trace: Trace, step: Step) -> Part:
    """Return the glyph for a step's status, and the role that colours it."""
    if meta_only(trace, step):
        return META_GLYPH, "muted"
    return STATUS_GLYPHS[step.status], STATUS_ROLES[step.status]


def loop_name(turn: Step) -> str:
    """Return the name of the function that contains the loop, or of a round's pass manager."""
    if not turn.loop:
        return printable(turn.at or turn.kind)
    return printable(f"{turn.loop}()" if turn.kind == "iteration" else turn.loop)


def step_summary(trace: Trace, step: Step) -> str:
    """Return a short summary of what a step did, such as `+1 -2 ~3  4 iterations`."""
    return "".join(text for text, _ in summary_parts(trace, step))


def summary_parts(trace: Trace, step: Step) -> list[Part]:
    """Return the pieces of a step's summary, each with the role that colours it."""
    phrases = [_effect(trace, step), *([part] for part in _remarks(trace, step))]
    parts: list[Part] = []
    for phrase in filter(None, phrases):
        parts += [("  ", ""), *phrase]
    return [(printable(text), role) for text, role in parts[1:]]


def counts_parts(counts: Counts) -> list[Part]:
    marks: tuple[Mark, ...] = ("added", "removed", "changed")
    parts: list[Part] = []
    for mark, number in zip(marks, counts, strict=True):
        if number:
            parts += [(" ", ""), (f"{GLYPHS[mark]}{number}", mark)]
    return parts[1:]


def counts_text(counts: Counts) -> str:
    """Format counts as `+1 -2 ~3`, leaving out zeros."""
    return "".join(text for text, _ in counts_parts(counts))


def error_text(error: Error) -> str:
    """Return an error's type and the start of its message, on one line."""
    first = error.message.strip().partition("\n")[0]
    if len(first) > _MESSAGE_WIDTH:
        first = first[: _MESSAGE_WIDTH - 1] + "…"
    return printable(f"{error.type}: {first}" if first else error.type)


def is_quiet(trace: Trace, step: Step) -> bool:
    """Return whether a step and all the steps inside it can be folded away as uneventful."""
    # The last iteration of a loop is shown even though it changed nothing, because it says how the
    # loop ended. That alone does not make the pass around it worth showing.
    if step.loop_end or not _is_uneventful(step):
        return False
    return all(map(_is_uneventful, trace.descendants(step)))


def fold(trace: Trace, siblings: Sequence[Step], at_least: int = 2) -> list[Step | Folded]:
    """Return the steps with each run of `at_least` uneventful ones replaced by a `Folded`.

    Steps of a method that `--method` excludes are folded too, unless their parent is also excluded.
    """
    parent = siblings[0].parent if siblings else None
    narrowed = trace.focus is not None and (parent is None or trace.in_focus(trace.step(parent)))

    def reason(step: Step) -> tuple[str, bool]:
        other = trace.method_of(step) if narrowed and not trace.in_focus(step) else None
        return (other, False) if other else ("", is_quiet(trace, step))

    rows: list[Step | Folded] = []
    for (method, quiet), group in groupby(siblings, reason):
        run = tuple(group)
        rows += [Folded(run, method)] if method or (quiet and len(run) >= at_least) else run
    return rows


def _is_uneventful(step: Step) -> bool:
    eventful = step.notes or step.matches or step.loop_end in ("limit", "stopped")
    return step.status == "unchanged" and step.finished and not eventful


def _effect(trace: Trace, step: Step) -> list[Part]:
    if step.kind not in ("stage", "graph") or trace.pass_of(step):
        counts = total_counts(trace, step)
        if meta_only(trace, step):
            return [(f"{counts_text(counts)} meta".strip(), "muted")]
        return counts_parts(counts)
    before, after = trace.sizes(step)
    if before != after:
        return [(f"{before:,} → {after:,} nodes", "muted")]
    return [(counted(after, "node"), "muted")] if after else []


def _remarks(trace: Trace, step: Step) -> list[Part]:
    inner = trace.children(step)
    remarks: list[Part] = []
    if step.kind == "pass":
        if len(graphs := changed_graphs(trace, step)) > 1:
            remarks.append((f"in {len(graphs)} graphs", "muted"))
        if turns := sum(child.kind == "iteration" for child in inner):
            runs = sum(child.kind == "iteration" and child.turn == 1 for child in inner)
            size = counted(runs, "loop") if runs > 1 else counted(turns, "iteration")
            remarks.append((size, "muted"))
    in_branches = (s for child in inner if child.kind == "graph" for s in trace.children(child))
    if rewrites := sum(each.kind == "rewrite" for each in (*inner, *in_branches)):
        remarks.append((counted(rewrites, "rewrite"), "muted"))
    if left := sum(not match.applied for match in step.matches):
        remarks.append((f"{counted(left, 'match', 'matches')} not applied", "matched"))
    if step.loop_end:
        remarks.append(LOOP_ENDS[step.loop_end])
    elif ends := [child.loop_end for child in inner if child.loop_end in ("limit", "stopped")]:
        remarks.append(LOOP_ENDS[ends[0]])
        if found := cycle(trace, step):
            remarks.append((f"cycles every {counted(found.length, found.first.kind)}", "warning"))
    if step.discarded:
        remarks.append(("result discarded", "warning"))
    elif step.status == "changed" and step.claimed_modified is False:
        remarks.append(("reported modified=False", "warning"))
    if step.skip_reason:
        remarks.append((f"skipped: {step.skip_reason}", "skipped"))
    if step.error and not any(child.error for child in inner):
        remarks.append((error_text(step.error), "failed"))
    if step.notes:
        remarks.append((counted(len(step.notes), "note"), "muted"))
    if not step.finished:
        remarks.append(("unfinished", "warning"))
    return remarks
