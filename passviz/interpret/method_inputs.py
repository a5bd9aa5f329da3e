"""Finds the inputs on which to run a method that turns up in a recording."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from passviz.capture.observer import LiveGraph
from passviz.capture.patches import Patches
from passviz.capture.snapshots.constants import is_real, outside_modes
from passviz.errors import InputError
from passviz.interpret.frozen import FrozenGraph
from passviz.interpret.inputs import file_samples, fits, inputs_for, model_inputs

_PLAIN = (int, float, complex, str, type(None))


class MethodInputs:
    """Finds a method's inputs. It patches torch to see calls, so call `close` at the end.

    It prefers the user's file, then the exported program's examples, then a call that the script
    has made, and last random values of the graph's shapes.
    """

    def __init__(self, path: str | None) -> None:
        self._path = path
        self.samples: dict[int, list[Any]] = {}  # by graph id, all the samples in the user's file
        self.misfits: dict[int, str] = {}  # by graph id, why that file does not fit
        self._programs: WeakKeyDictionary[Any, ExportedProgram] = WeakKeyDictionary()  # by module
        self._calls: WeakKeyDictionary[Any, list[Any]] = WeakKeyDictionary()  # the first of each
        self._patches = Patches()
        unlift, call = ExportedProgram.module, fx.graph_module._WrappedCall.__call__
        interpret = fx.Interpreter.run

        def module(program: ExportedProgram, /, *args: Any, **kwargs: Any) -> Any:
            made = unlift(program, *args, **kwargs)
            self._programs[made] = program
            return made

        def called(wrapper: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not torch.compiler.is_compiling():
                self._remember(module, args, kwargs)
            return call(wrapper, module, *args, **kwargs)

        def run(interpreter: Any, /, *args: Any, **kwargs: Any) -> Any:
            self._remember(interpreter.module, args, {})
            return interpret(interpreter, *args, **kwargs)

        self._patches.set(ExportedProgram, "module", module)
        self._patches.set(fx.graph_module._WrappedCall, "__call__", called)
        self._patches.set(fx.Interpreter, "run", run)
        # Dynamo skips the frames of fx, so it must also skip the functions that replace them.
        frames = torch._C._dynamo.eval_frame
        skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.DEFAULT)
        never = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        for function in (module, called, run):
            frames.set_code_exec_strategy(function.__code__, skip)
        frames.set_code_exec_strategy(self._remember.__code__, never)

    def close(self) -> None:
        self._patches.remove()

    def of(self, graph: LiveGraph, plan: FrozenGraph) -> list[Any] | None:
        """Return inputs in the order of the placeholders, or None if none are known yet."""
        program = graph.program or self._programs.get(graph.module)
        if (given := self._from_file(graph, program, plan)) is not None:
            return given
        if program is not None and program.example_inputs is not None:
            examples = model_inputs(program, None)
            if _all_fit(examples, plan):
                return examples
        if (called := self.of_a_call([graph.module], plan)) is not None:
            return called
        shaped = program is not None or all("val" in op.meta for op in plan.inputs)
        return inputs_for(plan, {}) if shaped else None

    def of_a_call(self, modules: Iterable[Any], plan: FrozenGraph) -> list[Any] | None:
        calls = (self._calls[module] for module in modules if module in self._calls)
        return next((inputs for inputs in calls if _all_fit(inputs, plan)), None)

    def _from_file(self, graph: LiveGraph, program: Any, plan: FrozenGraph) -> list[Any] | None:
        if self._path is None:
            return None
        try:
            self.samples[graph.info.id] = file_samples(self._path, graph.info.name, plan, program)
        except InputError as error:  # it may be meant for another method
            self.misfits[graph.info.id] = str(error)
            return None
        return self.samples[graph.info.id][0]

    def _remember(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not isinstance(module, fx.GraphModule) or module in self._calls:
            return
        leaves = pytree.tree_leaves((args, kwargs))
        if not all(is_real(leaf) or isinstance(leaf, _PLAIN) for leaf in leaves):
            return  # it is being traced
        with suppress(TypeError), outside_modes():  # a call with wrong arguments raises by itself
            bound = inspect.signature(module.forward).bind(*args, **kwargs)
            bound.apply_defaults()
            flat = list(module.graph.process_inputs(*bound.arguments.values()))
            self._calls[module] = pytree.tree_map_only(torch.Tensor, _copied, flat)


def _all_fit(inputs: list[Any], plan: FrozenGraph) -> bool:
    return len(inputs) == len(plan.inputs) and all(map(fits, inputs, plan.inputs))


def _copied(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone()
