"""The debugger inside Inductor's passes and patterns."""

import pytest

from passviz.analysis.select import failure
from passviz.tools.debug.stop import stop_at
from passviz.trace import Recipe

SCRIPT = """
import torch
from torch._inductor import pattern_matcher as pm

aten, mine = torch.ops.aten, pm.PatternMatcherPass("mine")


@pm.register_graph_pattern(pm.CallFunction(aten.neg.default, pm.Arg()), pass_dict=mine)
def drop_negation(match, x):
    match.output_node().replace_all_uses_with(x)
    match.erase_nodes()


@pm.register_graph_pattern(pm.CallFunction(aten.exp.default, pm.Arg()), pass_dict=mine)
def refuse(match, x):
    match.graph.erase_node(x)


def sine(x):
    return x.sin()


def cosine(x):
    return x.cos()


pm.register_replacement(sine, cosine, [torch.empty(2)], pm.fwd_only, mine)
model = lambda x: x.exp().neg().sin().neg()
torch.compile(model, options={"post_grad_custom_pre_pass": mine.apply})(torch.ones(2))
"""


@pytest.fixture(scope="module")
def trace(record, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compiled")
    (folder / "model.py").write_text(SCRIPT)
    return record(Recipe(script=("model.py",), backend="", directory=str(folder)))


def uses(trace, pattern):
    return [step for step in trace.steps if step.pattern == pattern]


def test_a_pass_of_patterns_stops_in_the_matcher(debug, trace):
    stop = stop_at(trace, trace.step("mine"), before_failure=True)
    shown, _ = debug(trace.recipe, stop, "p self.pass_name", "q")
    assert "pattern_matcher.py" in shown and "apply()" in shown and "(Pdb) 'mine'" in shown


def test_one_use_of_a_pattern_stops_in_its_handler_and_a_crash_after_it(debug, trace):
    stop = stop_at(trace, uses(trace, "drop_negation")[1])
    shown, _ = debug(trace.recipe, stop, "p x, _match is match", "c", "p x, _node", "q")
    assert "drop_negation()\n-> match.output_node()" in shown and "(exp, True)" in shown
    assert "Raised in refuse." in shown and "refuse()\n-> match.graph.erase_node(x)" in shown
    assert "(arg0_1, exp)" in shown and failure(trace)


def test_a_traced_pattern_stops_before_its_replacement_goes_in(debug, trace):
    shown, _ = debug(trace.recipe, stop_at(trace, uses(trace, "sine")[0]), "p _match.nodes", "q")
    assert "apply()" in shown and "(Pdb) [sin]" in shown
