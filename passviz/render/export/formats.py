"""Lists the export formats, and writes a file or a folder in one of them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from passviz.errors import InputError
from passviz.files import check_writable, replacing
from passviz.outputs import OutputKind, check_output
from passviz.render.export.dot import DOT, to_dot
from passviz.render.export.geometry import Picture
from passviz.render.export.images import PDF, PNG, SVG, draw
from passviz.render.export.picture import compose
from passviz.render.export.redaction import shareable
from passviz.render.export.report.page import REPORT, to_html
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
_OUTPUT_KINDS = {"svg": SVG, "png": PNG, "pdf": PDF, "dot": DOT, "html": REPORT}


def export(
    trace: Trace,
    out: Path,
    step: Step | None,
    graph: int | None,
    theme: Theme,
    format: str | None = None,
    folder: bool = False,
    force: bool = False,
    **options: Any,
) -> list[Path]:
    """Export to `out`, and return the files written. `options` are the fields of `ExportOptions`.

    A single file shows `step`, or by default the step at which the TUI opens. A folder gets a
    picture of every step that changed a graph, or only of those within `step`.
    """
    format, folder = output_kind(out, format, folder)
    check_destination(out, format, folder, force=force)
    trace = shareable(trace)
    step = step and trace.step(step.id)
    settings = ExportOptions(**options)
    if format in TRACE_FORMATS:
        return [_write(out, TRACE_FORMATS[format](trace, step, graph, theme, settings))]
    if folder:
        views = folder_views(trace, step, graph, settings.rewrites)
        paths = [out / f"{file_stem(trace, *view)}.{format}" for view in views]
        for path in filter(os.path.lexists, paths):
            check_destination(path, format, folder=False, force=force)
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
    """Return the format to write to `out`, and whether `out` is a folder."""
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


def check_destination(
    out: Path, format: str, folder: bool, *inputs: Path, force: bool = False
) -> None:
    """Raise InputError unless `out` can be written without replacing a file of the user's."""
    if not folder:
        # A format that does not mark its files cannot recognise them, so it replaces none.
        unmarked = OutputKind(f"known to be a .{format} file from passviz", lambda path: False)
        check_output(out, _OUTPUT_KINDS.get(format, unmarked), *inputs, force=force)
        return
    # Missing folders are created, so the nearest one that exists must be writable.
    missing = [path for path in (out, *out.parents) if not os.path.isdir(path)]
    if missing and os.path.exists(missing[-1]):
        raise InputError(f"Cannot write {out}: {missing[-1]} is a file. Name a folder.")
    check_writable(missing[-1] if missing else out / f"picture.{format}")


def _write(path: Path, content: bytes) -> Path:
    with replacing(path) as scratch:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch.write_bytes(content)
    return path
