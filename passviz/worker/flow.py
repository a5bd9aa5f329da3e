"""Runs a recipe's lowering: the very same calls whether or not a recorder is watching."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import TYPE_CHECKING

from passviz.backends import load_backend
from passviz.backends.backend import is_quantized
from passviz.errors import InputError
from passviz.trace import Recipe
from passviz.worker.dynamic import has_unbounded_input
from passviz.worker.quantize import check_can_quantize, quantize
from passviz.worker.user_passes import UserPass, load_pass, transform_passes

if TYPE_CHECKING:
    from torch.export import ExportedProgram

    from passviz.capture.recorder import Recorder


def user_passes(recipe: Recipe) -> list[UserPass]:
    """Those with a `where` are for the recorder to run; `lower` runs the others."""
    return [load_pass(value, recipe.directory) for value in recipe.passes]


def check(recipe: Recipe, program: ExportedProgram) -> None:
    """Refuse what cannot work, before anything runs."""
    if recipe.quantize:
        if load_backend(recipe.backend).quantizer is None:
            raise InputError(
                f"The {recipe.backend} backend has no quantizer. Drop --quantize, or choose a "
                "backend that has one, such as xnnpack."
            )
        check_can_quantize(program)


def lower(
    recipe: Recipe, program: ExportedProgram, recorder: Recorder | None = None
) -> bytes | None:
    """The .pte, or None where the backend makes none. `program` may be edited in place."""

    def stage(name: str) -> AbstractContextManager[object]:
        return recorder.stage(name) if recorder else nullcontext()

    check(recipe, program)
    backend = load_backend(recipe.backend)
    passes = transform_passes([each for each in user_passes(recipe) if each.where is None])

    if recipe.quantize and backend.quantizer:
        with stage("quantize"):
            program = quantize(program, backend.quantizer())
    if recorder:
        for warning in _warnings(recipe, program):
            recorder.note(warning)

    if recipe.dialect == "aten":
        if passes:
            with stage("transform"):
                program, passes = passes(program).exported_program, None
        if recipe.backend == "none":
            return None

    if is_quantized(program):
        import_module("executorch.kernels.quantized")  # out variants, for what no delegate takes
    lowered = backend.lower(program, passes)
    return None if lowered is None else lowered.buffer


def _warnings(recipe: Recipe, program: ExportedProgram) -> Iterator[str]:
    """What a lowering goes along with in silence, though nobody would want it."""
    if load_backend(recipe.backend).needs_quantized and not is_quantized(program):
        yield f"{recipe.backend} takes only quantized operators. Try --quantize."
    if recipe.backend != "none" and has_unbounded_input(program):
        yield (
            "An input has a dynamic size with no upper bound, so ExecuTorch plans memory for the "
            "example's size at most. Export it with Dim(..., max=N)."
        )
