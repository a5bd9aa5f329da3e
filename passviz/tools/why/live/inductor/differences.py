"""Puts in words, and lays out for drawing, the place where a graph differs from a pattern."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

from torch import fx
from torch._inductor import pattern_matcher as pm

from passviz.capture.conditions.values import shown
from passviz.capture.snapshots.calls import target_name
from passviz.tools.why.live.inductor.alignment import Op, inputs_of, is_like, is_op, ops_in
from passviz.tools.why.result import DrawnOp

_INPUTS_DRAWN = 2


class Failure(NamedTuple):
    """Where Inductor's matcher gave up."""

    result: Any  # its FailedMatch
    path: tuple[tuple[Any, Any], ...]  # parts of the pattern and their nodes, from its output up
    bound: Any  # the node that the last part already stood for, or None
    raised: bool  # so the matcher says that one of the pattern's inputs has two values


class Difference(NamedTuple):
    """The first place where a graph is not as a pattern has it."""

    reason: str
    drawing: tuple[DrawnOp, ...]


def difference(failure: Failure, inside: Container[fx.Node]) -> Difference:
    """`inside` are the nodes that have their like in the pattern."""
    *onward, (part, value) = failure.path
    onward = [(op, node) for op, node in onward if is_op(op)]
    is_other = is_op(part) and not is_like(part, value)
    outside: tuple[str, ...] = ()
    if failure.bound is not None:
        reason = f"the pattern reads {_value(failure.bound)} again, and the graph reads "
        reason += _value(value)
    elif is_other:
        reason = _other_op(part, value, onward[-1] if onward else None)
    elif failure.raised:
        reason = _two_values(failure.result.args[0], part, value)
    elif not is_op(part):
        reason = _other_part(part, value)
    elif len(value.args) == len(getattr(part, "args", value.args)) and _is_shared(failure):
        outside = tuple(user.name for user in value.users if user not in inside)
        reason = (
            f"{value.name} is read by {', '.join(user.name for user in value.users) or 'nothing'}, "
            f"where the pattern has {part.users} {'reader' if part.users == 1 else 'readers'}"
        )
    elif "pattern" in failure.result.kwargs:
        given, wanted = failure.result.args[1], failure.result.kwargs["pattern"]
        name = _argument_name(value, given)
        reason = f"{value.name} has {name}{_value(given)} where the pattern has {_value(wanted)}"
    else:
        reason = f"the graph has {_call(value)} where the pattern has {_part(part)}"
    if isinstance(part, pm.MultiOutputPattern):
        return Difference(reason, ())
    rows = [
        *(_inputs(part, value) if is_other else ()),
        DrawnOp(_part(part), _node(value), "differs", outside),
        *(DrawnOp(_part(op), _node(node), "same") for op, node in reversed(onward)),
    ]
    return Difference(reason, tuple(rows))


def dead_end(op: Op, node: fx.Node, reader: Op) -> Difference:
    """The matcher starts at a pattern's output, so it never comes to such a node."""
    users = list(node.users)
    listed = ", ".join(f"{each.name} ({op_name(each)})" for each in users) or "nothing"
    reason = f"{node.name} goes on to {listed}, where the pattern goes on to {op_name(reader)}"
    others = tuple(each.name for each in users[1:])
    first = DrawnOp(_part(op), _node(node), "same", others)
    return Difference(reason, (first, DrawnOp(_part(reader), _node(users[0]) if users else "")))


def op_name(thing: Any) -> str:
    """Of a node, or of an op in a pattern."""
    if not isinstance(thing, fx.Node):
        return target_name(thing.fns[0])[0]
    if thing.op.startswith("call_"):
        return target_name(pm.extract_target(thing))[0]
    return {"placeholder": "an input", "output": "the output"}.get(thing.op, "a constant")


def _argument_name(node: fx.Node, given: Any) -> str:
    """`eps=`, where only one of the node's arguments has that value."""
    schema = getattr(node.target, "_schema", None)
    names = (argument.name for argument in schema.arguments) if schema else ()
    named = dict(zip(names, node.args, strict=False)) | node.kwargs
    holders = [name for name, value in named.items() if value is given]
    return f"{holders[0]}=" if len(holders) == 1 else ""


