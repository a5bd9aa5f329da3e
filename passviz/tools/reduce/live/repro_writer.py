"""Writes a script that lowers a model as a recipe does, and fails where the fault shows."""

from __future__ import annotations

import platform
import textwrap
from collections.abc import Iterator

from passviz.backends import load_backend
from passviz.backends.backend import is_quantized
from passviz.capture.hooks.stand_ins import stand_in_for
from passviz.protocol.request import Numerics, Request
from passviz.tools.reduce.jobs import WriteScript
from passviz.tools.reduce.live import stock_checks, stock_hooks
from passviz.tools.reduce.live.excerpts import Excerpts
from passviz.tools.reduce.live.user_lines import UserLines, split_anchor
from passviz.versions import installed_versions
from passviz.worker.model import load_program
from passviz.worker.quantize import quantize

# The relative error to allow in float32: across one pass, on the runtime, and with int8 kernels.
_IN_A_PASS, _ON_THE_RUNTIME, _QUANTIZED = 1e-4, 1e-3, 0.1
_CHECKS = {  # each, and the script's own names that it is given
    "numerics": (stock_checks.check_values, ("examples", "check")),
    "stale-meta": (stock_checks.check_meta, ("examples",)),
    "invalid-graph": (stock_checks.check_graph, ("examples",)),
    "postcondition": (stock_checks.check_ensures, ()),
    "unreported-change": (stock_checks.check_claim, ()),
}


def script_text(request: Request, script: WriteScript) -> str:
    writer = _ScriptWriter(request, script)
    main = "\n".join(writer.lines())
    return f"{_header(script)}\n\n{writer.excerpts.text()}\n\n\n{main}\n"


class _ScriptWriter:
    def __init__(self, request: Request, script: WriteScript) -> None:
        self.excerpts = Excerpts()
        self._script, self._recipe = script, request.recipe
        self._numerics = request.numerics or Numerics()
        self._quantized = is_quantized(load_program(self._recipe)) or self._recipe.quantize
        self._users = UserLines(self._recipe, self.excerpts)

    def lines(self) -> Iterator[str]:
        script, backend = self._script, load_backend(self._recipe.backend)
        for module in ("faulthandler", "torch"):
            self.excerpts.imports(module)
        self.excerpts.imports("pathlib", "Path")
        if self._quantized:
            self.excerpts.imports("executorch.kernels.quantized")
        if self._recipe.quantize:  # so that its passes can be found by name
            self.excerpts.imports("torchao.quantization.pt2e.quantize_pt2e")
        yield "faulthandler.enable()"
        yield from self._users.imports()
        yield f"program = torch.export.load(Path(__file__).with_name({script.model!r}))"
        if script.runs_program or script.watched:
            yield from self._for_checks()
        yield from self._hooks()
        if self._recipe.quantize:
            quantizer = self.excerpts.copy(backend.quantizer)
            yield f"program = {self.excerpts.copy(quantize)}(program, {quantizer}())"
        if script.runs_program:
            self.excerpts.imports("copy")
            yield "eager = copy.deepcopy(program.module())"
        passes = self._users.transform_passes()
        if self._recipe.dialect == "aten" and passes != "None":
            yield f"program = {passes}(program).exported_program"
            passes = "None"
        if (self._recipe.dialect, self._recipe.backend) != ("aten", "none"):
            yield f"lowered = {self.excerpts.copy(backend.lower)}(program, {passes})"
        if script.runs_program:
            run = self.excerpts.copy(stock_checks.run_on_runtime)
            yield f"{run}(lowered.buffer, eager, examples, check)"
        yield 'print("The fault is not there.")'

    def _for_checks(self) -> Iterator[str]:
        script, numerics = self._script, self._numerics
        self.excerpts.imports("copy")
        yield "examples = copy.deepcopy(program.example_inputs)"
        if script.watched is None or script.watched[1] == "numerics":
            on_runtime = _QUANTIZED if self._quantized else _ON_THE_RUNTIME
            by = on_runtime if script.runs_program else _IN_A_PASS
            bounds = f"rtol={numerics.rtol}, atol={numerics.atol}, by={by}"
            yield f"check = {self._partial(stock_checks.compare, bounds)}"

    def _hooks(self) -> Iterator[str]:
        """The later wrap the earlier, so a placed pass runs even beside one that is off."""
        for name, runs in self._script.off.items():
            stand_in = self.excerpts.copy(stand_in_for(name))
            yield self._around(name, f"lambda run, given: {stand_in}(given)", runs) + "  # off"
        if self._script.watched:
            name, kind = self._script.watched
            check, given = _CHECKS[kind]
            yield self._around(name, self._partial(check, *given))
        for where, anchor, build in self._users.placed():
            name, runs = split_anchor(anchor)
            yield self._around(name, self._partial(stock_hooks.beside, repr(where), build), runs)

    def _around(self, name: str, wrapper: str, runs: tuple[int, ...] = ()) -> str:
        arguments = [repr(name), wrapper, *([repr(runs)] if runs else [])]
        return f"{self.excerpts.copy(stock_hooks.around)}({', '.join(arguments)})"

    def _partial(self, function: object, *arguments: str) -> str:
        self.excerpts.imports("functools", "partial")
        return f"partial({', '.join([self.excerpts.copy(function), *arguments])})"


def _header(script: WriteScript) -> str:
    versions = installed_versions()
    versions.pop("passviz", None)
    listed = ", ".join(f"{package} {version}" for package, version in versions.items())
    paragraphs = (
        script.summary,
        f"Keep {script.model} beside this script. It fails for as long as the fault is there.",
        f"Seen with {listed}, on {platform.system()} {platform.machine()}.",
    )
    # Comments, since a message may hold any quotes. Wrapping leaves no line break in them.
    texts = ("".join(c if c.isprintable() else " " for c in text) for text in paragraphs)
    return "\n#\n".join("# " + "\n# ".join(textwrap.wrap(text, 96)) for text in texts)
