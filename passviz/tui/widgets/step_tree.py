"""The step tree pane, which draws a `Navigator`'s rows and forwards mouse events to it."""

from __future__ import annotations

import asyncio
from collections.abc import Collection
from functools import partial

from rich.text import Text
from textual.message import Message

from passviz.render import ink
from passviz.render.steps import (
    Folded,
    step_glyph,
    step_label,
    summary_parts,
)
from passviz.render.text.titles import own_method_label
from passviz.render.theme import Theme
from passviz.trace import Step, Trace
from passviz.tui.state.navigation import Navigator
from passviz.tui.state.tree import GROUP_KINDS, Handle, Item, StepLevels, TreeRows, handle
from passviz.tui.widgets.list_pane import ListPane, spread, start_task

_WIDE = 44  # from this many columns, each level is indented by two
_MANY_EDITS = 2000  # a step with more edits than this is summarised on a thread
_PENDING = ink.line(("…", "muted"))

_Summaries = dict[tuple[int, bool], Text]  # by step id, and whether its result was discarded


class StepTree(ListPane):
    """The pane that shows the step tree."""

    class Moved(Message):
        """The user moved the cursor, or expanded or collapsed a row."""

    def __init__(self, theme: Theme) -> None:
        super().__init__(theme)
        self.border_title = "Steps"
        self._navigator: Navigator | None = None
        self._rows: TreeRows | None = None
        self._summaries: _Summaries = {}
        self._at_fault: Collection[int] = ()
        self._summarising = asyncio.Lock()
        self._texts: dict[tuple[Handle, bool], Text] = {}  # by item, and whether it is open

    def show(self, navigator: Navigator | None) -> None:
        rows = navigator.rows if navigator else None
        if (
            navigator
            and rows
            and rows is self._rows
            and rows.row_of(navigator.cursor) == self.cursor
        ):
            return
        old_trace = self._rows.levels.trace if self._rows else None
        if rows is None or old_trace is None or old_trace.recipe is not rows.levels.trace.recipe:
            self._summaries = {}
        if navigator is None or old_trace is not navigator.trace:
            self._texts = {}
        self._navigator, self._rows, was = navigator, rows, self.cursor
        if navigator is None or rows is None:
            self.set_rows(0, None)
            return
        self.set_rows(len(rows), rows.row_of(navigator.cursor))
        self.border_subtitle = f"{navigator.step.id:,} of {len(navigator.trace.steps):,}"
        # Keep the user's scroll position when the only change is that the trace grew.
        if self.cursor != was or old_trace is navigator.trace:
            self.reveal_cursor()

    def mark_at_fault(self, steps: Collection[int]) -> None:
        """Mark the steps in which a check found an error."""
        self._at_fault, self._texts = steps, {}
        self.refresh()

    def move(self, rows: int) -> None:
        if navigator := self._navigator:
            navigator.go_to_row(navigator.rows.row_of(navigator.cursor) + rows)
            self.post_message(self.Moved())

    def choose(self) -> None:
        if self._navigator and self._navigator.toggle_open():
            self.post_message(self.Moved())

    def row_text(self, index: int) -> Text:
        assert self._rows is not None
        item, depth = self._rows[index]
        key = handle(item), handle(item) in self._rows.opened
        if key not in self._texts:
            self._texts[key] = self._text(self._rows.levels, item, depth, is_open=key[1])
        return self._texts[key]

    def on_resize(self) -> None:
        self._texts = {}
        self.refresh()

    def _text(self, levels: StepLevels, item: Item, depth: int, is_open: bool) -> Text:
        twisty = "▾" if is_open else "▸"
        lead = " " * self._indent(depth) + (twisty if levels.has_inside(item) else " ")
        if isinstance(item, Folded):
            return spread(ink.line((f"{lead}┄ {item.label}", "muted")), Text(), self.room)
        glyph = step_glyph(levels.trace, item)
        role: ink.Role = "" if glyph[1] == "changed" else glyph[1]
        if item.kind in GROUP_KINDS and item.status == "changed":
            label = ink.line((lead, "muted"), " ", (step_label(item), "title"))
        else:
            label = ink.line((lead, "muted"), glyph, " ", (step_label(item), role))
        summary = self._summary(levels.trace, item)
        if (method := own_method_label(levels.trace, item)) and method != levels.trace.focus:
            # The method name becomes part of the first remark, which is always shown, so keep it
            # short.
            summary = Text() if item.skip_reason else summary.copy()
            summary.remove_suffix(" nodes")
            summary = ink.line((method, "matched"), " " if summary else "", summary)
        if item.id in self._at_fault and item.status != "failed":
            summary = ink.line(("✗ at fault", "failed"), "  ", summary)
        return spread(label, summary, self.room)

    def row_clicked(self, index: int, column: int, chain: int) -> None:
        if self._navigator is None or self._rows is None:
            return
        # Move only on the first click, which may have scrolled another row under the pointer.
        if chain == 1:
            self._navigator.go_to_row(index)
        column -= self._indent(self._rows[index].depth)
        if (chain == 2) != (column in (0, 1)):
            self._navigator.toggle_open()
        self.post_message(self.Moved())

    def _indent(self, depth: int) -> int:
        return min(depth * (2 if self.room >= _WIDE else 1), self.room // 3)

    def _summary(self, trace: Trace, step: Step) -> Text:
        if not step.finished:
            return _PENDING
        summaries, key = self._summaries, (step.id, step.discarded)
        if key not in summaries and _is_large(trace, step):
            summaries[key] = _PENDING
            start_task(self, partial(self._summarise_later, trace, step, summaries), "summary")
        elif key not in summaries:
            summaries[key] = _summarise(trace, step)
        return summaries[key]

    async def _summarise_later(self, trace: Trace, step: Step, summaries: _Summaries) -> None:
        async with self._summarising:
            summaries[step.id, step.discarded] = await asyncio.to_thread(_summarise, trace, step)
        self._texts = {}
        self.refresh()


def _is_large(trace: Trace, step: Step) -> bool:
    if step.kind in ("stage", "graph"):
        return False
    edits = (len(trace.edits(step, graph)) for graph in trace.touched_graphs(step))
    return step.span[1] - step.span[0] > _MANY_EDITS or sum(edits) > _MANY_EDITS


def _summarise(trace: Trace, step: Step) -> Text:
    parts = summary_parts(trace, step)
    if step.skip_reason and step.rule != "default":
        parts = [(f"off ({step.rule})", "skipped")]
    # Show a glyph too, because a narrow tree has no room for the text of a warning.
    warned = step.notes or any(role == "warning" for _, role in parts)
    return ink.line(("⚠ " if warned else "", "warning"), *parts)
