"""Passes with one flaw each, and some with none."""

import os
import signal

import torch
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from torch.fx.passes.infra.pass_base import PassBase, PassResult

aten = ops.edge.aten


def first(graph_module, target):
    modules = [m for m in graph_module.modules() if isinstance(m, torch.fx.GraphModule)]
    return next(node for m in modules for node in m.graph.nodes if node.target == target)


def insert_after(node, target, *args):
    with node.graph.inserting_after(node):
        new = node.graph.call_function(target, (node, *args))
    node.replace_all_uses_with(new, delete_user_cb=lambda user: user is not new)
    new.meta = dict(node.meta)
    return new


class Retrace(ExportPass):
    pass


class Swap(ExportPass):
    old = new = None

    def call_operator(self, op, args, kwargs, meta):
        return super().call_operator(self.new if op == self.old else op, args, kwargs, meta)


class SinForCos(Swap):
    old, new = aten.cos.default, aten.sin.default


class CosForSin(Swap):
    old, new = aten.sin.default, aten.cos.default


class LogForCos(Swap):
    old, new = aten.cos.default, aten.log.default


class PromisesNoSin(SinForCos):
    def ensures(self, graph_module):
        assert all(node.target != aten.sin.default for node in graph_module.graph.nodes), "a sin"


class NeedsCos(PassBase):
    def requires(self, graph_module):
        assert any(node.target == aten.cos.default for node in graph_module.graph.nodes), "no cos"

    def call(self, graph_module):
        return PassResult(graph_module, False)


class DeniesItsWork(SinForCos):
    def call(self, graph_module):
        return PassResult(super().call(graph_module).graph_module, False)


def edits_silently(graph_module):
    insert_after(first(graph_module, aten.cos.default), aten.alias_copy.default)
    return PassResult(graph_module, False)


def nudge(graph_module):
    insert_after(first(graph_module, aten.cos.default), aten.mul.Scalar, 1.001)


def nudge_by_an_ulp(graph_module):
    insert_after(first(graph_module, aten.cos.default), aten.mul.Scalar, 1 - 2**-23)


def add_alias(graph_module):
    insert_after(first(graph_module, aten.cos.default), aten.alias_copy.default)


def reads_too_early(graph_module):
    graph_module.graph.output_node().prepend(first(graph_module, aten.cos.default))


def reads_a_stranger(graph_module):
    first(graph_module, aten.cos.default).args = (torch.fx.Graph().placeholder("stranger"),)


def freezes_the_batch(graph_module):
    node = first(graph_module, aten.cos.default)
    val = node.meta["val"]
    with val.fake_mode:
        node.meta["val"] = torch.empty([size.node.hint for size in val.shape[:1]] + [3])


def reshapes_badly(graph_module):
    node = first(graph_module, aten.cos.default)
    insert_after(node, aten.view_copy.default, [-1, 1]).meta["val"] = node.meta["val"].view(-1, 1)


def says_one_row(graph_module):
    node = first(graph_module, aten.cos.default)
    node.meta["val"] = node.meta["val"][:1]


class MeanBySum(PassBase):
    """Right, as long as meta["val"] is."""

    def call(self, graph_module):
        mean = first(graph_module, aten.mean.dim)
        mean.target = aten.sum.dim_IntList
        insert_after(mean, aten.div.Scalar, mean.args[0].meta["val"].shape[0])
        return PassResult(graph_module, True)


def refuses(graph_module):
    node = first(graph_module, aten.cos.default)
    raise ValueError(f"no rule for {node.name}")


def segfaults(graph_module):
    os.kill(os.getpid(), signal.SIGSEGV)


class DoublesWeights(PassBase):
    def __init__(self, exported_program):
        self.weights = exported_program.state_dict

    def call(self, graph_module):
        self.weights["linear.weight"].data.mul_(2)
        return PassResult(graph_module, True)


class QuantizesWrongly(PassBase):
    """Doubles a scale that Arm has folded into a node's meta."""

    def call(self, graph_module):
        node = first(graph_module, aten.convolution.default)
        scales = node.meta["output_qparams"]
        node.meta["output_qparams"] = {i: q._replace(scale=q.scale * 2) for i, q in scales.items()}
        return PassResult(graph_module, True)


class ForgetsThePast(ExportPass):
    """Writes into an empty cache, which is right on a first call."""

    def call_operator(self, op, args, kwargs, meta):
        if op == aten.index_put.default:
            args = (super().call_operator(aten.mul.Scalar, (args[0], 0), {}, meta), *args[1:])
        return super().call_operator(op, args, kwargs, meta)


def stores_nothing(graph_module):
    """The outputs stay right."""
    output, written = graph_module.graph.output_node(), first(graph_module, aten.index_put.default)
    with graph_module.graph.inserting_before(output):
        old = graph_module.graph.call_function(aten.alias_copy.default, written.args[:1])
    old.meta = dict(written.meta)
    output.replace_input_with(written, old)


def batch_of(graph_module):
    return first(graph_module, aten.cos.default).meta["val"].shape[0]


def reads_the_batch(graph_module):
    int(batch_of(graph_module))


def asks_if_the_batch_is_small(graph_module):
    bool(batch_of(graph_module) < 7)


def divides_by_the_examples_batch(graph_module):
    mean = first(graph_module, aten.mean.dim)
    mean.target = aten.sum.dim_IntList
    insert_after(mean, aten.div.Scalar, batch_of(graph_module).node.hint)


def nudges_and_keeps_notes(graph_module):
    nudge(graph_module)
    first(graph_module, aten.cos.default).meta["reviewed_by"] = "me"


# As a pass that ships with a backend, which once was excused by any new key.
nudges_and_keeps_notes.__module__ = "executorch.backends.vulkan.nudging"


def calls_a_custom_op(graph_module):
    insert_after(first(graph_module, aten.cos.default), ops.edge.checked.same.default)
