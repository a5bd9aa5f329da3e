"""The base of the two monitors that take a model and its flow out of a script's run."""

from __future__ import annotations

import inspect
import linecache
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from torch import fx

from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.monitor import Monitor, MonitorContext
from passviz.capture.patches import Patches
from passviz.diagnostics import log
from passviz.interpret.text import error_text
from passviz.ownership import is_users_pass
from passviz.tools.reduce.flow import Extraction, Flow, Script
from passviz.tools.reduce.jobs import Extract
from passviz.tools.reduce.live.answers import write_answer
from passviz.tools.reduce.live.extraction.user_calls import UserCalls
from passviz.tools.reduce.live.source.expressions import ModelIsGlobal
from passviz.tools.reduce.live.source.literals import NotExpressible
from passviz.tools.reduce.live.source.names import Names, users_modules
from passviz.tools.reduce.live.source.private_values import PrivateValues

_OPERATOR = re.compile(r"ops\.(?:edge\.|backend\.)?(\w+)\.(\w+)")
_TRACERS = ("torch.export._trace:_export", "torch._dynamo.convert_frame:_compile")


class Extractor(Monitor):
    """Watches the calls that a script makes, and writes an `Extraction` as its task's answer."""

    def __init__(self, context: MonitorContext, task: Extract) -> None:
        self._task, self._folder = task, Path(task.answer).parent
        self._patches, self._calls = Patches(), UserCalls()
        self._hooks = HookInstaller(self._patches, context.writer.note)
        self._is_script = bool(context.request.recipe.script)
        self._private = PrivateValues(context.request.recipe.arguments)
        self._script: dict[str, Any] = {}  # its globals, which `runpy` removes at the end
        for path in _TRACERS:
            self._hooks.hook(path, None, self._unwatched)

    def _unwatched(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        with self._calls.paused():
            return original(*args, **kwargs)

    def _keep_script(self) -> None:
        self._script = vars(sys.modules["__main__"]) if self._is_script else {}

    def _write(self, make: Callable[[], Extraction]) -> None:
        try:
            extraction = make()
        except Exception as error:
            extraction = Extraction(problem=problem_text(error))
        write_answer(self._task.answer, extraction)

    def _completed(self, flow: Flow, names: Names, operators: Iterable[str]) -> Flow:
        """Add the definitions that the flow needs, including those of custom operators."""
        operators = {*operators, *_operators_named(names)}
        custom = {each for each in operators if not each.startswith(("aten::", "prims::"))}
        custom = {each for each in custom if "::" in each}
        for namespace in users_modules() if custom else ():
            names.add_effects(namespace, custom)
        names.add_effects(self._script, set())
        file = names.file_of(self._script)
        public = [*operators, *(each.text for each in names.definitions)]
        return replace(
            flow,
            definitions=names.definitions,
            environment=names.environment,
            private=self._private.collected(" ".join(public)),
            script=Script(file.path, file.is_importable, names.import_folders(file))
            if file.path
            else None,
        )


def _operators_named(names: Names) -> Iterator[str]:
    """Yield the operators that the passes' source names, since a pass may insert a custom one."""
    sources = [each.text for each in names.definitions]
    imported = {each.text.split()[1] for each in names.definitions if each.kind == "user-import"}
    files = (each["__file__"] for each in users_modules() if each["__name__"] in imported)
    for source in (*sources, *("".join(linecache.getlines(file)) for file in files)):
        yield from ("::".join(found) for found in _OPERATOR.findall(source))


def name_users_parts(module: fx.GraphModule, names: Names) -> None:
    """Define the user's own functions and modules, which a graph that is not exported may call."""
    for node in module.graph.nodes:
        part = type(module.get_submodule(node.target)) if node.op == "call_module" else node.target
        if (inspect.isclass(part) or inspect.isfunction(part)) and is_users_pass(part):
            names.reference(part)


def problem_text(error: Exception) -> str:
    """Explain why a call or a model could not be kept. Such an error must not stop the script."""
    if isinstance(error, ModelIsGlobal):
        return "Its pass reads the graph from an outer variable. Give it the graph as an argument."
    if isinstance(error, NotExpressible):
        return (
            f"Its lowering uses {error}, which cannot be written as source. Have the pass build "
            "that itself, or take it from a module that can be imported."
        )
    log.exception("a call of the script could not be kept")
    return f"It could not be saved: {error_text(error)}"
