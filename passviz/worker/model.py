"""Loads the program that a recipe names."""

from __future__ import annotations

from importlib import import_module

import torch
from torch.export import ExportedProgram

from passviz import samples
from passviz.capture.backends import load_backend
from passviz.errors import InputError
from passviz.trace import Recipe
from passviz.worker.user_code import import_user_code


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
        raise InputError("This recipe names no model. Record its script with `passviz run`.")
    return torch.export.load(recipe.model)
