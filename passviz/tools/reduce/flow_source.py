"""Writes a flow as Python statements, and as the script that each trial runs."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from passviz.tools.reduce.flow import (
    Argument,
    CompileCall,
    Definition,
    Flow,
    FlowCall,
    Form,
    ModelKind,
)

INDENT = "    "
LINE_WIDTH = 100
TRIAL_FUNCTION = "_run_trial"  # the function in a trial script that runs the flow

_CONVERSIONS: dict[tuple[Form, Form], str] = {
    ("program", "module"): "program.module(check_guards=False)",
    ("program", "graph_module"): "program.graph_module",
    ("module", "program"): "torch.export.export(module, args, kwargs)",
    ("edge", "program"): "edge.exported_program()",
    ("lowered", "program"): "lowered.exported_program()",
}

# A trial script ends with these lines, which run only if it is given a model's file.
RUN_MODEL: dict[ModelKind, str] = {
    "exported": f"""with open(sys.argv[1], "rb") as _file:
    _program = torch.export.load(_file)
{TRIAL_FUNCTION}(_program, *(_program.example_inputs or ((), {{}})))""",
    # The first call shows the checks which inputs to use.
    "fx": f"""with open(sys.argv[1], "rb") as _file:
    _module, _args = torch.load(_file, weights_only=False)
_module(*copy.deepcopy(_args))
{TRIAL_FUNCTION}(_module, _args, {{}})""",
    "compiled": f"""from passviz.tools.reduce.live.compiled.models import run_trial
run_trial({TRIAL_FUNCTION}, sys.argv[1])""",
}
_NO_KERNELS = '"fallback_by_default": True'
_NO_CACHE = '"fx_graph_cache": False'  # a cache hit would run no pass, and so would hide a fix


def trial_script(flow: Flow) -> str:
    """Return a script that runs the flow on the model whose file it gets as its argument."""
    flow = flow.filled({v.marker: v.real if v.is_needed else v.stand_in for v in flow.private})
    function = _trial_function(flow)
    # A model that is not exported may itself refer to any definition.
    used = needed(flow.definitions, function) if flow.kind == "exported" else flow.definitions

    def texts(kind: str) -> list[str]:
        return [each.text for each in used if each.kind == kind]

    # A warm worker can take over a script only if the script starts with the same imports.
    warm = ["import torch"]
    warm += ["import executorch.exir"] * any("executorch" in text for text in texts("import"))
    settings = [f"os.environ[{name!r}] = {value!r}" for name, value in flow.environment.items()]
    head = ["import copy", "import os", "import sys"]
    head += [*settings, *warm] if flow.sets_environment_first else [*warm, *settings]
    folders = dict.fromkeys(each.folder for each in used if each.folder)
    paths = [f"sys.path.append({folder!r})" for folder in folders]
    run = block("if sys.argv[1:]:", [RUN_MODEL[flow.kind]])
    lines = [*head, *texts("import"), *paths, *texts("user-import"), *texts("code"), function, run]
    return "\n".join(lines) + "\n"


def statements(flow: Flow) -> Iterator[str]:
    """Yield the flow's calls. They start from `program` or `module`, with `args` and `kwargs`."""
    forms: list[Form] = ["program" if flow.kind == "exported" else "module"]  # the latest first
    for call in flow.calls:
        for form in call.takes:
            yield from _conversion(forms, form)
        yield from call.before
        yield _call_statement(call)
        yield from call.after
        changed = call.gives or next(iter(call.takes), None)
        if changed in ("module", "edge", "lowered"):
            forms = [changed]
        elif changed:  # an edge manager holds its program, which holds its graph module
            forms = [changed, *(form for form in forms if form in ("program", "edge"))]


def compile_statements(call: CompileCall) -> list[str]:
    """Return the statements that make `compiled` from `module`."""
    options = call_text("", [_NO_CACHE, *call.options], LINE_WIDTH - len(f"{INDENT}options = "))
    settings = "fullgraph=True, " + "dynamic=True, " * call.dynamic
    return [
        *call.before,
        f"options = {{{options[1:-1]}}}",
        f"compiled = torch.compile(module, {settings}options=options)",
    ]


def in_contexts(contexts: Sequence[str], lines: Sequence[str]) -> list[str]:
    return [block(f"with {', '.join(contexts)}:", lines)] if contexts else list(lines)


def needed(
    definitions: Sequence[Definition],
    source: str,
    is_copied: Callable[[Definition], bool] = lambda each: True,
) -> list[Definition]:
    """Return the definitions that source uses, directly or through those that are copied."""
    names, found = names_in(source), set[Definition]()
    while more := {each for each in definitions if each.always or each.name in names} - found:
        found |= more
        names = names.union(*(names_in(each.text) for each in more if is_copied(each)))
    return [each for each in definitions if each in found]


def names_in(source: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}


def unused_name(name: str, taken: Iterable[str]) -> str:
    names = set(taken)
    while name in names:
        name += "_"
    return name


def quoted(text: str) -> str:
    """Return a string literal, in double quotes where possible, as formatters write it."""
    literal = repr(text)
    return literal if '"' in text or "'" in text else f'"{literal[1:-1]}"'


def block(head: str, lines: Sequence[str]) -> str:
    return "\n".join([head, textwrap.indent("\n".join(lines), INDENT)])


def call_text(callee: str, arguments: Sequence[str], room: int) -> str:
    """Write a call on one line if it fits in `room`, or else with one argument on each line."""
    flat = f"{callee}({', '.join(arguments)})"
    if len(flat) <= room and "\n" not in flat:
        return flat
    lines = "".join(f"{textwrap.indent(argument, INDENT)},\n" for argument in arguments)
    return f"{callee}(\n{lines})"


def _trial_function(flow: Flow) -> str:
    if call := flow.compile:
        call = call if call.kernels else replace(call, options=(*call.options, _NO_KERNELS))
        compiling = block("if compiles:", [*compile_statements(call), "module = compiled"])
        running = in_contexts(call.contexts, ["return module(*args)"])
        return block(f"def {TRIAL_FUNCTION}(module, args, compiles):", [compiling, *running])
    model = "program" if flow.kind == "exported" else "module"
    return block(f"def {TRIAL_FUNCTION}({model}, args, kwargs):", list(statements(flow)))


def _conversion(forms: list[Form], wanted: Form) -> Iterator[str]:
    """Yield the statements that get the model in the wanted form, and add that to `forms`."""
    if wanted in forms:
        return
    if wanted != "program":
        yield from _conversion(forms, "program")
    if found := next((form for form in forms if (form, wanted) in _CONVERSIONS), None):
        yield f"{wanted} = {_CONVERSIONS[found, wanted]}"
        forms.append(wanted)


def _call_statement(call: FlowCall) -> str:
    target = f"{call.gives} = " if call.gives else ""
    room = LINE_WIDTH - len(2 * INDENT + target + call.attribute)
    return target + call_text(call.callee, [*map(_argument, call.arguments)], room) + call.attribute


def _argument(argument: Argument) -> str:
    listed = f"[{', '.join(each.text for each in argument.passes or ())}]"
    text = argument.text if argument.passes is None else listed
    return f"{argument.keyword}={text}" if argument.keyword else text
