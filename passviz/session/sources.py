"""Identifies what kind of file a SOURCE argument is, without importing torch."""

from __future__ import annotations

import hashlib
import os
import re
import zipfile
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from passviz.errors import InputError, did_you_mean
from passviz.trace import Recipe
from passviz.trace.reader import starts_like_a_trace

_HEAD_BYTES = 256
_EXPORT = "torch.export.save(torch.export.export(model, example_inputs), 'model.pt2')"
_EXPORT_ORIGINAL = f"Export the PyTorch model that it came from: {_EXPORT}."
_CHECKPOINT = f"a torch.save checkpoint, which holds no graph. Load it, then export it: {_EXPORT}."
_TRUNCATED = "cut short or damaged: its zip directory is unreadable. Copy or export it again."
_PROGRAM = rb"....ET\d\d"

# Each table is tried in order. The text completes "FILE is ...".
_BY_MEMBER = {
    r"/data/aotinductor/": f"an AOTInductor package, which is compiled code. {_EXPORT_ORIGINAL}",
    r"/constants\.pkl$": f"a TorchScript module. {_EXPORT_ORIGINAL}",
    r"/data\.pkl$": _CHECKPOINT,
    r"^ETRECORD_V": f"an ETRecord. {_EXPORT_ORIGINAL}",
    r"\.(pt2|passviz)$": "a zip archive. Unpack it, and give passviz the file inside.",
}
_BY_START = {
    _PROGRAM: (
        "an ExecuTorch program (.pte), which is already lowered. Only `size`, `delegation` and "
        "`profile` take one. Here, give the .pt2 that it came from, or the script that made it."
    ),
    rb"....FT\d\d": "an ExecuTorch data file (.ptd). Give the .pte that it belongs to.",
    rb"....BP\d\d": "a bundled program (.bpte). Give the .pte that it was made from.",
    rb"\x80\x02\x8a\x0a": _CHECKPOINT,
    rb"\x80[\x02-\x05]": f"a pickle. Load it, then export the model: {_EXPORT}.",
    rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x3a]": f"an ONNX model. {_EXPORT_ORIGINAL}",
    rb"....TFL3": f"a TensorFlow Lite model. {_EXPORT_ORIGINAL}",
    rb"....\x00{4}\{": f"a safetensors file, which holds no graph. {_EXPORT_ORIGINAL}",
    rb"\x1f\x8b|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh": "compressed. Unpack it first.",
    rb"version https://git-lfs": "only a Git LFS pointer. Fetch the real file: git lfs pull.",
    rb'(\xef\xbb\xbf)?\{\s*"Switch"': "a switch file. Give it to --fusion-switch-file.",
}
_EXPORTED_PROGRAM = re.compile(r"(^|/)(models/[^/]+|serialized_exported_program)\.json$")


def source_kind(path: Path) -> Literal["trace", "model", "script"]:
    """Return the kind of a file, or raise an InputError that says what the file is instead.

    A script is recognised by its name, and the other kinds by their content.
    """
    head = _head(path)
    if starts_like_a_trace(head):
        return "trace"
    if is_script_name(str(path)) and not head.startswith(b"PK"):
        return "script"
    if not head.startswith(b"PK"):
        raise InputError(f"{path} is {_what_starts(head, path)}")
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
        raise InputError(f"{path} is {_TRUNCATED}") from error
    if any(map(_EXPORTED_PROGRAM.search, members)):
        return "model"
    for pattern, what in _BY_MEMBER.items():
        if any(re.search(pattern, member) for member in members):
            raise InputError(f"{path} is {what}")
    raise InputError(f"{path} is a zip archive with no exported program. Make one: {_EXPORT}.")


def is_program(path: Path) -> bool:
    """Return whether a file is a .pte. Raises InputError if it cannot be read."""
    return bool(re.match(_PROGRAM, _head(path), re.DOTALL))


def is_script_name(word: str) -> bool:
    return word.lower().endswith(".py")


def check_module_exists(name: str) -> None:
    """Raise InputError unless the module's top-level package exists. Nothing is imported."""
    package = name.partition(".")[0]
    if not (package and (PathFinder.find_spec(package, [os.getcwd()]) or find_spec(package))):
        raise InputError(f"There is no module {name!r} here or in this environment.")


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    return digest.hexdigest()


def fingerprinted(recipe: Recipe) -> Recipe:
    """Return the recipe with the hashes by which a later run recognises its model and samples."""
    if recipe.model:
        recipe = replace(recipe, model_sha256=sha256_of(Path(recipe.model)))
    if recipe.calibration:
        recipe = replace(recipe, calibration_sha256=sha256_of(Path(recipe.calibration)))
    return recipe


def _head(path: Path) -> bytes:
    try:
        if path.is_dir():
            inside = sorted(p for p in path.iterdir() if p.suffix in (".pt2", ".passviz"))
            example = f", such as {inside[0]}" if inside else ""
            raise InputError(f"{path} is a folder. Name a .pt2 model or a trace{example}.")
        if not path.exists():
            kinds = (".py",) if is_script_name(path.name) else (".pt2", ".pte", ".passviz")
            beside = [p.name for p in path.parent.glob("*") if p.suffix in kinds]
            hint = did_you_mean(path.name, beside) or " Check the path, or try `passviz demo`."
            raise InputError(f"{path} does not exist.{hint}")
        if not path.is_file():
            raise InputError(f"{path} is a pipe or a device. Save it to a file first.")
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _what_starts(head: bytes, path: Path) -> str:
    if not head:
        return "empty. Export, record or copy it again."
    for pattern, what in _BY_START.items():
        if re.match(pattern, head, re.DOTALL):
            return what
    if path.suffix.lower() == ".passviz":
        return "cut short or damaged: it does not start as a trace does. Record it again."
    if path.suffix.lower() == ".pte":
        return "not an ExecuTorch program: it does not start as a .pte does. Export it again."
    return f"neither a .pt2 model nor a script nor a trace. To make a model: {_EXPORT}."
