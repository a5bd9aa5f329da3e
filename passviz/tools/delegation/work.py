"""Estimates a node's arithmetic operations from its shapes. The estimate only breaks ties."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache

from passviz.trace import Graph, Node, Value

# For each matrix product, the index of the input whose last dimension is summed over.
_PRODUCTS = {"mm": 0, "bmm": 0, "matmul": 0, "linear": 0, "mv": 0, "addmm": 1, "baddbmm": 1}
_MULTI_PASS_OPS = ("softmax", "_norm", "gelu")
_PASSES_PER_ELEMENT = 5
_READS_ONLY_ITS_OUTPUT = ("embedding", "index", "gather", "slice", "select", "_like", "sym_size")
_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: lambda base, power: base ** min(max(power, 0), 4),
}
_LARGEST_SIZE = 2**40


def op_name(node: Node) -> str:
    """Return the op's short name, such as `addmm` for aten.addmm.default."""
    parts = node.target.split(".")
    return parts[-2] if len(parts) > 2 else parts[-1]


def is_heavy(node: Node) -> bool:
    """Return whether the op does more than one operation per element."""
    name = op_name(node)
    return name in _PRODUCTS or any(w in name for w in (*_MULTI_PASS_OPS, "convol", "attention"))


def estimated_work(node: Node, graph: Graph) -> int:
    """Count two operations per multiply-add for products and convolutions, else count elements."""
    name, output_elements = op_name(node), _elements(node.val)
    inputs = [graph.nodes[i].val if i in graph.nodes else None for i in node.inputs]
    shapes = [_sizes(value) for value in inputs]
    if name in _PRODUCTS and len(shapes) > _PRODUCTS[name]:
        return 2 * output_elements * math.prod(shapes[_PRODUCTS[name]][-1:])
    if name == "convolution" and len(shapes) > 1:
        transposed = node.arguments()[0][6:7] == [True]
        return (
            2 * (_elements(inputs[0]) if transposed else output_elements) * math.prod(shapes[1][1:])
        )
    if "attention" in name and len(shapes) > 1:
        return 4 * _elements(inputs[0]) * math.prod(shapes[1][-2:-1])
    if name == "getitem" or name.startswith("_assert"):
        return 0
    if any(word in name for word in _READS_ONLY_ITS_OUTPUT):
        return output_elements
    return max([output_elements, *map(_elements, inputs)]) * (
        _PASSES_PER_ELEMENT if is_heavy(node) else 1
    )


def _elements(value: Value | None) -> int:
    if value and value.items:
        return sum(map(_elements, value.items))
    return math.prod(_sizes(value)) if value and value.shape is not None else 0


def _sizes(value: Value | None) -> list[int]:
    if value is None or value.shape is None:
        return []
    return [size if isinstance(size, int) else _bound(size, value.ranges) for size in value.shape]


@lru_cache(maxsize=1024)
def _bound(size: str, ranges: tuple[tuple[str, str], ...]) -> int:
    """Evaluate a dynamic size at its symbols' upper bounds, or their lower ones if unbounded."""
    symbols = {}
    for name, text in ranges:
        ends = [int(end) for end in text.split("..") if end.isdecimal() and len(end) < 20]
        symbols[name] = max([1, *ends])
    try:
        return max(_evaluated(ast.parse(size, mode="eval").body, symbols), 1)
    except (SyntaxError, ValueError, ZeroDivisionError, RecursionError, MemoryError):
        return 1


def _evaluated(tree: ast.AST, symbols: Mapping[str, int]) -> int:
    match tree:
        case ast.Constant(int(number)):
            value = number
        case ast.Name(name):
            value = symbols.get(name, 1)
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
            value = _ARITHMETIC[type(op)](_evaluated(left, symbols), _evaluated(right, symbols))
        case ast.Call(ast.Name("Min"), [_, *_] as parts):
            value = min(_evaluated(part, symbols) for part in parts)
        case _:
            parts = [each for each in ast.iter_child_nodes(tree) if isinstance(each, ast.expr)]
            value = max((_evaluated(part, symbols) for part in parts), default=1)
    return min(value, _LARGEST_SIZE)
