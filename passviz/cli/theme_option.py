"""The `--theme` option of the TUI and of `export`."""

from __future__ import annotations

import click

from passviz.render.theme import Theme, load_theme, remembered_theme, theme_names

theme_option = click.option(
    "--theme",
    metavar="NAME",
    shell_complete=lambda ctx, _, typed: [n for n in theme_names() if n.startswith(typed)],
    help=f"{', '.join(theme_names())} or a .toml file. Default: the one last used in the TUI.",
)


def chosen_theme(typed: str | None) -> Theme:
    return load_theme(typed) if typed else remembered_theme()
