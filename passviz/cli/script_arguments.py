"""Separates a command's own arguments from those after `--`, which go to the script."""

from __future__ import annotations

import click

SCRIPT_ARGS = "passviz.script_args"  # their key in click's `Context.meta`


def names_a_script(command: click.Command, words: list[str]) -> bool:
    """Return whether FILE.py or -m is among the words, other than as an option's value."""
    valued = {
        flag
        for parameter in command.params
        if isinstance(parameter, click.Option) and not parameter.is_flag
        for flag in parameter.opts
    }
    own = (word for before, word in zip(["", *words], words, strict=False) if before not in valued)
    return any(word == "-m" or (word.lower().endswith(".py") and word[0] != "-") for word in own)


def without_script_arguments(
    ctx: click.Context, command: click.Command, words: list[str]
) -> list[str]:
    """Return the command's own words, and store the script's in the context.

    If no script is named, `--` keeps its usual meaning.
    """
    end = words.index("--") if "--" in words else len(words)
    if not names_a_script(command, words[:end]):
        return words
    ctx.meta[SCRIPT_ARGS] = tuple(words[end + 1 :])
    return words[:end]
