"""Tests how the TUI shows a rewrite, and the keys that jump to interesting steps."""

import dataclasses

import pytest
from msgspec.structs import replace

from passviz.trace import Recipe
from passviz.trace.coverage import Coverage
from tests.builder import TraceBuilder, call, output, placeholder, tensor
from tests.tui.stories import built_lowering, lowering
from tests.tui.user import opened, story

WIDE = (200, 50)
REWRITE = "transform/ConvertToUpsampleBilinear2d#1/rewrite 1"


def diagram(user):
    view = user.ui.graph.diagram
    return "\n".join(view.render_line(y).text for y in range(view.size.height))


@pytest.mark.parametrize("size", [(80, 24), (120, 35), WIDE])
@story
async def test_the_upsample_shows_its_input_its_match_and_its_new_node(sample_trace, size):
    async with opened(sample_trace("upsample"), size) as user:
        assert user.step.name == "ConvertToUpsampleBilinear2d"
        await user.press("s")
        for text in (
            "image",
            "f32[1,3,4,6]",
            " matched",
            "+ upsample_bilinear2d",
            "≈f32[1,3,8,12]",
        ):
            assert text in diagram(user)
        await user.sees("set later", "z open")
        await user.press("b")
        assert "▶◆  ▸ 35 matched" in diagram(user) and "image" in diagram(user)
        await user.press("b")
        assert user.ui.node.target == "aten.upsample_bilinear2d.vec"


@story
async def test_the_fold_stands_beside_its_replacement_and_a_key_or_a_click_opens_it(sample_trace):
    async with opened(sample_trace("upsample"), WIDE, step=REWRITE) as user:
        assert any(" matched" in row and "upsample" in row for row in diagram(user).split("\n"))
        await user.press("z")
        assert " matched" not in diagram(user) and "◆- add" in diagram(user)
        await user.press("z")
        await user.click("◆- ▸")
        assert " matched" not in diagram(user)
        await user.press("z")
        await user.answer("/", "name:aten_clamp_default_3")
        await user.until(lambda: "▶◆- clamp" in diagram(user))


@story
async def test_the_partition_step_shows_what_stayed_on_the_cpu(sample_trace):
    async with opened(sample_trace("tour"), step="partition/partition") as user:
        assert "mean [3], True cpu" in diagram(user) and "repeat cpu" in diagram(user)
        await user.sees("3 ops left on the CPU")


def tagging():
    x, relu = placeholder(1, "x"), call(2, "relu", 1)
    build = TraceBuilder([x, relu, output(3, 2)])
    for index, name in enumerate(["Tag", "Reshape", "Retag", "ReshapeAgain", "TagLast"]):
        relu = replace(
            relu, **{"val": tensor(index)} if "shape" in name else {"meta": (("t", name),)}
        )
        build.step("pass", name, [x, relu, output(3, 2)])
    return build.finish()


@story
async def test_n_passes_over_meta_only_steps_unless_asked():
    async with opened(tagging()) as user:
        assert user.step.name == "Reshape" and "◌ Retag" in user.screen
        await user.press("n", "n")
        assert user.step.name == "ReshapeAgain"
        await user.sees("The later steps changed only meta")
        await user.press("a", "p")
        assert user.step.name == "Retag"


@story
async def test_go_to_step_completes_a_name():
    async with opened(lowering()) as user:
        await user.press(":", *"squ")
        await user.sees("1 step")
        await user.press("tab")
        assert user.app.screen.query_one("Input").value == "Unsqueeze"
        await user.press("enter")
        assert user.step.name == "Unsqueeze"
        await user.answer(":", "IdleA#2")
        assert user.step.key == "to_executorch/IdleA#1"
        await user.answer(":", "Unsqeeze")
        await user.sees("Did you mean")


@story
async def test_the_loops_and_the_inserted_ops_are_listed_and_lead_to_their_steps():
    async with opened(lowering(), step="Unsqueeze") as user:
        await user.press("L")
        await user.sees("DropClones 3 iterations, converged")
        assert user.step.key == "to_edge/DropClones#1/iteration 1"
        await user.press("O")
        await user.sees("relu ×1  by InBranch", "repeat ×1  by Broadcast")
        await user.press("down", "enter")
        await user.sees("1 inserted repeat")
        assert (user.step.key, user.ui.node.name) == ("to_edge/Broadcast#1/rewrite 1", "repeat_11")


@story
async def test_zoom_widens_the_facts():
    async with opened(lowering()) as user:
        await user.press("tab", "tab", "Z")
        assert user.ui.facts.step.outer_size.width == 80


@pytest.mark.parametrize(
    ("coverage", "verdict"),
    [
        ([], "done · not checked"),
        ([Coverage("graphs")], "done · values not checked"),
        (
            [Coverage("graphs"), Coverage("values"), Coverage("runtime", "skipped")],
            "partly checked",
        ),
        ([Coverage("graphs"), Coverage("values"), Coverage("runtime")], "done · ✓ checked"),
    ],
)
@story
async def test_only_a_run_that_was_checked_gets_a_tick(coverage, verdict):
    async with opened(dataclasses.replace(tagging(), coverage=coverage)) as user:
        await user.sees(verdict)
        assert ("✓" in user.screen) == ("✓" in verdict)


@story
async def test_a_pass_that_is_off_counts_once_however_often_it_runs():
    build = built_lowering(recipe=Recipe(sample="built"))
    build.step("pass", "Off", skip_reason="Off:off in fusion.cfg", rule="file")
    build.step("pass", "Elsewhere", skip_reason="it is for another target")
    async with opened(build.finish(), WIDE) as user:
        await user.sees("· 1 off ·")
