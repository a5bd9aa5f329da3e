"""The results of `accuracy` as rows, for the terminal, the TUI, the report and `compare`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import Any

from rich.text import Text

from passviz.protocol.request import Request
from passviz.render.ink import Role, counted, line, table
from passviz.render.labels import printable_lines
from passviz.render.section import Section, SectionRow
from passviz.tools.accuracy import text
from passviz.tools.accuracy.result import (
    AccuracyTask,
    LayerAccuracy,
    MethodAccuracy,
    methods_of,
    origins_of,
)
from passviz.trace import Trace

_TITLE = "Accuracy"
_POOR = 20.0
_EXPLAINED = 3  # causes are shown for at most this many layers
_NEAR_WORST = 10.0  # and only for layers within this many decibels of the worst
_COLUMNS = ("layer", "op", "module", "at output", "cumulative", "local", "scale", "gain")
_LEGEND = (
    "at output: the model's SQNR in dB if only this layer is quantized (higher is better)",
    "cumulative: the layer's SQNR, including the error of earlier layers",
    "local: the layer's SQNR on float inputs",
    "gain: dB gained by leaving the layer in float, with any users that would requantize it",
)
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
        place = self._place(method.layers[0]) if method.layers else {}
        yield from _wrapped(text.headline(name, method), width, role, **place)
        for part in (
            self._parts(),
            self._causes(),
            self._fix(),
            self._layers(most),
            self._caveats(),
        ):
            if rows := list(part):
                yield from (_BLANK, *rows)

    def _place(self, layer: LayerAccuracy) -> dict[str, Any]:
        return {"step": self._step, "graph": self._method.graph, "node": layer.node}

    def _parts(self) -> Iterator[SectionRow]:
        method = self._method
        if len(method.outputs) + max(len(method.lost_slices) - 1, 0) > 1:
            parts = [(f"output {index}", sqnr) for index, sqnr in enumerate(method.outputs)]
            parts += [(text.slice_text(each, method), each.sqnr) for each in method.lost_slices]
            worst = sorted(parts, key=lambda part: part[1])[:8]
            figures = ", ".join(f"{name}: {text.decibels(sqnr)}" for name, sqnr in worst)
            yield from _wrapped(figures + ", …" * (len(parts) > len(worst)), self._width)

    def _causes(self) -> Iterator[SectionRow]:
        layers = [each for each in self._method.layers if each.output_sqnr is not None]
        limit = (layers[0].output_sqnr or 0) + _NEAR_WORST if layers else 0
        explained = [each for each in layers if each.causes and (each.output_sqnr or 0) <= limit]
        for layer in explained[:_EXPLAINED]:
            origin, place = self._origins[layer.node], self._place(layer)
            where = "  ".join(filter(None, (origin.module, origin.source)))
            yield SectionRow(
                line((layer.name, "title"), (where and f"  {where}", "muted")), **place
            )
            for cause in layer.causes:
                yield from _wrapped(text.cause_text(cause), self._width, "", "  ", **place)

    def _fix(self) -> Iterator[SectionRow]:
        method = self._method
        if method.fix is None:
            yield from _wrapped(text.no_fix_text(method), self._width)
            return
        yield from _wrapped(text.fix_text(method.fix, method), self._width)
        yield _BLANK
        # The code is not indented or wrapped, so that it can be pasted.
        yield from (
            SectionRow(line((each, "added"))) for each in printable_lines(method.fix.setting)
        )

    def _layers(self, most: int | None) -> Iterator[SectionRow]:
        layers = self._method.layers[:most]
        if not layers:
            return
        cells = [[line((name, "muted")) for name in _COLUMNS], *map(self._cells, layers)]
        used = [i for i in range(len(_COLUMNS)) if any(row[i].plain for row in cells[1:])]
        align = "".join("<" if index < 3 else ">" for index in used)
        head, *rows = table([[row[index] for index in used] for row in cells], align)
        yield SectionRow(head)
        for row, layer in zip(rows, layers, strict=True):
            yield SectionRow(row, **self._place(layer))
        if rest := len(self._method.layers) - len(layers):
            yield SectionRow(
                line((f"… and {counted(rest, 'more layer')}. --all lists them.", "muted"))
            )
        for entry in _LEGEND:
            yield from _wrapped(entry, self._width, "muted")

    def _cells(self, layer: LayerAccuracy) -> list[Text]:
        module = self._origins[layer.node].module
        ratios = (layer.output_sqnr, layer.sqnr, layer.local_sqnr)
        gain = "" if layer.gain is None else f"{round(layer.gain, 1) + 0:+.1f}"
        return [
            line(layer.name),
            line((layer.target.split(".")[layer.target.count(".") == 2], "muted")),
            line((module, "muted")),
            *(
                line((text.decibels(each, ""), "warning" if (each or 0) < _POOR else ""))
                for each in ratios
            ),
            line(text.number(layer.scale)),
            line((gain, "added" if (layer.gain or 0) >= 1 else "")),
        ]

    def _caveats(self) -> Iterator[SectionRow]:
        for caveat in text.caveats(self._method, bool(self._trace.recipe.script)):
            yield from _wrapped(caveat, self._width)
