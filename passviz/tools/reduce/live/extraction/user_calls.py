"""Watches the calls that the user's code makes, to learn how each of its objects was built.

A partitioner or a quantizer keeps too little of its arguments for them to be read back from it.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, TypeGuard

import torch
from torch import fx, nn

from passviz.capture.pass_objects import unwrapped_pass
from passviz.ownership import is_users_file

_MAX_OBJECTS = 20_000  # a script may train for a while before it lowers
_GENERATOR_FLAGS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_NOT_BUILT = (torch.Tensor, nn.Module, fx.Node, fx.Graph, ModuleType)
_CACHED = type(lru_cache(abs))
_PLAIN = (type(None), bool, int, float, complex, str, bytes, list, tuple, dict, set)


@dataclass(eq=False)
class UserCall:
    """One call from the user's code. Arguments that were left at their defaults are left out."""

    function: FunctionType
    receiver: Any  # the object or class whose method it is, or None
    name: str
    args: list[Any]
    kwargs: dict[str, Any]
    result: Any = None
    is_over: bool = False

    def runs(self, subject: Any) -> bool:
        """Return whether this is a call of a pass: its object, its function or its method."""
        function = getattr(subject, "__func__", subject)
        is_function = function is unwrapped_pass(self.function)
        return subject is not None and (subject is self.receiver or is_function)

    @property
    def is_users(self) -> bool:
        inner = inspect.unwrap(self.function)  # which may be a builtin
        return is_users_code(
            getattr(inner, "__code__", self.function.__code__), self.function.__globals__
        )


@dataclass(eq=False)
class Construction:
    """The call that made an object, and the calls of its methods that followed."""

    thing: Any
    call: UserCall
    later: list[UserCall] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)  # as the last call left them


