"""Finds the user's graph-editing functions and methods before they are called.

`detected` would record them too, but only a function that is intercepted at its call can be
switched off, or shows as a step when it finds nothing to do.
"""

from __future__ import annotations

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from torch import fx, nn

from passviz.capture.frameworks import LOWERING_FUNCTIONS
from passviz.capture.functions.editing_code import editing_lines
from passviz.capture.functions.naming import step_name
from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.loops.loop_probes import names_in
from passviz.capture.loops.loop_sites import SCOPES, own_nodes
from passviz.capture.pass_code import methods_of
from passviz.capture.pass_objects import GRAPHS, is_pass_class, unmodified
from passviz.capture.pass_runner import PassFacts, PassRunner
from passviz.ownership import is_users_file

# Makes the result of a call that is switched off, from its graph and its arguments by name.
_IdleResult = Callable[[Any, dict[str, Any]], Any]


def install(installer: HookInstaller, passes: PassRunner) -> Callable[[], None]:
    """Return the function that searches the user's modules for new functions."""
    finder = _Finder(installer, passes)

    def built(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Whatever will edit this module is most likely defined by now.
        if passes.is_idle:
            finder.search()
        return original(*args, **kwargs)

    installer.hook("torch.fx.graph_module:GraphModule.__init__", None, built)
    finder.search()
    return finder.search


class _Finder:
    def __init__(self, installer: HookInstaller, passes: PassRunner) -> None:
        self._patches = installer.patches
        self._passes = passes
        self._listed: tuple[int, object] = 0, None  # the number of modules, and the main one
        self._modules: dict[ModuleType, list[int]] = {}  # with the ids of what each last held
        self._judged: dict[str, ModuleType] = {}
        self._members: set[object] = set()
        self._examined: set[FunctionType] = set()

    def search(self) -> None:
        if (now := (len(sys.modules), sys.modules.get("__main__"))) != self._listed:
            self._listed = now
            judged, self._judged = self._judged, dict(sys.modules)
            self._modules.update(
                (module, [])
                for name, module in self._judged.items()
                if judged.get(name) is not module and _is_searched(name, module)
            )
        for module, held in [*self._modules.items()]:
            if held != (ids := [*map(id, vars(module).values())]):
                held[:] = ids
                self._examine(module)

    def _examine(self, module: ModuleType) -> None:
        for member, function in _functions_of(module):
            self._members.add(member)  # It is kept alive, so that a new one cannot take its id.
            if function not in self._examined:
                self._examined.add(function)
                if _may_be_a_pass(function):
                    owner = None if member is function else member
                    hook = partial(self._run, owner, _idle_result(function))
                    self._patches.intercept(function, hook)
                    self._examined.add(inspect.unwrap(function))  # The next search finds this.

    def _run(
        self, owner: Any, idle: _IdleResult | None, original: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        """`owner` is the class that the function was defined in, if any."""
        proceed = partial(original, *args, **kwargs)
        is_method = bool(owner and args) and isinstance(args[0], owner)
        given = [*args[is_method:], *kwargs.values()]
        graphs = [each for each in given if isinstance(each, GRAPHS)]
        if is_method and not graphs:
            fields = getattr(args[0], "__dict__", {}).values()
            graphs = [each for each in fields if isinstance(each, GRAPHS)]
        # A function that is given a node does part of one rewrite. With several graphs, only its
        # edits show which one it works on.
        is_helper = self._passes.takes_helpers or any(isinstance(each, fx.Node) for each in given)
        if is_helper or len({getattr(each, "graph", each) for each in graphs}) != 1:
            return proceed()
        subject: Any = inspect.unwrap(original)
        if is_method:
            subject = args[0] if subject.__name__ == "__call__" else MethodType(subject, args[0])

        def skip() -> Any:
            assert idle
            return idle(graphs[0], inspect.signature(original).bind(*args, **kwargs).arguments)

        facts = PassFacts(step_name(subject), is_function=True)
        return self._passes.run(subject, graphs[0], proceed, skip if idle else None, facts)


def _is_searched(name: str, module: object) -> bool:
    if not isinstance(module, ModuleType):
        return False
    path = vars(module).get("__file__")
    # A notebook or a prompt has no file.
    return is_users_file(name, path) if path else name == "__main__"


def _functions_of(module: ModuleType) -> Iterator[tuple[object, FunctionType]]:
    """Yield each function of a module with itself, and each method with its class."""
    for member in list(vars(module).values()):
        kind = type(member)  # `isinstance` would wake a lazy object.
        if kind is FunctionType:
            if member.__module__ == module.__name__:
                yield member, member
        elif issubclass(kind, type) and vars(member).get("__module__") == module.__name__:
            # Pass classes and interpreters have hooks of their own, and Dynamo may trace a model.
            is_hooked = is_pass_class(member) or issubclass(member, fx.Interpreter | nn.Module)
            for _, method in () if is_hooked else methods_of(member):
                yield member, method


def _may_be_a_pass(function: FunctionType) -> bool:
    code = inspect.unwrap(function).__code__
    names = names_in(code)
    # `ALL: off` must never skip a test, a constructor or a whole lowering.
    if code.co_name.startswith(("test", "__init__")) or not names.isdisjoint(LOWERING_FUNCTIONS):
        return False
    suspends = function.__code__.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE)
    edits = bool(editing_lines(code)) or {"nodes", "lint"} <= names
    return edits and not suspends and code.co_argcount + code.co_kwonlyargcount > 0


def _idle_result(function: FunctionType) -> _IdleResult | None:
    """Work out what a function returns when it has nothing to do, if its source leaves no doubt."""
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, SyntaxError):
        return None
    code = inspect.unwrap(function).__code__
    parameters = code.co_varnames[: code.co_argcount]
    kinds = set()
    for node in own_nodes(definition, SCOPES):
        match node:
            case ast.Return(None | ast.Constant(None)):
                kinds.add("None")
            case ast.Return(ast.Name(name)) if name in parameters:
                kinds.add(name)
            case ast.Return(ast.Call(callee)):
                kinds.add(f"{ast.unparse(callee).rpartition('.')[2]}()")
            case ast.Return():
                return None
    match [*kinds]:
        case [] | ["None"]:
            return lambda graph, arguments: None
        case ["PassResult()"]:
            return lambda graph, arguments: unmodified(graph)
        case [name] if name in parameters:
            return lambda graph, arguments: arguments.get(name)
        case _ if "GraphModule()" in kinds and kinds <= {"GraphModule()", *parameters[:2]}:
            return lambda graph, arguments: graph
    return None
