"""Asks the user before the code that a trace names is run, unless --yes was given."""

from __future__ import annotations

import sys

import click
from msgspec.structs import replace

from passviz.cli.output import tell
from passviz.errors import InputError
from passviz.render.text.consent import consent_text
from passviz.samples import SAMPLES
from passviz.samples import recipe as sample_recipe
from passviz.session.recipes import is_from_elsewhere, names_code, why_not_rerunnable
from passviz.trace import Recipe

yes_option = click.option(
    "-y",
    "--yes",
    is_flag=True,
    help="If SOURCE is a trace, run its model or script without asking.",
)


def agreed_recipe(recipe: Recipe, yes: bool) -> Recipe:
    """Return the recipe to run. Raises InputError if it cannot run, or the user declines."""
    if bundled := _as_bundled(recipe):
        return bundled
    if not yes and names_code(recipe) and not is_from_elsewhere(recipe):
        _ask(recipe)
    if reason := why_not_rerunnable(recipe):
        raise InputError(reason)
    return recipe


def _as_bundled(recipe: Recipe) -> Recipe | None:
    """Return the recipe if it is an unmodified sample, which runs only passviz's own code."""
    if (
        recipe.sample not in SAMPLES
        or recipe.model
        or recipe.script
        or recipe.imports
        or recipe.calibration
    ):
        return None
    own = sample_recipe(recipe.sample)
    return replace(recipe, directory=None) if recipe.passes == own.passes else None


def _ask(recipe: Recipe) -> None:
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise InputError(f"{consent_text(recipe)}\nIf you trust these files, add --yes.")
    tell(consent_text(recipe))
    if not click.confirm("Do you trust these files?", err=True):
        raise InputError("Nothing was run.")
