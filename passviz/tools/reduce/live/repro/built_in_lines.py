"""A built-in flow, with the user's --import modules and --pass passes, as lines of a script."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from passviz.backends import load_backend
from passviz.backends.sequence import InSequence, run_passes
from passviz.ownership import is_installed
from passviz.tools.reduce.flow_source import unused_name
from passviz.tools.reduce.live.repro.excerpts import Excerpts
from passviz.trace import Recipe
from passviz.worker import user_passes
from passviz.worker.quantize import quantize
from passviz.worker.user_code import import_user_code

Member = tuple[str, Any]  # an expression, and the class or callable that it gives


class BuiltInFlowLines:
    """Spells a recipe's flow, imports and passes as lines of a standalone script."""

    def __init__(self, recipe: Recipe, excerpts: Excerpts, path: Callable[[str], str]) -> None:
        """`path` gives the expression for a file or a folder."""
        self._recipe, self._excerpts, self._path = recipe, excerpts, path
        self._passes = [user_passes.load_pass(value, recipe.directory) for value in recipe.passes]
        places = dict.fromkeys([*recipe.imports, *(each.place for each in self._passes)])
        self._modules = {place: import_user_code(place, recipe.directory) for place in places}
        self._names: dict[tuple[str, str], str] = {}  # by place and global, its name in the script
        for folder in self._folders():
            excerpts.imports("sys")
            excerpts.add_late_import(f"sys.path.append({path(folder)})")
        for place in recipe.imports:
            self._import(place, "")

    def _import(self, place: str, name: str) -> str:
        """A file that is put beside the script is found first, wherever it lay here."""
        module, excerpts = self._modules[place], self._excerpts
        if module.__name__.startswith("passviz.samples."):
            return excerpts.copy_name(module.__name__, name)
        alias = self._names.setdefault((place, name), unused_name(name, self._names.values()))
        renamed = f" as {alias}" if alias != name else ""
        if all(part.isidentifier() for part in module.__name__.split(".")):
            whole = f"import {module.__name__}  # noqa: F401"
            excerpts.add_late_import(
                f"from {module.__name__} import {name}{renamed}" if name else whole
            )
            return alias
        variable = f"module_{list(self._modules).index(place) + 1}"
        if "@" in module.__name__:  # its own name finds another module
            excerpts.imports("importlib.util")
            file = self._path(str(module.__file__))
            spec = f"importlib.util.spec_from_file_location({variable!r}, {file})"
            excerpts.imports("sys")
            excerpts.add_late_import(f"{variable} = importlib.util.module_from_spec({spec})")
            excerpts.add_late_import(f"sys.modules[{variable!r}] = {variable}")
            excerpts.add_late_import(f"{variable}.__loader__.exec_module({variable})")
        else:
            excerpts.imports("importlib", "import_module")
            excerpts.add_late_import(f"{variable} = import_module({module.__name__!r})")
        if name:
            excerpts.add_late_import(f"{alias} = {variable}.{name}")
        return alias

    def placed(self) -> Iterator[tuple[str, str, tuple[int, ...], str]]:
        """Where each runs, beside which runs of which pass, and a lambda that builds it."""
        for each in self._passes:
            if each.where:
                built = ", ".join(map(self._built, self._members(each)))
                name, _, run = each.anchor.partition("#")
                runs = (int(run),) if run.isdecimal() else ()
                yield each.where, name, runs, f"lambda program: [{built}]"

    def quantizing(self, is_quantized: bool) -> Iterator[str]:
        backend, excerpts = load_backend(self._recipe.backend), self._excerpts
        if is_quantized:
            excerpts.imports("executorch.kernels.quantized")
        if self._recipe.quantize:
            excerpts.imports("torchao.quantization.pt2e.quantize_pt2e")  # which has its passes
            quantizer = excerpts.copy(backend.quantizer)
            yield f"program = {excerpts.copy(quantize)}(program, {quantizer}())"

    def lowering(self) -> Iterator[str]:
        recipe, passes = self._recipe, self._transform_passes()
        if recipe.dialect == "aten" and passes != "None":
            yield f"program = {passes}(program).exported_program"
            passes = "None"
        if (recipe.dialect, recipe.backend) != ("aten", "none"):
            lower = self._excerpts.copy(load_backend(recipe.backend).lower)
            yield f"lowered = {lower}(program, {passes})"

    def _transform_passes(self) -> str:
        unplaced = [each for each in self._passes if not each.where]
        members = [member for each in unplaced for member in self._members(each)]
        if not members:
            return "None"
        spelt = {id(member): self._built((expression, member)) for expression, member in members}
        batches = user_passes.in_batches(unplaced)
        lists = [
            spelt[id(batch[0])]
            if user_passes.manages_programs(batch[0])
            else f"[{', '.join(spelt[id(member)] for member in batch)}]"
            for batch in batches
        ]
        needs_program = any(user_passes.program_parameter(member) for _, member in members)
        if len(lists) == 1 and not needs_program and self._recipe.dialect == "edge":
            return lists[0]
        run = self._excerpts.copy(run_passes)
        parts = ", ".join(f"lambda program: {run}({each}, program)" for each in lists)
        return f"{self._excerpts.copy(InSequence)}([{parts}])"

    def _members(self, given: user_passes.UserPass) -> list[Member]:
        found = user_passes.attribute(self._modules[given.place], given.name)
        spelt = _expressions(self._variable(given), found)
        return list(zip(spelt, given.members, strict=True))

    def _variable(self, given: user_passes.UserPass) -> str:
        name, dot, rest = given.name.partition(".")
        return self._import(given.place, name) + dot + rest

    def _built(self, spelt: Member) -> str:
        expression, member = spelt
        if user_passes.takes_program(member):
            return f"{self._excerpts.copy(user_passes.OfProgram)}({expression})"
        if not inspect.isclass(member):
            return expression
        parameter = user_passes.program_parameter(member)
        return f"{expression}({f'{parameter.name}=program' if parameter else ''})"

    def _folders(self) -> list[str]:
        """Those that were searched for the user's code, and hold some of it."""
        modules = (
            each for each in self._modules.values() if not each.__name__.startswith("passviz.")
        )
        files = [
            Path(file) for each in modules if (file := each.__file__) and not is_installed(file)
        ]
        if not files:
            return []
        searched = sys.path[sys.path.index(str(Path(self._recipe.directory or ".").resolve())) :]
        return [folder for folder in searched if any(f.is_relative_to(folder) for f in files)]


def _expressions(expression: str, found: Any) -> Iterator[str]:
    if not isinstance(found, list | tuple):
        yield expression
        return
    for index, member in enumerate(found):
        yield from _expressions(f"{expression}[{index}]", member)
