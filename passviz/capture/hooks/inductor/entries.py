"""Finds the name and the source functions of each entry of a `PatternMatcherPass`."""

from __future__ import annotations

import inspect
import re
import traceback
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from passviz.capture.locations import SourceLine, definition
from passviz.capture.tracebacks import causes

# Many nested functions have these names, so they need their outer function's name too.
_COMMON = re.compile(r"_*(fn|func|f|handler|pattern|search|repl|replace|replacement|)(_fn)?")
# These helpers of Inductor's wrap a pattern's function, and keep it in the named variable.
_WRAPPERS = {"_wrap_bound_method": "fn", "partialize_and_update_signature": "partial_func"}


class PatternCode(NamedTuple):
    """The functions that a pattern's author wrote."""

    search: Any  # the traced function, or the handler of a hand-written pattern
    replace: Any  # the traced replacement, or that same handler
    check: Any  # the author's `extra_check`

    @property
    def at(self) -> SourceLine | None:
        return definition(self.search)


def is_matcher(thing: Any) -> bool:
    return any(kind.__name__ == "PatternMatcherPass" for kind in type(thing).__mro__)


def entries_of(matcher: Any) -> Iterator[Any]:
    """Yield each entry once, although the matcher lists it under every op that it can start at."""
    return iter({id(each): each for group in matcher.patterns.values() for each in group}.values())


def pattern_code(entry: Any) -> PatternCode:
    check = vars(entry)["extra_check"]
    if handler := getattr(entry, "handler", None):
        return PatternCode(_original_function(handler), _original_function(handler), check)
    # `register_replacement` keeps its arguments only in the closure of the check that it builds.
    kept = _closure(check)
    search, replace = (
        _original_function(kept.get(name, check)) for name in ("search_fn", "replace_fn")
    )
    return PatternCode(search, replace, kept.get("extra_check", check))


def pattern_name(entry: Any) -> str:
    """Return the name that switches use. A pattern's variants for dtypes and training share it."""
    name = function_name(pattern_code(entry).search)
    given = getattr(entry, "pattern_name", None)
    return _plain(given) if given and not given.startswith(name) else name


def function_name(function: Any) -> str:
    path = getattr(function, "__qualname__", type(function).__name__).split(".")
    *outer, name = (part for part in path if part != "<locals>")
    if name != "<lambda>" and not _COMMON.fullmatch(name):
        return _plain(name)
    if outer:
        # `MyFusion.register.pattern` is named after its class.
        return _plain(f"{outer[0]}.{name.strip('<>')}")
    if name.strip("_").isidentifier() or (at := definition(function)) is None:
        return _plain(name)
    return _plain(f"{PurePath(at[0]).stem}.line_{at[1]}")


def lowering_pattern_in(raised: BaseException) -> str:
    """Return the name of the lowering pattern whose handler raised this exception, or ""."""
    for error in causes(raised):
        for frame, _ in traceback.walk_tb(error.__traceback__):
            target = frame.f_locals.get("target")
            if frame.f_code.co_name == "call_function" and is_lowering_call(target):
                return function_name(_original_function(target))
    return ""


def is_lowering_call(target: Any) -> bool:
    """Return whether a target was left by a lowering pattern, so that only Inductor can run it."""
    return isinstance(target, partial) and hasattr(target, "_inductor_lowering_function")


def _original_function(function: Any) -> Any:
    while True:
        if isinstance(function, partial | MethodType):
            function = function.func if isinstance(function, partial) else function.__func__
        elif variable := _WRAPPERS.get(getattr(function, "__qualname__", "").partition(".")[0]):
            function = _closure(function).get(variable)
        else:
            return inspect.unwrap(function)


def _closure(function: Any) -> dict[str, Any]:
    found = {}
    if isinstance(function, FunctionType):
        function = inspect.unwrap(function)
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=False
        ):
            with suppress(ValueError):  # the cell is still empty
                found[name] = cell.cell_contents
    return found


def _plain(name: str) -> str:
    """Replace the characters that have a meaning in a switch."""
    return re.sub(r"[:=;,#\s]+", "_", name)
