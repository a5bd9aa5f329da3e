"""Fills the page's template with its data, style and scripts."""

from __future__ import annotations

import gzip
from base64 import b64encode
from html import escape
from importlib.resources import files
from string import Template

import msgspec

from passviz.render.export.report.contents import gather
from passviz.render.export.scene import Options
from passviz.render.labels import printable
from passviz.render.steps import step_label, step_summary
from passviz.render.theme import COLOURS, Theme
from passviz.trace import Step, Trace

_SCRIPTS = ("dom.js", "canvas.js", "tree.js", "panel.js", "search.js", "app.js")
_PASSES_WITHOUT_SCRIPTS = 500


def to_html(
    trace: Trace, step: Step | None, graph: int | None, theme: Theme, options: Options
) -> bytes:
    """`step` and `graph` are where the page opens."""
    data = msgspec.json.encode(gather(trace, step, graph, options))
    passes = [s for s in trace.steps if s.kind == "pass" and s.status != "unchanged"]
    page = Template(_asset("page.html")).substitute(
        title=escape(printable(trace.recipe.title)),
        scheme="dark" if theme.dark else "light",
        colours="".join(f"--{name}:{getattr(theme, name)};" for name in COLOURS),
        style=_asset("page.css"),
        passes="".join(
            f"<li>{escape(step_label(each))} {escape(step_summary(trace, each))}</li>\n"
            for each in passes[:_PASSES_WITHOUT_SCRIPTS]
        ),
        # Packed, the data is a tenth of the size, and no name in it can be read as markup.
        data=b64encode(gzip.compress(data, compresslevel=6, mtime=0)).decode(),
        script="\n".join(map(_asset, _SCRIPTS)),
    )
    return page.encode()


def _asset(name: str) -> str:
    return (files(__package__) / name).read_text("utf-8")
