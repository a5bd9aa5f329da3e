"""Results go to stdout, and messages to stderr. Both are coloured only on a terminal."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import click
from rich.console import Console
from rich.text import Text

from passviz.errors import InputError
from passviz.render.ink import Role, line, painted
from passviz.render.labels import printable_lines


def print_lines(lines: Sequence[Text], err: bool = False) -> None:
    """Print what `render` made."""
    console = Console(stderr=err, soft_wrap=True)
    if console.is_terminal and not console.no_color:
        with console.capture() as captured:
            console.print(painted(lines))
        click.echo(captured.get(), nl=False, err=err, color=True)
    elif lines:
        click.echo("\n".join(text.plain for text in lines), err=err)


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def tell(message: str, label: str = "", role: Role = "muted") -> None:
    """A message on stderr. It may hold users' text, and several lines."""
    first, *rest = printable_lines(message)
    prefix = f"{label}: " if label else ""
    print_lines([line((prefix, role), first), *map(line, rest)], err=True)


def note(message: str) -> None:
    tell(message, "note")


def warn(message: str) -> None:
    tell(message, "warning", "warning")


def complain(message: str) -> None:
    tell(message, "error", "failed")


def has_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def check_writable(path: Path, *inputs: str | Path | None) -> None:
    """Refuse an output before any long work starts. It must not be one of the inputs."""
    target = Path(os.path.realpath(path))
    if any(other and Path(os.path.realpath(other)) == target for other in inputs):
        raise InputError(f"{path} is also another of this command's files. Name a new one.")
    if os.path.isdir(target):
        raise InputError(f"Cannot write {path}: it is a folder. Name a file.")
    if not os.path.isdir(target.parent):
        raise InputError(f"Cannot write {path}: there is no folder {path.parent}. Make it first.")
    # A file is replaced by a new one beside it; a device is written in place.
    needed = [target] if os.path.exists(target) else []
    if not needed or target.is_file():
        needed.append(target.parent)
    for place in needed:
        if not os.access(place, os.W_OK):
            raise InputError(f"Cannot write {path}: {place} is read-only. Write it elsewhere.")