def _is_shared(failure: Failure) -> bool:
    (part, node), (whole, _) = failure.path[-1], failure.path[0]
    return part not in ops_in(whole) and part.users not in (pm.MULTIPLE, len(node.users))


def _other_op(op: Op, value: Any, reader: tuple[Op, fx.Node] | None) -> str:
    what = f"{value.name} is {op_name(value)}" if isinstance(value, fx.Node) else ""
    reason = f"{what or f'the graph has {_value(value)}'} where the pattern has {op_name(op)}"
    wanted, given = (getattr(each, "args", ()) for each in reader or (None, None))
    if reader and len(wanted) == len(given) == 2:
        swapped = zip(wanted, reversed(given), strict=True)
        if all(is_like(part, node) for part, node in swapped if is_op(part)):
            return f"{reason}. The operands of {reader[1].name} are in the other order"
    if like := next((n for n in getattr(value, "all_input_nodes", ()) if is_like(op, n)), None):
        return f"{reason}. It stands in the way of {like.name}, which is that op"
    if any(is_like(each, value) for each in inputs_of(op)):
        return f"{reason}. The graph lacks that op, and has its input there"
    return reason


def _two_values(name: str, op: Op, node: Any) -> str:
    where = f"behind {node.name}" if is_op(op) else "among its outputs"
    return f"the pattern reads its input `{name}` twice, and {where} the graph has two values"


def _other_part(part: Any, value: Any) -> str:
    if isinstance(part, pm.MultiOutputPattern):
        return "its first output agrees, but the graph has nothing like its other outputs"
    if isinstance(part, pm.ExclusiveKeywordArg):
        return f"its input `{part.name}` must be a node of its own, and {_value(value)} is another"
    return f"the graph has {_value(value)} where the pattern has {_part(part)}"


def _inputs(op: Op, value: Any) -> Iterator[DrawnOp]:
    """What leads to each side, from which an extra or a missing op can be seen."""
    ops, nodes = [op], [value]
    for _ in range(_INPUTS_DRAWN):
        ops.append(next(iter(inputs_of(ops[-1])), None))
        nodes.append(next(iter(getattr(nodes[-1], "all_input_nodes", ())), None))
    for each, node in reversed([*zip(ops, nodes, strict=True)][1:]):
        if each or node:
            yield DrawnOp(_part(each) if each else "", _node(node) if node else "", "untried")


def _part(part: Any) -> str:
    if not is_op(part):
        return _value(part)
    if not hasattr(part, "args"):
        return f"{_short(part)}(…)"
    return _called(_short(part), part.args, part.kwargs)


def _node(value: Any) -> str:
    if not isinstance(value, fx.Node):
        return _value(value)
    return f"{value.name} = {_call(value) if value.op.startswith('call_') else op_name(value)}"


def _call(node: fx.Node) -> str:
    return _called(_short(node), node.args, node.kwargs)


def _called(name: str, args: Sequence[Any], kwargs: Any) -> str:
    if name.startswith("auto_functionalized") and args:  # a mutating op is known by its own name
        name, args = _value(args[0]).removesuffix(".default"), args[1:]
    named = (f"{key}={_value(value)}" for key, value in kwargs.items())
    return f"{name}({', '.join([*map(_value, args), *named])})"


def _short(thing: Any) -> str:
    parts = op_name(thing).split(".")
    return parts[min(1, len(parts) - 1)]


def _value(value: Any) -> str:
    """An argument, in a pattern or in a graph."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, pm.ListOf):
        return f"[{_value(value.pattern)}, …]"
    if isinstance(value, pm.GetAttr):
        return f"one particular {shown(value.value, 1)}"
    if isinstance(value, pm.PatternExpr):
        return _short(ops[0]) if (ops := ops_in(value)) else getattr(value, "name", "*")
    return str(shown(value, 1))
