"""Writes a built-in flow, with the user's --pass and --import values, as source."""

from __future__ import annotations

import dataclasses
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType
from typing import Any, NamedTuple

from executorch.exir import EdgeProgramManager
from executorch.exir.pass_manager import ExportedProgramPassManager
from torch.export import ExportedProgram

from passviz.backends import Backend, load_backend
from passviz.backends.backend import is_quantized
from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.pass_objects import name_of, unwrapped_pass
from passviz.capture.patches import Patches
from passviz.diagnostics import log
from passviz.tools.reduce.flow import Argument, Flow, FlowCall
from passviz.tools.reduce.live.extraction.call_writer import CallWriter
from passviz.tools.reduce.live.extraction.executorch_calls import QUANTIZE, STAGES, Stage
from passviz.tools.reduce.live.extraction.user_calls import UserCalls, without_cache
from passviz.tools.reduce.live.source.expressions import Verbatim, changed_fields
from passviz.tools.reduce.live.source.literals import NotExpressible
from passviz.tools.reduce.live.source.names import is_passviz
from passviz.trace import Recipe
from passviz.worker import user_passes
from passviz.worker.quantize import quantize
from passviz.worker.user_code import import_user_code


class _Pass(NamedTuple):
    """One pass of a --pass value, which may name a list of them."""

    member: Any  # a class or a callable
    option: user_passes.UserPass
    subscript: str = ""  # its place in the list, such as "[1]"

    @property
    def name(self) -> str:
        member = self.member
        return member.__name__ if inspect.isclass(member) else name_of(unwrapped_pass(member))


def built_in_flows(recipe: Recipe, program: ExportedProgram, culprit: str | None) -> list[Flow]:
    """Return the flows that may show the fault, shortest first.

    The first runs only the culprit, if the user gave it with --pass. The others run the whole
    backend, unless a pass is placed inside that, which only passviz can do.
    """
    passes = [each for value in recipe.passes for each in _load_passes(value, recipe.directory)]
    choices = []
    if alone := [each for each in passes if each.name == culprit][:1]:
        choices += [(alone, True, each, False) for each in dict.fromkeys((False, recipe.quantize))]
    if not any(each.option.where for each in passes):
        choices += [(passes, False, recipe.quantize, copies) for copies in (False, True)]
    flows = []
    for chosen, is_one_pass, quantizes, copies in choices:
        try:
            flows.append(_FlowWriter(recipe, program, copies).flow(chosen, is_one_pass, quantizes))
        except Exception:
            log.exception("a built-in flow could not be written as source")
    return flows


