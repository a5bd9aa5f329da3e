"""Describes a flow: the calls that lower a model, as source that works for any model.

A flow is taken from the user's script or from a built-in backend. Trials run it on each smaller
model, and the generated script and test contain it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Literal

from msgspec import Struct, json
from msgspec.structs import replace

# The kind of object that holds the model between two calls, which is also its variable's name.
# A `module` has its weights as attributes, and a program's `graph_module` has them as inputs.
Form = Literal["program", "module", "graph_module", "edge", "lowered"]
# What a model's file holds: an exported program, a plain fx module, or one for `torch.compile`.
ModelKind = Literal["exported", "fx", "compiled"]

_MARKER = re.compile(r"_private_\d+_")


class Definition(Struct, frozen=True):
    """The import or the code that defines one name in generated source."""

    name: str
    text: str
    kind: Literal["code", "import", "user-import"] = "code"
    folder: str = ""  # what a `user-import` needs on sys.path
    always: bool = False  # it is needed for its side effect, such as registering an operator
    in_script: bool = False  # it is a top-level statement of the user's script


class PrivateValue(Struct, frozen=True):
    """A value that must not be published unless the fault needs it.

    The flow's source has `marker` in its place, until `Flow.filled` puts in an expression.
    """

    marker: str
    real: str  # an expression for the value
    stand_in: str  # an expression for a harmless replacement
    origin: str  # where it comes from, as in "script argument 2"
    secret: str = ""  # a string that is not published even if needed, but read from `variable`
    variable: str = ""
    is_needed: bool = False


class ListedPass(Struct, frozen=True):
    """One pass in a list of passes."""

    name: str
    text: str


class Argument(Struct, frozen=True):
    """An argument of a call. A list of passes has `passes`, and any other argument has `text`."""

    keyword: str = ""
    text: str = ""
    passes: tuple[ListedPass, ...] | None = None
    after_passes: bool = False  # it takes effect only after the call's own passes have run

    def has_pass(self, name: str | None) -> bool:
        return any(each.name == name for each in self.passes or ())


class FlowCall(Struct, frozen=True):
    """One call that the model goes through."""

    callee: str
    arguments: tuple[Argument, ...] = ()
    takes: tuple[Form, ...] = ()
    gives: Form | None = None  # None if it edits the model in place
    attribute: str = ""  # the part of the result that holds the model, such as ".graph_module"
    before: tuple[str, ...] = ()  # statements that build its arguments
    after: tuple[str, ...] = ()
    pass_name: str = ""  # set if the callee is a pass
    starts: bool = False  # it starts a phase that needs no earlier call, such as `to_edge`


class CompileCall(Struct, frozen=True):
    """How a script calls `torch.compile` on one frame."""

    options: tuple[str, ...] = ()  # the entries of the dict of Inductor's settings
    contexts: tuple[str, ...] = ()  # the context managers around it, such as `torch.no_grad()`
    before: tuple[str, ...] = ()  # statements that build its options
    dynamic: bool = False
    has_grad: bool = True
    autocasts: bool = False
    kernels: bool = True  # if False, trials skip building C++ kernels, which takes seconds


class Script(Struct, frozen=True):
    """The user's script, from which a test may take definitions."""

    path: str
    is_importable: bool  # importing it does not run its lowering
    folders: tuple[str, ...]  # what its own imports need on sys.path


class Flow(Struct, frozen=True):
    """The calls that lower a model, and the definitions that those calls need."""

    kind: ModelKind = "exported"
    calls: tuple[FlowCall, ...] = ()
    compile: CompileCall | None = None  # replaces `calls`
    quantization: tuple[str, ...] = ()  # statements for --quantize, which precede the calls
    definitions: tuple[Definition, ...] = ()
    environment: dict[str, str] = {}  # the variables that the script sets
    # Trials set them before they import torch. That costs seconds, since no warm worker can help.
    sets_environment_first: bool = False
    private: tuple[PrivateValue, ...] = ()
    script: Script | None = None
    is_one_pass: bool = False  # it runs only the faulty pass, so the user's switches do not matter

    @property
    def last_form(self) -> Form:
        """The form that the model has after the last call."""
        touched = (call.gives or next(iter(call.takes), None) for call in reversed(self.calls))
        return next(filter(None, touched), "program" if self.kind == "exported" else "module")

    def filled(self, expressions: Mapping[str, str]) -> Flow:
        """Return the flow with each marker of a private value replaced by its expression."""
        escaped = {marker: json.encode(text).decode()[1:-1] for marker, text in expressions.items()}
        text = json.encode(replace(self, private=())).decode()
        for _ in range(2):  # the expression for a list may contain the markers of its items
            text = _MARKER.sub(lambda found: escaped[found[0]], text)
        return json.decode(text, type=Flow)


class Extraction(Struct, frozen=True):
    """A model that was taken out of a script, with the flow that the script lowers it by."""

    model: str = ""  # the file that it is saved in
    flow: Flow = Flow()
    faulty: int = 0  # the index of the call that has the fault
    problem: str = ""  # why nothing could be extracted


def candidate_flows(extraction: Extraction, culprit: str | None) -> Iterator[Flow]:
    """Yield the parts of a script's flow that may still show the fault, shortest first.

    Configs are never dropped, because the pass may need them once it is fixed.
    """
    flow = extraction.flow
    yield from _parts(flow, extraction.faulty, culprit)
    if flow.environment:
        yield from _parts(replace(flow, sets_environment_first=True), extraction.faulty, culprit)


def _parts(flow: Flow, faulty_index: int, culprit: str | None) -> Iterator[Flow]:
    if flow.compile:
        for kernels in (False, True) if culprit else (True,):
            for dynamic in dict.fromkeys((False, flow.compile.dynamic)):
                yield replace(flow, compile=replace(flow.compile, dynamic=dynamic, kernels=kernels))
        return
    earlier, faulty = flow.calls[:faulty_index], flow.calls[faulty_index]
    if faulty.pass_name == culprit or any(each.has_pass(culprit) for each in faulty.arguments):
        arguments = tuple(
            replace(each, passes=tuple(p for p in each.passes if p.name == culprit))
            if each.passes and each.has_pass(culprit)
            else each
            for each in faulty.arguments
            if not each.after_passes
        )
        stages = (call for call in earlier if not call.pass_name)
        alone = (*stages, replace(faulty, arguments=arguments))
        if alone != flow.calls:
            yield replace(flow, calls=alone)
    later = range(faulty_index + 1, len(flow.calls))
    if next_phase := next((index for index in later if flow.calls[index].starts), None):
        yield replace(flow, calls=flow.calls[:next_phase])
    yield flow
