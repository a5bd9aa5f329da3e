"""Loads the methods that a recipe names."""

from __future__ import annotations

import re
import textwrap
import traceback
import zipfile
from importlib import import_module
from typing import BinaryIO

import torch
from torch.export import ExportedProgram
from torch.export.pt2_archive._package import load_pt2

from passviz import samples
from passviz.backends import load_backend
from passviz.errors import InputError
from passviz.trace import Recipe
from passviz.worker.user_code import import_user_code

_UNKNOWN_OPERATOR = re.compile(r"failed to resolve (?:torch\.ops\.)?(\w[\w.]*) to an operator")
_UNKNOWN_TYPE = re.compile(r"Deserializing (\w[\w.]*) in pytree is not registered")


def load_methods(recipe: Recipe) -> dict[str, ExportedProgram]:
    # Both may define operators that the model uses.
    load_backend(recipe.backend)
    for place in recipe.imports:
        import_user_code(place, recipe.directory)
    if recipe.sample:
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return {"forward": import_module(samples.module_name(recipe.sample)).program()}
    if not recipe.model:
        raise InputError("This recipe names neither a model nor a script. Run its code again.")
    return load_file(recipe.model)


def load_program(recipe: Recipe, method: str | None = None) -> ExportedProgram:
    """Return the named method, or the only one if `method` is None."""
    methods = load_methods(recipe)
    if method is None and len(methods) == 1:
        return next(iter(methods.values()))
    if method not in methods:
        raise InputError(f"The model's methods are {', '.join(methods)}. Name one with --method.")
    return methods[method]


def load_file(path: str) -> dict[str, ExportedProgram]:
    """Return the methods in a file written by `torch.export.save`, `package_pt2` or `exir.save`."""
    try:
        with open(path, "rb") as file:
            methods = _read(file)
    except Exception as error:
        raise InputError(_why_unloadable(path, error)) from error
    if any(map(_is_lowered, methods.values())):
        raise InputError(
            f"{path} is a program that ExecuTorch has lowered already. Save it from before "
            "to_backend and to_executorch, or give passviz the script that made it."
        )
    # torch.export.save calls its one program "model".
    return {"forward": methods["model"]} if list(methods) == ["model"] else methods


def _read(file: BinaryIO) -> dict[str, ExportedProgram]:
    with zipfile.ZipFile(file) as archive:
        version = archive.read("version").decode() if "version" in archive.namelist() else None
    file.seek(0)
    if version is None:
        return load_pt2(file).exported_programs
    from executorch import exir  # `accuracy` loads files beside scripts that do without it
    from executorch.exir.serde.schema import SCHEMA_VERSION

    # Only its version tells ExecuTorch's layout from the one that torch had until 2.7.
    is_exirs = version.partition(".")[0] == str(SCHEMA_VERSION[0])
    return {"model": exir.load(file) if is_exirs else torch.export.load(file)}


def _is_lowered(program: ExportedProgram) -> bool:
    names = {getattr(node.target, "__name__", "") for node in program.graph.nodes}
    return not names.isdisjoint({"executorch_call_delegate", "alloc"})


def _why_unloadable(path: str, error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename == path:
        return f"Cannot read {path}: {error.strerror}."
    said = "".join(traceback.format_exception(error))
    if unknown := _UNKNOWN_OPERATOR.search(said):
        return (
            f"{path} uses the operator {unknown[1]}, which is not registered. Name the module "
            "that defines it: --import MODULE."
        )
    if unknown := _UNKNOWN_TYPE.search(said):
        return (
            f"{path} takes or returns a {unknown[1]}, which is not registered. Name the module "
            "that registers it: --import MODULE."
        )
    while error.__cause__:
        error = error.__cause__
    cause = textwrap.shorten(f"{type(error).__name__}: {error}", 300)
    return (
        f"torch {torch.__version__} cannot load {path} ({cause}). It may be damaged, or from "
        "another release of torch. Export it again in this environment."
    )