class UserCalls:
    """Records the calls that watched code makes in this thread, between `start` and `stop`."""

    def __init__(
        self, is_watched: Callable[[CodeType, dict[str, Any]], bool] | None = None
    ) -> None:
        self._is_watched = is_watched or is_users_code
        self.running: list[UserCall] = []  # the outermost first
        self.ignored_within: UserCall | None = None  # a running pass, whose calls do not matter
        self._built: dict[int, Construction] = {}
        self._watched: dict[CodeType, bool] = {}
        self._earlier = sys.gettrace()
        # Dynamo would otherwise try to compile these during a strict export.
        frames = torch._C._dynamo.eval_frame
        never = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        for method in (self._on_call, self._on_return):
            frames.set_code_exec_strategy(method.__code__, never)

    def start(self) -> None:
        sys.settrace(self._on_call)

    def stop(self) -> None:
        sys.settrace(self._earlier)

    @contextmanager
    def watching(self) -> Iterator[None]:
        self.start()
        try:
            yield
        finally:
            self.stop()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop tracing during a long call into a library, which tracing would slow down."""
        tracing = sys.gettrace()
        sys.settrace(None)
        try:
            yield
        finally:
            sys.settrace(tracing)

    def construction_of(self, thing: Any) -> Construction | None:
        return self._built.get(id(thing))

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        caller = frame.f_back
        if caller is None or self.ignored_within:
            return None
        is_watched = self._watched.get(caller.f_code)
        if is_watched is None:
            is_watched = self._watched[caller.f_code] = self._is_watched(
                caller.f_code, caller.f_globals
            )
        if not (is_watched or _fills_a_cache(frame)) or (call := _call_in(frame, caller)) is None:
            return None
        self.running.append(call)
        frame.f_trace_lines = False
        return self._on_return

    def _on_return(self, frame: FrameType, event: str, result: Any) -> Any:
        if event == "return":
            call = self.running.pop()
            call.result, call.is_over = result, True
            if call is self.ignored_within:
                self.ignored_within = None
            else:
                self._remember(call)
        return self._on_return

    def _remember(self, call: UserCall) -> None:
        receiver, result = call.receiver, call.result
        if receiver is not None and any(each.receiver is receiver for each in self.running):
            return  # such as super().__init__(), which the call around it repeats
        known = self._built.get(id(receiver))
        if call.name == "__init__":
            self._keep(receiver, call)
        elif known and not call.name.startswith("__") and (result is None or result is receiver):
            known.later.append(call)
            known.attributes = _attributes(receiver)
        elif not call.is_users:
            if id(result) not in self._built and (receiver is None or inspect.isclass(receiver)):
                self._keep(result, call)
        elif receiver is None and f"{call.name}.<locals>" in _qualified_name(result):
            self._keep(result, call)  # only the function that defines it can make another

    def _keep(self, thing: Any, call: UserCall) -> None:
        if type(thing) in _PLAIN or isinstance(thing, _NOT_BUILT):
            return
        self._built[id(thing)] = Construction(thing, call, attributes=_attributes(thing))
        if len(self._built) > _MAX_OBJECTS:
            del self._built[next(iter(self._built))]


def is_users_code(code: CodeType, namespace: dict[str, Any]) -> bool:
    return is_users_file(str(namespace.get("__name__")), code.co_filename)


def without_cache(thing: Any) -> Any:
    """Return the function inside `functools.lru_cache`, which is used on quantization configs."""
    return thing.__wrapped__ if isinstance(thing, _CACHED) else thing


def _fills_a_cache(frame: FrameType) -> bool:
    """Return whether the frame runs a cached public function of ExecuTorch.

    If ExecuTorch calls it first, the user's own call finds the result cached and cannot be seen.
    """
    name, namespace = frame.f_code.co_name, frame.f_globals
    is_cached = type(namespace.get(name)) is _CACHED and not name.startswith("_")
    return is_cached and namespace["__name__"].startswith("executorch.")


def _attributes(thing: Any) -> dict[str, Any]:
    return dict(getattr(thing, "__dict__", {}))


def _qualified_name(thing: Any) -> str:
    return (thing if isinstance(thing, FunctionType | type) else type(thing)).__qualname__


def _call_in(frame: FrameType, caller: FrameType) -> UserCall | None:
    code, values = frame.f_code, frame.f_locals
    if code.co_flags & _GENERATOR_FLAGS or code.co_name.startswith("<"):
        return None
    if not code.co_flags & inspect.CO_OPTIMIZED:  # the body of a class
        return None
    names, star, double_star, _ = inspect.getargvalues(frame)
    positional, keyword_only = names[: code.co_argcount], names[code.co_argcount :]
    rest = list(values[star]) if star else []
    first = values[positional[0]] if positional else next(iter(rest), None)
    name, function = _method(first, frame) or (None, _function(frame, caller))
    if function is None:
        return None
    defaults = dict(zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False))
    defaults |= function.__kwdefaults__ or {}
    by_place = [
        each
        for index, each in enumerate(positional)
        if rest or each not in defaults or index < code.co_posonlyargcount
    ]
    args = [values[each] for each in by_place] + rest
    kwargs = {
        each: values[each]
        for each in (*positional, *keyword_only)
        if each not in by_place and not (each in defaults and values[each] is defaults[each])
    }
    kwargs |= values[double_star] if double_star else {}
    receiver = args.pop(0) if name and args else None
    # Lists are copied, because the script may add passes to one after this call.
    args = [list(each) if type(each) is list else each for each in args]
    kwargs = {key: list(each) if type(each) is list else each for key, each in kwargs.items()}
    return UserCall(function, receiver, name or function.__name__, args, kwargs)


def _method(first: Any, frame: FrameType) -> tuple[str, FunctionType] | None:
    for kind in (first if isinstance(first, type) else type(first)).__mro__[:-1]:
        members = vars(kind)
        # A decorator's wrapper has a name of its own.
        for name in (frame.f_code.co_name, "__init__", "__call__"):
            member = members.get(name)
            function = member.__func__ if type(member) is classmethod else member
            if _is_running(function, frame):
                return name, function
    return None


def _function(frame: FrameType, caller: FrameType) -> FunctionType | None:
    own = frame.f_globals.get(frame.f_code.co_name)
    for function in (own, without_cache(own)):
        if _is_running(function, frame):
            return function
    scope = caller.f_globals | caller.f_locals
    names = (*caller.f_code.co_names, *caller.f_code.co_varnames)
    seen = [scope[name] for name in names if name in scope]
    holders = [vars(each) for each in seen if isinstance(each, ModuleType | type)]
    seen += [holder[name] for holder in holders for name in names if name in holder]
    functions = (each.__func__ if type(each) is staticmethod else each for each in seen)
    return next((each for each in functions if _is_running(each, frame)), None)


def _is_running(function: Any, frame: FrameType) -> TypeGuard[FunctionType]:
    """Return whether the frame runs this function. A decorator's wrappers differ by closure."""
    if type(function) is not FunctionType or function.__code__ is not frame.f_code:
        return False
    cells = zip(frame.f_code.co_freevars, function.__closure__ or (), strict=True)
    values = frame.f_locals
    return all(name not in values or values[name] is cell.cell_contents for name, cell in cells)
