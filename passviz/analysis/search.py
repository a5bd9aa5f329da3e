"""Finds nodes by name, op, module, dtype or shape, in one graph or across all steps.

`render/export/report/query.js` implements the same search for the HTML report. A test runs the same
queries through both.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from passviz.analysis.diff import own_edits
from passviz.errors import InputError, did_you_mean
from passviz.trace import Binding, Node, Step, Trace, Value

_Test = Callable[[Node], bool]

_FIELD = re.compile(r"([a-z]+):(?!:)(.*)")
_TENSOR = re.compile(r"([a-z0-9_.]*)([\[(].*)")  # f32[1,8] or (1,8)
_BARE_SHAPE = re.compile(r"([0-9]+|\*)([,x×]([0-9]+|\*)?)+")  # 1x8 or 1,8
_BETWEEN_SIZES = re.compile(r"[,×]|(?<=[0-9*])x")
# The module prefixes that Python code and printed graphs put before `aten.relu.default`.
_OP_MODULE = re.compile(
    r"^((torch\._?|executorch\..*\._|exir_)ops\.((edge|backend)\.)?|_?operator\.)"
)
_FUNCTION_MODULE = re.compile(r"^(torch\.nn\.functional|torch|f)\.")
_PRINTED_EDGE_OP = re.compile(r"^executorch_exir_dialects_(edge|backend)__ops_")
_SHORT_DTYPE = re.compile(r"^(bf|fp|f|u|i|c)(?=[0-9])")
_LONG_DTYPES = {
    "bf": "bfloat",
    "fp": "float",
    "f": "float",
    "u": "uint",
    "i": "int",
    "c": "complex",
}
_DTYPE_ALIASES = {"half": "float16", "double": "float64", "short": "int16", "long": "int64"}


@dataclass(frozen=True)
class Query:
    """A parsed search. A node matches if it passes all the tests."""

    text: str
    tests: tuple[_Test, ...]

    def fits(self, node: Node | None) -> bool:
        return node is not None and all(test(node) for test in self.tests)


class Hit(NamedTuple):
    """A node that matches a search, and the step at which it did."""

    step: Step
    graph: int
    node: Node
    event: Literal["present", "added", "changed"]  # how the node came to match


def parse_query(text: str) -> Query:
    """Parse search terms such as `conv`, `op:permute` or `f32[1,*,8]`. All the terms must match."""
    return Query(text.strip(), tuple(map(_test, _words(text))))


def first_appearances(trace: Trace, query: Query) -> Iterator[Hit]:
    """Yield each matching node once, at the step where it first matched, earliest first."""
    seen: set[int] = set()
    for hit in appearances(trace, query):
        if hit.node.id not in seen:
            seen.add(hit.node.id)
            yield hit


def appearances(trace: Trace, query: Query) -> Iterator[Hit]:
    """Yield every version of every node that matches, in step order."""
    unseen_graphs = set(trace.graphs)

    def present(step: Step, graph: int | None) -> Iterator[Hit]:
        if graph is not None and graph in unseen_graphs:
            unseen_graphs.remove(graph)
            for node in filter(query.fits, trace.before(step, graph)):
                yield Hit(step, graph, node, "present")

    for step in trace.steps:
        yield from present(step, step.graph)
        for graph, edit in own_edits(trace, step):
            if graph in unseen_graphs:
                yield from present(step, graph)
            if edit.after and query.fits(edit.after):
                yield Hit(step, graph, edit.after, "changed" if edit.before else "added")
    # What remains are the branches that no step touched.
    for graph in sorted(unseen_graphs) if trace.steps else ():
        yield from present(trace.steps[-1], graph)


def steps_named(trace: Trace, text: str) -> list[Step]:
    words = text.lower().split()
    return [
        step
        for step in trace.steps
        if step.kind not in ("rewrite", "iteration", "round")
        and all(word in step.name.lower() for word in words)
    ]


def searched_op(node: Node) -> str:
    """Return the text that an `op:` term is matched against."""
    return (node.target if node.is_call else node.op).lower()


def searched_key(binding: Binding | None) -> str:
    """Return a weight's name in the state dict, which a `name:` term also matches."""
    return binding.key.lower() if binding else ""