class _FlowWriter:
    """Writes one flow.

    It finds the backend's calls by running its `lower` with ExecuTorch's entry points stubbed out.
    That gives the shortest source, but only if `lower` makes nothing but those calls. With
    `copies`, the source of `lower` is copied instead.
    """

    def __init__(self, recipe: Recipe, program: ExportedProgram, copies: bool) -> None:
        self._recipe, self._program, self._copies = recipe, program, copies
        self._backend = load_backend(recipe.backend)
        self._user_calls = UserCalls(self._is_backend_code)
        self._writer = CallWriter(self._user_calls, None, "forward")
        self._expressions, self._names = self._writer.expressions, self._writer.expressions.names
        self._calls: list[FlowCall] = []

    def flow(self, passes: list[_Pass], is_one_pass: bool, quantizes: bool) -> Flow:
        recipe, names = self._recipe, self._names
        for place in recipe.imports:
            names.add_import_for_effect(import_user_code(place, recipe.directory).__name__)
        names.add_effects(vars(sys.modules[self._backend.lower.__module__]), set())
        quantization = tuple(self._quantization()) if quantizes else ()
        if not is_one_pass and (quantizes or is_quantized(self._program)):
            names.add_import_for_effect("executorch.kernels.quantized")
        backend = load_backend("none") if is_one_pass else self._backend
        is_edge_only = backend is load_backend("none")
        if recipe.dialect == "edge":
            edge_program = "edge.exported_program()" if is_edge_only and not self._copies else ""
            self._lower(backend, self._pass_list(passes, edge_program))
        else:
            if listed := self._pass_list(passes, "program"):
                manager = f"{names.reference(ExportedProgramPassManager)}({listed.text})"
                given = (Argument(text="program"),)
                self._calls.append(FlowCall(manager, given, (), "program", ".exported_program"))
            if not is_edge_only:
                self._lower(backend, None)
        return Flow(
            calls=tuple(self._calls),
            quantization=quantization,
            definitions=names.definitions,
            environment=names.environment,
            is_one_pass=is_one_pass,
        )

    def _quantization(self) -> Iterator[str]:
        backend, names, expressions = self._backend, self._names, self._expressions
        assert backend.quantizer
        if prepare := backend.before_quantizing:
            yield f"program = {names.reference(prepare)}(program)"
        for each in vars(sys.modules[backend.lower.__module__]).values():
            if without_cache(each) is not each:  # a call that hits the cache cannot be seen
                each.cache_clear()
        with self._user_calls.watching():
            quantizer = backend.quantizer()
        # The backend's calls depend on whether the model is quantized. If quantizing raises, that
        # is the fault, and the calls do not matter.
        with suppress(Exception):
            program = prepare(self._program) if prepare else self._program
            self._program = quantize(program, backend.quantizer())
        if self._copies:
            factory = names.reference(backend.quantizer)
            yield f"program = {names.reference(quantize)}(program, {factory}())"
            return
        is_class = inspect.isclass(backend.quantizer)
        built = f"{names.reference(backend.quantizer)}()" if is_class else expressions.of(quantizer)
        observe, convert = (names.imported(QUANTIZE, n) for n in ("prepare_pt2e", "convert_pt2e"))
        yield from expressions.take_statements()
        yield f"quantizer = {built}"
        yield f"module = {observe}(program.module(check_guards=False), quantizer)"
        yield "module(*args, **kwargs)"
        yield f"program = torch.export.export({convert}(module), args, kwargs)"

    def _lower(self, backend: Backend, passes: Verbatim | None) -> None:
        if self._copies:
            arguments = (Argument(text="program"), Argument(text=self._expressions.of(passes)))
            callee = self._names.reference(backend.lower)
            self._calls.append(FlowCall(callee, arguments, gives="lowered"))
            return
        patches = Patches()
        hooks, edge = HookInstaller(patches, log.info), object.__new__(EdgeProgramManager)
        for stage in STAGES:
            hooks.hook(stage.path, None, partial(self._record_call, stage, edge))
        try:
            with self._user_calls.watching():
                backend.lower(self._program, passes)
        finally:
            patches.remove()

    def _record_call(self, stage: Stage, edge: Any, _: Any, /, *args: Any, **kwargs: Any) -> Any:
        given = (each for each in (*args, *kwargs.values()) if not isinstance(each, Verbatim))
        if args[0] not in (self._program, edge) or any(
            is_passviz(type(v).__module__) for v in given
        ):
            raise NotExpressible("a flow that does more than call ExecuTorch")
        if dataclasses.is_dataclass(args[-1]) and not changed_fields(args[-1]):
            args = args[:-1]  # a config that has only defaults
        with self._user_calls.paused():
            self._calls.append(self._writer.stage_call(stage, args, kwargs)[1])
        return edge

    def _pass_list(self, passes: list[_Pass], program: str) -> Verbatim | None:
        """`program` is the expression for the program that the passes run on, if there is one."""
        if not passes:
            return None
        texts = [self._pass(each, program if each is passes[0] else "") for each in passes]
        if not any(user_passes.manages_programs(each.member) for each in passes):
            return Verbatim(f"[{', '.join(texts)}]")
        if len(passes) > 1 or self._recipe.dialect == "aten":
            raise NotExpressible("a pass manager among other passes")
        return Verbatim(texts[0])

    def _pass(self, given: _Pass, program: str) -> str:
        member, names = given.member, self._names
        parameter = user_passes.program_parameter(member)
        if user_passes.takes_program(member) or (parameter and not program):
            raise NotExpressible("a pass that needs the exported program")
        module = import_user_code(given.option.place, self._recipe.directory).__name__
        # A file whose name belongs to another module is loaded under a name with an @ in it.
        if names.is_imported(member) or is_passviz(module) or "@" in module:
            text = self._expressions.of(member)
        else:
            name, dot, rest = given.option.name.partition(".")
            text = names.imported(module, name) + dot + rest + given.subscript
        if not inspect.isclass(member):
            return text
        return f"{text}({parameter.name}={program})" if parameter else f"{text}()"

    def _is_backend_code(self, code: CodeType, namespace: dict[str, Any]) -> bool:
        module = str(namespace.get("__name__"))
        return module.startswith("passviz.backends.") or module == self._backend.lower.__module__


def _load_passes(value: str, directory: str | None) -> Iterator[_Pass]:
    option = user_passes.load_pass(value, directory)

    def flattened(found: Any, index: str) -> Iterator[_Pass]:
        if not isinstance(found, list | tuple):
            yield _Pass(found, option, index)
            return
        for place, member in enumerate(found):
            yield from flattened(member, f"{index}[{place}]")

    return flattened(
        user_passes.attribute(import_user_code(option.place, directory), option.name), ""
    )
