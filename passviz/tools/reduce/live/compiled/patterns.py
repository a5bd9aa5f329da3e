"""Writes the calls that register the user's Inductor patterns, which a matcher does not keep."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.locations import frames_from
from passviz.capture.tracebacks import is_ours
from passviz.tools.reduce.live.extraction.user_calls import UserCalls, is_users_code
from passviz.tools.reduce.live.source.expressions import Expressions
from passviz.tools.reduce.live.source.names import users_modules

MATCHER = "torch._inductor.pattern_matcher"
FUNCTIONS = ("register_replacement", "gen_register_replacement")
DECORATORS = ("register_graph_pattern", "register_lowering_pattern")
_UPSTREAM_PASSES = "torch._inductor.fx_passes."


@dataclass
class _Registration:
    """One call from the user's code that registers a pattern."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    importing: str  # the module whose import made the call, if it is not the script
    handler: Any = None


class UsersPatterns:
    """Records how the user's code registers patterns, so that generated source can do the same."""

    def __init__(self, hooks: HookInstaller, calls: UserCalls) -> None:
        self._calls = calls
        self._made: list[_Registration] = []
        self._matchers: dict[int, str] = {}
        self._is_defining = False
        for name in (*FUNCTIONS, *DECORATORS):
            hooks.hook(f"{MATCHER}:{name}", None, partial(self._register, name))

    def define(self, expressions: Expressions) -> None:
        names = expressions.names
        self._is_defining = True
        for made in self._made:
            if made.importing:
                names.add_import_for_effect(made.importing)
            elif not (made.handler and names.add_decorated(made.handler)):
                text = f"{names.imported(MATCHER, made.name)}"
                text += f"({expressions.arguments(made.args, made.kwargs)})"
                text += f"({expressions.of(made.handler)})" if made.handler else ""
                names.add_statement("\n".join([*expressions.take_statements(), text]))
        self._is_defining = False

    def expression(self, value: Any, expressions: Expressions) -> str | None:
        """Return the expression for a matcher or a pattern's example input, or else None.

        Each matcher gets one name, because its patterns and its pass must refer to the same object.
        """
        if isinstance(value, torch.Tensor) and self._is_defining and value.dim():
            # The values of a pattern's example inputs are never read.
            rest = {"dtype": value.dtype} | ({"requires_grad": True} if value.requires_grad else {})
            return f"torch.empty({expressions.arguments([tuple(value.shape)], rest)})"
        if type(value) is not getattr(sys.modules.get(MATCHER), "PatternMatcherPass", None):
            return None
        if id(value) not in self._matchers:
            self._matchers[id(value)] = _matcher_name(value, expressions)
        return self._matchers[id(value)]

    def _register(self, name: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        frames = [f for f in frames_from(sys._getframe()) if not is_ours(f.f_code.co_filename)]
        with self._calls.paused():
            result = original(*args, **kwargs)
        # What a constructor registers is registered again when its object is built.
        in_constructor = any(call.name == "__init__" for call in self._calls.running)
        if in_constructor or not is_users_code(frames[0].f_code, frames[0].f_globals):
            return result
        module = next(
            (f.f_globals["__name__"] for f in frames if f.f_code.co_name == "<module>"), ""
        )
        made = _Registration(name, args, kwargs, "" if module == "__main__" else module)
        self._made.append(made)

        def decorate(handler: Any) -> Any:
            made.handler = handler
            return result(handler)

        return decorate if name in DECORATORS else result


def _matcher_name(matcher: Any, expressions: Expressions) -> str:
    names = expressions.names
    holders = list(_holders(matcher))
    for module, name, index in holders:
        if module != "__main__":
            return names.imported(module, name) + index
    given = expressions.arguments([matcher.pass_name] if matcher.pass_name else [], {})
    text = f"{expressions.of(type(matcher))}({given})"
    own = next((name for _, name, index in holders if not index), None)
    return names.add_global(own or names.variable("patterns"), matcher, text)


def _holders(matcher: Any) -> Iterator[tuple[str, str, str]]:
    """Yield the module and name of each global that holds the matcher, and its index in a list."""
    upstream = [
        vars(m) for name, m in list(sys.modules.items()) if name.startswith(_UPSTREAM_PASSES)
    ]
    for namespace in (*upstream, *users_modules()):
        for name, held in list(namespace.items()):
            if held is matcher:
                yield namespace["__name__"], name, ""
            elif type(held) is list and any(each is matcher for each in held):
                yield namespace["__name__"], name, f"[{held.index(matcher)}]"
