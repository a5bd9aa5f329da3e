"""Lists everything that the trace records about a node, for the node details pane."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from rich.filesize import decimal

from passviz.analysis.diff import Changed, later_values
from passviz.analysis.node_values import node_errors
from passviz.render.changes import change_lines
from passviz.render.ink import counted
from passviz.render.labels import (
    GLYPHS,
    Namer,
    argument_text,
    later_value_text,
    layout_text,
    namer_by,
    node_value_text,
    value_text,
)
from passviz.trace import Node, Ref, Trace, Value
from passviz.trace.change import Edit
from passviz.trace.finding import NodeError, Spread
from passviz.tui.listings.lines import MAX_LISTED, Line, Listing, field, fields, line, link, tinted
from passviz.tui.state.navigation import Place

_Lookup = Callable[[int], Node | None]


def node_facts(
    trace: Trace, here: Place, node: Node, lookup: _Lookup, users: Sequence[int]
) -> Listing:
    name_of, step = namer_by(lookup), trace.step(here.step)
    later = later_values(trace, step, here.graph, here.before)

    def neighbour(node_id: int) -> Line:
        other = lookup(node_id)
        if other is None:
            return line((f"#{node_id}, which is not in the graph", "failed"))
        shape = "" if other.op == "output" else node_value_text(other, later)
        return link(other.name, shape, here._replace(node=node_id))

    sources = node.inputs[:MAX_LISTED]
    lines = [
        line(tinted(node.target if node.op == "call_function" else _role(node), "key")),
        *_error_lines(node_errors(trace, step).get(node.id)),
        *fields("out", _value_lines(node, later.get(node.id))),
        *_edit_lines(trace.edits(step, here.graph).get(node.id), name_of),
        *fields("in", map(neighbour, sources), len(node.inputs)),
        *_arguments(node, name_of),
        *fields("users", map(neighbour, users[:MAX_LISTED]), len(users)),
        *_binding(trace, here, node),
        *fields("meta", (line((f"{key} ", "muted"), text) for key, text in node.meta)),
        *_origin(node, name_of),
    ]
    return Listing(lines, caption=node.name)


def _role(node: Node) -> str:
    if node.binding:
        return f"{node.binding.role} {node.binding.key}"
    return node.op if node.op == "output" else f"{node.op} {node.target}"


def _value_lines(node: Node, later: Value | None) -> Iterator[Line]:
    if node.val is None and later is not None:
        yield line(
            tinted(later_value_text(later), "shape"),
            (" set later in the pass, or seen in a run", "muted"),
        )
    elif node.val is None and node.op != "output":
        yield line(('unknown: it has no meta["val"]', "muted"))
    values = (node.val.items or (node.val,)) if node.val else ()
    for value in values[:MAX_LISTED]:
        yield line(tinted(value_text(value), "shape"), (_layout(value), "muted"))
    if len(values) > MAX_LISTED:
        yield line((f"… and {len(values) - MAX_LISTED:,} more", "muted"))
    for symbol, span in dict(pair for value in values for pair in value.ranges).items():
        yield line(f"{symbol} in {span}")


def _error_lines(error: NodeError | None) -> list[Line]:
    """Describe how the step changed the node's value, as a numerics check measured it."""
    if error is None:
        return []

    def spread(each: Spread) -> str:
        return f"{each.low} to {each.high}, " * bool(each.low) + f"{each.nans:,} NaN"

    if not error.largest:
        return [field("values", ("same", "added"), f": {spread(error.after)}")]
    largest = (
        line((size, "failed"), f" at {list(at)}".replace(", ", ",")) for at, size in error.largest
    )
    return [
        field("before", spread(error.before)),
        field("after", spread(error.after)),
        *fields("off by", largest),
    ]


def _layout(value: Value) -> str:
    if value.strides:
        strides = f"strides [{','.join(map(str, value.strides))}]"
        return " " + ", ".join(dict.fromkeys((layout_text(value), strides)))
    return " contiguous" if value.shape else ""


def _edit_lines(edit: Edit | None, name_of: Namer) -> list[Line]:
    if edit is None or not edit.is_real:
        return []
    if edit.before is None:
        return [line((f"{GLYPHS['added']} added by this step", "added"))]
    if edit.after is None:
        return [line((f"{GLYPHS['removed']} removed by this step", "removed"))]
    changes = change_lines(Changed(edit.before, edit.after, edit.fields), name_of)
    return [line((f"{GLYPHS['changed']} {text}", "changed")) for text in changes]


def _arguments(node: Node, name_of: Namer) -> list[Line]:
    args, kwargs = node.arguments()
    lines = []
    if not all(isinstance(arg, Ref) for arg in args) and node.op != "output":
        lines.append(field("args", ", ".join(argument_text(arg, name_of) for arg in args)))
    named = (line(f"{key}={argument_text(arg, name_of)}") for key, arg in kwargs.items())
    return lines + fields("kwargs", named)


def _binding(trace: Trace, here: Place, node: Node) -> Iterator[Line]:
    if node.binding and (constant := node.binding.constant):
        yield field("data", decimal(constant.size), (f"  checksum {constant.digest}", "muted"))
    if info := trace.graphs.get(node.subgraph or 0):
        backend = f" on {info.backend}" if info.backend else ""
        yield field("graph", info.name, backend, place=here._replace(graph=info.id, node=None))


def _origin(node: Node, name_of: Namer) -> Iterator[Line]:
    origin = node.origin
    known = {"module": origin.module, "model": origin.source, "made at": origin.made_at}
    yield from (field(label, text) for label, text in known.items() if text)
    if node.parents:
        names = ", ".join(map(name_of, node.parents[:MAX_LISTED]))
        yield field(
            "from",
            names if len(node.parents) <= MAX_LISTED else counted(len(node.parents), "node"),
        )
    dialect = f", {node.call.dialect} dialect" if node.call.dialect else ""
    yield field("node", f"#{node.id}, {node.op}{dialect}")
