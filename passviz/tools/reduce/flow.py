"""The calls by which a script lowers one method, as source that can lower any model alike."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from msgspec.structs import replace

from passviz.trace.node import Data
from passviz.trace.tool_result import ToolResult

# What holds the model between two calls. Each is also the name of the variable that holds it.
# A `module` has its weights as attributes, and a program's `graph_module` has them as inputs.
Form = Literal["program", "module", "graph_module", "edge", "lowered"]
# What a model's file holds: an exported program, a plain fx module, or one for `torch.compile`.
ModelKind = Literal["exported", "fx", "compiled"]


class Definition(Data, frozen=True):
    """The source that gives one name its meaning."""

    name: str
    text: str
    # A `user-import` needs `folder` on the path. `setup` goes ahead of the imports.
    kind: Literal["code", "import", "user-import", "setup"] = "code"
    folder: str = ""
    always: bool = False  # it is there for its effect, such as registering an operator
    linked: str | None = None  # the same, taken from the user's script, which `script` names


class Item(Data, frozen=True):
    """One pass of a list."""

    name: str
    text: str


class Argument(Data, frozen=True):
    """An argument of a call: a list of passes has `items`, and any other has `text`."""

    keyword: str = ""
    text: str = ""
    items: tuple[Item, ...] | None = None
    after_passes: bool = False  # it comes into play only once the call's own passes have run

    def lists(self, name: str | None) -> bool:
        return any(item.name == name for item in self.items or ())


class FlowCall(Data, frozen=True):
    """One call that the model goes through."""

    callee: str
    arguments: tuple[Argument, ...] = ()
    takes: tuple[Form, ...] = ()
    gives: Form | None = None  # None where it edits the model in place
    attribute: str = ""  # of the result, which holds the model: ".graph_module"
    before: tuple[str, ...] = ()  # statements that build its arguments
    after: tuple[str, ...] = ()
    pass_name: str = ""  # where the callee is a pass
    starts: bool = False  # it begins a phase that takes a model of its own, such as the lowering


class CompileCall(Data, frozen=True):
    """How a script has a frame compiled."""

    options: tuple[str, ...] = ()  # the entries of a dict of Inductor's settings
    contexts: tuple[str, ...] = ()  # what it runs under, such as `torch.no_grad()`
    before: tuple[str, ...] = ()  # statements that build its options
    dynamic: bool = False
    autocasts: bool = False
    kernels: bool = True  # else trials build no C++, which takes seconds and follows the passes


class ScriptFlow(ToolResult, frozen=True):
    """A method, saved as it entered its lowering, and the calls that it then went through."""

    tool = "reduce"

    model: str = ""  # the file
    kind: ModelKind = "exported"
    calls: tuple[FlowCall, ...] = ()
    faulty: int = 0  # the index of the call that has the fault
    compile: CompileCall | None = None  # in place of the calls
    definitions: tuple[Definition, ...] = ()
    script: str = ""  # the file that ran as `__main__`
    is_importable: bool = False  # importing it runs nothing
    problem: str = ""  # why there is no flow

    @property
    def last_form(self) -> Form:
        """What the flow ends with."""
        touched = (call.gives or next(iter(call.takes), None) for call in reversed(self.calls))
        return next(filter(None, touched), "program" if self.kind == "exported" else "module")


def variants(flow: ScriptFlow, culprit: str | None) -> Iterator[ScriptFlow]:
    """The flows that may have the fault, the shortest first. Configs stay, since a pass that has
    been fixed may need them."""
    if flow.compile:
        for kernels in (False, True) if culprit else (True,):
            for dynamic in dict.fromkeys((False, flow.compile.dynamic)):
                yield replace(flow, compile=replace(flow.compile, dynamic=dynamic, kernels=kernels))
        return
    earlier, faulty = flow.calls[: flow.faulty], flow.calls[flow.faulty]
    if faulty.pass_name == culprit or any(each.lists(culprit) for each in faulty.arguments):
        arguments = tuple(
            replace(each, items=tuple(item for item in each.items if item.name == culprit))
            if each.items and each.lists(culprit)
            else each
            for each in faulty.arguments
            if not each.after_passes
        )
        needed = tuple(call for call in earlier if not call.pass_name)
        alone = (*needed, replace(faulty, arguments=arguments))
        if alone != flow.calls:
            yield replace(flow, calls=alone, faulty=len(needed))
    phases = [index for index, call in enumerate(flow.calls) if call.starts and index > flow.faulty]
    if phases:
        yield replace(flow, calls=flow.calls[: phases[0]])
    yield flow
