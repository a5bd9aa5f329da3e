"""The target that runs a saved model or a sample under `torch.compile`."""

from __future__ import annotations

from passviz.backends.inductor import compile_and_call
from passviz.capture.recorder import Recorder
from passviz.capture.tracebacks import failure_text
from passviz.errors import InputError
from passviz.interpret.inputs import model_inputs
from passviz.protocol.request import Request
from passviz.worker import flow
from passviz.worker.model import load_methods
from passviz.worker.target import Target
from passviz.worker.user_code import passing_breakpoints


class CompileTarget(Target):
    """A loaded model and its inputs. Creating it raises InputError if it cannot be compiled."""

    def __init__(self, request: Request) -> None:
        super().__init__()
        self._recipe = recipe = request.recipe
        if recipe.passes:
            raise InputError(
                "--pass is for ExecuTorch's flows. For Inductor, set the pass in a script, as "
                "torch._inductor.config.post_grad_custom_post_pass, and give passviz that script."
            )
        with passing_breakpoints():
            methods = load_methods(recipe)
        flow.check(recipe, methods)
        (self._program,) = methods.values()
        file = (request.numerics.inputs if request.numerics else None) or request.inputs
        self._inputs = model_inputs(self._program, file)

    def attach(self, recorder: Recorder) -> None:
        """Do nothing, since the recorder's hooks find each graph of a compile."""

    def execute(self) -> None:
        compile_and_call(self._program, self._inputs)

    def failure_text(self, error: BaseException) -> str:
        return failure_text(error, "compile")

    def files_read(self) -> list[str]:
        return [self._recipe.model] if self._recipe.model else []
