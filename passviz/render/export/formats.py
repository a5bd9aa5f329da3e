"""The table of formats, and writing a file or a folder in one of them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from passviz.errors import InputError
from passviz.files import replacing
from passviz.render.export.dot import to_dot
from passviz.render.export.geometry import Picture
from passviz.render.export.images import draw
from passviz.render.export.picture import compose
from passviz.render.export.report.page import to_html
from passviz.render.export.selection import ExportOptions
from passviz.render.export.views import default_graph, default_step, file_stem, folder_views
from passviz.render.theme import Theme
from passviz.trace import Step, Trace

PICTURE_FORMATS: dict[str, Callable[[Iterable[Picture], Theme], Iterator[bytes]]] = {
    "svg": partial(draw, "svg"),
    "png": partial(draw, "png"),
    "pdf": partial(draw, "pdf"),
    "dot": lambda pictures, theme: (to_dot(each, theme).encode() for each in pictures),
}
TRACE_FORMATS: dict[
    str, Callable[[Trace, Step | None, int | None, Theme, ExportOptions], bytes]
] = {"html": to_html}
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
    """Write `out` and return the files written. `options` are the fields of `ExportOptions`.

    A file shows `step`, by default the one where a viewer opens. A folder gets each changing
    step, or those of `step`.
    """
    format, folder = output_kind(out, format, folder)
    settings = ExportOptions(**options)
    if format in TRACE_FORMATS:
        return [_write(out, TRACE_FORMATS[format](trace, step, graph, theme, settings))]
    if folder:
        views = folder_views(trace, step, graph, settings.rewrites)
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


def _write(path: Path, content: bytes) -> Path:
    with replacing(path) as scratch:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch.write_bytes(content)
    return path
