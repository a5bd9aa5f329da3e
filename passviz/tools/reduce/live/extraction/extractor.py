"""What it takes to write any `ScriptFlow`, be it of a lowering or of `torch.compile`."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace
from torch import fx

from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.monitor import Monitor, MonitorContext
from passviz.capture.patches import Patches
from passviz.diagnostics import log
from passviz.interpret.text import error_text
from passviz.ownership import is_users_pass
from passviz.tools.reduce.flow import ScriptFlow
from passviz.tools.reduce.jobs import Extract
from passviz.tools.reduce.live.extraction.user_calls import UserCalls
from passviz.tools.reduce.live.source.literals import Unspellable
from passviz.tools.reduce.live.source.names import Names, users_modules

_TRACERS = ("torch.export._trace:_export", "torch._dynamo.convert_frame:_compile")


class Extractor(Monitor):
    """Watches the calls that a script makes, and writes a flow as the run's result."""

    def __init__(self, context: MonitorContext, task: Extract) -> None:
        self._task, self._writer = task, context.writer
        self._patches, self._calls = Patches(), UserCalls()
        self._places = HookInstaller(self._patches, self._writer.note)
        self._script: dict[str, Any] = {}  # its globals, which `runpy` takes away at the end
        for path in _TRACERS:
            self._places.hook(path, None, self._untraced)

    def _untraced(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        with self._calls.paused():
            return original(*args, **kwargs)

    def _keep_script(self) -> None:
        self._script = vars(sys.modules["__main__"])

    def _write(self, make: Callable[[], ScriptFlow]) -> None:
        try:
            flow = make()
        except Exception as error:
            flow = ScriptFlow(problem=problem_text(error))
        self._writer.result(flow)
        self._writer.flush()

    def _defined(self, flow: ScriptFlow, names: Names, operators: Iterable[str]) -> ScriptFlow:
        """With the definitions that it needs, those of its custom operators included."""
        custom = set(operators)
        for namespace in users_modules():
            if namespace is self._script or custom:
                names.add_effects(namespace, custom)
        names.add_effects(self._script, set())
        script = names.file_of(self._script)
        return replace(
            flow,
            definitions=names.definitions,
            script=script.path,
            is_importable=script.is_importable,
        )


def name_users_parts(module: fx.GraphModule, names: Names) -> None:
    """A graph that is not exported may call the user's own functions and modules."""
    for node in module.graph.nodes:
        part = type(module.get_submodule(node.target)) if node.op == "call_module" else node.target
        if (inspect.isclass(part) or inspect.isfunction(part)) and is_users_pass(part):
            names.reference(part)


def problem_text(error: Exception) -> str:
    """What cannot be written or saved must not stop the script."""
    if isinstance(error, Unspellable):
        return (
            f"Its lowering uses {error}, which cannot be written as source. Have the pass build "
            "that for itself, or take it from a module that can be imported."
        )
    log.exception("a call of the script could not be kept")
    return f"It could not be saved: {error_text(error)}"
