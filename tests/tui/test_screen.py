"""What a user sees and does with a trace."""

import json
import shlex
from pathlib import Path

import pytest
from textual import events

from passviz.render.theme import remembered_theme
from passviz.trace import Recipe, load
from tests.builder import TraceBuilder, placeholder, tensor
from tests.tui.stories import built_lowering, lowering
from tests.tui.user import opened, story

WIDE = (200, 50)


@pytest.mark.parametrize("size", [(80, 24), WIDE])
@story
async def test_the_first_screen_has_the_tree_the_diagram_the_facts_and_the_keys(size):
    async with opened(lowering(), size) as user:
        for text in ("3 unchanged passes", "- clone", "f32[1,8]", "modified=True", "? help"):
            assert text in user.screen


@story
async def test_the_real_fixpoint_is_stepped_turn_by_turn_to_its_last(sample_trace):
    async with opened(sample_trace("fixpoint"), WIDE, step="MergeReshapes") as user:
        await user.press("s")
        turns = []
        while user.step.kind == "iteration":
            turns.append(user.step)
            await user.press("o")
            if user.step is turns[-1]:
                break
        assert len(turns) > 2
        assert turns[-1].loop_end == "converged"


@story
async def test_a_rewrite_shows_its_match_its_new_node_and_its_line():
    async with opened(lowering(), WIDE) as user:
        await user.press("n")
        await user.sees("It reported modified=False", "2 matches found, 1 applied")
        await user.press("s")
        await user.sees("Broadcast › rewrite 1: add", "+ repeat", "added by this step")
        await user.sees("▌6             graph.call_function(repeat)")
        await user.press("b")
        assert "BEFORE" in user.screen and "+ repeat  " not in user.screen
        await user.press("v")
        assert user.screen.count("◇out") == 2
        await user.press("d")
        await user.sees("- add_6: f32[1,8] = aten.add.default(x, y)", "+ repeat_11: f32[1,8]")
        await user.press("m")
        assert user.ui.node.name == "mm_7"


@story
async def test_the_mouse_steps_opens_rows_and_follows_links():
    async with opened(lowering(), WIDE) as user:
        await user.click("n next")
        assert user.step.name == "Broadcast"
        await user.click("3 unchanged passes", times=2)
        await user.click("IdleB")
        assert user.step.name == "IdleB"
        await user.click("2 findings 3")
        await user.sees("unreported-change")
        await user.click("unreported-change")
        assert user.step.name == "Broadcast"


@story
async def test_a_failure_opens_on_its_node_with_its_message_as_plain_text():
    async with opened(lowering("failed"), WIDE) as user:
        await user.sees(r"ValueError: no [bold]mm[/]\x1b[2J", "▌7         raise ValueError(node)")
        assert user.ui.node.name == "mm_7"
        assert user.ui.runs.exit_code == 0


@story
async def test_names_that_look_like_markup_stay_text_in_every_pane():
    name = "[red]x[/]\x1b]0;title\x07"
    build = TraceBuilder([placeholder(1, name)], Recipe(model=f"/{name}"))
    build.step("pass", name, [placeholder(1, name, tensor(2))], notes=(name,))
    async with opened(build.finish(), WIDE) as user:
        for keys in ("", "d", "4", "t", ["space"], "g", "B", "y", "Y", "Fx"):
            await user.press(*keys)
            await user.sees("[red]x[/]")
            # The status bar always has the name, so look for a copy that has lost its tags.
            assert "\x1b" not in user.screen and r"x\x1b" not in user.screen
            await user.press("escape")


@story
async def test_a_trace_that_is_cut_short_or_empty_says_so(tmp_path):
    lines = built_lowering().file.getvalue().splitlines(keepends=True)
    for count, text in ((11, "This trace is incomplete"), (1, "This trace has no steps")):
        (tmp_path / "cut").write_bytes(b"".join(lines[:count]))
        async with opened(load(tmp_path / "cut")) as user:
            await user.sees(text)


@story
async def test_the_inspector_knows_a_weight():
    async with opened(lowering(), WIDE) as user:
        await user.answer("/", "weight")
        await user.sees("parameter fc.weight", "2.0 kB  checksum")


@story
async def test_a_branch_is_entered_from_its_node_and_left_again():
    async with opened(lowering()) as user:
        await user.answer("/", "op:cond")
        await user.until(lambda: user.ui.node.name == "cond_10")
        await user.press("i")
        assert user.ui.navigator.graph == 2
        await user.press("I")
        assert (user.ui.navigator.graph, user.ui.node.name) == (1, "cond_10")


