"""The user's --import modules and --pass passes, as a script has to spell them."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from passviz.backends.sequence import InSequence, run_passes
from passviz.tools.reduce.live.excerpts import Excerpts
from passviz.trace import Recipe
from passviz.worker import user_passes
from passviz.worker.user_code import import_user_code

Member = tuple[str, Any]  # an expression, and the class or callable that it gives


class UserLines:
    """Spells a recipe's imports and passes as lines of a standalone script."""

    def __init__(self, recipe: Recipe, excerpts: Excerpts) -> None:
        self._recipe, self._excerpts = recipe, excerpts
        self._passes = [user_passes.load_pass(value, recipe.directory) for value in recipe.passes]
        places = dict.fromkeys([*recipe.imports, *(each.place for each in self._passes)])
        self._variables = {place: f"module_{n}" for n, place in enumerate(places, 1)}
        self._modules = {place: import_user_code(place, recipe.directory) for place in places}

    def imports(self) -> Iterator[str]:
        """A file that is put beside the script is found first, wherever it lay here."""
        if not self._modules:
            return
        self._excerpts.imports("sys")
        for folder in self._folders():
            yield f"sys.path.append({folder!r})"
        for place, module in self._modules.items():
            variable = self._variables[place]
            if "@" in module.__name__:  # its own name finds another module
                self._excerpts.imports("importlib.util")
                spec = f"importlib.util.spec_from_file_location({variable!r}, {module.__file__!r})"
                yield f"{variable} = importlib.util.module_from_spec({spec})"
                yield f"sys.modules[{variable!r}] = {variable}"
                yield f"{variable}.__loader__.exec_module({variable})"
            else:
                self._excerpts.imports("importlib", "import_module")
                yield f"{variable} = import_module({module.__name__!r})"
        for each in self._passes:
            yield f"{self._variable(each)} = {self._variables[each.place]}.{each.name}"

    def placed(self) -> Iterator[tuple[str, str, str]]:
        """Where each runs, beside which pass, and a function of the program that builds it."""
        for each in self._passes:
            if each.where:
                built = ", ".join(map(self._built, self._members(each)))
                yield each.where, each.anchor, f"lambda program: [{built}]"

    def transform_passes(self) -> str:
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
        return next(f"pass_{n}" for n, each in enumerate(self._passes, 1) if each is given)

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
        files = [Path(file) for m in self._modules.values() if (file := m.__file__)]
        searched = sys.path[sys.path.index(str(Path(self._recipe.directory or ".").resolve())) :]
        return [folder for folder in searched if any(f.is_relative_to(folder) for f in files)]


def split_anchor(anchor: str) -> tuple[str, tuple[int, ...]]:
    name, _, run = anchor.partition("#")
    return name, (int(run),) if run.isdecimal() else ()


def _expressions(expression: str, found: Any) -> Iterator[str]:
    if not isinstance(found, list | tuple):
        yield expression
        return
    for index, member in enumerate(found):
        yield from _expressions(f"{expression}[{index}]", member)
