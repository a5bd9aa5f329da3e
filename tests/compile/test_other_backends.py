"""`torch.compile` with a backend other than Inductor."""

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch._inductor.compile_fx import compile_fx

import passviz

aten = torch.ops.aten


def model(x):
    return torch.relu(x).sin() * x


def recorded(backend, grad=False, **options):
    x = torch.randn(4, requires_grad=grad)
    with passviz.record(**options) as recording:
        result = torch.compile(model, backend=backend)(x)
        if grad:
            result.sum().backward()
    trace = recording.trace
    stages = {s.name: [each.name for each in trace.children(s)] for s in trace.children(None)}
    return stages, x, result


def test_aot_eager_has_the_stages_of_a_training_compile():
    stages, x, result = recorded("aot_eager", grad=True)
    assert stages == {
        "0/0 pre-grad": [],
        "0/0 joint": ["min_cut_rematerialization_partition"],
        "0/0 forward": [],
        "0/0 backward": [],
    }
    torch.testing.assert_close(result, model(x))


def test_a_backend_that_edits_dynamos_graph_is_a_pass():
    def use_tanh(gm, inputs):
        for node in gm.graph.find_nodes(op="call_function", target=torch.relu):
            node.target = torch.tanh
        gm.recompile()
        return gm.forward

    stages, x, result = recorded(use_tanh)
    assert stages == {"0/0 pre-grad": ["use_tanh"]}
    torch.testing.assert_close(result, torch.tanh(x).sin() * x)


def test_edits_to_the_backward_graph_are_recorded():
    def use_sine(gm, inputs):
        for node in gm.graph.find_nodes(op="call_function", target=aten.cos.default):
            node.target = aten.sin.default
        gm.recompile()
        return make_boxed_func(gm.forward)

    stages, _, _ = recorded(aot_autograd(fw_compiler=use_sine), grad=True)
    assert stages["0/0 joint"] == ["default_partition"]
    assert stages["0/0 backward"] == ["use_sine"]


def tanh_then_inductor(gm, inputs):
    for node in gm.graph.find_nodes(op="call_function", target=torch.relu):
        node.target = torch.tanh
    gm.recompile()
    return compile_fx(gm, inputs, config_patches={"fallback_by_default": True})


def test_a_backend_that_ends_in_inductor_shows_its_own_edits_and_inductors():
    stages, x, result = recorded(tanh_then_inductor)
    assert stages["0/0 pre-grad"] == ["tanh_then_inductor"]
    assert "remove_noop_ops" in stages["0/0 forward"]
    torch.testing.assert_close(result, torch.tanh(x).sin() * x)


def test_the_joint_graph_of_a_custom_autograd_function_comes_from_the_pre_grad_graph():
    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x * 2

        @staticmethod
        def backward(context, gradient):
            return gradient * 2

    with passviz.record() as recording:
        compiled = torch.compile(lambda x: Doubled.apply(x).sin(), backend="aot_eager")
        compiled(torch.ones(2, requires_grad=True))
    graphs = recording.trace.graphs
    (joint,) = (each for each in graphs.values() if each.name == "0/0 joint")
    assert graphs[joint.source].name == "0/0 pre-grad"
