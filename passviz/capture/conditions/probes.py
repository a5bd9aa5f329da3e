"""Swaps instrumented code into each function just before traced code calls it."""

from __future__ import annotations

import ast
import copy
import linecache
import warnings
from collections.abc import Callable
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from torch.fx.passes.infra.pass_base import PassBase

from passviz.capture.conditions.instrument import SLOT, Instrumenter, copied
from passviz.capture.conditions.sites import ConditionSite
from passviz.capture.loops.probed_code import compiled, nested
from passviz.capture.pass_code import code_of
from passviz.capture.patches import Patches, with_constant
from passviz.capture.tracebacks import is_ours

# Decides whether to instrument a function, or a pass's class, that traced code calls.
Follows = Callable[[FunctionType | type], bool]


class ConditionProbes:
    """Puts probes around the conditions of each function that traced code calls."""

    def __init__(self, patches: Patches, probe: object, follows: Follows) -> None:
        self.sites: list[ConditionSite] = []
        self.unreadable: list[str] = []  # functions whose source is missing or was edited
        self._patches, self._probe = patches, probe
        self._follows = follows
        self._seen: set[object] = set()
        self._probed: dict[tuple[str, CodeType], CodeType | None] = {}

    def forget(self) -> None:
        """Reset after the patches have been removed. The compiled code stays cached."""
        self._seen.clear()
        self.unreadable.clear()

    def add_class(self, subject: Any) -> None:
        """Instrument all of a pass's own functions.

        They cannot be found by following calls, since a retrace calls some of them from torch's
        uninstrumented code.
        """
        if isinstance(subject, MethodType):
            subject = subject.__self__
        key = subject if isinstance(subject, FunctionType) else type(subject)
        if (key,) not in self._seen:
            self._seen.add((key,))
            for function in code_of(subject).functions:
                self.add(function)

    def callee(self, thing: Any) -> None:
        """Instrument whatever is about to be called, if `follows` accepts it."""
        kind = type(thing)
        if kind is MethodType:
            self.callee(thing.__func__)
        elif kind is partial:
            self.callee(thing.func)
        elif issubclass(kind, PassBase):
            if self._follows(kind):
                self.add_class(thing)
        elif kind is FunctionType:
            if thing not in self._seen:
                if self._follows(thing):
                    self.add(thing)
                self._seen.add(thing)
                self.callee(vars(thing).get("__wrapped__"))
        elif type(call := vars(kind).get("__call__")) is FunctionType:
            self.callee(call)

    def add(self, function: FunctionType) -> None:
        """Instrument one function, or add it to `unreadable` if its source cannot be used."""
        code = function.__code__
        if function in self._seen or is_ours(code.co_filename):
            return
        self._seen.add(function)
        if any(constant is self._probe for constant in code.co_consts):
            return  # it was defined inside a function that is instrumented
        key = code.co_filename, code
        if key not in self._probed:
            source = "".join(linecache.getlines(code.co_filename, function.__globals__))
            new = self._instrumented(source, code) if _is_source_of(source, code) else None
            self._probed[key] = new and with_constant(new, SLOT, self._probe)
        if probed := self._probed[key]:
            self._patches.swap_code(function, probed)
        else:
            self.unreadable.append(function.__qualname__)

    def _instrumented(self, source: str, code: CodeType) -> CodeType | None:
        instrumenter = Instrumenter(code.co_filename, self.sites, code.co_name == "<lambda>")
        module = _parsed(source)
        body = [s for s in module.body if getattr(s, "module", None) == "__future__"]
        body += _statement_at(module.body, code.co_firstlineno)
        for statement in body:
            _instrument_within(statement, instrumenter)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                tree = ast.fix_missing_locations(ast.Module(body, []))
                whole = compile(tree, code.co_filename, "exec", dont_inherit=True)
        except (SyntaxError, RecursionError):  # Python limits how deeply blocks may nest
            return None
        # A nested function appears in both bodies of its parent. The probed copy is the last.
        fitting = [each for each in nested(whole) if _key(each) == _key(code)]
        return fitting[-1] if fitting else None


def _key(code: CodeType) -> object:
    return code.co_name, code.co_firstlineno, code.co_freevars


def _is_source_of(source: str, code: CodeType) -> bool:
    """Return whether `source` compiles to `code`, with or without the recorder's loop probes."""
    plain, probed = compiled(source, code.co_filename)
    key = code.co_name, code.co_firstlineno
    return plain.get(key) == code or (key in probed and _outline(probed[key]) == _outline(code))


def _outline(code: CodeType) -> object:
    return code.co_code, code.co_names, [c for c in code.co_consts if type(c) in (int, float)]


@lru_cache(maxsize=64)
def _parsed(source: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(source)


def _statement_at(block: list[ast.stmt], line: int) -> list[ast.stmt]:
    """Return a copy of the statement at a line. A class keeps only the member at that line."""
    for statement in block:
        decorators = getattr(statement, "decorator_list", ())
        if min(n.lineno for n in (statement, *decorators)) <= line <= (statement.end_lineno or 0):
            if not isinstance(statement, ast.ClassDef):
                return [copied(statement)]
            shell = copy.copy(statement)
            shell.body = _statement_at(statement.body, line) or [ast.Pass()]
            return [shell]
    return []


def _instrument_within(node: ast.AST, instrumenter: Instrumenter) -> None:
    if isinstance(node, ast.FunctionDef):
        instrumenter.function(node)
    elif isinstance(node, ast.Lambda):
        instrumenter.lambda_(node)
    else:
        for child in ast.iter_child_nodes(node):
            _instrument_within(child, instrumenter)
