"""The data classes that describe one node of a graph at one moment."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import count
from typing import Any, Literal

from msgspec import Struct


class Data(Struct, frozen=True, omit_defaults=True, gc=False):
    """The base class of a trace's data. It is frozen, acyclic, and omits default fields."""


class Value(Data, frozen=True):
    """`meta["val"]`: a tensor (dtype and shape), a tuple (items), or anything else (text)."""

    dtype: str | None = None
    shape: tuple[int | str, ...] | None = None
    strides: tuple[int | str, ...] | None = None  # None where contiguous
    items: tuple[Value, ...] | None = None
    text: str = ""
    ranges: tuple[tuple[str, str], ...] = ()  # ("s0", "2..64") for each symbol in the shape


class Ref(Data, frozen=True):
    """An argument that is another node."""

    id: int


class Symbol(Data, frozen=True):
    """An argument that JSON cannot hold, such as a dtype, as its text."""

    text: str


class Call(Data, frozen=True):
    """What a node does, apart from which nodes it does it to.

    `args` and `kwargs` are JSON text, so that 1, 1.0 and true stay distinct. In it, `{}` stands
    for the node's next input, `{"repr": text}` for a Symbol and `{"dict": [[k, v]]}` for a dict.
    """

    op: str
    target: str = ""
    dialect: str = ""  # "edge" or "backend"; empty for ATen and everything else
    args: str = "[]"
    kwargs: str = "[]"  # [[name, value], ...]

    def operand_count(self) -> int:
        """Return how many inputs the arguments use. Raises if they are malformed."""
        counter = count()
        self.arguments(counter)
        return next(counter)

    def arguments(self, inputs: Iterator[int]) -> tuple[list[Any], dict[str, Any]]:
        args = list(_revive(json.loads(self.args), inputs))
        return args, {str(k): v for k, v in _revive(json.loads(self.kwargs), inputs)}


class Constant(Data, frozen=True):
    """A weight's fingerprint. Its values are never stored."""

    digest: str
    size: int  # bytes
    # Traces of formats 1 and 2 have the lowest and highest value, which give a small weight away.
    low: str = ""
    high: str = ""
    uniform: bool = False  # all its elements are equal


Role = Literal["input", "parameter", "buffer", "constant", "graph"]


class Binding(Data, frozen=True):
    """What feeds a placeholder or get_attr node."""

    role: Role
    key: str = ""  # its name in the state dict
    constant: Constant | None = None
    subgraph: int | None = None  # the branch, body or partition that it refers to


class Origin(Data, frozen=True):
    """Where a node comes from."""

    module: str = ""  # "layer1.0.conv1"
    source: str = ""  # the model's line: "model.py:12: return self.conv(x)"
    made_at: str | None = None  # the pass's line: "fuse.py:57"


class Node(Data, frozen=True):
    """One node. `id` is an identity that lasts through retraces; `name` is only a label."""

    id: int
    name: str
    call: Call
    inputs: tuple[int, ...] = ()  # in operand order, repeats included
    val: Value | None = None
    meta: tuple[tuple[str, str], ...] = ()
    origin: Origin = Origin()
    binding: Binding | None = None
    parents: tuple[int, ...] = ()  # the nodes that it was made from or stands in for

    @property
    def op(self) -> str:
        return self.call.op

    @property
    def target(self) -> str:
        return self.call.target or self.name

    @property
    def subgraph(self) -> int | None:
        return self.binding.subgraph if self.binding else None

    @property
    def is_call(self) -> bool:
        return self.call.op.startswith("call_")

    @property
    def is_weight(self) -> bool:
        return self.binding is not None and self.binding.role in ("parameter", "buffer", "constant")

    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        """Return args and kwargs as lists, dicts and scalars, with Ref and Symbol for the rest."""
        return self.call.arguments(iter(self.inputs))


def _revive(stored: Any, inputs: Iterator[int]) -> Any:
    if isinstance(stored, list):
        return [_revive(item, inputs) for item in stored]
    if not isinstance(stored, dict):
        return stored
    if "repr" in stored:
        return Symbol(str(stored["repr"]))
    if "dict" in stored:
        return {str(k): v for k, v in _revive(stored["dict"], inputs)}
    return Ref(next(inputs))
