"""Writes one call of a script's run as a `FlowCall`, with a variable in the model's place."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace
from torch import fx
from torch.export import ExportedProgram
from torch.fx.passes.shape_prop import ShapeProp

from passviz.capture.observer import LiveStep
from passviz.capture.pass_objects import handle_of, name_of, unwrapped_pass
from passviz.tools.reduce.flow import Argument, FlowCall, Form, ListedPass
from passviz.tools.reduce.live.extraction import executorch_calls
from passviz.tools.reduce.live.extraction.saved_models import Origins
from passviz.tools.reduce.live.extraction.user_calls import UserCall, UserCalls
from passviz.tools.reduce.live.source.expressions import Expressions
from passviz.tools.reduce.live.source.private_values import PrivateValues


class CallWriter:
    """Writes the calls for one method, which the generated source calls `forward`."""

    def __init__(
        self,
        calls: UserCalls,
        origins: Origins | None,
        method: str,
        private: PrivateValues | None = None,
    ) -> None:
        self._calls, self._origins, self._method = calls, origins, method
        self.expressions = Expressions(calls.construction_of, self._special, private)
        self._names = self.expressions.names
        self._takes: list[Form] = []
        self._module_form: Form = "module"  # the form of the latest module that a pass was given

    def stage_call(
        self, stage: executorch_calls.Stage, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any, FlowCall]:
        """Write a call of one of ExecuTorch's entry points. Return its model too."""
        self._begin(stage.takes)
        first, *names = stage.parameters.split()
        named = dict(zip([first, *names], args, strict=False)) | kwargs
        given = self._for_method(named.pop(first))
        pairs = [*(("", each) for each in args[1 + len(names) :]), *named.items()]
        arguments = [
            self._argument(keyword, own)
            for keyword, value in pairs
            if keyword not in executorch_calls.LEFT_OUT
            if (own := self._for_method(value)) is not None or not keyword
        ]
        if stage.public_module:
            callee = self._names.imported(stage.public_module, stage.name)
            arguments.insert(0, Argument(text=stage.takes))
        else:
            callee = f"{stage.takes}.{stage.name}"
        call = replace(self._call(callee, arguments), gives=stage.gives, after=stage.after)
        return given, replace(call, starts=stage.starts)

    def model_given(self, call: UserCall, subject: Any) -> Any:
        """Return the model that a call takes, if the call can be repeated, or else None.

        It can if it calls the pass itself or a library. Any other function of the user's may do
        something that must not happen twice, such as saving a file.
        """
        if call.is_users and not call.runs(subject):
            return None
        built = self._calls.construction_of(call.receiver)
        calls = [call, built.call] if built else [call]
        given = (each for c in calls for each in (*c.args, *c.kwargs.values()))
        return next((each for each in given if self._form_of(each)), None)

    def direct_call(self, made: UserCall, step: LiveStep) -> FlowCall:
        self._begin()
        pairs = [*(("", each) for each in made.args), *made.kwargs.items()]
        arguments = [self._argument(keyword, value) for keyword, value in pairs]
        call = self._call(self.expressions.callee(made), arguments)
        return replace(call, pass_name=step.name if made.runs(step.subject) else "")

    def pass_call(self, step: LiveStep, module: Any) -> FlowCall:
        self._begin()
        given = [self._argument("", module)]
        return replace(self._call(self.expressions.of(step.subject), given), pass_name=step.name)

    def finished(self, call: FlowCall, made: UserCall | None) -> FlowCall:
        """Complete a call with what it turned out to return."""
        if made is None:
            return call
        result, attribute = made.result, ""
        if not self._form_of(result) and handle_of(result):
            names = (n for n in ("graph_module", "exported_program") if hasattr(result, n))
            name = next(names, None)
            result, attribute = (getattr(result, name), f".{name}") if name else (result[0], "[0]")
        form = None if isinstance(result, fx.Graph) else self._form_of(result)
        if form in ("module", "graph_module"):
            form = next((each for each in call.takes if each in ("module", "graph_module")), form)
        return replace(call, gives=form, attribute=attribute if form else "")

    def with_shapes(self, calls: tuple[FlowCall, ...], module: Any) -> tuple[FlowCall, ...]:
        """Start with ShapeProp if the script ran it, since saving an fx module drops shapes."""
        if not any("tensor_meta" in node.meta for node in module.graph.nodes):
            return calls
        before = (f"{self.expressions.of(ShapeProp)}(module).propagate(*args)", *calls[0].before)
        return (replace(calls[0], before=before), *calls[1:])

    def _begin(self, *takes: Form) -> None:
        self._takes = list(takes)
        self.expressions.take_statements()

    def _call(self, callee: str, arguments: list[Argument]) -> FlowCall:
        takes = tuple(dict.fromkeys(self._takes))
        return FlowCall(callee, tuple(arguments), takes, before=self.expressions.take_statements())

    def _argument(self, keyword: str, value: Any) -> Argument:
        later = keyword in executorch_calls.AFTER_PASSES
        if type(value) in (list, tuple) and value and all(map(callable, value)):
            items = (
                ListedPass(name_of(unwrapped_pass(each)), self.expressions.of(each))
                for each in value
            )
            return Argument(keyword, passes=tuple(items), after_passes=later)
        return Argument(keyword, self.expressions.of(value), after_passes=later)

    def _for_method(self, value: Any) -> Any:
        """Return this method's part of an argument, which may be a dict by method name."""
        return value.get(self._method) if type(value) is dict else value

    def _special(self, value: Any) -> str | None:
        if form := self._form_of(value):
            self._takes.append(form)
            if form in ("module", "graph_module"):
                self._module_form = form
            return f"{form}.graph" if isinstance(value, fx.Graph) else form
        if type(value) is dict and self._method != "forward" and self._method in value:
            return f'{{"forward": {self.expressions.of(value[self._method])}}}'
        return executorch_calls.edge_operator(value, self._names)

    def _form_of(self, value: Any) -> Form | None:
        if isinstance(value, ExportedProgram):
            return "program"
        if isinstance(value, fx.Graph):
            value = value.owning_module
        if isinstance(value, fx.GraphModule):
            origin = self._origins.of(value) if self._origins else None
            return origin[1] if origin else self._module_form
        return executorch_calls.MANAGERS.get(type(value).__name__)
