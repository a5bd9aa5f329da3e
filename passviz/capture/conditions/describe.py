"""Converts a chain of traced statements into `Condition`s, which can be stored in a trace."""

from __future__ import annotations

import linecache
import os
import textwrap
from collections.abc import Iterator, Sequence

from passviz.capture.conditions.causes import assignment_of
from passviz.capture.conditions.scopes import Scope
from passviz.capture.locations import SourceLine
from passviz.trace.conditions import Condition

_MAX_LINES = 12
_MAX_VALUES = 8


def place(line: SourceLine | None) -> str | None:
    """Format a source line as `file.py:57`."""
    return f"{os.path.basename(line[0])}:{line[1]}" if line else None


def conditions(chain: Sequence[Scope]) -> tuple[Condition, ...]:
    """Describe a chain of causes, leaving out the middle links that only forward a result."""
    tests = [statement for statement in chain[1:-1] if statement.site.kind == "test"]
    return tuple(map(_condition, dict.fromkeys([*chain[:1], *tests, *chain[-1:]])))


def _condition(statement: Scope) -> Condition:
    site, deciding = statement.site, statement.deciding_operands()
    first, last = site.lines
    decided = deciding[-1].site.lines[0] if deciding else first
    first = max(first, decided - _MAX_LINES)
    lines = linecache.getlines(site.path)[first - 1 : min(last, first + _MAX_LINES)]
    values = dict(pair for operand in deciding for pair in _values(operand))
    names = statement.call().owner, site.function.text if site.function else ""
    return Condition(
        place((site.path, decided)) or "",
        site.path,
        ".".join(filter(None, names)),
        tuple(textwrap.dedent("".join(lines)).splitlines()),
        first,
        tuple(_fact(operand, statement) for operand in deciding) or (site.text,),
        tuple(values.items())[:_MAX_VALUES],
        _effect(statement),
    )


def _fact(operand: Scope, statement: Scope) -> str:
    site, truth = operand.site, operand.truth
    if truth is None and statement.truth is not None:
        truth = statement.truth != site.negated
    whole = next((text for value, text in operand.values if value.text == site.text), None)
    if whole in ("None", "[]", "()", "{}"):
        return f"`{site.text}` is {whole}"
    return f"`{site.text}` is {'true' if truth else 'false'}"


def _values(operand: Scope, follow: bool = True) -> Iterator[tuple[str, str]]:
    """Yield (expression, value) for an operand, and for the assignments of its variables."""
    for site, text in operand.values:
        if site.text.endswith(text) or (site.text == operand.site.text and operand.is_verdict):
            continue
        yield site.text, text
        source = assignment_of(operand, frozenset({site.text})) if follow else None
        if source and not site.is_base and not source.is_verdict:
            for inner in source.deciding_operands():
                yield from _values(inner, follow=False)


def _effect(statement: Scope) -> str:
    site, truth = statement.site, bool(statement.truth)
    if truth in site.exits:
        return f"so: {site.exits[truth]}"
    return f"so it skips {site.skips[truth]}" if truth in site.skips else ""
