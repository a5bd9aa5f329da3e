"""The debugger in real workers, driven by commands from a file."""

import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from passviz.analysis.select import failure, find_step
from passviz.errors import InputError
from passviz.tools.debug.live.debugger import PythonDebugger
from passviz.tools.debug.stop import stop_at
from passviz.tools.why import examine, read_answer, why_request
from passviz.tools.why.lookup import find_cases
from passviz.trace import Recipe
from tests.models import Function, exported, saved

PASSES = Path(__file__).with_name("passes.py")


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    model = Function(lambda self, x: x.neg().sin().neg().sin())
    path = saved(exported(model, 2, 3), tmp_path_factory.mktemp("debug") / "model.pt2")
    return lambda name: Recipe(
        str(path), backend="none", dialect="aten", passes=(f"{PASSES}:{name}",)
    )


@pytest.fixture(scope="module")
def tidy(record, recipe):
    return record(recipe("TIDY"))


def stop(trace, kind, number):
    return stop_at(trace, [step for step in trace.steps if step.kind == kind][number - 1])


def test_a_pass_stops_on_its_first_line_and_then_lowers_on(debug, tidy):
    shown, trace = debug(tidy.recipe, stop(tidy, "pass", 1), "p len(_gm.graph.nodes)", "c")
    assert "call()\n-> turns = 0\n(Pdb) 6\n" in shown
    assert trace.outcome.status == "done"
    assert [step.key for step in trace.steps] == [step.key for step in tidy.steps]


def test_an_iteration_has_the_graph_as_the_one_before_left_it(debug, tidy):
    shown, _ = debug(tidy.recipe, stop(tidy, "iteration", 2), "p turns, len(_gm.graph.nodes)", "c")
    assert "-> while negations :=" in shown and "(1, 5)" in shown


def test_a_rewrite_has_its_current_node(debug, tidy):
    shown, _ = debug(tidy.recipe, stop(tidy, "rewrite", 2), "p node, _node is node", "c")
    assert "-> node.replace_all_uses_with" in shown and "(neg_1, True)" in shown


def test_a_rewrite_outside_any_loop_stops_on_its_line(debug, tidy):
    shown, _ = debug(tidy.recipe, stop(tidy, "rewrite", 3), "c")
    assert '-> first.meta["tagged"] = True' in shown


def test_a_rewrite_of_a_retrace_stops_in_the_handler(debug, tidy):
    shown, _ = debug(tidy.recipe, stop(tidy, "rewrite", 5), "p op, _node", "c")
    assert "call_operator()" in shown and "op='aten.sin', overload='default')>, sin_1)" in shown


def test_a_rewrite_that_comes_a_turn_later_than_recorded_still_has_its_node(debug, tidy):
    recorded = stop(tidy, "rewrite", 5)
    shown, _ = debug(tidy.recipe, replace(recorded, tick=recorded.tick - 1), "p _node", "c")
    assert "(Pdb) sin_1\n" in shown


def test_a_pass_inside_another(debug, tidy):
    shown, _ = debug(tidy.recipe, stop_at(tidy, find_step(tidy, "SineToCosine")), "w", "c")
    assert "tag_the_input()" in shown and "-> if op == aten.sin.default:" in shown


def test_stepping_goes_into_torch_and_never_into_passviz(debug, tidy):
    steps = ["n", "s", "w", "r", *["s"] * 60]
    shown, _ = debug(tidy.recipe, stop(tidy, "rewrite", 1), *steps, "c")
    assert "erase_node()" in shown
    frames = [line for line in shown.splitlines() if line.endswith(("()", "->None"))]
    strangers = ("passviz/capture", "passviz/probe", "<passviz>", "msgspec", "weakref")
    assert len(frames) > 60 and not [f for f in frames if any(name in f for name in strangers)]


def test_stepping_out_of_a_pass_comes_to_its_manager(debug, recipe):
    shown, _ = debug(recipe("pausing"), None, "n", "n", "c")
    assert "--Call--" not in shown and "pass_manager.py" in shown


def test_leaving_is_no_crash(debug, tidy):
    _, trace = debug(tidy.recipe, stop(tidy, "pass", 1), "q")
    assert trace.outcome.status == "stopped" and failure(trace) is None


def test_a_failed_step_gets_a_post_mortem_in_the_passs_own_frame(debug, record, recipe):
    trace = record(recipe("crashing"))
    shown, _ = debug(trace.recipe, stop_at(trace, failure(trace)), "p node", "down", "q")
    assert "Post-mortem of RuntimeError" in shown
    assert "crashing()\n-> graph_module.graph.erase_node(node)\n(Pdb) x\n" in shown
    assert "fx/graph.py" in shown


def test_the_users_breakpoint_gives_the_debugger(debug, recipe):
    shown, trace = debug(recipe("pausing"), None, "p secret", "c")
    assert "pausing()" in shown and "(Pdb) 6" in shown
    assert trace.outcome.status == "done"


def test_without_a_terminal_a_breakpoint_is_passed_and_noted(record, recipe):
    trace = record(recipe("pausing"))
    line = PASSES.read_text().splitlines().index("    breakpoint()") + 1
    assert trace.outcome.status == "done"
    (note,) = trace.notes
    assert f"passes.py:{line}" in note and "passviz debug" in note


def test_a_pass_that_is_off_cannot_be_stopped_in(record, tidy):
    trace = record(replace(tidy.recipe, option_switches={"DropNegations": False}))
    with pytest.raises(InputError, match="switched off"):
        stop_at(trace, find_step(trace, "DropNegations"))


def test_pythonbreakpoint_names_another_debugger(monkeypatch, capsys):
    monkeypatch.setenv("PYTHONBREAKPOINT", "tests.tools.debug.passes.report")
    PythonDebugger(print).stop_in(sys._getframe())
    assert "is in test_pythonbreakpoint" in capsys.readouterr().out


CLOSURE = """
import torch


def main():
    gm = torch.fx.symbolic_trace(lambda x: x.clone().relu())

    def drop_clones():
        for node in list(gm.graph.nodes):
            if node.target == "clone":
                node.replace_all_uses_with(node.args[0])
                gm.graph.erase_node(node)

    drop_clones()


main()
"""


def test_debug_and_why_say_that_a_closure_is_noticed_too_late(debug, record, runner, tmp_path):
    (tmp_path / "tidy.py").write_text(CLOSURE)
    trace = record(Recipe(script=("tidy.py",), backend="", directory=str(tmp_path)))
    with pytest.raises(InputError, match="only after it has started"):
        debug(trace.recipe, stop(trace, "pass", 1), "c")
    shown, _ = debug(trace.recipe, stop(trace, "rewrite", 1), "p node", "c")
    assert "(Pdb) clone" in shown

    question = examine(trace, find_cases(trace, "relu", "drop_clones")[0])
    with runner.start(why_request(trace.recipe, question)) as recording:
        answer = read_answer(recording.wait())
    assert answer.verdict == "unknown" and "only after it had started" in answer.reason


def test_quitting_on_the_first_line_of_a_loop_is_no_crash(debug, record, recipe):
    recorded = record(recipe("starts_with_a_loop"))
    shown, trace = debug(recorded.recipe, stop(recorded, "pass", 1), "q")
    assert "-> for node in" in shown and "Post-mortem" not in shown
    assert trace.outcome.status == "stopped" and failure(trace) is None
