"""The target that lowers a saved model or a sample with one of the built-in flows."""

from __future__ import annotations

from passviz.backends import load_backend
from passviz.capture.injected import InjectedPass
from passviz.capture.recorder import Recorder
from passviz.capture.tracebacks import failure_text
from passviz.interpret.inputs import model_inputs
from passviz.protocol.request import Request
from passviz.worker import flow
from passviz.worker.model import load_methods
from passviz.worker.target import Target
from passviz.worker.user_code import passing_breakpoints


class ModelTarget(Target):
    """A loaded model and the user's passes. Creating it raises InputError for bad input."""

    def __init__(self, request: Request) -> None:
        super().__init__()
        self._recipe = recipe = request.recipe
        self._keeps_program = True
        with passing_breakpoints():
            self._methods = load_methods(recipe)
            passes = flow.user_passes(recipe)
        self.injected = [InjectedPass(p.build, p.where, p.anchor) for p in passes if p.where]
        flow.check(recipe, self._methods)
        # Among several methods, the checks find the one that the file is for.
        if request.numerics and request.numerics.inputs and len(self._methods) == 1:
            model_inputs(next(iter(self._methods.values())), request.numerics.inputs)

    def attach(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def execute(self) -> None:
        for name, program in self._methods.items():
            self._recorder.follow(program, name)
        pte = flow.lower(self._recipe, self._methods, self._recorder)
        if pte is not None:
            self.add_program(pte)

    def failure_text(self, error: BaseException) -> str:
        return failure_text(error, "lowering")

    def why_not_forkable(self) -> str:
        forks = load_backend(self._recipe.backend).forks
        return "" if forks else "its vendor's library may not survive a fork"

    def files_read(self) -> list[str]:
        return [path for path in (self._recipe.model, self._recipe.calibration) if path]
