"""Finds the passes that a program writes as plain functions and calls by itself.

No class or manager announces those. A public function of the program's own that mentions fx's
editing methods is taken for a pass whenever it is given a graph and no single node.
"""

from __future__ import annotations

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from torch import fx, nn

from passviz.capture.frameworks import LOWERING_FUNCTIONS
from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.loops.loop_probes import EDITING_NAMES, names_in
from passviz.capture.pass_objects import GRAPHS, Stand, has_class_hook, nothing, same, unmodified
from passviz.capture.pass_steps import PassSteps
from passviz.ownership import is_users_file


def install(places: HookInstaller, passes: PassSteps) -> Callable[[], None]:
    finder = _Finder(places, passes)

    def built(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Whatever will edit this module is most likely defined by now.
        if passes.current is None:
            finder.search()
        return original(*args, **kwargs)

    places.hook("torch.fx.graph_module:GraphModule.__init__", None, built)
    finder.search()
    return finder.search


class _Finder:
    def __init__(self, places: HookInstaller, passes: PassSteps) -> None:
        self._patches = places.patches
        self._passes = passes
        self._listed: tuple[int, object] = 0, None  # the count of modules, and the main one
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
        for module, held in self._modules.items():
            if held != (ids := [*map(id, vars(module).values())]):
                held[:] = ids
                self._examine(module)

    def _examine(self, module: ModuleType) -> None:
        for member, function in _functions_of(module):
            self._members.add(member)  # kept alive, so that a new one cannot take its id
            if function not in self._examined:
                self._examined.add(function)
                if _edits_graphs(function):
                    is_method = member is not function
                    hook = partial(self._run, is_method, _stand_in(function, is_method))
                    self._patches.intercept(function, hook)

    def _run(
        self, is_method: bool, stand: Stand, original: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        proceed = partial(original, *args, **kwargs)
        given = [*args[is_method:], *kwargs.values()]
        graph = next((each for each in given if isinstance(each, GRAPHS)), None)
        # Inside a pass object, a function is that pass's helper.
        helps = not isinstance(self._passes.current, FunctionType | None)
        helps |= is_method and (has_class_hook(args[0]) or isinstance(args[0], nn.Module))
        if graph is None or helps or any(isinstance(each, fx.Node) for each in given):
            return proceed()
        subject = args[0] if is_method else inspect.unwrap(original)
        return self._passes.run(subject, graph, proceed, partial(stand, graph) if stand else None)


def _is_searched(name: str, module: object) -> bool:
    """The user's modules, less the libraries that they have installed."""
    if not isinstance(module, ModuleType):
        return False
    path = vars(module).get("__file__")
    # A notebook or a prompt has no file.
    return is_users_file(name, path) if path else name == "__main__"


def _functions_of(module: ModuleType) -> Iterator[tuple[object, FunctionType]]:
    """Its public functions and callable classes, each with the function that a call runs."""
    for name, member in list(vars(module).items()):
        if name.startswith(("_", "test")) or type(member) not in (FunctionType, type):
            continue
        if member.__module__ != module.__name__:
            continue
        if isinstance(member, FunctionType):
            yield member, member
        elif isinstance(call := vars(member).get("__call__"), FunctionType):
            yield member, call


def _edits_graphs(function: FunctionType) -> bool:
    code = inspect.unwrap(function).__code__
    names = names_in(code)
    plain = not function.__code__.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE)
    edits = not EDITING_NAMES.isdisjoint(names) or {"nodes", "lint"} <= names
    # A function that lowers is the flow around passes, and a pass would hide its stages.
    return plain and code.co_argcount > 0 and edits and names.isdisjoint(LOWERING_FUNCTIONS)


def _stand_in(function: FunctionType, is_method: bool) -> Stand:
    """What to return in its place when it is switched off, where its source leaves no doubt."""
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, SyntaxError):
        return None
    parameters = inspect.unwrap(function).__code__.co_varnames
    stands: set[Stand] = set()
    for node in ast.walk(definition):
        match node:
            case ast.Return(None | ast.Constant(None)):
                stands.add(nothing)
            case ast.Return(ast.Name(name)) if name in parameters[is_method:][:1]:
                stands.add(same)
            case ast.Return(ast.Call(callee)) if ast.unparse(callee).endswith("GraphModule"):
                stands.add(same)
            case ast.Return(ast.Call(callee)) if ast.unparse(callee).endswith("PassResult"):
                stands.add(unmodified)
            case ast.Return():
                stands.add(None)
    return nothing if not stands else stands.pop() if len(stands) == 1 else None
