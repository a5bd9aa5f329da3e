"""How a standalone script gets between passes. passviz only copies these, and never calls them."""

from __future__ import annotations

import gc
import inspect
import itertools
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

from torch.export import ExportedProgram

from passviz.capture.injected import as_modified, run_beside
from passviz.capture.pass_objects import handle_of


def around(name: str, wrapper: Callable[..., Any], runs: tuple[int, ...] = ()) -> None:
    """Have wrapper(run, given) stand in for these runs of a pass, or for all of them."""
    numbers = itertools.count(1)

    def call(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        run = partial(original, *args, **kwargs)
        given = (*args, *kwargs.values())[0]
        return wrapper(run, given) if not runs or next(numbers) in runs else run()

    defined = (each for each in gc.get_objects() if issubclass(type(each), type | FunctionType))
    for target in [each for each in defined if each.__name__ == name]:
        if inspect.isclass(target):
            plans = any(base.__name__ == "MemoryPlanningPass" for base in target.__mro__)
            entry = "run" if plans else "__call__"
            old_entry = getattr(target, entry)

            def enter(self: Any, *args: Any, _call: Any = old_entry, _own: Any = target) -> Any:
                return (
                    call(_call.__get__(self), *args) if type(self) is _own else _call(self, *args)
                )

            setattr(target, entry, enter)
        elif not target.__closure__:  # pass lists hold it already, so it is edited in place
            old = FunctionType(target.__code__, target.__globals__, name, target.__defaults__)
            old.__kwdefaults__ = target.__kwdefaults__
            target.__code__ = (lambda *args, _call, **kwargs: _call(*args, **kwargs)).__code__
            target.__kwdefaults__ = {"_call": partial(call, old)}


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
