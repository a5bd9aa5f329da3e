"""Turns a recipe back into a command line, and checks whether it can run again."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from passviz.errors import InputError
from passviz.protocol.pass_option import is_file, parse_pass
from passviz.samples import SAMPLES
from passviz.samples import recipe as sample_recipe
from passviz.session.sources import sha256_of
from passviz.switches import option_text
from passviz.trace import Recipe


def absolute_pass(spec: str) -> str:
    """Validate a `--pass` value, and return it with an absolute path."""
    option = parse_pass(spec)
    if not is_file(option.place):
        return str(option)
    path = Path(option.place).expanduser().absolute()
    if not path.is_file():
        raise InputError(f"--pass {spec}: there is no file {path}. Check the path.")
    return str(option._replace(place=str(path)))


def pass_files(recipe: Recipe) -> list[Path]:
    places = dict.fromkeys(parse_pass(spec).place for spec in recipe.passes)
    return [Path(place) for place in places if is_file(place)]


def script_files(recipe: Recipe) -> list[Path]:
    """Return the script's path in a list, which is empty for a module or a model."""
    return [Path(recipe.directory or "", word) for word in recipe.script[:1] if word != "-m"]


def input_files(recipe: Recipe) -> list[str | Path]:
    """Return all the files that a recipe names. No output may replace one of them."""
    named = (recipe.model, recipe.calibration, recipe.switch_file)
    return [path for path in (*named, *pass_files(recipe), *script_files(recipe)) if path]


def arguments(recipe: Recipe, options: Sequence[str] = ()) -> list[str]:
    """Return the words that follow `passviz` to record this again. Join them with `shlex.join`."""
    switches = ["--fusion-switch-file", recipe.switch_file] if recipe.switch_file else []
    if recipe.option_switches:
        switches += ["--switch", option_text(recipe.option_switches)]
    if recipe.script:
        named = len(recipe.script) - len(recipe.arguments)
        own = ["--", *recipe.arguments] if recipe.arguments else []
        return [*recipe.script[:named], *switches, *options, *own]
    words = [recipe.model] if recipe.model else ["demo", recipe.sample] if recipe.sample else []
    base = sample_recipe(recipe.sample) if recipe.sample in SAMPLES else Recipe()
    if recipe.backend != base.backend:
        words += ["--backend", recipe.backend]
    if recipe.quantize and not base.quantize:
        words.append("--quantize")
    if recipe.calibration:
        words += ["--calibration", recipe.calibration]
    if recipe.dialect != base.dialect:
        words += ["--dialect", recipe.dialect]
    added = [spec for spec in recipe.passes if spec not in base.passes]
    for flag, values in (("--import", recipe.imports), ("--pass", added)):
        words += [word for value in values for word in (flag, value)]
    return [*words, *switches, *options]


def names_code(recipe: Recipe) -> bool:
    """Return False for a `passviz.record` block, which cannot be run again from its trace."""
    return bool(recipe.model or recipe.sample or recipe.script)


def is_from_elsewhere(recipe: Recipe) -> bool:
    """Return whether the recipe names files whose paths are not known on this machine."""
    files = (recipe.model, recipe.script, recipe.calibration, recipe.imports, pass_files(recipe))
    return recipe.private_key is not None and any(files)


def why_not_rerunnable(recipe: Recipe) -> str | None:
    """Return why the recipe cannot run again, or None if it can.

    This reads the model, so call it only after the user has agreed.
    """
    if not names_code(recipe):
        return (
            "This trace was recorded from Python and names no model or script. Run that code again."
        )
    if is_from_elsewhere(recipe):
        return (
            "This trace was recorded on another machine or by another user, and a saved trace "
            "holds no paths or arguments. Name the model or the script itself."
        )
    try:
        return _changed_input(recipe)
    except (InputError, OSError, ValueError) as error:
        return f"The files that this trace names cannot be read. {error}"


def _changed_input(recipe: Recipe) -> str | None:
    if recipe.script and not Path(recipe.directory or "").is_dir():
        return f"The script ran in {recipe.directory}, which is gone. Name the script itself."
    for script in script_files(recipe):
        if not script.exists():
            return f"The script is no longer at {script}. Put it back, or name the script itself."
    if recipe.model:
        model = Path(recipe.model)
        if not model.is_file():
            return f"The model is no longer at {model}. Put it back, or open the model itself."
        if sha256_of(model) != recipe.model_sha256:
            return f"{model} is not the model that was recorded. Open the model itself."
    if recipe.calibration:
        samples = Path(recipe.calibration)
        if not samples.is_file():
            return f"The samples are no longer at {samples}. Put them back, or open the model."
        if sha256_of(samples) != recipe.calibration_sha256:
            return f"{samples} is not the file that the model was calibrated on. Open the model."
    for file in pass_files(recipe):
        if not file.is_file():
            return f"The pass file {file} is gone. Put it back, or open the model itself."
    return None
