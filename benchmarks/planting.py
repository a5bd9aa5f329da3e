"""Passes that each plant one fault of a known kind, at a seeded random node.

Give one to any command as `--pass benchmarks/planting.py:WrongOp_7@after:FuseBatchNormPass`,
where 7 is the seed. A pass that finds no fit node changes nothing. `plant_inside` makes one of
ExecuTorch's own passes commit the fault instead.
"""

from __future__ import annotations

import os
import random
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from executorch.exir.dialects._ops import ops
from torch import fx
from torch.fx.passes.infra.pass_base import PassBase, PassResult


class Plant(PassBase):
    kinds: tuple[str, ...] = ()  # of the findings, one of which should name it
    seed = 0
    fits_inside = True  # it can be a part of another pass

    def call(self, graph_module: fx.GraphModule) -> PassResult:
        live = _live_nodes(graph_module.graph)
        fit = [node for node in live if _is_float_op(node) and self.fits(node)]
        if not fit:
            return PassResult(graph_module, False)
        node = random.Random(self.seed).choice(fit)
        return self.plant(graph_module, node) or PassResult(graph_module, True)

    def fits(self, node: fx.Node) -> bool:
        return True

    def plant(self, graph_module: fx.GraphModule, node: fx.Node) -> PassResult | None:
        raise NotImplementedError


class Raises(Plant):
    kinds = ("crash",)

    def plant(self, graph_module: fx.GraphModule, node: fx.Node) -> None:
        raise ValueError(f"cannot handle {node.name}")


class ExtraOp(Plant):
    """Wrong numbers, in a graph that is valid."""

    kinds = ("numerics",)

    def plant(self, graph_module: fx.GraphModule, node: fx.Node) -> None:
        _insert_after(node, "neg").meta = _meta_of(node)


class WrongOp(Plant):
    kinds = ("numerics",)
    _SWAPS = {"add": "sub", "sub": "add", "mul": "add", "sigmoid": "tanh", "tanh": "sigmoid"}  # noqa: RUF012

    def fits(self, node: fx.Node) -> bool:
        return _name(node) in self._SWAPS and not node.kwargs

    def plant(self, graph_module: fx.GraphModule, node: fx.Node) -> None:
        node.target = _like(node, self._SWAPS[_name(node)], node.target._overloadname)


class DropsOp(Plant):
    kinds = ("numerics",)

    def fits(self, node: fx.Node) -> bool:
        return _name(node) in ("relu", "sigmoid", "tanh", "gelu", "_softmax")

    def plant(self, graph_module: fx.GraphModule, node: fx.Node) -> None:
        node.replace_all_uses_with(node.args[0])
        graph_module.graph.erase_node(node)


class StaleShape(Plant):
    kinds = ("stale-meta",)

    def plant(self, graph_module: fx.GraphModule, node: fx.Node) -> None:
        node.meta["val"] = node.meta["val"].unsqueeze(0)


class StaleDtype(Plant):
    kinds = ("stale-meta",)

    def plant(self, graph_module: fx.GraphModule, node: fx.Node) -> None:
        node.meta["val"] = node.meta["val"].to(torch.float16)


class LosesMeta(Plant):
    kinds = ("stale-meta",)

    def plant(self, graph_module: fx.GraphModule, node: fx.Node) -> None:
        del node.meta["val"]


class OutOfOrder(Plant):
    kinds = ("invalid-graph",)

    def plant(self, graph_module: fx.GraphModule, node: fx.Node) -> None:
        graph_module.graph.output_node().prepend(node)

    def fits(self, node: fx.Node) -> bool:
        return any(user.op != "output" for user in node.users)


class ForeignNode(Plant):
    kinds = ("invalid-graph",)

    def plant(self, graph_module: fx.GraphModule, node: fx.Node) -> None:
        stranger = fx.Graph().placeholder("stranger")
        stranger.meta = dict(node.meta)
        next(iter(node.users)).replace_input_with(node, stranger)


class WrongOperandShape(Plant):
    """The next retrace trips over it, in another pass."""

    kinds = ("invalid-graph",)

    def fits(self, node: fx.Node) -> bool:
        return _name(node) in ("convolution", "linear", "addmm", "bmm")

    def plant(self, graph_module: fx.GraphModule, node: fx.Node) -> None:
        source = node.args[1 if _name(node) == "addmm" else 0]
        with graph_module.graph.inserting_before(node):
            flat = graph_module.graph.call_function(_like(node, "view_copy"), (source, [-1, 1]))
        flat.meta["val"] = source.meta["val"].reshape(-1, 1)
        node.replace_input_with(source, flat)


