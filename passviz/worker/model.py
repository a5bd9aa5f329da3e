"""Loads the program that a recipe names."""

from __future__ import annotations

import logging
import re
import textwrap
import traceback
from importlib import import_module
from logging.handlers import BufferingHandler

import torch
from torch.export import ExportedProgram

from passviz import samples
from passviz.backends import load_backend
from passviz.errors import InputError
from passviz.trace import Recipe
from passviz.worker.user_code import import_user_code

_UNKNOWN_OPERATOR = re.compile(r"failed to resolve (?:torch\.ops\.)?(\w[\w.]*) to an operator")
_UNKNOWN_TYPE = re.compile(r"Deserializing (\w[\w.]*) in pytree is not registered")


def load_program(recipe: Recipe) -> ExportedProgram:
    # Both may define operators that the model uses.
    load_backend(recipe.backend)
    for place in recipe.imports:
        import_user_code(place, recipe.directory)
    if recipe.sample:
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return import_module(samples.module_name(recipe.sample)).program()
    if not recipe.model:
        raise InputError("This recipe names neither a model nor a script. Run its code again.")
    return _load_file(recipe.model)


def _load_file(path: str) -> ExportedProgram:
    # torch logs why a file would not load, and raises only "check the warnings above".
    logged = BufferingHandler(capacity=100)
    logger = logging.getLogger("torch.export")
    logger.addHandler(logged)
    try:
        with open(path, "rb") as file:
            return torch.export.load(file)
    except Exception as error:
        causes = [entry.exc_info[1] for entry in logged.buffer if entry.exc_info]
        raise InputError(_why_unloadable(path, next(filter(None, causes), error))) from error
    finally:
        logger.removeHandler(logged)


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
