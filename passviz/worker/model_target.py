"""The target that is a saved model or a sample, lowered by one of the built-in flows."""

from __future__ import annotations

from passviz.backends import load_backend
from passviz.capture.injected import InjectedPass
from passviz.capture.recorder import Recorder
from passviz.capture.tracebacks import failure_text
from passviz.interpret.inputs import model_inputs
from passviz.protocol.request import Request
from passviz.worker import flow
from passviz.worker.model import load_program
from passviz.worker.target import Target
from passviz.worker.user_code import passing_breakpoints


class ModelTarget(Target):
    """A model and the user's passes, loaded. What cannot work raises InputError at once."""

    def __init__(self, request: Request) -> None:
        super().__init__()
        self._recipe = recipe = request.recipe
        self._keeps_program = True
        with passing_breakpoints():
            self._program = load_program(recipe)
            passes = flow.user_passes(recipe)
        self.injected = [InjectedPass(p.build, p.where, p.anchor) for p in passes if p.where]
        flow.check(recipe, self._program)
        if request.numerics and request.numerics.inputs:
            model_inputs(self._program, request.numerics.inputs)

    def attach(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def execute(self) -> None:
        self._recorder.follow(self._program)
        pte = flow.lower(self._recipe, self._program, self._recorder)
        if pte is not None:
            self.add_program(pte)

    def failure_text(self, error: BaseException) -> str:
        return failure_text(error, "lowering")

    def why_not_forkable(self) -> str:
        forks = load_backend(self._recipe.backend).forks
        return "" if forks else "its vendor's library may not survive a fork"

    def files_read(self) -> list[str]:
        return [self._recipe.model] if self._recipe.model else []
