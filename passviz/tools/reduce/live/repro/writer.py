"""Writes a script or a test that lowers a model without passviz, and fails by the fault."""

from __future__ import annotations

import os
import platform
import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from msgspec.structs import replace
from torch.export import ExportedProgram

from passviz.backends.backend import is_quantized
from passviz.capture.hooks.stand_ins import stand_in_for
from passviz.protocol.request import Numerics, Request
from passviz.tools.reduce.flow import CompileCall, ScriptFlow
from passviz.tools.reduce.flow_source import (
    INDENT,
    lower_function,
    lower_name,
    needed,
    unused_name,
)
from passviz.tools.reduce.jobs import TEST_MARK, WriteScript
from passviz.tools.reduce.live.repro import stock_checks, stock_compile, stock_hooks
from passviz.tools.reduce.live.repro.excerpts import Excerpts
from passviz.tools.reduce.live.source.literals import drawn_tensor, exact_tensor, string
from passviz.tools.reduce.live.source.model import ModelSource
from passviz.versions import installed_versions

if TYPE_CHECKING:
    from passviz.tools.reduce.live.repro.built_in_lines import BuiltInFlowLines

# The relative error to allow in float32: across one pass, on the runtime, and with int8 kernels.
_IN_A_PASS, _ON_THE_RUNTIME, _QUANTIZED = 1e-4, 1e-3, 0.1
_AUTOCAST = 0.1  # its float32 results have the error of 16 bits
_AROUND_A_PASS: dict[str, tuple[Any, ...]] = {  # each, and the script's own names that it takes
    "numerics": (stock_checks.check_values, "examples", "check"),
    "stale-meta": (stock_checks.check_meta, "examples"),
    "invalid-graph": (stock_checks.check_graph, "examples"),
    "postcondition": (stock_checks.check_ensures,),
    "unreported-change": (stock_checks.check_claim,),
    "loop": (stock_checks.check_loop,),
    "rounds": (stock_checks.check_rounds, "[]"),
}
_AS_A_MODULE = {
    "module": "lowered",
    "program": "lowered.module()",
    "edge": "lowered.exported_program().module()",
}
_ASSERTING = """try:
{body}
except Exception as error:
    raise AssertionError(f"The lowering fails: {{error.__cause__ or error}}") from error"""
_APART = """def {name}():
    # The fault ends the process.
    done = subprocess.run([sys.executable, __file__], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr"""


