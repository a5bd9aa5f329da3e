"""How a standalone script gets between passes. passviz only copies these, and never calls them."""

from __future__ import annotations

import ast
import gc
import inspect
import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any
from unittest.mock import patch

from torch.export import ExportedProgram

from passviz.capture.injected import as_modified, run_beside
from passviz.capture.pass_objects import handle_of


@contextmanager
def around(name: str, wrapper: Callable[..., Any], runs: tuple[int, ...] = ()) -> Iterator[None]:
    """Have wrapper(run, given) stand in for these runs of a pass, or for all of them."""
    numbers = itertools.count(1)

    def call(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        run = partial(original, *args, **kwargs)
        given = (*args, *kwargs.values())[0]
        return wrapper(run, given) if not runs or next(numbers) in runs else run()

    defined = (each for each in gc.get_objects() if issubclass(type(each), type | FunctionType))
    with ExitStack() as undo:
        for target in [each for each in defined if each.__name__ == name]:
            if inspect.isclass(target):
                plans = any(base.__name__ == "MemoryPlanningPass" for base in target.__mro__)
                entry = "run" if plans else "__call__"
                own = getattr(target, entry)

                def enter(self: Any, *args: Any, _call: Any = own, _own: Any = target) -> Any:
                    bound = _call.__get__(self)
                    return call(bound, *args) if type(self) is _own else bound(*args)

                undo.enter_context(patch.object(target, entry, enter))
            elif not target.__closure__:  # pass lists hold it already, so it is edited in place
                old = FunctionType(target.__code__, target.__globals__, name, target.__defaults__)
                old.__kwdefaults__ = target.__kwdefaults__
                undo.callback(setattr, target, "__code__", old.__code__)
                undo.callback(setattr, target, "__kwdefaults__", old.__kwdefaults__)
                target.__code__ = (lambda *args, _call, **kwargs: _call(*args, **kwargs)).__code__
                target.__kwdefaults__ = {"_call": partial(call, old)}
        yield


def current_program() -> Any:
    """That of the pass manager which is running."""
    values = (value for frame in inspect.stack(0) for value in frame[0].f_locals.values())
    return next((value for value in values if isinstance(value, ExportedProgram)), None)


def beside(where: str, build: Callable[[Any], list[Any]], run: Any, given: Any) -> Any:
    """Run more passes before or after one of the pipeline's own."""
    program = current_program()
    result = run() if where == "after" else None
    held: Any = handle_of(result) or handle_of(given)
    changed = [run_beside(each, held, program, lambda f, x: f(x)) for each in build(program)]
    result = result if where == "after" else run()
    return as_modified(result) if any(changed) else result


def definitions_in(path: Path) -> Any:
    """A script's imports, classes, functions and constants. The rest of it is not run."""
    module = sys.modules[f"{path.stem}_definitions"] = ModuleType(f"{path.stem}_definitions")
    module.__file__ = str(path)
    for statement in ast.parse(path.read_bytes()).body:
        for each in list(getattr(statement, "decorator_list", ())):
            if "pass_dict" in ast.unparse(each):  # whoever wants the pattern registers it
                statement.decorator_list.remove(each)  # type: ignore[attr-defined]
        is_idle = not any(isinstance(node, ast.Call) for node in ast.walk(statement))
        if is_idle or isinstance(statement, ast.ClassDef | ast.FunctionDef):
            with suppress(NameError):  # it needs what the rest would have computed
                exec(compile(ast.Module([statement], []), path, "exec"), vars(module))
    return module
