"""States why an op is on the CPU in terms of the user's model, with a remedy where one is known.

Each cause is inferred from the condition that rejected the op and from the op's history. No remedy
is tried.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from passviz.tools.delegation.decisions import Decisions, NodeRefusal
from passviz.tools.delegation.origins import EarlierStep
from passviz.tools.delegation.program_ops import is_scalar
from passviz.tools.delegation.work import op_name
from passviz.trace import Graph, Node, Value
from passviz.trace.conditions import Refusal

# Why an op that is on the CPU has no refusal.
Unrefused = Literal["no-partitioner", "made-later", "not-recorded", "unknown"]
CauseKind = (
    Unrefused
    | Literal[
        "dynamic-size",
        "data-dependent",
        "float",
        "boundary",
        "dtype",
        "computed-weight",
        "pass",
        "decomposed",
        "no-config",
        "rejected",
    ]
)

# torch names the sizes of inputs s0, s1, ..., and the values read from tensors u0, u1, ...
_SYMBOL = re.compile(r"\b[su]\d+\b")
_SIZE_EXPRESSION = re.compile(r"[\w\s*+/(),-]+")
# These name the helpers and checks that ExecuTorch's partitioners use for each purpose.
_TESTS_FOR_DYNAMIC_SHAPE = ("is_shape_dynamic(", "_has_symbolic_shape(")
_TEST_FOR_CONSTANT = "is_param_node("
_INTEGER_ONLY_CHECK = "CheckArmQuantized."

_UNREFUSED: dict[Unrefused, str] = {
    "no-partitioner": "No partitioner ran on this method.",
    "made-later": "The op was created after partitioning, so no partitioner saw it.",
    "not-recorded": "The reason was not recorded.",
    "unknown": "The reason is unknown: passviz did not see any partitioner examine the op.",
}
_ATTENTION = "scaled_dot_product_attention"
_ATTENTION_REMEDY = (
    "Write the attention out with matmul and softmax (in transformers, "
    'attn_implementation="eager"). That drops the guard for fully masked rows.'
)


class Cause(NamedTuple):
    """Why some ops are on the CPU. Ops with equal causes are listed together."""

    kind: CauseKind
    text: str
    remedy: str = ""


class CauseFinder:
    """Finds the causes for one method. `graphs` are its graphs as they were exported."""

    def __init__(self, graphs: Sequence[Graph], decisions: Decisions, is_quantized: bool) -> None:
        self._sizes: dict[str, str] = {}
        for node in (node for graph in graphs for node in graph if node.op == "placeholder"):
            for dim, size in enumerate((node.val and node.val.shape) or ()):
                self._sizes.setdefault(str(size), f"{node.name}.shape[{dim}]")
        refusals = (each for found in decisions.refusals.values() for each in found)
        # In a float model, such a partitioner rejects some ops by another check before this one.
        self._rejects_all_floats = {
            each.partitioner
            for each in refusals
            if not is_quantized and _is_for_float(each.refusal)
        }

    def of(
        self,
        node: Node,
        graph: Graph,
        decided: NodeRefusal | Unrefused,
        earlier: EarlierStep | None,
    ) -> Cause:
        if isinstance(decided, str):
            return Cause(decided, _UNREFUSED[decided])
        name, _, refusal = decided
        if refusal.kind == "untagged" and "quantize" in op_name(node):
            text = "The op converts between float and quantized values at the edge of a partition."
            return Cause("boundary", text)
        is_float = bool(node.val and "float" in (node.val.dtype or ""))
        if _is_for_float(refusal) or (is_float and name in self._rejects_all_floats):
            text = f"The op is not quantized, and {name} runs only integers on this target."
            return Cause("float", text, "Quantize it with the backend's quantizer.")
        if symbols := _deciding_symbols(node, graph, refusal):
            return self._dynamic(symbols)
        made = earlier if earlier and earlier.change in ("made", "op") else None
        if made and made.step.users and not made.of_input:
            text = f"Your pass {made.step.name} created the op, and {name} does not take it."
            return Cause("pass", text)
        if any(_TEST_FOR_CONSTANT in fact and fact.endswith("false") for fact in _facts(refusal)):
            text = f"A weight is computed at run time, and {name} needs a constant."
            return Cause("computed-weight", text, "Store it as a parameter, in its final shape.")
        if dtype := _deciding_dtype(node, graph, refusal):
            return Cause("dtype", f"{name} does not take the op on {dtype} tensors.")
        is_about_the_op = refusal.kind in ("no-config", "no-pattern") or not refusal.conditions
        whole = made.before if made and "decompos" in made.step.name.lower() else None
        if whole and made and (is_about_the_op or made.filtered):
            text = f"{op_name(whole)} was decomposed into ops that {name} does not take."
            return Cause("decomposed", text, _ATTENTION_REMEDY * (op_name(whole) == _ATTENTION))
        if refusal.kind == "no-config":
            return Cause("no-config", f"{name} has no config for the op.")
        return Cause("rejected", "")

    def _dynamic(self, symbols: set[str]) -> Cause:
        if any(symbol.startswith("u") for symbol in symbols):
            text = "A size or an index is read from a tensor at run time, as by .item()."
            return Cause("data-dependent", text)
        sizes = sorted({self._sizes.get(symbol, symbol) for symbol in symbols})
        text = f"{' and '.join(sizes)} {'is' if len(sizes) == 1 else 'are'} dynamic."
        return Cause("dynamic-size", text, "Export with fixed sizes, one method for each size.")


def _is_for_float(refusal: Refusal) -> bool:
    return any(each.function.startswith(_INTEGER_ONLY_CHECK) for each in refusal.conditions)


def _facts(refusal: Refusal) -> list[str]:
    return [fact for condition in refusal.conditions for fact in condition.facts]


def _operands(node: Node, graph: Graph) -> list[Value]:
    """Return the values of the node and of its inputs."""
    near = (node, *(graph.nodes[i] for i in node.inputs if i in graph.nodes))
    return [each.val for each in near if each.val]


def _deciding_dtype(node: Node, graph: Graph, refusal: Refusal) -> str | None:
    """Return the dtype that the deciding condition tested, unless it compared two of the op's."""
    values = refusal.conditions[-1].values if refusal.conditions else ()
    tested = {text.removeprefix("torch.") for _, text in values if text.startswith("torch.")}
    own = tested & {value.dtype for value in _operands(node, graph)}
    return own.pop() if len(own) == 1 else None


def _deciding_symbols(node: Node, graph: Graph, refusal: Refusal) -> set[str]:
    """Return the symbolic sizes that kept a node on the CPU.

    Having a dynamic shape is not enough: the node must compute a size, or the condition that
    rejected it must have tested one.
    """
    texts = (f"{value.shape} {value.text}" for value in _operands(node, graph))
    present = {symbol for text in texts for symbol in _SYMBOL.findall(text)}
    if is_scalar(node) or any(t in f for f in _facts(refusal) for t in _TESTS_FOR_DYNAMIC_SHAPE):
        return present
    values = refusal.conditions[-1].values if refusal.conditions else ()
    sizes = (text for _, text in values if _SIZE_EXPRESSION.fullmatch(text))
    # Each retrace renumbers the u symbols, so only the letters can be compared.
    letters = {symbol[0] for symbol in present}
    return {symbol for text in sizes for symbol in _SYMBOL.findall(text) if symbol[0] in letters}
