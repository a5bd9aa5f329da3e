"""Notes which way each condition of a pass goes, with the probes that `why` uses."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import Any

from passviz.capture.conditions.probes import ConditionProbes
from passviz.capture.conditions.sites import ConditionSite
from passviz.capture.conditions.values import truth_of
from passviz.capture.patches import Patches
from passviz.ownership import is_users_file
from passviz.tools.fuzz.jobs import Branch


class BranchProbe:
    """Instruments a pass's functions, and the helpers that they call in the same or users' files.

    The methods after `watching` are those that instrumented code calls.
    """

    def __init__(self, functions: Sequence[FunctionType]) -> None:
        self._functions, self._patches = functions, Patches()
        self._files = {each.__code__.co_filename for each in functions}
        self._probes = ConditionProbes(self._patches, self, self._follows)
        self._seen: set[tuple[int, bool]] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._probes.forget()
        for function in self._functions:
            self._probes.add(function)
        try:
            yield
        finally:
            self._patches.remove()

    def take(self) -> frozenset[Branch]:
        """Return the outcomes since the last call, including those of each `and` and `or` part."""
        seen, self._seen = self._seen, set()
        return frozenset(_branch(self._probes.sites[index], outcome) for index, outcome in seen)

    def branches(self) -> set[Branch]:
        """Return both outcomes of every `if` in the functions that have been instrumented."""
        tests = (site for site in self._probes.sites if site.kind == "test" and site.function)
        return {
            _branch(site, outcome)
            for site in tests
            for outcome in ((True,) if site.is_clause else (True, False))
        }

    def _follows(self, thing: FunctionType | type) -> bool:
        path = thing.__code__.co_filename if isinstance(thing, FunctionType) else ""
        return path in self._files or is_users_file(thing.__module__, os.path.abspath(path))

    def end(self, index: int, scope: None, result: Any) -> Any:
        is_condition = self._probes.sites[index].kind in ("test", "item", "operand")
        if is_condition and (outcome := truth_of(result)) is not None:
            self._seen.add((index, outcome))
        return result

    def branch(self, index: int) -> None:
        self._seen.add((index, True))

    def callee(self, function: Any) -> Any:
        self._probes.callee(function)
        return function

    def value(self, index: int, value: Any) -> Any:
        return value

    def leave(self, index: int, scope: None = None, result: Any = None) -> Any:
        return result

    def turn(self, index: int, item: Any) -> bool:
        return True

    def begin(self, index: int, parameters: Any = None) -> None:
        pass

    enter = finish = mark = loop_begins = turn_begins = begin


def _branch(site: ConditionSite, outcome: bool) -> Branch:
    return Branch(site.path, site.lines[0], site.text, outcome)
