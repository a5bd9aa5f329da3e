"""The results of `accuracy` as rows, for the terminal, the TUI, the report and `compare`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from rich.text import Text

from passviz.protocol.request import Request
from passviz.render.ink import Role, counted, line
from passviz.render.labels import printable_lines
from passviz.render.section import Section, SectionRow
from passviz.tools.accuracy import fix_text, text
from passviz.tools.accuracy.columns import Column, columns_table, gain_cell
from passviz.tools.accuracy.result import (
    AccuracyTask,
    LayerAccuracy,
    MethodAccuracy,
    StageLoss,
    methods_of,
    origins_of,
)
from passviz.trace import Trace

_TITLE = "Accuracy"
_POOR = 20.0
_EXPLAINED = 3  # causes are shown for at most this many layers
_NEAR_WORST = 10.0  # and only for layers within this many decibels of the worst
_ROOM_FOR_NAMES = 26
_LOCAL = ("layer dB", "on float", "inputs")
_CUMULATIVE = ("layer dB", "with earlier", "errors")
_BLANK = SectionRow(line())


def section(trace: Trace, width: int, most: int | None = None) -> Section:
    """Build the section, listing at most `most` layers for each method."""
    methods = methods_of(trace)
    if methods is None:
        unknown = "Accuracy was not measured in this run, and a trace contains no weights."
        return Section(_TITLE, list(_wrapped(unknown, width)), needs_rerun=True)
    rows: list[SectionRow] = []
    for method in methods:
        rows += [_BLANK] * bool(rows)
        rows += _MethodRows(trace, method, width).rows(most)
    return Section(_TITLE, rows or list(_wrapped(text.no_methods(trace), width)))


def totals(trace: Trace) -> dict[str, float]:
    measured = [each for each in methods_of(trace) or () if each.sqnr is not None]
    if not measured:
        return {}
    figures = {"SQNR (dB)": min(each.sqnr for each in measured if each.sqnr is not None)}
    figures["SQNR of the worst part (dB)"] = measured[0].worst_sqnr
    figures["quantized layers"] = sum(len(each.layers) + each.unpaired for each in measured)
    return {name: round(value, 1) for name, value in figures.items()}


def asking(request: Request) -> Request:
    return request if request.task(AccuracyTask) else request.with_task(AccuracyTask())


def _wrapped(
    sentence: str, width: int, role: Role = "", indent: str = "", **place: Any
) -> Iterator[SectionRow]:
    parts = textwrap.wrap(sentence, max(width - len(indent), 20), break_on_hyphens=False)
    return (SectionRow(line(indent, (part, role)), **place) for part in parts)


class _MethodRows:
    def __init__(self, trace: Trace, method: MethodAccuracy, width: int) -> None:
        self._trace, self._method, self._width = trace, method, width
        first = next((step.id for step in trace.steps if step.graph == method.graph), None)
        self._origins = origins_of(trace, method)
        self._step = method.step or first

    def rows(self, most: int | None) -> Iterator[SectionRow]:
        method, width = self._method, self._width
        name = self._trace.graphs[method.graph].name
        if method.state != "measured":
            yield from _wrapped(text.unmeasured(name, method, self._trace), width)
            return
        role: Role = "warning" if method.worst_sqnr < _POOR else "title"
        worst = next(iter(text.worst_layers(method) or method.layers), None)
        yield from _wrapped(text.headline(name, method), width, role, **self._place(worst))
        for part in (
            self._parts(),
            self._causes(),
            self._layers(most),
            self._fixes(),
            self._caveats(),
        ):
            if rows := list(part):
                yield from (_BLANK, *rows)

    def _place(self, part: LayerAccuracy | StageLoss | None) -> dict[str, Any]:
        if isinstance(part, LayerAccuracy):
            return {"step": self._step, "graph": self._method.graph, "node": part.node}
        return {"step": part and part.step, "graph": self._method.graph}

    def _by_share(self) -> list[LayerAccuracy | StageLoss]:
        parts: list[LayerAccuracy | StageLoss] = [*self._method.stages, *self._method.layers]
        return sorted(parts, key=lambda part: -(self._method.share_of(part) or 0))

    def _parts(self) -> Iterator[SectionRow]:
        method = self._method
        if len(method.outputs) + max(len(method.lost_slices) - 1, 0) > 1:
            parts = [(f"output {index}", sqnr) for index, sqnr in enumerate(method.outputs)]
            parts += [(text.slice_text(each, method), each.sqnr) for each in method.lost_slices]
            worst = sorted(parts, key=lambda part: part[1])[:8]
            figures = ", ".join(f"{name}: {text.decibels(sqnr)}" for name, sqnr in worst)
            yield from _wrapped(figures + ", …" * (len(parts) > len(worst)), self._width)

    def _causes(self) -> Iterator[SectionRow]:
        parts = [each for each in self._by_share() if each.output_sqnr is not None]
        limit = (parts[0].output_sqnr or 0) + _NEAR_WORST if parts else 0
        near = (each for each in parts if (each.output_sqnr or 0) <= limit)
        for part in [each for each in near if isinstance(each, StageLoss) or each.causes][
            :_EXPLAINED
        ]:
            if isinstance(part, StageLoss):
                name, where, causes = text.stage_name(part), "", [text.stage_text(part)]
            else:
                origin, name = self._origins[part.node], text.layer_name(part)
                where = "  ".join(
                    filter(None, ("" if part.module else origin.module, origin.source))
                )
                causes = [text.cause_text(cause, part) for cause in part.causes]
            title = line((name, "title"), (where and f"  {where}", "muted"))
            title.truncate(self._width, overflow="ellipsis")
            yield SectionRow(title, **self._place(part))
            for cause in causes:
                yield from _wrapped(cause, self._width, "", "  ", **self._place(part))

    def _layers(self, most: int | None) -> Iterator[SectionRow]:
        everything = self._by_share()
        if not (parts := everything[:most]):
            return
        columns = [each for each in self._columns(parts) if any(cell.plain for cell in each.cells)]
        names = [self._name(part) for part in parts]
        wanted = min(max(map(len, names)), _ROOM_FOR_NAMES)
        for spare in (_CUMULATIVE, _LOCAL):  # on a narrow screen, these give way to the names
            if self._room_beside(columns) < wanted:
                columns = [each for each in columns if each.heading != spare]
        if max(map(len, names)) > self._room_beside(columns):
            while len({name.partition(".")[0] for name in names}) == 1 and "." in min(
                names, key=len
            ):
                names = [f"…{name.partition('.')[2]}" for name in names]
        cells = [line(_ending(name, max(self._room_beside(columns), wanted))) for name in names]
        lines = columns_table([Column(("layer",), cells, "<"), *columns])
        places = [dict[str, Any]()] * (len(lines) - len(parts)) + list(map(self._place, parts))
        yield from (SectionRow(row, **place) for row, place in zip(lines, places, strict=True))
        if rest := everything[len(parts) :]:
            share = text.percent(sum(self._method.share_of(each) or 0 for each in rest))
            more = f"… and {counted(len(rest), 'more layer')}, with {share} of the noise."
            yield from _wrapped(f"{more} --all lists them.", self._width, "muted")

    def _room_beside(self, columns: Sequence[Column]) -> int:
        return self._width - sum(each.width + 2 for each in columns)

    def _name(self, part: LayerAccuracy | StageLoss) -> str:
        if isinstance(part, StageLoss):
            return text.stage_name(part)
        module = "" if part.module else self._origins[part.node].module
        return f"{module}: {part.name}" if module else text.layer_name(part)

    def _columns(self, parts: Sequence[LayerAccuracy | StageLoss]) -> Iterator[Column]:
        def sqnrs(key: str) -> list[Text]:
            values = (getattr(part, key, None) for part in parts)
            return [
                line((text.decibels(v, ""), "warning" if (v or 0) < _POOR else "")) for v in values
            ]

        shares = [
            line(text.percent(self._method.share_of(part)))
            if getattr(part, "exercised", True)
            else line(("not rated", "warning"))
            for part in parts
        ]
        yield Column(("share", "of the", "noise"), shares)
        yield Column(("model dB", "with only", "this layer"), sqnrs("output_sqnr"))
        for name in self._method.metrics:
            values = (each.metrics.get(name) for each in parts)
            cells = [line("" if v is None else text.metric_text(name, v)) for v in values]
            yield Column((text.metric_name(name), "with only", "this layer"), cells)
        yield Column(_LOCAL, sqnrs("local_sqnr"))
        yield Column(_CUMULATIVE, sqnrs("sqnr"))
        gains = [gain_cell(getattr(part, "gain", None)) for part in parts]
        yield Column(("dB gain", "if left", "in float"), gains)

    def _fixes(self) -> Iterator[SectionRow]:
        method, offered = self._method, self._method.offered_fixes
        yield from _wrapped(fix_text.introduction(method), self._width, "title" if offered else "")
        if offered:
            yield from map(SectionRow, fix_text.comparison(method, self._width))
        for number, fix in enumerate(offered, 1):
            yield _BLANK
            yield from _wrapped(f"{number}. {fix_text.instructions(fix, method)}", self._width)
            yield _BLANK
            # The code is not indented or wrapped, so that it can be pasted.
            yield from (SectionRow(line((each, "added"))) for each in printable_lines(fix.setting))
        if notes := list(fix_text.notes(method)):
            yield from [_BLANK] * bool(offered)
            for note in notes:
                yield from _wrapped(note, self._width, "muted")

    def _caveats(self) -> Iterator[SectionRow]:
        caveats = text.caveats(self._method, bool(self._trace.recipe.script))
        yield from _wrapped(" ".join(caveats), self._width)


def _ending(name: str, width: int) -> str:
    """Shorten a module's path from the left, since its end says the most."""
    if len(name) <= width:
        return name
    end = name[-width:]
    return f"…{end.partition('.')[2] or end[1:]}"
