"""Converts a passviz theme to a Textual theme and to Rich styles."""

from __future__ import annotations

from functools import cache

from rich.console import Console
from rich.theme import Theme as RichTheme
from textual.theme import Theme as TextualTheme

from passviz.render.theme import COLOURS, Theme


def textual_theme(theme: Theme) -> TextualTheme:
    return TextualTheme(
        name=f"passviz-{hash(theme)}",
        primary=theme.accent,
        accent=theme.accent,
        warning=theme.warning,
        error=theme.error,
        success=theme.added,
        foreground=theme.text,
        background=theme.background,
        surface=theme.surface,
        panel=theme.surface,
        dark=theme.dark,
        variables={
            "border-blurred": theme.border,
            "foreground-muted": theme.muted,
            "scrollbar": theme.border,
            "scrollbar-hover": theme.wire,
            "scrollbar-background": theme.background,
            "scrollbar-background-hover": theme.background,
            "scrollbar-background-active": theme.background,
            "scrollbar-corner-color": theme.background,
            "block-cursor-background": theme.selection,
            "block-cursor-foreground": theme.text,
        },
    )


@cache
def console_for(theme: Theme) -> Console:
    """Return a Rich console that has a named style for each theme colour and text role."""
    styles = {name: getattr(theme, name) for name in COLOURS} | {
        "cursor": f"bold on {theme.selection}",
        "title": f"bold {theme.text}",
        "key": f"bold {theme.accent}",
        "skipped": f"italic {theme.matched}",
        "failed": f"bold {theme.error}",
    }
    return Console(theme=RichTheme(styles), color_system="truecolor", no_color=False)