@story
async def test_search_breakpoints_and_following_lead_to_the_step_that_did_it():
    async with opened(lowering(), WIDE) as user:
        await user.answer("F", "op:repeat")
        await user.until(lambda: user.step.key == "to_edge/Broadcast#1/rewrite 1")
        await user.press("[")
        assert user.ui.node.name == "y"
        await user.press("B", "down", "down", "enter", "c")
        await user.sees("Breakpoint: this step changes the shape of y")
        assert user.step.name == "Unsqueeze"
        await user.press("]", "<")
        await user.sees("Broadcast made repeat_11")
        await user.press("4")
        await user.sees("the history of repeat_11")


@story
async def test_files_are_saved_and_only_an_earlier_output_is_replaced_on_a_yes(tmp_path):
    build = built_lowering(recipe=Recipe(sample="built", option_switches={"IdleB": False}))
    trace, path, kept = build.finish(), tmp_path / "my run.passviz", Path("kept")
    path.write_bytes(build.file.getvalue())
    kept.write_text("mine")
    async with opened(trace, trace_path=path) as user:
        await user.press("Y")
        command = ["passviz", str(path), "--step", "to_edge/DropClones#1"]
        assert shlex.split(user.app.clipboard) == command
        await user.press("S", "enter")
        await user.sees("Saved the trace as demo-built.passviz")
        assert load("demo-built.passviz").steps == trace.steps
        Path("kept.svg").write_text("mine")
        for key, name in (("S", "kept"), ("W", "kept"), ("e", "kept.svg")):
            await user.answer(key, name)
            await user.sees(f"Not replacing {name}")
            assert Path(name).read_text() == "mine"
        earlier = Path("earlier.passviz")
        earlier.write_bytes(path.read_bytes().splitlines(keepends=True)[0])
        for answer, is_replaced in (("enter", False), ("y", True)):
            await user.answer("S", earlier.name)
            await user.sees("Replace?")
            await user.press(answer)
            await user.sees("Saved the trace as earlier" if is_replaced else "Steps")
            assert load(earlier).steps == (trace.steps if is_replaced else [])
        await user.answer("S", "kept/inside")
        await user.sees("Cannot write")
        await user.answer("e", "step.dot")
        await user.sees("Exported step.dot")
        assert "DropClones" in Path("step.dot").read_text()
        await user.press("W", "enter")
        switches = json.loads(Path("fusion_switch.cfg").read_text())["Switch"]["GraphFusion"]
        assert (switches["IdleA"], switches["IdleB"]) == ("on", "off")


@story
async def test_a_trace_runs_its_recipe_only_on_a_yes_and_only_with_the_same_model(tmp_path):
    model = tmp_path / "model.pt2"
    model.write_text("another model")
    async with opened(lowering(recipe=Recipe(model=str(model), model_sha256="0")), WIDE) as user:
        await user.press("space")
        await user.sees("Run this trace's code?", "model.pt2")
        await user.press("enter", "space", "y")
        await user.sees("is not the model")
        assert user.ui.runs.latest.number == 0
        assert user.ui.runs.switch_state.recipe.option_switches == {}


@story
async def test_the_switch_panel_filters_and_leads_to_its_pass():
    async with opened(lowering()) as user:
        await user.press("t")
        await user.sees("[x] DropClones", "20 ms", "required")
        await user.answer("/", "changed")
        await user.press("end")
        assert "IdleB" not in user.screen and user.step.name == "InBranch"


@story
async def test_the_palette_runs_an_action_and_a_theme_is_remembered():
    async with opened(lowering()) as user:
        await user.press("ctrl+p", *"theme")
        await user.until(lambda: "Next theme" in user.screen and "Step over" not in user.screen)
        await user.press("enter")
        await user.sees("Theme: ")
        assert remembered_theme() == user.ui.colours
        assert user.ui.colours.name != "dark"


@story
async def test_zoom_gives_one_pane_the_screen_and_keeps_the_keys_in_sight():
    async with opened(lowering()) as user:
        await user.press("tab", "Z")
        assert "Steps" not in user.screen and "? help" in user.screen and "clone" in user.screen
        await user.press("escape")
        assert "Steps" in user.screen


@story
async def test_keys_typed_ahead_of_a_dialog_reach_the_right_place():
    async with opened(lowering()) as user:
        names = {":": "colon", "/": "slash"}
        for key in (*":Unsqueeze", "enter", "p", "s", *"/mm", "enter"):
            user.app.post_message(events.Key(names.get(key, key), key if len(key) == 1 else None))
        await user.sees("1 of 1 (; for the next)")
        assert (user.step.key, user.ui.node.name) == ("to_edge/Broadcast#1/rewrite 1", "mm_7")


@story
async def test_keys_typed_after_quitting_are_dropped():
    async with opened(lowering()) as user:
        for key in "qnt":
            user.app.post_message(events.Key(key, key))
        await user.until(lambda: user.app.return_code == 0)
    assert user.step.name == "DropClones"
