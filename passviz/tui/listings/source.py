"""Lists the pass source that a trace stores, with the cursor on the relevant line."""

from __future__ import annotations

import keyword
import tokenize
from contextlib import suppress
from functools import lru_cache

from rich.text import Span, Text

from passviz.render.labels import printable_lines
from passviz.trace import Node, Trace
from passviz.trace.step import split_location
from passviz.tui.listings.lines import LazyLines, Line, Listing, line
from passviz.tui.state.navigation import Place

_TOKEN_STYLES = {tokenize.COMMENT: "muted", tokenize.STRING: "added", tokenize.NUMBER: "shape"}
_MAX_COLOURED_LINES = 5000


def location(trace: Trace, here: Place, node: Node | None) -> str | None:
    """Return the source location to show for a step.

    In order of preference, that is the line that raised, the line that added the selected node in
    this step, or the location of the step or an ancestor. Files stored in the trace come first.
    """
    step = trace.step(here.step)
    edit = trace.edits(step, here.graph).get(node.id) if node and trace.pass_of(step) else None
    candidates = (
        step.error and step.error.at,
        node and edit and not edit.before and node.origin.made_at,
        *(around.at for around in (step, *trace.ancestors(step))),
    )
    known = [at for at in candidates if at]
    embedded = (at for at in known if split_location(at)[0] in trace.sources)
    return next(embedded, known[0] if known else None)


def source_listing(trace: Trace, at: str | None) -> Listing:
    if at is None:
        return Listing([line(("This step has no source of its own. Step into a pass.", "muted"))])
    label, number = split_location(at)
    source = trace.sources.get(label)
    if source is None:
        why = "A trace stores source code only for passes that changed a graph."
        return Listing([line(at), line((why, "muted"))], caption=at)
    rows, spans = _coloured(source.text)
    digits = len(str(len(rows)))

    def make(index: int) -> Line:
        return line((f"{index + 1:>{digits}} ", "muted"), Text(rows[index], spans=spans[index]))

    width = max(map(len, rows)) + digits + 2
    return Listing(LazyLines(len(rows), make), width, number - 1 if number else None, at)


@lru_cache(maxsize=32)
def _coloured(text: str) -> tuple[list[str], list[list[Span]]]:
    rows = printable_lines(text)
    spans: list[list[Span]] = [[] for _ in rows]
    feed = (f"{row}\n" for row in rows[:_MAX_COLOURED_LINES])
    with suppress(tokenize.TokenError, SyntaxError, ValueError):
        for token in tokenize.generate_tokens(feed.__next__):
            style = "matched" if keyword.iskeyword(token.string) else _TOKEN_STYLES.get(token.type)
            (first, start), (last, end) = token.start, token.end
            for number in range(first, last + 1) if style else ():
                stop = end if number == last else len(rows[number - 1])
                spans[number - 1].append(Span(start if number == first else 0, stop, style or ""))
    return rows, spans
