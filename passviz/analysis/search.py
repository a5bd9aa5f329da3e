"""Finds nodes by name, op, module, dtype or shape, in one graph or wherever they first appear."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from passviz.analysis.diff import own_edits
from passviz.errors import InputError, did_you_mean
from passviz.trace import Node, Step, Trace, Value

_Test = Callable[[Node], bool]

_SHORT_DTYPE = re.compile(r"^(bf|f|u|i|c)(?=\d)")
_LONG_DTYPES = {"bf": "bfloat", "f": "float", "u": "uint", "i": "int", "c": "complex"}
_TENSOR = re.compile(r"(\w*)(\[.*)")
_FIELD = re.compile(r"([a-z]+):(?!:)(.*)")


@dataclass(frozen=True)
class Query:
    """A parsed search: tests that a node must all pass."""

    text: str
    tests: tuple[_Test, ...]

    def fits(self, node: Node | None) -> bool:
        return node is not None and all(test(node) for test in self.tests)


class Hit(NamedTuple):
    """A node that fits a search, and the step at which it first did."""

    step: Step
    graph: int
    node: Node
    event: Literal["present", "added", "changed"]  # how it came to fit the query


def parse_query(text: str) -> Query:
    """Words that must all fit: `conv`, `op:permute`, `module:layer1`, `dtype:i8`, `f32[1,*,8]`."""
    joined = re.sub(r"\s*([,:])\s*|(\[)\s+|\s+(\])", r"\1\2\3", text.casefold())
    return Query(text.strip(), tuple(map(_test, joined.split())))


def first_appearances(trace: Trace, query: Query) -> Iterator[Hit]:
    """Each node once, at the step where it first fitted, earliest first."""
    seen: set[int] = set()
    unseen_graphs = set(trace.graphs)
    for step in trace.steps:
        hits: list[Hit] = []
        if step.graph in unseen_graphs:
            unseen_graphs.remove(step.graph)
            hits += _present(trace, step, step.graph, query)
        for graph, edit in own_edits(trace, step):
            if graph in unseen_graphs:
                unseen_graphs.remove(graph)
                hits += _present(trace, step, graph, query)
            if edit.after and query.fits(edit.after):
                hits.append(Hit(step, graph, edit.after, "changed" if edit.before else "added"))
        yield from _unseen(hits, seen)
    # No step works on these: branches that every pass left alone.
    for graph in sorted(unseen_graphs) if trace.steps else ():
        yield from _unseen(_present(trace, trace.steps[-1], graph, query), seen)


def steps_named(trace: Trace, text: str) -> list[Step]:
    words = text.casefold().split()
    return [
        step
        for step in trace.steps
        if step.kind not in ("rewrite", "iteration", "round")
        and all(word in step.name.casefold() for word in words)
    ]


def _present(trace: Trace, step: Step, graph: int, query: Query) -> list[Hit]:
    return [Hit(step, graph, n, "present") for n in trace.before(step, graph) if query.fits(n)]


def _unseen(hits: Iterable[Hit], seen: set[int]) -> Iterator[Hit]:
    for hit in hits:
        if hit.node.id not in seen:
            seen.add(hit.node.id)
            yield hit


def _test(word: str) -> _Test:
    if field := _FIELD.fullmatch(word):
        if field[1] not in _FIELDS:
            hint = did_you_mean(field[1], _FIELDS) or f" The fields are {', '.join(_FIELDS)}."
            raise InputError(f"There is no field {field[1]!r} to search by.{hint}")
        return _FIELDS[field[1]](field[2])
    if tensor := _TENSOR.fullmatch(word):
        both = _by_dtype(tensor[1]), _by_shape(tensor[2])
        return lambda node: all(test(node) for test in both)
    name, op, module, dtype = (by(word) for by in (_by_name, _by_op, _by_module, _by_dtype))
    return lambda node: name(node) or op(node) or module(node) or dtype(node)


def _by_name(word: str) -> _Test:
    return lambda node: word in node.name.casefold()


def _by_op(word: str) -> _Test:
    dotted = word.removeprefix("torch.ops.").replace("::", ".")
    return lambda node: dotted in (node.target if node.is_call else node.op).casefold()


def _by_module(word: str) -> _Test:
    return lambda node: word in node.origin.module.casefold()


def _by_dtype(word: str) -> _Test:
    dtype = _SHORT_DTYPE.sub(lambda short: _LONG_DTYPES[short[0]], word.removeprefix("torch."))
    return lambda node: any((v.dtype or "").startswith(dtype) for v in _tensors(node.val))


def _by_shape(word: str) -> _Test:
    """`*` stands for any size. With its bracket still open, a shape may go on."""
    sizes = [size for size in re.split("[,x×]", word.strip("[]()")) if size]
    open_ended = not word or (word.startswith("[") and not word.endswith("]"))

    def fits(shape: tuple[int | str, ...]) -> bool:
        ranked = len(shape) >= len(sizes) if open_ended else len(shape) == len(sizes)
        return ranked and all(a in ("*", str(b)) for a, b in zip(sizes, shape, strict=False))

    return lambda node: any(fits(value.shape or ()) for value in _tensors(node.val))


def _tensors(value: Value | None) -> list[Value]:
    if value is not None and value.items:
        return [tensor for item in value.items for tensor in _tensors(item)]
    return [value] if value is not None and value.shape is not None else []


_FIELDS: dict[str, Callable[[str], _Test]] = {
    "name": _by_name,
    "op": _by_op,
    "module": _by_module,
    "dtype": _by_dtype,
    "shape": _by_shape,
}