def searched_tensors(value: Value | None) -> list[tuple[str, list[str]]]:
    """Return the dtype and sizes of each tensor in a value, for `dtype:` and `shape:` terms."""
    if value is not None and value.items:
        return [tensor for item in value.items for tensor in searched_tensors(item)]
    if value is None or value.shape is None:
        return []
    return [(value.dtype or "", [str(size).replace(" ", "").lower() for size in value.shape])]


def _words(text: str) -> list[str]:
    """Split a search into terms at spaces, except for spaces inside a shape or beside a colon."""
    text = re.sub(r"""["'`]|torch\.size(?=\()""", "", text.lower())
    text = re.sub(r"\[[^\]]*\]?\)?|\([^)]*\)?", lambda shape: "".join(shape[0].split()), text)
    return re.sub(r"\s*([,:×])\s*|(?<=[0-9])\s+(x)\s+(?=[0-9])", r"\1\2", text).split()


def _test(word: str) -> _Test:
    if field := _FIELD.fullmatch(word):
        if field[1] not in _FIELDS:
            hint = did_you_mean(field[1], _FIELDS) or f" The fields are {', '.join(_FIELDS)}."
            raise InputError(f"There is no field {field[1]!r} to search by.{hint}")
        return _FIELDS[field[1]](field[2])
    if _TENSOR.fullmatch(word):
        return _by_shape(word)
    tests = [by(word) for by in (_by_name, _by_op, _by_module, _by_dtype)]
    if _BARE_SHAPE.fullmatch(word):  # `1x1` could be a shape or part of a name
        tests.append(_by_shape(word))
    return lambda node: any(test(node) for test in tests)


def _by_name(word: str) -> _Test:
    name = word.removeprefix("%")
    return lambda node: name in node.name.lower() or name in searched_key(node.binding)


def _by_op(word: str) -> _Test:
    if _PRINTED_EDGE_OP.match(word):
        underscored = _PRINTED_EDGE_OP.sub("", word)
        return lambda node: underscored in searched_op(node).replace(".", "_")
    op = _FUNCTION_MODULE.sub("", _OP_MODULE.sub("", word.replace("::", ".")))
    return lambda node: op in searched_op(node)


def _by_module(word: str) -> _Test:
    return lambda node: word in node.origin.module.lower()


def _by_dtype(word: str) -> _Test:
    start = _long_dtype(word)
    return lambda node: any(dtype.startswith(start) for dtype, _ in searched_tensors(node.val))


def _long_dtype(word: str) -> str:
    word = word.removeprefix("torch.")
    return _DTYPE_ALIASES.get(word) or _SHORT_DTYPE.sub(lambda short: _LONG_DTYPES[short[0]], word)


def _by_shape(word: str) -> _Test:
    """Return a test for a shape, which may start with a dtype and use `*` for any size.

    If the closing bracket has not been typed yet, the sizes so far need only be a prefix.
    """
    tensor = _TENSOR.fullmatch(word)
    start, shape = (_long_dtype(tensor[1]), tensor[2]) if tensor else ("", word)
    wanted = [size for size in _BETWEEN_SIZES.split(shape.strip("[](),")) if size]
    open_ended = not word or (tensor and not shape.rstrip(",").endswith(("]", ")")))

    def fits(dtype: str, sizes: list[str]) -> bool:
        ranked = len(sizes) >= len(wanted) if open_ended else len(sizes) == len(wanted)
        alike = (a in ("*", b) for a, b in zip(wanted, sizes, strict=False))
        return ranked and dtype.startswith(start) and all(alike)

    return lambda node: any(fits(*each) for each in searched_tensors(node.val))


_FIELDS: dict[str, Callable[[str], _Test]] = {
    "name": _by_name,
    "op": _by_op,
    "module": _by_module,
    "dtype": _by_dtype,
    "shape": _by_shape,
}
