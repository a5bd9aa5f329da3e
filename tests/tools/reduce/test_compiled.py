"""Scripts that call torch.compile. `# fix: A -> B` says how to fix each."""

import inspect
from importlib import import_module
from operator import attrgetter

import pytest
import torch

from passviz.tools.reduce.live.compiled import extractor, patterns
from passviz.tools.reduce.result import node_count
from tests.tools.reduce.scripts import fix

TRAINING = """
import torch
from torch import nn
from torch._inductor import pattern_matcher as pm

mine = pm.PatternMatcherPass("mine")


def search(x):
    return x.tanh().neg()


def replace(x):
    return (x * -2).tanh()  # fix: -2 -> -1


pm.register_replacement(search, replace, [torch.empty(2)], pm.fwd_only, mine)
torch._inductor.config.joint_custom_post_pass = lambda graph: mine.apply(graph)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        x = self.first(x).relu()
        torch._dynamo.graph_break()
        return (x + 1).detach().tanh().neg() * self.second(x)


options = {"fallback_by_default": True}
torch.compile(Net(), options=options)(torch.randn(3, 4)).sum().backward()
"""

HANDLER = """
import torch
from torch._inductor import pattern_matcher as pm

mine = pm.PatternMatcherPass()


@pm.register_graph_pattern(pm.CallFunction(torch.ops.aten.sin.default, pm.Arg()), pass_dict=mine)
def on_sine(match, x):
    value = x.meta["val"]
    if value.dtype == torch.bfloat16 and not isinstance(value.shape[0], int):  # fix: if -> if 0 and
        raise ValueError("no such kernel")


def model(x, w):
    with torch.autocast("cpu"):
        y = x.exp() @ w
    return y.sin().reshape(x.shape[0], -1) + 1


options = {"post_grad_custom_pre_pass": mine.apply, "fallback_by_default": True}
with torch.no_grad():
    torch.compile(model, dynamic=True, options=options)(torch.randn(3, 4), torch.randn(4, 2))
"""


def needs_only_torch(reduced):
    text = reduced.script.path.read_text() + reduced.test.path.read_text()
    return "import executorch" not in text and "from executorch" not in text


def test_wrong_numbers_from_the_users_pattern_in_a_later_frame(shrink_script, tmp_path, outcome_of):
    reduced = shrink_script(TRAINING)
    assert (reduced.fault.kind, reduced.method) == ("numerics", "1/0 pre-grad")
    assert node_count(reduced.trace) == 4 and needs_only_torch(reduced)
    assert (outcome_of(reduced.script), outcome_of(reduced.test)) == ("fault", "assertion")
    fix(tmp_path / "export.py")
    assert outcome_of(reduced.test) == "passes"


def test_a_handler_that_crashes_on_a_dynamic_size(shrink_script, tmp_path, outcome_of):
    reduced = shrink_script(HANDLER)
    assert (reduced.fault.kind, reduced.fault.pattern) == ("crash", "on_sine")
    script = reduced.script.path.read_text()
    assert ".exp()" not in script and "dynamic=True" in script and needs_only_torch(reduced)
    assert (outcome_of(reduced.script), outcome_of(reduced.test)) == ("fault", "assertion")
    fix(tmp_path / "export.py")
    assert outcome_of(reduced.test) == "passes"


@pytest.mark.parametrize("name", [*patterns.FUNCTIONS, *patterns.DECORATORS])
def test_torch_still_registers_patterns_by_these_functions(name):
    assert inspect.isfunction(getattr(import_module(patterns.MATCHER), name))


def test_torch_still_tells_which_settings_were_changed():
    module, _, name = extractor.COMPILE_FX.partition(":")
    parameters = inspect.signature(attrgetter(name)(import_module(module))).parameters
    assert list(parameters)[:2] == ["model_", "example_inputs_"]
    before = dict(extractor.changed_settings("torch._inductor.config"))
    with torch._inductor.config.patch(post_grad_custom_post_pass=print, freezing=True):
        changed = dict(extractor.changed_settings("torch._inductor.config"))
    assert changed == before | {"post_grad_custom_post_pass": print, "freezing": True}
