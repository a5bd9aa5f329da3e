"""The tutorial's table of keys matches the screen, row by row."""

import re
import runpy
from pathlib import Path

import torch
from click.testing import CliRunner

from passviz.cli import main
from passviz.trace import load
from tests.tui.user import opened, story

TUTORIAL = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text("utf-8")


def rows():
    """Yield the keys of each row, and the text that the row quotes from the screen."""
    table = TUTORIAL.partition("| press | what you see |\n|---|---|\n")[2].partition("\n\n")[0]
    for row in table.splitlines():
        keys, quoted = (re.findall("`(.*?)`", cell) for cell in row.split(" | "))
        yield ["escape" if key == "esc" else key for key in keys], quoted


@story
async def test_each_key_of_the_tutorial_shows_what_it_says(warm):
    Path("depth.py").write_text(re.search(r"```python\n(.*?)```", TUTORIAL, re.DOTALL)[1])
    with torch.random.fork_rng():
        runpy.run_path("depth.py")
    CliRunner().invoke(main, ["check", "depth.pt2", "--numerics", "-o", "depth.passviz"])
    assert len(list(rows())) > 5
    for size in ((80, 24), (200, 50)):
        async with opened(load("depth.passviz"), size, step="FuseActivationPass") as user:
            for keys, quoted in rows():
                await user.press(*keys)
                await user.sees(*quoted)
