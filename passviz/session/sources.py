"""Tells what a SOURCE file is, without torch."""

from passviz.trace import Recipe


def fingerprinted(recipe: Recipe) -> Recipe:
    return recipe
