"""Writes a script's flow as Python source: its `lower` function, and the definitions it needs."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from passviz.tools.reduce.flow import (
    Argument,
    CompileCall,
    Definition,
    FlowCall,
    Form,
    ModelKind,
    ScriptFlow,
)

INDENT = "    "
LINE_WIDTH = 100
COMPILE_RUN = "_run_for_reduce"  # under this name, jobs find a trial script's `run`

# How to come by one form of the model from another.
_CONVERSIONS: dict[tuple[Form, Form], str] = {
    ("program", "module"): "program.module(check_guards=False)",
    ("program", "graph_module"): "program.graph_module",
    ("module", "program"): "torch.export.export(module, args, kwargs)",
    ("edge", "program"): "edge.exported_program()",
    ("lowered", "program"): "lowered.exported_program()",
}

# How a trial script ends. Without a model's file, it only defines things.
_TRIALS: dict[ModelKind, str] = {
    "exported": """
if sys.argv[1:]:
    with open(sys.argv[1], "rb") as _file:
        _program = torch.export.load(_file)
    {lower}(_program)
""",
    "fx": """
if sys.argv[1:]:
    with open(sys.argv[1], "rb") as _file:
        _module, _args = torch.load(_file, weights_only=False)
    _module(*copy.deepcopy(_args))  # which shows the checks its inputs
    {lower}(_module, _args)
""",
    "compiled": """
{exposed} = {lower}
if sys.argv[1:]:
    from passviz.tools.reduce.live.compiled.models import run_trial

    run_trial({lower}, sys.argv[1])
""",
}
_NO_KERNELS = '"fallback_by_default": True'
_NO_CACHE = '"fx_graph_cache": False'  # a hit would run no pass, and so would hide a fix


def lower_name(flow: ScriptFlow) -> str:
    return unused_name("run" if flow.compile else "lower", (each.name for each in flow.definitions))


def unused_name(name: str, taken: Iterable[str]) -> str:
    names = set(taken)
    while name in names:
        name += "_"
    return name


def lower_function(flow: ScriptFlow) -> str:
    if flow.compile:
        return _compile_function(lower_name(flow), flow.compile)
    lines = list(_statements(flow))
    if flow.kind == "fx":
        head = f"def {lower_name(flow)}(module, args):"
        examples = "kwargs = {}"
    else:
        head = f"def {lower_name(flow)}(program):"
        examples = "args, kwargs = program.example_inputs"
    if "kwargs" in names_in("\n".join(lines)):
        lines.insert(0, examples)
    return "\n".join([head, textwrap.indent("\n".join(lines), INDENT)])


def _compile_function(name: str, call: CompileCall) -> str:
    options = call_text("", [_NO_CACHE, *call.options], LINE_WIDTH - len(f"{2 * INDENT}options = "))
    settings = "fullgraph=True, " + "dynamic=True, " * call.dynamic
    compiling = [
        *call.before,
        f"options = {{{options[1:-1]}}}",
        f"module = torch.compile(module, {settings}options=options)",
    ]
    lines = ["if compiled:", textwrap.indent("\n".join(compiling), INDENT)]
    if call.contexts:
        lines += [f"with {', '.join(call.contexts)}:", f"{INDENT}return module(*args)"]
    else:
        lines.append("return module(*args)")
    return f"def {name}(module, args, compiled):\n" + textwrap.indent("\n".join(lines), INDENT)


def needed(
    definitions: Sequence[Definition], source: str, linked: bool = False
) -> list[Definition]:
    """Those that the source uses, in order. `linked` is for source that imports the script, whose
    own definitions then need only the values that it would have computed as it ran."""
    found = _closure(definitions, names_in(source), False)
    if linked:
        computed = {each.name for each in found if f"script.{each.name} = " in (each.linked or "")}
        found = _closure(definitions, names_in(source) | computed, True)
    return [each for each in definitions if each in found]


def _closure(definitions: Sequence[Definition], names: set[str], linked: bool) -> set[Definition]:
    found: set[Definition] = set()
    while more := {each for each in definitions if each.always or each.name in names} - found:
        found |= more
        texts = (each.linked if linked and each.linked is not None else each.text for each in more)
        names = names.union(*map(names_in, texts))
    return found


def names_in(source: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}


def trial_script(flow: ScriptFlow) -> str:
    """A script that lowers the model in the file that it is given."""
    if (call := flow.compile) and not call.kernels:
        flow = replace(flow, compile=replace(call, options=(*call.options, _NO_KERNELS)))
    lower = lower_function(flow)
    # A model that is not exported may refer to any of them.
    used = needed(flow.definitions, lower) if flow.kind == "exported" else list(flow.definitions)
    texts = {kind: [d.text for d in used if d.kind == kind] for kind in ("setup", "import")}
    # A worker that has imported these already can take the script only if they come first.
    head = ["import copy", "import sys", "import torch"]
    head += ["import executorch.exir"] * any("executorch" in text for text in texts["import"])
    folders = dict.fromkeys(each.folder for each in used if each.folder)
    paths = [f"sys.path.append({folder!r})" for folder in folders]
    users = [each.text for each in used if each.kind == "user-import"]
    code = [each.text for each in used if each.kind == "code"]
    end = _TRIALS[flow.kind].format(lower=lower_name(flow), exposed=COMPILE_RUN)
    return "\n".join([*head, *texts["setup"], *texts["import"], *paths, *users, *code, lower, end])


def call_text(callee: str, arguments: Sequence[str], room: int) -> str:
    """On one line where there is room, else with a line for each argument."""
    flat = f"{callee}({', '.join(arguments)})"
    if len(flat) <= room and "\n" not in flat:
        return flat
    lines = "".join(f"{textwrap.indent(argument, INDENT)},\n" for argument in arguments)
    return f"{callee}(\n{lines})"


def _statements(flow: ScriptFlow) -> Iterator[str]:
    current: list[Form] = ["program" if flow.kind == "exported" else "module"]  # the latest first
    for call in flow.calls:
        for form in call.takes:
            yield from _converted(current, form)
        yield from call.before
        yield _call_statement(call)
        yield from call.after
        changed = call.gives or next(iter(call.takes), None)
        if changed in ("module", "edge", "lowered"):
            current = [changed]
        elif changed:  # an edge manager holds its program, which holds its graph module
            current = [changed, *(form for form in current if form in ("program", "edge"))]
    yield f"return {flow.last_form}"


def _converted(current: list[Form], wanted: Form) -> Iterator[str]:
    if wanted in current:
        return
    if wanted != "program":
        yield from _converted(current, "program")
    if found := next((form for form in current if (form, wanted) in _CONVERSIONS), None):
        yield f"{wanted} = {_CONVERSIONS[found, wanted]}"
        current.append(wanted)


def _call_statement(call: FlowCall) -> str:
    target = f"{call.gives} = " if call.gives else ""
    room = LINE_WIDTH - len(INDENT + target + call.attribute)
    return target + call_text(call.callee, [*map(_argument, call.arguments)], room) + call.attribute


def _argument(argument: Argument) -> str:
    listed = f"[{', '.join(item.text for item in argument.items or ())}]"
    text = argument.text if argument.items is None else listed
    return f"{argument.keyword}={text}" if argument.keyword else text
