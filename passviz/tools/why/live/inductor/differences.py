"""Describes where a graph differs from a pattern, as a sentence and as rows for the drawing."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

from torch import fx
from torch._inductor import pattern_matcher as pm

from passviz.capture.conditions.values import shown
from passviz.capture.snapshots.calls import target_name
from passviz.tools.why.live.inductor.alignment import Op, inputs_of, is_op, ops_in, same_op
from passviz.tools.why.result import DrawnOp

_INPUTS_DRAWN = 2


class Failure(NamedTuple):
    """The point at which Inductor's matcher failed."""

    result: Any  # its FailedMatch
    # (pattern part, node) pairs, from the output back to the failure.
    path: tuple[tuple[Any, Any], ...]
    bound: Any  # the node that the last part was already bound to, or None
    # The failure was raised, which means that one pattern input was bound to two values.
    raised: bool


class Difference(NamedTuple):
    """The first place where a graph differs from a pattern."""

    reason: str
    drawing: tuple[DrawnOp, ...]


def difference(failure: Failure, inside: Container[fx.Node]) -> Difference:
    """Describe a failure. `inside` holds the nodes that correspond to ops of the pattern."""
    *onward, (part, value) = failure.path
    onward = [(op, node) for op, node in onward if is_op(op)]
    is_other = is_op(part) and not same_op(part, value)
    outside: tuple[str, ...] = ()
    if failure.bound is not None:
        reason = f"the pattern uses {_value(failure.bound)} again where the graph uses "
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
            f"{value.name} is used by {', '.join(user.name for user in value.users) or 'nothing'}, "
            f"where the pattern has {part.users} {'user' if part.users == 1 else 'users'}"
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


def user_mismatch(op: Op, node: fx.Node, user: Op) -> Difference:
    """Describe a node whose users differ from the pattern's.

    The matcher starts at a pattern's output, so it never reaches such a node itself.
    """
    users = list(node.users)
    listed = ", ".join(f"{each.name} ({op_name(each)})" for each in users) or "nothing"
    reason = f"{node.name} is used by {listed}, where the pattern has {op_name(user)}"
    others = tuple(each.name for each in users[1:])
    first = DrawnOp(_part(op), _node(node), "same", others)
    return Difference(reason, (first, DrawnOp(_part(user), _node(users[0]) if users else "")))


def op_name(thing: Any) -> str:
    """Return the op's name, for either a node or an op of a pattern."""
    if not isinstance(thing, fx.Node):
        return target_name(thing.fns[0])[0]
    if thing.op.startswith("call_"):
        return target_name(pm.extract_target(thing))[0]
    return {"placeholder": "an input", "output": "the output"}.get(thing.op, "a constant")


def _argument_name(node: fx.Node, given: Any) -> str:
    """Return a prefix such as `eps=`, if exactly one of the node's arguments has that value."""
    schema = getattr(node.target, "_schema", None)
    names = (argument.name for argument in schema.arguments) if schema else ()
    named = dict(zip(names, node.args, strict=False)) | node.kwargs
    holders = [name for name, value in named.items() if value is given]
    return f"{holders[0]}=" if len(holders) == 1 else ""


def _is_shared(failure: Failure) -> bool:
    (part, node), (whole, _) = failure.path[-1], failure.path[0]
    return part not in ops_in(whole) and part.users not in (pm.MULTIPLE, len(node.users))


def _other_op(op: Op, value: Any, user: tuple[Op, fx.Node] | None) -> str:
    what = f"{value.name} is {op_name(value)}" if isinstance(value, fx.Node) else ""
    reason = f"{what or f'the graph has {_value(value)}'} where the pattern has {op_name(op)}"
    wanted, given = (getattr(each, "args", ()) for each in user or (None, None))
    if user and len(wanted) == len(given) == 2:
        swapped = zip(wanted, reversed(given), strict=True)
        if all(same_op(part, node) for part, node in swapped if is_op(part)):
            return f"{reason}. The operands of {user[1].name} are in the other order"
    if like := next((n for n in getattr(value, "all_input_nodes", ()) if same_op(op, n)), None):
        return f"{reason}. The expected op, {like.name}, comes just before it"
    if any(same_op(each, value) for each in inputs_of(op)):
        return f"{reason}. The graph skips that op, and uses its input directly"
    return reason


def _two_values(name: str, op: Op, node: Any) -> str:
    where = f"in the inputs of {node.name}" if is_op(op) else "in its outputs"
    return f"the pattern uses its input `{name}` twice, but the graph has two values {where}"


def _other_part(part: Any, value: Any) -> str:
    if isinstance(part, pm.MultiOutputPattern):
        return "its first output matches, but its other outputs do not"
    if isinstance(part, pm.ExclusiveKeywordArg):
        return f"its input `{part.name}` must be a distinct node, but {_value(value)} is not"
    return f"the graph has {_value(value)} where the pattern has {_part(part)}"


def _inputs(op: Op, value: Any) -> Iterator[DrawnOp]:
    """Yield rows for the ops that lead up to each side, which reveal an extra or missing op."""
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
    if name.startswith("auto_functionalized") and args:  # show the wrapped mutating op
        name, args = _value(args[0]).removesuffix(".default"), args[1:]
    named = (f"{key}={_value(value)}" for key, value in kwargs.items())
    return f"{name}({', '.join([*map(_value, args), *named])})"


def _short(thing: Any) -> str:
    parts = op_name(thing).split(".")
    return parts[min(1, len(parts) - 1)]


def _value(value: Any) -> str:
    """Format an argument of a pattern's op or of a node."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, pm.ListOf):
        return f"[{_value(value.pattern)}, …]"
    if isinstance(value, pm.GetAttr):
        return f"a specific {shown(value.value, 1)}"
    if isinstance(value, pm.PatternExpr):
        return _short(ops[0]) if (ops := ops_in(value)) else getattr(value, "name", "*")
    return str(shown(value, 1))
