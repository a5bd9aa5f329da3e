"""A trace's recipe names code to run and files to read, so the user must agree before it runs."""

from __future__ import annotations

import shlex
import sys

import click
from msgspec.structs import replace

from passviz.cli.output import tell
from passviz.errors import InputError
from passviz.samples import SAMPLES
from passviz.samples import recipe as sample_recipe
from passviz.session.recipes import arguments, why_not_rerunnable
from passviz.trace import Recipe

yes_option = click.option(
    "-y", "--yes", is_flag=True, help="Where SOURCE is a trace, run its recipe without asking."
)


def agreed_recipe(recipe: Recipe, yes: bool) -> Recipe:
    """Raises InputError unless it can run again, and may."""
    if bundled := _as_bundled(recipe):
        return bundled
    if not yes and (recipe.model or recipe.sample) and not recipe.script:
        _ask(recipe)
    if reason := why_not_rerunnable(recipe):
        raise InputError(reason)
    return recipe


def _as_bundled(recipe: Recipe) -> Recipe | None:
    """A sample with nothing added to it runs only passviz's own files."""
    if recipe.sample not in SAMPLES or recipe.model or recipe.script or recipe.imports:
        return None
    own = sample_recipe(recipe.sample)
    return replace(recipe, directory=None) if recipe.passes == own.passes else None


def _ask(recipe: Recipe) -> None:
    command = shlex.join(["passviz", *arguments(recipe)])
    folder = f"\n  in {recipe.directory}" if recipe.directory else ""
    preamble = (
        f"This needs the lowering to run again. The trace's recipe is\n  {command}{folder}\n"
        "A model or a pass can run any code."
    )
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise InputError(f"{preamble} If you trust these files, add --yes.")
    tell(preamble)
    if not click.confirm("Do you trust these files?", err=True):
        raise InputError("Nothing was run.")
