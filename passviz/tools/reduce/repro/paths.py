"""Lets a generated file refer to the user's files without revealing where the project is."""

from __future__ import annotations

import os
from pathlib import Path

from passviz.tools.reduce.flow_source import quoted


def path_expression(path: str, destination: Path, directory: str | None) -> str | None:
    """Return an expression for `path`, for use in the file at `destination`.

    It is relative to that file, or else to the working directory. The result is None if both would
    have to spell out the way from the root, or the name of the home folder.
    """
    target = Path(os.path.realpath(path))
    if (parts := _relative(target, destination.resolve().parent)) is not None:
        up = parts.count("..")
        start = f"Path(__file__).resolve().{f'parents[{up}]' if up else 'parent'}"
        return " / ".join([start, *map(quoted, parts[up:])])
    if (parts := _relative(target, Path(directory or ".").resolve())) is not None:
        return " / ".join(["Path.cwd()", *map(quoted, parts)])
    return None


def _relative(target: Path, start: Path) -> tuple[str, ...] | None:
    shared = Path(os.path.commonpath([target, start]))
    is_too_high = shared == shared.parent or shared in Path.home().parents
    return None if is_too_high else Path(os.path.relpath(target, start)).parts
