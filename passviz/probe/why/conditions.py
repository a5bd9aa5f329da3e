"""Puts a chain of tests into words."""

from __future__ import annotations

import linecache
import os
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from passviz.probe.why.deciding import assignment_of, function_around, operands
from passviz.probe.why.hearing import Scope
from passviz.probe.why.sites import Site
from passviz.trace.why import Condition

_MAX_LINES = 12
_MAX_VALUES = 8
_VALUES_IN_A_SENTENCE = 3


def place(site: Site) -> str:
    return f"{os.path.basename(site.path)}:{site.lines[0]}"


def conditions(chain: Sequence[Scope]) -> tuple[Condition, ...]:
    """Without the links that only pass a result on."""
    telling = [check for check in chain[1:-1] if check.site and check.site.kind == "test"]
    return tuple(map(_condition, dict.fromkeys([*chain[:1], *telling, *chain[-1:]])))


def sentence(condition: Condition) -> str:
    values = [f"{name} = {text}" for name, text in condition.values[:_VALUES_IN_A_SENTENCE]]
    return " and ".join(condition.facts) + (f" ({'; '.join(values)})" if values else "")


def _condition(check: Scope) -> Condition:
    site: Any = check.site
    deciding = operands(check)
    first, last = site.lines
    lines = linecache.getlines(site.path)[first - 1 : min(last, first + _MAX_LINES)]
    values = dict(pair for operand in deciding for pair in _values(operand))
    return Condition(
        place(deciding[-1].site or site if deciding else site),
        site.path,
        function_around(check),
        tuple(textwrap.dedent("".join(lines)).splitlines()),
        first,
        tuple(_fact(operand, check) for operand in deciding) or (site.text,),
        tuple(values.items())[:_MAX_VALUES],
        _effect(site, check.truth),
    )


def _fact(operand: Scope, check: Scope) -> str:
    site: Any = operand.site
    truth = operand.truth
    if truth is None and check.truth is not None:
        truth = check.truth != site.negated
    whole = next((text for value, text in operand.values if value.text == site.text), None)
    if whole in ("None", "[]", "()", "{}"):
        return f"`{site.text}` is {whole}"
    return f"`{site.text}` is {'true' if truth else 'false'}"


def _values(operand: Scope, depth: int = 1) -> Iterator[tuple[str, str]]:
    """The largest expressions first. A quantity in a variable is followed to its assignment."""
    whole = operand.site.text if operand.site else ""
    for site, text in reversed(operand.values):
        if site.text.endswith(text) or (site.text == whole and operand.is_verdict):
            continue
        yield site.text, text
        source = assignment_of(operand, frozenset({site.text})) if depth else None
        if source and not site.is_base and not source.is_verdict:
            for inner in operands(source):
                yield from _values(inner, depth - 1)


def _effect(site: Site, truth: bool | None) -> str:
    if truth in site.exits:
        return f"so: {site.exits[bool(truth)]}"
    if truth in site.skips:
        return f"so it skips {site.skips[bool(truth)]}"
    return ""
