"""A few passes for the Llama-shaped models. Each one's work grows in step with the graph."""

from __future__ import annotations

from typing import Any

import torch
from executorch.exir.pass_base import ExportPass
from executorch.exir.passes.remove_graph_asserts_pass import RemoveGraphAssertsPass
from torch.fx import GraphModule
from torch.fx.passes.infra.pass_base import PassBase, PassResult

aten = torch.ops.aten


class RemoveNoopCasts(PassBase):
    def call(self, graph_module: GraphModule) -> PassResult:
        graph = graph_module.graph
        casts = graph.find_nodes(op="call_function", target=aten.type_as.default)
        idle = [cast for cast in casts if cast.args[0].meta["val"].dtype == cast.meta["val"].dtype]
        for cast in idle:
            cast.replace_all_uses_with(cast.args[0])
            graph.erase_node(cast)
        return PassResult(graph_module, bool(idle))


class ClampSomeEdges(PassBase):
    """Inserts a clamp at twenty places where the graph forks, so each one changes the layout."""

    def call(self, graph_module: GraphModule) -> PassResult:
        graph = graph_module.graph
        forks = [n for n in graph.nodes if len(n.users) > 1 and torch.is_tensor(n.meta.get("val"))]
        for fork in forks[:: len(forks) // 20 + 1]:
            user = max(fork.users)
            with graph.inserting_before(user):
                clamped = graph.call_function(aten.clamp.default, (fork, -1e4, 1e4))
            clamped.meta["val"] = fork.meta["val"]
            user.replace_input_with(fork, clamped)
        return PassResult(graph_module, True)


class DecomposeSilu(ExportPass):
    def call_operator(self, op: Any, args: Any, kwargs: Any, meta: Any) -> Any:
        if op != aten.silu.default:
            return super().call_operator(op, args, kwargs, meta)
        gate = super().call_operator(aten.sigmoid.default, args, {}, meta)
        return super().call_operator(aten.mul.Tensor, (args[0], gate), {}, meta)


class Idle(PassBase):
    """Does nothing. The recorder still has to checksum every weight to find that out."""

    def call(self, graph_module: GraphModule) -> PassResult:
        return PassResult(graph_module, False)


SIXTY_IDLE = [Idle] * 60
PASSES = [RemoveNoopCasts, DecomposeSilu, RemoveGraphAssertsPass, ClampSomeEdges]
