"""Takes the screenshots in docs/images from new recordings of the samples.

Run it as `python scripts/screenshots.py [NAME ...]`.
"""

from __future__ import annotations

import asyncio
import re
import sys
from pathlib import Path
from typing import NamedTuple

from passviz.protocol.request import Request
from passviz.render.theme import load_theme
from passviz.samples import recipe
from passviz.tui.app import PassvizApp
from passviz.tui.state.runs import Runs

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"

_FONTS = '"DejaVu Sans Mono", Menlo, Consolas, monospace'


class Shot(NamedTuple):
    sample: str
    step: str | None
    keys: tuple[str, ...] = ()
    size: tuple[int, int] = (160, 44)
    theme: str = "dark"


SHOTS = {
    "screen": Shot("convnet", "FuseBatchNormPass", ("s",)),
    "small": Shot("fixpoint", "MergeReshapes", ("s", "o"), size=(80, 24)),
    "switches": Shot("convnet", "FuseBatchNormPass", ("t", "space"), size=(190, 48)),
    "findings": Shot("wrong-numbers", None, ("N", "enter"), theme="light"),
}


async def take(shot: Shot) -> str:
    runs = Runs(Request(recipe(shot.sample)), step=shot.step)
    app = PassvizApp(runs, load_theme(shot.theme))
    async with app.run_test(size=shot.size) as pilot:
        for key in (*shot.keys, None):
            await pilot.pause()
            while runs.running or len(app.workers) > 1:  # one worker always runs
                await pilot.pause(0.2)
            await pilot.pause(0.2)
            if key:
                await pilot.press(key)
        return self_contained(app.export_screenshot(title=f"passviz demo {shot.sample}"))


def self_contained(svg: str) -> str:
    """Replace Rich's web font with local fonts, because an image in a README cannot load it."""
    svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL)
    svg = svg.replace("Fira Code, monospace", _FONTS)
    return svg.replace("<svg ", '<svg xml:space="preserve" ', 1)


def main() -> None:
    for name in sys.argv[1:] or SHOTS:
        path = IMAGES / f"{name}.svg"
        path.write_text(asyncio.run(take(SHOTS[name])), encoding="utf-8")
        print(path)


if __name__ == "__main__":
    main()