class BreaksEnsures(Plant):
    """Its postcondition holds of its input, which is all that torch checks."""

    kinds = ("postcondition",)
    fits_inside = False

    def plant(self, graph_module: fx.GraphModule, node: fx.Node) -> PassResult:
        result = _copied(graph_module)
        next(n for n in result.graph.nodes if n.name == node.name).meta["unfinished"] = True
        return PassResult(result, True)

    def ensures(self, graph_module: fx.GraphModule) -> None:
        assert not any("unfinished" in node.meta for node in graph_module.graph.nodes)


class Oscillates(Plant):
    kinds = ("oscillation", "iteration-limit")
    fits_inside = False

    def fits(self, node: fx.Node) -> bool:
        return _name(node) in ("add", "mul") and len(node.all_input_nodes) == 2 and not node.kwargs

    def plant(self, graph_module: fx.GraphModule, node: fx.Node) -> None:
        for _ in range(6):
            changed = False
            for each in graph_module.graph.nodes:
                if each is node:
                    each.args = each.args[::-1]
                    changed = True
            if not changed:
                break


class Silent(Plant):
    kinds = ("unreported-change",)
    fits_inside = False

    def fits(self, node: fx.Node) -> bool:
        return Oscillates.fits(self, node)

    def plant(self, graph_module: fx.GraphModule, node: fx.Node) -> PassResult:
        node.args = node.args[::-1]
        return PassResult(graph_module, False)


PLANTS: dict[str, type[Plant]] = {plant.__name__: plant for plant in Plant.__subclasses__()}


def __getattr__(name: str) -> type[Plant]:
    """`WrongOp_7` is WrongOp with the seed 7."""
    kind, _, seed = name.rpartition("_")
    if kind not in PLANTS or not seed.isdecimal():
        raise AttributeError(name)
    return type(name, (PLANTS[kind],), {"seed": int(seed), "__module__": __name__})


def pass_option(plant: str, after: str) -> str:
    """The --pass value that plants a fault after each run of a pass."""
    return f"{os.path.abspath(__file__)}:{plant}@after:{after}"


def plant_inside(host: str, package: str, plant: str, marker: str) -> None:
    """From now on the pass named `host`, which importing `package` defines, ends with the fault.

    It does so once, or a loop around the pass might never end. The file `marker` is made then.
    """
    import_module(package)
    fault = __getattr__(plant)()
    planting, done = fault.plant, []

    def marked(graph_module: fx.GraphModule, node: fx.Node) -> PassResult | None:
        Path(marker).touch()
        done.append(node)
        return planting(graph_module, node)

    fault.plant = marked  # type: ignore[method-assign]
    kinds = [PassBase]
    for kind in kinds:
        kinds += kind.__subclasses__()
    for kind in {kind for kind in kinds if kind.__name__ == host}:

        def call(self: Any, graph_module: fx.GraphModule, sound: Any = kind.call) -> PassResult:
            result = sound(self, graph_module) or PassResult(graph_module, False)
            planted = result if done else fault.call(result.graph_module)
            return planted if planted.modified else result

        kind.call = call


def _copied(graph_module: fx.GraphModule) -> fx.GraphModule:
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    for node in graph_module.graph.nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    result = fx.GraphModule(graph_module, graph)
    result.meta = dict(graph_module.meta)
    return result


def _live_nodes(graph: fx.Graph) -> list[fx.Node]:
    live = {graph.output_node()}
    for node in reversed(graph.nodes):
        if node in live:
            live.update(node.all_input_nodes)
    return [node for node in graph.nodes if node in live]


def _is_float_op(node: fx.Node) -> bool:
    val = node.meta.get("val")
    is_float = isinstance(val, torch.Tensor) and val.dtype == torch.float32
    return is_float and "aten" in str(node.target) and not _name(node).startswith("_to_")


def _name(node: fx.Node) -> str:
    schema = getattr(node.target, "_schema", None)
    return schema.name.partition("::")[2] if schema else ""


def _like(node: fx.Node, name: str, overload: str = "default") -> Any:
    """An operator in the node's own dialect."""
    aten = torch.ops.aten if isinstance(node.target, torch._ops.OpOverload) else ops.edge.aten
    return getattr(getattr(aten, name), overload)


def _insert_after(node: fx.Node, name: str) -> fx.Node:
    with node.graph.inserting_after(node):
        new = node.graph.call_function(_like(node, name), (node,))
    node.replace_all_uses_with(new, delete_user_cb=lambda user: user is not new)
    return new


def _meta_of(node: fx.Node) -> dict[str, Any]:
    return {key: value for key, value in node.meta.items() if key != "XNN_FUSED_ACTIVATION"}
