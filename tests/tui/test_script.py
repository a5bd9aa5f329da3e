"""The screen over the user's own export script."""

from pathlib import Path

from passviz.protocol.request import Numerics, Request
from passviz.trace import Recipe
from tests.tui.user import opened, story

SCRIPT = """
import torch
from executorch.exir import to_edge
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass


class SineToCosine(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        op = ops.edge.aten.cos.default if op == ops.edge.aten.sin.default else op
        return super().call_operator(op, args, kwargs, meta)


class Apply(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x).neg()


functions = {"grow": torch.exp, "wave": torch.sin}
methods = {name: torch.export.export(Apply(f), (torch.rand(4),)) for name, f in functions.items()}
with open("waves.pte", "wb") as file:
    file.write(to_edge(methods).transform([SineToCosine()]).to_executorch().buffer)
"""


@story
async def test_space_fixes_a_script_keeps_a_breakpoint_and_saves_no_program(
    warm, tmp_path, shared_folder
):
    typed = shared_folder / "typed"  # the script waits for this, or a warm worker could be first
    waiting = f"import os, time\nwhile not os.path.exists('{typed}'): time.sleep(0.01)\n"
    Path("waves.py").write_text(SCRIPT.replace("functions = ", f"{waiting}functions = "))
    recipe = Recipe(script=("waves.py",), backend="", directory=str(tmp_path))
    request, ended = Request(recipe, check=True, numerics=Numerics(), method="wave"), []
    async with opened(request, on_first_run=ended.append) as user:
        await user.press("v", "-", "/", "q", "escape")  # before the first step, so no commands
        typed.touch()
        await user.sees("1 error", "1 step of grow", "after · wave", "+ cos")
        assert (user.step.name, user.ui.runs.latest.number) == ("SineToCosine", 1)
        await user.press("]", "B", "down", "enter", "space")
        await user.waits_for_the_run(2)
        await user.sees("✓ checked", "· 1 off", "The runs first differ at", "aten.sin.out  0 → 1")
        await user.press("C")
        await user.sees("Breakpoint: this step touches")
        assert user.ui.node.target == "aten.neg.default"
    assert [trace.recipe.option_switches for trace in ended] == [{}]
    assert not Path("waves.pte").exists()
