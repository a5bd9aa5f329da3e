"""A pass author finds two bugs on a small screen, and tries the pass without them."""

from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from msgspec.structs import replace

from passviz.cli import main
from passviz.protocol.request import Request
from passviz.samples import recipe
from passviz.trace import load
from tests import models
from tests.tui.stories import lowering
from tests.tui.user import opened, story

pytestmark = pytest.mark.usefixtures("warm")

PASS = """
def tidy(module):
    for node in module.graph.nodes:
        if "softmax" in str(node.target):
            node.update_arg(1, 0)
        elif "permute" in str(node.target):
            node.update_arg(1, [0, 2, 1])
    module.recompile()
"""


class Net(torch.nn.Module):
    def forward(self, x):
        return x.relu().softmax(-1).permute(2, 0, 1).tanh()


@story
async def test_both_bugs_are_on_the_screen_and_each_toggle_counts_the_errors():
    Path("mine.py").write_text(PASS)
    models.saved(models.exported(Net(), 4, 4, 4), Path("net.pt2"))
    command = "check net.pt2 --pass mine.py:tidy --backend none --numerics -o net.passviz"
    assert CliRunner().invoke(main, command.split()).exit_code == 1
    async with opened(load("net.passviz"), step="tidy") as user:
        await user.sees("2 errors", "✗ at fault", "largest error")
        await user.press("s")
        await user.sees("args: -1, False → 0, False", "relu ▁ same", "off by", "0 NaN")
        await user.press("s")
        await user.sees("args: [2,0,1] → [0,2,1]")
        await user.press("d")
        await user.sees("- aten_permute_copy_default:", "+ aten_permute_copy_default:")
        await user.press("space", "y")
        await user.sees("1 rewrite skipped", "2 errors → 1")
        assert user.step.name == "tidy"  # since its second rewrite is gone
        await user.press("space")
        await user.sees("1 error → 0")
        await user.press("2")
        await user.sees("passes reported a change and made none")
        assert user.screen.count("reported a change") == 1


@story
async def test_a_rewrite_that_cannot_be_skipped_says_why_and_the_legend_is_one_key_away():
    async with opened(lowering(), step="Broadcast") as user:
        await user.press("s", "space")
        await user.sees("This rewrite cannot be skipped: it is not one turn")
        await user.press("K")
        await user.sees("Symbols", "the op reads two weights")


@story
async def test_a_mistyped_switch_closes_the_screen():
    request = Request(replace(recipe("fixpoint"), option_switches={"MergeReshape": False}))
    async with opened(request, typed_switches=["MergeReshape"]) as user:
        await user.until(lambda: user.app.return_code is not None)
        assert "Did you mean MergeReshapes" in user.ui.runs.fatal_problem
