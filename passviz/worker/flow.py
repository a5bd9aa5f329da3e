"""Runs a recipe's lowering: it makes the same calls whether or not a recorder is watching."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import TYPE_CHECKING, Any

from passviz.backends import load_backend
from passviz.backends.backend import Programs, as_methods, is_quantized
from passviz.backends.dynamic import has_unbounded_input
from passviz.errors import InputError
from passviz.interpret.samples_file import SamplesFile
from passviz.trace import Recipe
from passviz.worker.quantize import check_can_quantize, quantize, quantizer_warnings

if TYPE_CHECKING:
    from torch import fx
    from torch.export import ExportedProgram

    from passviz.capture.recorder import Recorder
    from passviz.worker.user_passes import UserPass

Methods = dict[str, "ExportedProgram"]


def user_passes(recipe: Recipe) -> list[UserPass]:
    """Load the user's passes. The recorder runs those with a `where`, and `lower` the others."""
    # That module needs ExecuTorch, and `--backend inductor` uses this one without it.
    from passviz.worker.user_passes import load_pass

    return [load_pass(value, recipe.directory) for value in recipe.passes]


def check(recipe: Recipe, programs: Programs) -> None:
    """Raise InputError if the backend cannot lower these programs as the recipe asks."""
    backend, methods = load_backend(recipe.backend), as_methods(programs)
    if len(methods) > 1 and not backend.takes_methods:
        raise InputError(
            f"The model has several methods ({', '.join(methods)}), and the {recipe.backend} flow "
            "lowers one. Save that one with torch.export.save, or record your own script."
        )
    if recipe.quantize:
        if backend.quantizer is None:
            raise InputError(
                f"The {recipe.backend} backend has no quantizer. Drop --quantize, or choose a "
                "backend that has one, such as xnnpack."
            )
        for program in methods.values():
            check_can_quantize(program)


def lower(recipe: Recipe, programs: Programs, recorder: Recorder | None = None) -> bytes | None:
    """Return the .pte, or None if the backend makes none. The programs may be edited in place."""
    from passviz.worker.user_passes import transform_passes

    def stage(name: str) -> AbstractContextManager[object]:
        return recorder.stage(name) if recorder else nullcontext()

    note = recorder.note if recorder else lambda text: None
    check(recipe, programs)
    backend, methods = load_backend(recipe.backend), dict(as_methods(programs))
    passes = transform_passes([each for each in user_passes(recipe) if each.where is None])

    if recipe.quantize:
        calls = SamplesFile(recipe.calibration).calls(methods) if recipe.calibration else {}
        with stage("quantize"):
            for name, program in methods.items():
                tell = _noting(note, name if len(methods) > 1 else "")
                methods[name] = _quantized(recipe, program, calls.get(name, []), tell)
    for warning in _warnings(recipe, methods):
        note(warning)

    if recipe.dialect == "aten":
        if passes:
            with stage("transform"):
                methods = {name: passes(each).exported_program for name, each in methods.items()}
            passes = None
        if recipe.backend == "none":
            return None

    if is_quantized(methods):
        import_module("executorch.kernels.quantized")  # out variants, for what no delegate takes
    is_plain = list(methods) == ["forward"] or not backend.takes_methods
    lowered = backend.lower(next(iter(methods.values())) if is_plain else methods, passes)
    return None if lowered is None else lowered.buffer


def _quantized(
    recipe: Recipe, program: ExportedProgram, calls: list[Any], note: Callable[[str], None]
) -> ExportedProgram:
    backend, was_decomposed = load_backend(recipe.backend), program.dialect == "ATEN"
    assert backend.quantizer

    def warn(prepared: fx.GraphModule) -> None:
        for warning in quantizer_warnings(prepared, was_decomposed):
            note(warning)

    if recipe.calibration and not calls:
        note(f"No sample in {recipe.calibration} fits it, so it is calibrated on its example.")
    if backend.before_quantizing:
        program = backend.before_quantizing(program)
    return quantize(program, backend.quantizer(), calls, warn)


def _noting(note: Callable[[str], None], method: str) -> Callable[[str], None]:
    return lambda text: note(f"{method}: {text}" if method else text)


def _warnings(recipe: Recipe, methods: Methods) -> Iterator[str]:
    """What a lowering goes along with in silence, though nobody would want it."""
    wants_quantized = load_backend(recipe.backend).needs_quantized and not recipe.quantize
    if wants_quantized and not is_quantized(methods):
        yield f"{recipe.backend} takes only quantized operators. Try --quantize."
    if recipe.backend != "none" and any(map(has_unbounded_input, methods.values())):
        yield (
            "An input has a dynamic size with no upper bound, so ExecuTorch plans memory for the "
            "example's size at most. Export it with Dim(..., max=N)."
        )
