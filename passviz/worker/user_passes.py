"""Turns --pass values into passes, and runs them as ExecuTorch runs `transform_passes`."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from types import ModuleType
from typing import Any

from executorch.exir.pass_base import ExportedProgramPassBase, ExportedProgramPassResult
from executorch.exir.pass_manager import ExportedProgramPassManager
from torch.export import ExportedProgram

from passviz.backends.sequence import InSequence, run_passes
from passviz.errors import InputError, did_you_mean
from passviz.protocol.pass_option import parse_pass
from passviz.worker.user_code import describe_failure, import_user_code

_PROGRAM_NAMES = {"exported_program", "edge_program", "exp_program", "program", "ep"}


@dataclass(frozen=True)
class UserPass:
    """One --pass value. Its members are callables, or classes that are yet to be instantiated."""

    members: tuple[Any, ...]
    place: str  # the file or module
    name: str
    where: str | None
    anchor: str

    def build(self, program: ExportedProgram | None) -> list[Any]:
        return [_built(member, program) for member in self.members]


def load_pass(value: str, directory: str | None) -> UserPass:
    option = parse_pass(value)
    found = attribute(import_user_code(option.place, directory), option.name)
    return UserPass(tuple(_members(found, option.name)), *option)


def transform_passes(passes: Sequence[UserPass]) -> InSequence | None:
    """Return a manager that instantiates each pass once the program that it may need exists."""
    batches = in_batches(passes)
    return InSequence([partial(_run_batch, batch) for batch in batches]) if batches else None


def in_batches(passes: Sequence[UserPass]) -> list[list[Any]]:
    """Group the passes into as few pass managers as possible.

    Each manager verifies the graph, and one pass may leave it invalid for the next to finish.
    """
    batches: list[list[Any]] = []
    for member in (member for user_pass in passes for member in user_pass.members):
        stands_first = manages_programs(member) or program_parameter(member)
        if not batches or stands_first or manages_programs(batches[-1][0]):
            batches.append([])
        batches[-1].append(member)
    return batches


def _run_batch(members: list[Any], program: ExportedProgram) -> ExportedProgram:
    built = [_built(member, program) for member in members]
    return run_passes(built[0] if manages_programs(built[0]) else built, program)


class OfProgram(ExportedProgramPassBase):
    """Wraps a function that takes an exported program, as many of ExecuTorch's own passes do."""

    def __init__(self, function: Any) -> None:
        self.__wrapped__ = function

    def call(self, exported_program: ExportedProgram) -> ExportedProgramPassResult:
        result = self.__wrapped__(exported_program)
        if isinstance(result, ExportedProgramPassResult):
            return result
        kept = result if isinstance(result, ExportedProgram) else exported_program
        return ExportedProgramPassResult(kept, True)


def attribute(module: ModuleType, name: str) -> Any:
    try:
        return attrgetter(name)(module)
    except AttributeError as error:
        own = [
            key
            for key, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", None) == module.__name__
        ]
        hint = did_you_mean(name, own) or (f" It defines {', '.join(own[:8])}." if own else "")
        place = getattr(module, "__file__", None) or module.__name__
        raise InputError(f"{place} has no {name}.{hint}") from error


def _members(found: Any, name: str) -> Iterator[Any]:
    if isinstance(found, list | tuple):
        for index, member in enumerate(found):
            yield from _members(member, f"{name}[{index}]")
        return
    if inspect.isclass(found):
        _check_class(found)
    elif not callable(found):
        raise InputError(
            f"{name} is of type {type(found).__name__}, not a pass. Name a pass class or instance, "
            "a function of a graph module, or a list or manager of these."
        )
    yield found


def _check_class(kind: type) -> None:
    if not any("__call__" in vars(base) for base in kind.__mro__):
        raise InputError(f"{kind.__name__} is not a pass: its instances cannot be called.")
    given = program_parameter(kind)
    lacking = [p.name for p in _parameters(kind) if p.default is p.empty and p != given]
    if lacking:
        raise InputError(
            f"{kind.__name__} needs {', '.join(lacking)} to be built. Build it in a file, as "
            f"`my_pass = {kind.__name__}(...)`, and give --pass FILE.py:my_pass."
        )


def _built(member: Any, program: ExportedProgram | None) -> Any:
    if not inspect.isclass(member):
        return OfProgram(member) if takes_program(member) else member
    parameter = program_parameter(member)
    try:
        return member(**{parameter.name: program}) if parameter else member()
    except Exception as error:
        raise InputError(f"Building {member.__name__} failed{describe_failure(error)}") from error


def manages_programs(member: Any) -> bool:
    kind = member if inspect.isclass(member) else type(member)
    return issubclass(kind, ExportedProgramPassManager)


def program_parameter(member: Any) -> inspect.Parameter | None:
    """Return the constructor parameter in which a pass class asks for the exported program."""
    return next(filter(_is_program, _parameters(member)), None) if inspect.isclass(member) else None


def takes_program(member: Any) -> bool:
    return inspect.isfunction(member) and any(map(_is_program, _parameters(member)[:1]))


def _is_program(parameter: inspect.Parameter) -> bool:
    return "ExportedProgram" in str(parameter.annotation) or parameter.name in _PROGRAM_NAMES


def _parameters(member: Any) -> list[inspect.Parameter]:
    if sys.version_info >= (3, 14):  # which would evaluate names that only type checkers import
        from annotationlib import Format

        signature = inspect.signature(member, annotation_format=Format.FORWARDREF)
    else:
        signature = inspect.signature(member)
    parameters = signature.parameters.values()
    return [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
