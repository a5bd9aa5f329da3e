"""Tells from a function's bytecode whether, and on which lines, it may edit a graph.

This only decides how early a step begins. An edit that is not foreseen here still starts a step.
"""

from __future__ import annotations

import dis
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType, FunctionType

from passviz.capture.loops.loop_probes import EDITING_NAMES, names_in
from passviz.capture.loops.probed_code import nested

_EDITING_CALLS = EDITING_NAMES | {"update_kwarg", "insert_arg", "eliminate_dead_code"}
# Any code may use the next two sets of names, so they count only where it also mentions a node.
_EDITED_ATTRIBUTES = frozenset(
    {"target", "op", "args", "kwargs", "graph", "weight", "bias", "data"}
)
_MODULE_EDITS = frozenset(
    {"setattr", "add_module", "add_submodule", "set_submodule", "replace_node_module"}
)
_NODE_WORDS = frozenset({"nodes", "find_nodes", "node", "all_input_nodes"})


@lru_cache(maxsize=4096)
def editing_lines(code: CodeType) -> frozenset[int]:
    """Return the lines of `code`, and of the functions in it, that call fx's editing methods or
    assign to a node's fields, weights or submodules."""
    names = names_in(code)
    assigns = not _NODE_WORDS.isdisjoint({*names, *code.co_varnames})
    if _EDITING_CALLS.isdisjoint(names) and not assigns:
        return frozenset()
    return frozenset(
        line
        for each in nested(code)
        for line, name, is_assigned in _names_by_line(each)
        if _is_edit(name, is_assigned, assigns)
    )


def _is_edit(name: str, is_assigned: bool, mentions_nodes: bool) -> bool:
    if is_assigned:
        return mentions_nodes and name in _EDITED_ATTRIBUTES
    return name in _EDITING_CALLS or (mentions_nodes and name in _MODULE_EDITS)


def may_edit_in(frame: FrameType, first: int, last: int) -> bool:
    """Return whether these lines of a running function may edit a graph, or call a function that
    may."""
    variables = {**frame.f_globals, **frame.f_locals}
    owner = type(variables.get("self"))
    assigns = not _NODE_WORDS.isdisjoint(frame.f_code.co_names)
    for line, name, is_assigned in _names_by_line(frame.f_code):
        if not first <= line <= last:
            continue
        if _is_edit(name, is_assigned, assigns):
            return True
        helper = variables[name] if name in variables else getattr(owner, name, None)
        helper = getattr(helper, "__wrapped__", helper) if type(helper) is FunctionType else None
        if helper and not is_assigned and editing_lines(helper.__code__):
            return True
    return False


@lru_cache(maxsize=4096)
def last_editing_line(code: CodeType) -> int:
    """Return the last line of `code` itself that may edit a graph or wrap a new one in a module,
    or 0 if it edits nothing."""
    lines = editing_lines(code)
    if not lines:
        return 0
    return max(
        (line for line, name, _ in _names_by_line(code) if line in lines or name == "GraphModule"),
        default=0,
    )


@lru_cache(maxsize=256)
def _names_by_line(code: CodeType) -> list[tuple[int, str, bool]]:
    """List each name that `code` loads, or assigns to as an attribute, with its line."""
    lines = {start: line for start, _, line in code.co_lines()}

    def names() -> Iterator[tuple[int, str, bool]]:
        line = code.co_firstlineno
        for instruction in dis.get_instructions(code):
            line = lines.get(instruction.offset) or line
            operation, name = instruction.opname, instruction.argval
            is_load = operation.startswith("LOAD_") and operation != "LOAD_CONST"
            if isinstance(name, str) and (is_load or operation == "STORE_ATTR"):
                yield line, name, not is_load

    return list(names())
