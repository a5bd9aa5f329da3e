"""A few passes for the Llama-shaped models. Each one's work grows in step with the graph."""

from __future__ import annotations

import torch
from executorch.exir.pass_base import ExportPass
from executorch.exir.passes.remove_graph_asserts_pass import RemoveGraphAssertsPass
from torch.fx import GraphModule
from torch.fx.passes.infra.pass_base import PassBase, PassResult

aten = torch.ops.aten


class RemoveIdleCasts(PassBase):
    def call(self, graph_module: GraphModule) -> PassResult:
        graph = graph_module.graph
        casts = graph.find_nodes(op="call_function", target=aten.type_as.default)
        idle = [cast for cast in casts if cast.args[0].meta["val"].dtype == cast.meta["val"].dtype]
        for cast in idle:
            cast.replace_all_uses_with(cast.args[0])
            graph.erase_node(cast)
        return PassResult(graph_module, bool(idle))


class ClampLogits(PassBase):
    """Inserts exactly one node."""

    def call(self, graph_module: GraphModule) -> PassResult:
        graph = graph_module.graph
        output = graph.output_node()
        logits = output.args[0][0]
        with graph.inserting_before(output):
            clamped = graph.call_function(aten.clamp.default, (logits, -30.0, 30.0))
        clamped.meta["val"] = logits.meta["val"]
        output.replace_input_with(logits, clamped)
        return PassResult(graph_module, True)


class DecomposeSilu(ExportPass):
    def call_operator(self, op, args, kwargs, meta):  # type: ignore[no-untyped-def]
        if op != aten.silu.default:
            return super().call_operator(op, args, kwargs, meta)
        gate = super().call_operator(aten.sigmoid.default, args, {}, meta)
        return super().call_operator(aten.mul.Tensor, (args[0], gate), {}, meta)


PASSES = [RemoveIdleCasts, DecomposeSilu, RemoveGraphAssertsPass, ClampLogits]
