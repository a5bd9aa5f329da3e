"""SVG, PNG and PDF, drawn by the Graphviz that pygraphviz bundles."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterable, Iterator
from math import sqrt
from pathlib import Path
from tempfile import TemporaryDirectory

from passviz.errors import InputError
from passviz.render.export.dot import page_size, to_dot
from passviz.render.export.shapes import Picture
from passviz.render.theme import Theme

MAX_PNG_PIXELS = 60_000_000
MAX_PNG_SIDE = 32_000  # Cairo's limit is 32,767
_SHARP_DPI = 144
_LEGIBLE_DPI = 48

# Graphviz holds the GIL, is not thread-safe, and writes font warnings straight to the terminal
# that the TUI is drawing on, so it gets a process of its own.
_DRAW = """
import pathlib, sys, pygraphviz
for source in pathlib.Path().glob("*.dot"):
    graph = pygraphviz.AGraph(str(source))
    graph.draw(f"{source.stem}.out", format=sys.argv[1], prog="nop2")
    graph.close()
"""


def draw(extension: str, pictures: Iterable[Picture], theme: Theme) -> Iterator[bytes]:
    with TemporaryDirectory(prefix="passviz-") as name:
        folder = Path(name)
        sources = []
        for index, picture in enumerate(pictures):
            dpi = _resolution(picture) if extension == "png" else None
            sources.append(folder / f"{index}.dot")
            sources[-1].write_text(to_dot(picture, theme, dpi), "utf-8")
        command = [sys.executable, "-c", _DRAW, extension]
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise InputError(
                f"Graphviz could not draw the picture (exit {done.returncode}): {said} "
                "Try --crop, or export .dot or .html, which do not need it."
            )
        for source in sources:
            yield source.with_suffix(".out").read_bytes()


def _resolution(picture: Picture) -> int:
    width, height = (points / 72 + 0.5 for points in page_size(picture))
    dpi = min(_SHARP_DPI, MAX_PNG_SIDE / max(width, height), sqrt(MAX_PNG_PIXELS / width / height))
    if dpi < _LEGIBLE_DPI:
        raise InputError(
            f"The picture of {picture.title} has {len(picture.drawing.boxes):,} boxes, too many "
            "for a legible PNG. Export .svg or .html, or crop it with --crop --context 0."
        )
    return int(dpi)