class ReproWriter:
    """Writes one draft. `model` is an exported program, or a plain fx module."""

    def __init__(
        self, request: Request, script: WriteScript, model: Any, inputs: Sequence[Any]
    ) -> None:
        self._excerpts, self._script, self._flow = Excerpts(), script, script.flow
        self._model, self._inputs = model, inputs
        self._compile = script.flow.compile if script.flow else None
        self._numerics = request.numerics or Numerics()
        self._is_exported = isinstance(model, ExportedProgram)
        self._quantized = request.recipe.quantize or (self._is_exported and is_quantized(model))
        self._definitions = list(self._flow.definitions if self._flow else ())
        self._blocks: list[str] = []  # the model's class, and the flow's function
        self._built_in: BuiltInFlowLines | None = None
        if self._flow is None:
            # It imports ExecuTorch, which a script of plain fx passes need not have.
            from passviz.tools.reduce.live.repro import built_in_lines

            self._built_in = built_in_lines.BuiltInFlowLines(
                request.recipe, self._excerpts, self._path
            )

    def text(self) -> str:
        self._excerpts.imports("torch")
        ending = self._ending([*self._model_lines(), *self._check_lines()], self._lowering_lines())
        users = self._users_definitions("\n".join([*self._blocks, ending]))
        head = self._excerpts.text()
        # The user's names have to stay, since passes are known by theirs.
        for name in self._excerpts.defined() & {each.name for each in self._definitions}:
            head, ending = (re.sub(rf"(?<![\w.\"]){name}\b", f"{name}_", t) for t in (head, ending))
        parts = [f"{self._header()}\n\n{head}", *users, *self._blocks, ending]
        return "\n\n\n".join(parts) + "\n"

    def _ending(self, first: list[str], lowering: str) -> str:
        script, check = self._script, self._script.check
        if script.test and not check.apart:
            if (
                check.kind not in ("results", "runtime", "compiled", "sizes")
                or "in run_on_runtime" in check.signs
            ):
                lowering = _ASSERTING.format(body=textwrap.indent(lowering, INDENT))
            return _function(script.test, [*first, lowering])
        self._excerpts.imports("faulthandler")
        name = unused_name("main", (each.name for each in self._definitions))
        lines = ["faulthandler.enable()", *first, lowering, 'print("The fault is not there.")']
        parts = [_function(name, lines), f'if __name__ == "__main__":\n{INDENT}{name}()']
        if script.test:
            self._excerpts.imports("subprocess")
            self._excerpts.imports("sys")
            parts.insert(1, _APART.format(name=script.test))
        return "\n\n\n".join(parts)

    def _model_lines(self) -> Iterator[str]:
        if self._script.model:
            self._excerpts.imports("pathlib", "Path")
            file = f"Path(__file__).with_name({string(self._script.model)})"
            yield f"program = torch.export.load({file})"
            return
        name = unused_name("Model", (each.name for each in self._definitions))
        source = ModelSource(name, exact_tensor if self._script.exact else drawn_tensor)
        of_plain = source.of_compiled if self._compile else source.of_module
        (source.of_program if self._is_exported else of_plain)(self._model, self._inputs)
        self._blocks.append(source.definition)
        known = {each.name for each in self._definitions}
        self._definitions += [d for d in source.speller.names.definitions if d.name not in known]
        yield from source.lines

    def _check_lines(self) -> Iterator[str]:
        kind, numerics = self._script.check.kind, self._numerics
        if kind in ("results", "runtime") or "examples" in _AROUND_A_PASS.get(kind, ()):
            self._excerpts.imports("copy")
            examples = "program.example_inputs" if self._is_exported else "(args, {})"
            yield f"examples = copy.deepcopy({examples})"
        if kind in ("results", "runtime", "numerics", "compiled"):
            on_runtime = _QUANTIZED if self._quantized else _ON_THE_RUNTIME
            by = on_runtime if kind == "runtime" else _IN_A_PASS
            by = _AUTOCAST if self._compile and self._compile.autocasts else by
            bounds = f"rtol={numerics.rtol}, atol={numerics.atol}, by={by}"
            yield f"check = {self._partial(stock_checks.compare, bounds)}"

    def _lowering_lines(self) -> str:
        kind, flow, built_in = self._script.check.kind, self._flow, self._built_in
        if flow and flow.compile:
            return self._compile_line(flow, flow.compile)
        lines = list(built_in.quantizing(self._quantized)) if built_in else []
        if kind in ("results", "runtime"):
            eager = "program.module()" if self._is_exported else "module"
            lines.append(f"eager = copy.deepcopy({eager})")
        if kind == "sizes":
            lines.append(f"sizes = {self._excerpts.copy(stock_checks.dynamic_sizes)}(program)")
        if built_in:
            lines += built_in.lowering()
        elif flow:
            self._blocks.append(lower_function(flow))
            given = "program" if self._is_exported else "module, args"
            lines.append(f"lowered = {lower_name(flow)}({given})")
        if kind == "runtime":
            run = self._excerpts.copy(stock_checks.run_on_runtime)
            lines.append(f"{run}(lowered.buffer, eager, examples, check)")
        elif kind == "sizes":
            left = "dynamic_sizes(lowered.exported_program())"
            lines.append(f'assert {left} == sizes, "A dynamic size is frozen."')
        elif kind == "results" and flow:
            run = self._excerpts.copy(stock_checks.run_in_eager)
            lines.append(f"{run}({_AS_A_MODULE[flow.last_form]}, eager, examples, check)")
        else:
            lines[-1:] = [line.removeprefix("lowered = ") for line in lines[-1:]]
        text, hooks = "\n".join(lines) or "pass", list(self._hooks())
        if len(hooks) > 1:
            hooks = [f"(\n{''.join(f'{INDENT}{each},{chr(10)}' for each in hooks)})"]
        return f"with {hooks[0]}:\n{textwrap.indent(text, INDENT)}" if hooks else text

    def _compile_line(self, flow: ScriptFlow, call: CompileCall) -> str:
        compares, run = self._script.check.kind == "compiled", lower_name(flow)
        if compares and _draws(self._model, self._inputs):
            # Otherwise Inductor draws other numbers than eager does.
            call = replace(call, options=(*call.options, '"fallback_random": True'))
        self._blocks.append(lower_function(replace(flow, compile=call)))
        if compares:
            return (
                f"{self._excerpts.copy(stock_compile.check_compiled)}({run}, module, args, check)"
            )
        if any(each.requires_grad for each in (*self._inputs, *self._model.parameters())):
            return (
                f"{self._excerpts.copy(stock_compile.effects)}({run}, module, args, compiled=True)"
            )
        return f"{run}(module, args, compiled=True)"

    def _hooks(self) -> Iterator[str]:
        """The later wrap the earlier, so a placed pass runs even beside one that is off."""
        for name, runs in self._script.off.items():
            stand_in = self._excerpts.copy(stand_in_for(name))
            yield self._around(name, f"lambda run, given: {stand_in}(given)", runs)
        check = self._script.check
        for name in check.passes:
            yield self._around(
                name, self._partial(*_AROUND_A_PASS[check.kind], *map(string, check.loop))
            )
        for where, name, runs, build in self._built_in.placed() if self._built_in else ():
            yield self._around(name, self._partial(stock_hooks.beside, string(where), build), runs)

    def _around(self, name: str, wrapper: str, runs: tuple[int, ...] = ()) -> str:
        arguments = [string(name), wrapper, *([repr(runs)] if runs else [])]
        return f"{self._excerpts.copy(stock_hooks.around)}({', '.join(arguments)})"

    def _partial(self, function: object, *arguments: str) -> str:
        if not arguments:
            return self._excerpts.copy(function)
        self._excerpts.imports("functools", "partial")
        return f"partial({', '.join([self._excerpts.copy(function), *arguments])})"

    def _users_definitions(self, source: str) -> list[str]:
        """Their imports go to the head, and the rest is given back."""
        excerpts, linked = self._excerpts, self._script.linked
        self._definitions = used = needed(self._definitions, source, linked)
        links = [each.linked for each in used if linked and each.linked]
        folders = [each.folder for each in used if each.folder]
        if links and self._flow:
            folders += self._script_folders()
        for folder in dict.fromkeys(folders):
            excerpts.imports("sys")
            excerpts.add_late_import(f"sys.path.append({self._path(folder)})")
        adding = {
            "import": excerpts.add_import,
            "setup": excerpts.add_setup,
            "user-import": excerpts.add_late_import,
        }
        code: list[str] = []
        for each in used:
            if not (linked and each.linked is not None):
                adding.get(each.kind, code.append)(each.text)
        return ["\n".join([self._script_import(), *links]), *code] if links else code

    def _script_folders(self) -> list[str]:
        """The script's own, where it is imported or may import what lies beside it."""
        assert self._flow
        script = Path(self._flow.script)
        text = script.read_text(encoding="utf-8")
        beside = (each.stem for each in script.parent.iterdir() if each.stem != script.stem)
        imports = any(re.search(rf"(from|import) {re.escape(stem)}\b", text) for stem in beside)
        return [str(script.parent)] if imports or self._flow.is_importable else []

    def _script_import(self) -> str:
        assert self._flow
        if self._flow.is_importable:
            self._excerpts.imports("importlib", "import_module")
            return f"script = import_module({string(Path(self._flow.script).stem)})"
        file = self._path(self._flow.script).removeprefix("str(").removesuffix(")")
        return f"script = {self._excerpts.copy(stock_hooks.definitions_in)}({file})"

    def _path(self, path: str) -> str:
        """A test moves with its project, so it names files from where it lies."""
        if not self._script.test:
            return string(path)
        self._excerpts.imports("pathlib", "Path")
        here = os.path.dirname(os.path.realpath(self._script.destination))
        parts = Path(os.path.relpath(os.path.realpath(path), here)).parts
        up = parts.count("..")
        start = f"Path(__file__).resolve().{f'parents[{up}]' if up else 'parent'}"
        return f"str({' / '.join([start, *map(string, parts[up:])])})"

    def _header(self) -> str:
        script, versions = self._script, installed_versions()
        versions.pop("passviz", None)
        listed = ", ".join(f"{package} {version}" for package, version in versions.items())
        summary = re.sub(r"(?<![\w.])/(?:[^\s/]+/)+", "", script.summary)
        keep = f"Keep {script.model} beside this script. " if script.model else ""
        paragraphs = [
            *([TEST_MARK, summary] if script.test else [summary]),
            *([] if script.test else [f"{keep}It fails for as long as the fault is there."]),
            f"Seen with {listed}, on {platform.system()} {platform.machine()}.",
        ]
        # Comments, since a message may hold any quotes. Wrapping leaves no line break in them.
        texts = ("".join(c if c.isprintable() else " " for c in text) for text in paragraphs)
        return "\n#\n".join("# " + "\n# ".join(textwrap.wrap(text, 96)) for text in texts)


def _draws(module: Any, inputs: Sequence[Any]) -> bool:
    before = torch.get_rng_state()
    with torch.no_grad(), suppress(RuntimeError):  # such as mixed dtypes, outside its autocast
        module(*(each.clone() for each in inputs))
    return not torch.equal(before, torch.get_rng_state())


def _function(name: str, lines: Sequence[str]) -> str:
    return "\n".join([f"def {name}():", textwrap.indent("\n".join(lines), INDENT)])
