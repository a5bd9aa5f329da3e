"""Prints results to stdout and messages to stderr, in colour only on a terminal."""

from __future__ import annotations

import codecs
import json
import sys
from collections.abc import Sequence

import click
from rich.console import Console
from rich.text import Text

from passviz.errors import InputError
from passviz.render.ink import Role, line, painted
from passviz.render.labels import printable_lines


def print_lines(lines: Sequence[Text], err: bool = False) -> None:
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
    """Print a message on stderr. It may contain users' text and several lines."""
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


def check_terminal_is_utf8() -> None:
    """Raise InputError unless the terminal can show the box characters that the TUI draws."""
    encoding = codecs.lookup(sys.stderr.encoding).name
    if encoding != "utf-8":
        raise InputError(
            f"The TUI needs UTF-8, and this locale has {encoding}. If your terminal shows UTF-8, "
            "set LC_ALL=C.UTF-8 or PYTHONUTF8=1. The text commands, such as `passviz steps`, work "
            "in any locale."
        )
