"""Exports: the picture of a step, a folder of pictures, or a report of the whole trace.

scene and crop choose the nodes, boxes words them, grid, clusters and layout place them, picture
adds a title and a legend, and dot, images and report write the result.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from passviz.analysis.diff import changed_graphs
from passviz.analysis.select import first_stop
from passviz.errors import InputError
from passviz.files import replacing
from passviz.render.export.dot import to_dot
from passviz.render.export.images import draw
from passviz.render.export.picture import compose, title
from passviz.render.export.report import to_html
from passviz.render.export.scene import Options
from passviz.render.export.shapes import Picture
from passviz.render.theme import Theme
from passviz.trace import Step, Trace

PICTURE_FORMATS: dict[str, Callable[[Iterable[Picture], Theme], Iterator[bytes]]] = {
    "svg": partial(draw, "svg"),
    "png": partial(draw, "png"),
    "pdf": partial(draw, "pdf"),
    "dot": lambda pictures, theme: (to_dot(each, theme).encode() for each in pictures),
}
TRACE_FORMATS: dict[str, Callable[[Trace, Step | None, int | None, Theme, Options], bytes]] = {
    "html": to_html
}
FORMATS = (*PICTURE_FORMATS, *TRACE_FORMATS)


def export(
    trace: Trace,
    out: Path,
    step: Step | None,
    graph: int | None,
    theme: Theme,
    format: str | None = None,
    folder: bool = False,
    **options: Any,
) -> list[Path]:
    """Write `out` and return the files written. `options` are the fields of `Options`.

    A file shows `step`, by default the one where a viewer opens. A folder gets each changing
    step, or those of `step`.
    """
    format, folder = output_kind(out, format, folder)
    settings = Options(**options)
    if format in TRACE_FORMATS:
        return [_write(out, TRACE_FORMATS[format](trace, step, graph, theme, settings))]
    if folder:
        views = _folder_views(trace, step, graph, settings.rewrites)
        paths = [out / f"{file_stem(trace, *view)}.{format}" for view in views]
    else:
        step = step or default_step(trace, graph)
        views, paths = [(step, default_graph(trace, step) if graph is None else graph)], [out]
    pictures = (compose(trace, *view, settings) for view in views)
    contents = PICTURE_FORMATS[format](pictures, theme)
    try:
        return [_write(path, content) for path, content in zip(paths, contents, strict=True)]
    except OSError as error:
        raise InputError(f"Cannot draw {out}: {error}. Check the temporary folder.") from error


def output_kind(out: Path, format: str | None = None, folder: bool = False) -> tuple[str, bool]:
    """The format that `out` asks for, and whether it is a folder."""
    suffix = out.suffix[1:].lower()
    bare_name = not (suffix or os.path.exists(out) or format in TRACE_FORMATS)
    folder = folder or bare_name or os.path.isdir(out)
    if folder:
        if format in TRACE_FORMATS:
            raise InputError(f"A report is one file. Use -o {out / f'report.{format}'}.")
    elif suffix in FORMATS and format not in (None, suffix):
        raise InputError(f"{out} ends in .{suffix}, but --format says {format}. Drop one of them.")
    elif suffix not in FORMATS and not format:
        raise InputError(
            f"Cannot tell what to write to {out}. End it in {', '.join(f'.{f}' for f in FORMATS)}, "
            "or in / for a folder of pictures."
        )
    return format or ("svg" if folder else suffix), folder


def default_step(trace: Trace, graph: int | None = None) -> Step:
    """Where a viewer opens, or the first step to change the graph that was asked for."""
    changing = () if graph is None else _folder_steps(trace, None, rewrites=False)
    step = next((s for s in changing if graph in changed_graphs(trace, s)), first_stop(trace))
    if step is None:
        raise InputError("This trace has no steps, so there is nothing to draw.")
    return step


def default_graph(trace: Trace, step: Step) -> int | None:
    """The step's own graph, unless it changed only others."""
    changed = changed_graphs(trace, step)
    return step.graph if step.graph in changed or not changed else changed[0]


def file_stem(trace: Trace, step: Step, graph: int | None = None) -> str:
    """`0042-FusePass-iteration-2`: in step order, and safe whatever a pass is called."""
    name = re.sub(r"\W+", "-", title(trace, step)).strip("-")
    name = name.encode()[:120].decode(errors="ignore")
    other_graph = "" if graph in (None, step.graph) else f"graph-{graph}"
    return "-".join(
        filter(None, (str(step.id).zfill(len(str(len(trace.steps)))), name, other_graph))
    )


def _folder_steps(trace: Trace, within: Step | None, rewrites: bool) -> Iterator[Step]:
    for step in (within, *trace.descendants(within)) if within else trace.steps:
        is_leaf = not trace.children(step)
        wanted = step.kind in ("pass", "iteration") or step is within
        if step.status in ("changed", "failed") and (
            wanted or (is_leaf and (rewrites or trace.pass_of(step) is None))
        ):
            yield step


def _folder_views(
    trace: Trace, within: Step | None, graph: int | None, rewrites: bool
) -> list[tuple[Step, int | None]]:
    return [
        (step, each)
        for step in _folder_steps(trace, within, rewrites)
        for each in (*changed_graphs(trace, step),) or ((step.graph,) if step.error else ())
        if graph in (None, each)
    ]


def _write(path: Path, content: bytes) -> Path:
    with replacing(path) as scratch:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch.write_bytes(content)
    return path
