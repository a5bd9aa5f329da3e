"""Lets passes that are built from the edge program run as a flow's `transform_passes`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from executorch.exir.pass_base import ExportedProgramPassResult
from executorch.exir.pass_manager import ExportedProgramPassManager
from torch.export import ExportedProgram


class InSequence(ExportedProgramPassManager):
    """`to_edge_transform_and_lower` shows its edge program to a manager, and to nothing else."""

    def __init__(self, parts: Sequence[Callable[[ExportedProgram], ExportedProgram]]) -> None:
        super().__init__()
        self._parts = parts

    def __call__(self, exported_program: ExportedProgram, override_verifiers: Any = None) -> Any:
        program = exported_program
        for part in self._parts:
            program = part(program)
        return ExportedProgramPassResult(program, program is not exported_program)


def run_passes(passes: Any, program: ExportedProgram) -> ExportedProgram:
    """Run a list or a manager as `EdgeProgramManager.transform` does."""
    own = isinstance(passes, ExportedProgramPassManager)
    result = (passes if own else ExportedProgramPassManager(passes))(program)
    return result.exported_program if result.modified else program


def followed_by(users: Any, own: Callable[[ExportedProgram], ExportedProgram]) -> InSequence:
    """The user's `transform_passes`, if any, and then a backend's own."""
    return InSequence([own] if users is None else [partial(run_passes, users), own])
