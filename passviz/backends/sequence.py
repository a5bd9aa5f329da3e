"""Runs passes that need the edge program at construction as a flow's `transform_passes`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from executorch.exir.pass_base import ExportedProgramPassResult
from executorch.exir.pass_manager import ExportedProgramPassManager
from torch.export import ExportedProgram


class InSequence(ExportedProgramPassManager):
    """Applies functions to the edge program in turn.

    It is a pass manager because `to_edge_transform_and_lower` gives the whole program only to one.
    """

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
    """Combine the user's `transform_passes`, if any, with a backend's own passes after them."""
    return InSequence([own] if users is None else [partial(run_passes, users), own])
