"""Writes a model as the source of a module class, with the statements that build it."""

from __future__ import annotations

import inspect
import keyword
import operator
import re
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import fx, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.graph import magic_methods

from passviz.backends.dynamic import dynamic_dims
from passviz.ownership import is_upstream
from passviz.tools.reduce.flow_source import (
    INDENT,
    LINE_WIDTH,
    block,
    call_text,
    quoted,
    unused_name,
)
from passviz.tools.reduce.jobs import ModelCode
from passviz.tools.reduce.live.source.expressions import Expressions
from passviz.tools.reduce.live.source.literals import (
    NotExpressible,
)

_MUTATIONS = (OutputKind.BUFFER_MUTATION, OutputKind.USER_INPUT_MUTATION)
_ROOM = LINE_WIDTH - 2 * len(INDENT)
_PUBLIC = {
    torch.ops.higher_order.cond: "torch.cond",
    torch._C._set_grad_enabled: "torch.set_grad_enabled",
}
_TRACER = '''class {name}(torch.fx.Tracer):
    """Keeps each module and buffer as one node."""

    proxy_buffer_attributes = True

    def is_leaf_module(self, module, name):
        return True
'''


class ModelSource:
    """Writes one model. `tensor` returns the expression for a weight or an input."""

    def __init__(self, name: str, tensor: Callable[[torch.Tensor], str]) -> None:
        self._name, self._tensor = name, tensor
        self._expressions = Expressions(special=self._special)
        self._expressions.names.modules("base64", "zlib")
        self._nodes: dict[fx.Node, str] = {}  # the expressions that are not the node's name
        self._fields: dict[int, str] = {}  # by the id of a weight or a submodule
        self._init: list[str] = []
        self._keeps_grad = False  # whether inputs keep their `requires_grad`
        self._definition = ""
        self._lines: list[str] = []

    def of_program(self, program: ExportedProgram, inputs: Sequence[Any]) -> ModelCode:
        stored, signature = {**program.constants, **program.state_dict}, program.graph_signature
        placeholders = program.graph.find_nodes(op="placeholder")
        parameters, holders = [], {}
        for node, spec in zip(placeholders, signature.input_specs, strict=True):
            holders[spec.target or node.name] = node
            if spec.kind is InputKind.USER_INPUT:
                parameters.append(node)
            else:
                self._nodes[node] = self._field(spec.target, stored[spec.target])
        results = list(
            zip(program.graph.output_node().args[0], signature.output_specs, strict=True)
        )
        ending = [
            f"{self._expression(holders[spec.target])}.copy_({self._expression(value)})"
            for value, spec in results
            if spec.kind in _MUTATIONS
        ]
        outputs = [
            self._expression(v) for v, spec in results if spec.kind is OutputKind.USER_OUTPUT
        ]
        body = [*self._body(program.graph_module), *ending, f"return {', '.join(outputs)}"]
        self._finish(parameters, body, inputs)
        words = [f"{self._name}()", "args"]
        dims = [dynamic_dims(node.meta.get("val"), program) for node in parameters]
        if any(dims):
            self._lines.append(f"sizes = {_tuple([_dims_text(each) for each in dims])}")
            words.append("dynamic_shapes=sizes")
        self._lines.append(f"program = torch.export.export({', '.join(words)})")
        return self._code()

    def of_module(self, module: fx.GraphModule, inputs: Sequence[Any]) -> ModelCode:
        self._of_graph(module, inputs)
        parts = [each for each in module.modules() if not isinstance(each, fx.GraphModule)]
        reads_buffers = any("register_buffer" in line for line in self._init)
        if reads_buffers or any(not is_upstream(type(each)) for each in parts):
            tracer = f"{self._name}Tracer"
            self._definition += "\n\n\n" + _TRACER.format(name=tracer).rstrip()
            self._lines.append(f"model = {self._name}()")
            self._lines.append(f"module = torch.fx.GraphModule(model, {tracer}().trace(model))")
        else:
            self._lines.append(f"module = torch.fx.symbolic_trace({self._name}())")
        return self._code()

    def of_compiled(self, module: fx.GraphModule, inputs: Sequence[Any]) -> ModelCode:
        """Write a model that is not traced, because Dynamo will do that."""
        self._keeps_grad = True
        self._of_graph(module, inputs)
        self._lines.append(f"module = {self._name}()")
        return self._code()

    def _code(self) -> ModelCode:
        return ModelCode(self._definition, tuple(self._lines), self._expressions.names.definitions)

    def _of_graph(self, module: fx.GraphModule, inputs: Sequence[Any]) -> None:
        body = list(self._body(module))
        body.append(f"return {self._expression(module.graph.output_node().args[0])}")
        self._finish(module.graph.find_nodes(op="placeholder"), body, inputs)

    def _finish(
        self, parameters: Sequence[fx.Node], body: list[str], inputs: Sequence[Any]
    ) -> None:
        last_target, _, last_call = "".join(body[-2:-1]).partition(" = ")
        if body[-1] == f"return {last_target}":
            body[-2:] = [f"return {last_call}"]
        head = ", ".join(["self", *(node.name for node in parameters)])
        methods = [block(f"def forward({head}):", body)]
        if self._init:
            methods.insert(0, block("def __init__(self):", ["super().__init__()", *self._init]))
        self._definition = block(f"class {self._name}(torch.nn.Module):", ["\n\n".join(methods)])
        self._lines.append(f"args = {_tuple([self._expression(each) for each in inputs])}")
        if any("torch.rand" in line for line in (*self._init, *self._lines)):
            self._lines.insert(0, "torch.manual_seed(0)")

    def _body(self, module: fx.GraphModule) -> list[str]:
        blocks: list[list[str]] = [[]]  # the lines of each open `with` block
        for node in module.graph.nodes:
            # Dynamo emits these calls, but can trace only the `with` statement.
            if node.target is torch.amp._enter_autocast:
                blocks.append(
                    [f"with torch.autocast({self._expressions.arguments(node.args, {})}):"]
                )
            elif node.target is torch.amp._exit_autocast:
                head, *lines = blocks.pop()
                blocks[-1] += [block(head, lines)] if lines else []
            elif node.op == "get_attr":
                held = attrgetter(node.target)(module)
                if isinstance(held, fx.GraphModule):
                    blocks[-1].append(self._function(node.name, held))
                else:
                    self._nodes[node] = self._field(node.target, held)
            elif node.op.startswith("call_") and (node.users or node.target != "size"):
                target = f"{node.name} = " if node.users else ""
                blocks[-1].append(target + self._call(module, node, _ROOM - len(target)))
        return blocks[0]

    def _function(self, name: str, body: fx.GraphModule) -> str:
        parameters = ", ".join(node.name for node in body.graph.find_nodes(op="placeholder"))
        returned = body.graph.output_node().args[0]
        returned = tuple(returned) if isinstance(returned, list) else returned
        lines = [*self._body(body), f"return {self._expression(returned)}"]
        return block(f"def {name}({parameters}):", lines) + "\n"

    def _call(self, module: fx.GraphModule, node: fx.Node, room: int) -> str:
        target, args = node.target, [self._expression(each) for each in node.args]
        named = [f"{key}={self._expression(value)}" for key, value in node.kwargs.items()]
        if node.op == "call_method":
            return call_text(f"{args[0]}.{target}", [*args[1:], *named], room)
        if node.op == "call_module":
            callee = self._field(target, module.get_submodule(target))
        elif getattr(operator, name := getattr(target, "__name__", ""), None) is target and (
            name in magic_methods
        ):
            operands = (f"({each})" if each.startswith("-") else each for each in args)
            return magic_methods[name].format(*operands)
        elif target is getattr and len(args) == 2:
            return f"{args[0]}.{node.args[1]}"
        else:
            callee = _PUBLIC.get(target) or self._expression(target)
        return call_text(callee, [*args, *named], room)

    def _field(self, path: str, held: Any) -> str:
        if id(held) not in self._fields:
            name = re.sub(r"\W|^(?=\d)", "_", path)
            name = self._fields[id(held)] = unused_name(
                name, [*self._fields.values(), *dir(nn.Module), *keyword.kwlist]
            )
            self._init += self._init_lines(name, held)
        return f"self.{self._fields[id(held)]}"

    def _init_lines(self, name: str, held: Any) -> list[str]:
        if isinstance(held, nn.Parameter):
            frozen = [] if held.requires_grad else ["requires_grad=False"]
            made = call_text("torch.nn.Parameter", [self._tensor(held), *frozen], _ROOM - len(name))
            return [f"self.{name} = {made}"]
        if isinstance(held, torch.Tensor):
            return [call_text("self.register_buffer", [quoted(name), self._tensor(held)], _ROOM)]
        if not isinstance(held, nn.Module):
            raise NotExpressible(f"{name}, a {type(held).__name__}")
        settings = self._expressions.arguments((), module_settings(held))
        made = f"{self._expression(type(held))}({settings})"
        lines = [f"self.{name} = {made}{'' if held.training else '.eval()'}"]
        tensors = held.state_dict().items()
        return lines + [f"self.{name}.{key}.data = {self._tensor(each)}" for key, each in tensors]

    def _expression(self, value: Any) -> str:
        return self._expressions.of(value)

    def _special(self, value: Any) -> str | None:
        if isinstance(value, fx.Node):
            return self._nodes.get(value, value.name)
        if isinstance(value, torch.Tensor):
            return self._tensor(value) + ".requires_grad_()" * (
                self._keeps_grad and value.requires_grad
            )
        # What the user's script defines is already among the flow's definitions.
        is_defined = inspect.isclass(value) or inspect.isfunction(value)
        return value.__name__ if is_defined and value.__module__ == "__main__" else None


def module_settings(module: nn.Module) -> dict[str, Any]:
    """Return a module's constructor arguments, which torch's modules keep as attributes."""
    settings = {}
    for name, parameter in inspect.signature(type(module)).parameters.items():
        if not hasattr(module, name):
            if (
                parameter.default is parameter.empty
                and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
            ):
                raise NotExpressible(f"a {type(module).__name__}, which does not keep its {name}")
            continue
        value = getattr(module, name)
        if isinstance(parameter.default, bool) and not isinstance(value, bool):  # such as `bias`
            value = value is not None
        same = {parameter.default, *((parameter.default,) * count for count in (1, 2, 3))}
        if isinstance(value, list | torch.Tensor) or value not in same:
            settings[name] = value
    return settings


def _dims_text(dims: dict[int, Any]) -> str:
    sizes = (f"{at}: torch.export.Dim.AUTO(min={d.min}, max={d.max})" for at, d in dims.items())
    return f"{{{', '.join(sizes)}}}" if dims else "None"


def _tuple(items: list[str]) -> str:
    text = call_text("", items, _ROOM - 8)
    return f"{text[:-1]},)" if len(items) == 1 and "\n" not in text else text
