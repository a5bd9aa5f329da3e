"""Decides which function on the stack is responsible for what is being done to a graph."""

from __future__ import annotations

import inspect
import os
import sysconfig
from functools import cache
from pathlib import PurePath
from types import CellType, FrameType, FunctionType, MethodType
from typing import Any, Literal, NamedTuple

import torch
from torch import fx

from passviz.capture.locations import FX_CORE, frames_from, is_framework
from passviz.capture.loops.line_events import loops_around
from passviz.capture.pass_objects import GraphHandle, handle_of
from passviz.capture.tracebacks import is_ours
from passviz.ownership import is_installed, is_users_module

Role = Literal["plumbing", "builder", "utility", "author"]

_TORCH = os.path.dirname(torch.__file__) + os.sep
_CAPTURE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STDLIB = sysconfig.get_path("stdlib") + os.sep
# The parts of torch that trace, copy, load or run a model. The graphs that they edit are still
# under construction. Any other part of torch that edits a graph is transforming it.
_BUILDERS = tuple(
    _TORCH + name.replace("/", os.sep)
    for name in (
        *("_dynamo/", "_export/", "_functorch/", "_higher_order_ops/", "_inductor/"),
        *("_subclasses/", "export/", "jit/", "nn/", "onnx/"),
        *("fx/_symbolic_trace.py", "fx/graph_module.py", "fx/experimental/proxy_tensor.py"),
    )
)


class Caller(NamedTuple):
    """The function that a step is named after, and the frames that it has called."""

    frames: list[FrameType]  # the outermost, which is the function's own, comes first
    is_utility: bool  # it is one of torch's, such as `split_module`

    @property
    def frame(self) -> FrameType:
        return self.frames[0]


@cache
def role_of(path: str) -> Role:
    """Classify a source file. Plumbing only passes an edit on, and an author writes passes."""
    if path in (*FX_CORE, fx.interpreter.__file__) or path.startswith(
        (_CAPTURE, _TORCH + "utils", "<frozen")
    ):
        return "plumbing"
    if is_ours(path):
        return "builder"
    if path.startswith(_TORCH) and is_framework(path):
        builds = path.startswith(_BUILDERS) and "passes" not in PurePath(path).parts
        return "builder" if builds else "utility"
    return "plumbing" if path.startswith(_STDLIB) and not is_installed(path) else "author"


def responsible_caller(frame: FrameType) -> Caller | None:
    """Return the function that is at work on a graph, or None if the graph is only being built.

    It is the innermost function outside torch, or else the utility of torch's that this called. A
    helper that was given a node yields to the function that loops over the nodes.
    """
    frames: list[FrameType] = []
    chosen, is_helper = 0, False
    for each in frames_from(frame):
        role = role_of(each.f_code.co_filename)
        if role == "plumbing":
            continue
        if role == "builder" or (role == "utility" and is_helper):
            if not is_helper:
                return None
            break
        if role == "author" and frames and not _is_helper(frames[-1]):
            break
        frames.append(each)
        is_anonymous = chosen and frames[chosen - 1].f_code.co_name.startswith("<")
        if role == "utility" or not chosen or is_anonymous or loops_around(each):
            chosen = len(frames)
        is_helper = role == "author"
    if not chosen:
        return None
    owner = frames[chosen - 1]
    return Caller(frames[:chosen][::-1], role_of(owner.f_code.co_filename) == "utility")


def _is_helper(frame: FrameType) -> bool:
    code = frame.f_code
    is_anonymous = code.co_name.startswith("<") and code.co_name != "<module>"
    return is_anonymous or any(isinstance(each, fx.Node) for each in _arguments(frame))


def _arguments(frame: FrameType) -> list[Any]:
    code, variables = frame.f_code, frame.f_locals
    return [*map(variables.get, code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])]


def is_upstream_work(frame: FrameType) -> bool:
    """Return whether the innermost author on the stack is torch, torchao or ExecuTorch."""
    caller: FrameType | None = frame
    while caller:  # A lowering asks this at each of its own edits, so it avoids a generator.
        if role_of(caller.f_code.co_filename) == "author":
            return _is_upstream(caller)
        caller = caller.f_back
    return False


def was_handed_in(caller: Caller, graph: fx.Graph) -> bool:
    """Return whether upstream's code was given this graph, as opposed to making it for its own
    use, as it does with patterns."""
    entry = None
    for frame in frames_from(caller.frame):
        if role_of(frame.f_code.co_filename) != "plumbing":
            if not _is_upstream(frame):
                break
            entry = frame
    return entry is not None and any(each.graph is graph for each in _graphs_given(entry))


def _graphs_given(frame: FrameType) -> list[GraphHandle]:
    """Return the graphs in a function's arguments, and in the attributes of its object."""
    given = _arguments(frame)
    given += [part for each in given[:1] for part in getattr(each, "__dict__", {}).values()]
    return [handle for handle in map(handle_of, given) if handle]


def _is_upstream(frame: FrameType) -> bool:
    return not is_users_module(str(frame.f_globals.get("__name__")))


def model_of(caller: Caller, graph: fx.Graph) -> GraphHandle:
    """Return the model that a function works on, given the first graph that it has touched."""

    def is_alike(other: fx.Graph) -> bool:
        return [node.name for node in other.nodes] == [node.name for node in graph.nodes]

    # A utility may begin with a piece that it has cut out of the model that it was given.
    given = _graphs_given(caller.frame) if caller.is_utility else []
    if given and not any(is_alike(each.graph) for each in given):
        return given[0]
    # A copy of a graph belongs to no module until its pass is done, but it needs the weights.
    modules = (each for each in caller.frame.f_locals.values() if isinstance(each, fx.GraphModule))
    module = graph.owning_module or next((each for each in modules if is_alike(each.graph)), None)
    return GraphHandle(graph, module)


def running_function(frame: FrameType) -> FunctionType | MethodType | None:
    """Return the function or bound method that a frame runs, or None for a module's top level."""
    code = frame.f_code
    if code.co_name == "<module>":
        return None
    first = next(iter(_arguments(frame)), None)
    method = inspect.getattr_static(type(first), code.co_name, None)
    for found in (method, frame.f_globals.get(code.co_name)):
        if isinstance(found, FunctionType) and inspect.unwrap(found).__code__ is code:
            function = inspect.unwrap(found)
            return MethodType(function, first) if found is method else function
    # A frame does not know its function, and a closure cannot be looked up by name.
    cells = tuple(CellType(frame.f_locals.get(name)) for name in code.co_freevars)
    return FunctionType(code, frame.f_globals, None, None, cells)
