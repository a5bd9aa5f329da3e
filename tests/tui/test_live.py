"""The screen over a real lowering, as it runs and runs again."""

from pathlib import Path

import pytest
from msgspec.structs import replace

import passviz.samples
from passviz.protocol.request import Request
from passviz.tools.check import findings
from passviz.trace import load
from tests.tui.user import opened, story

pytestmark = pytest.mark.usefixtures("warm")

WIDE = (200, 50)
FIXPOINT = passviz.samples.recipe("fixpoint")
TAG = """
def tag(module):
    print("tagging")
    for node in module.graph.nodes:
        node.meta["tag"] = {!r}
"""
FOR_EVER = """
def spin(module):
    node = next(node for node in module.graph.nodes if node.op == "call_function")
    while True:
        node.meta["side"] = not node.meta.get("side")
        module.recompile()
"""


def with_pass(source, name):
    Path("mine.py").write_text(source)
    return Request(replace(FIXPOINT, passes=(f"{Path('mine.py').absolute()}:{name}",)))


@story
async def test_space_runs_again_without_the_pass_and_compares_and_undo_brings_it_back():
    async with opened(Request(FIXPOINT), WIDE, step="MergeReshapes") as user:
        await user.waits_for_the_run(1)
        first = user.step
        await user.press("space")
        await user.waits_for_the_run(2)
        assert (user.step.key, user.step.status) == (first.key, "skipped")
        await user.sees("The runs first differ at MergeReshapes", "off (option)")
        await user.press("u", "space", "space")
        await user.waits_for_the_run(5)
        assert (user.step.key, user.step.status) == (first.key, "changed")
        await user.press("S", "enter")
        await user.sees("Saved")
        assert load("demo-fixpoint.passviz").recipe.option_switches == {}


@story
async def test_a_saved_pass_runs_again_and_a_syntax_error_leaves_the_last_good_run():
    request = with_pass(TAG.format("first"), "tag")
    async with opened(request, WIDE, watch=True, step="tag") as user:
        await user.waits_for_the_run(1)
        await user.press("5")
        await user.sees("tagging", "first")
        Path("mine.py").write_text("def tag(:\n")
        await user.sees("invalid syntax", "could not run", "first")
        Path("mine.py").write_text(TAG.format("second"))
        await user.sees("second")
        assert user.step.name == "tag"


@story
async def test_a_pass_that_never_returns_is_stopped_with_its_steps_kept():
    async with opened(with_pass(FOR_EVER, "spin")) as user:
        await user.sees("spin", "^c stop")
        await user.press("ctrl+c")
        await user.waits_for_the_run(1)
        assert user.ui.navigator.trace.outcome.status == "stopped"
        assert user.ui.navigator.trace.pass_of(user.step).name == "spin"


@story
async def test_a_crash_opens_on_the_failure_and_sets_the_exit_code():
    async with opened(Request(passviz.samples.recipe("crash"))) as user:
        await user.waits_for_the_run(1)
        assert (user.step.status, user.ui.runs.exit_code) == ("failed", 1)


@story
async def test_a_trace_checks_its_numerics_once_the_user_agrees(sample_trace):
    async with opened(sample_trace("wrong-numbers"), WIDE) as user:
        await user.press("N", "y")
        await user.sees("✗ numerics")
        await user.press("enter")
        assert user.step.id == findings(user.ui.navigator.trace)[0].step


@story
async def test_why_is_answered_in_the_drawer():
    async with opened(Request(FIXPOINT), WIDE, step="MergeReshapes") as user:
        await user.waits_for_the_run(1)
        await user.answer("/", "op:sigmoid")
        await user.press("w")
        await user.sees("[7 why]", "MergeReshapes#1")


@story
async def test_bad_input_from_the_worker_closes_the_screen():
    async with opened(with_pass("", "absent")) as user:
        await user.until(lambda: user.app.return_code is not None)
        assert "absent" in user.ui.runs.fatal_problem
