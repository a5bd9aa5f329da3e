"""Runs a method on ExecuTorch's runtime. The runtime may abort, so use a child process."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import torch

from passviz.interpret.timing.etdump import Event, calls_in
from passviz.interpret.timing.workloads import CannotRun, copies, timed_runs, wait_during
from passviz.pte.program import Program


class Runs(NamedTuple):
    """The timed calls of a method."""

    calls: list[list[Event]]
    waits: list[float]  # the time for which each call was off the core; empty if unknown


@dataclass(frozen=True)
class RuntimeMethod:
    """One method of a .pte, with what it needs to run."""

    name: str
    pte: bytes
    data: Sequence[bytes]  # its .ptd files
    inputs: Sequence[Any]
    backends: frozenset[str]
    operators: frozenset[str]
    libraries: Sequence[str]  # those that the script loaded, which may hold kernels

    @classmethod
    def of(cls, program: Program, name: str, inputs: Sequence[Any]) -> RuntimeMethod:
        method = next(each for each in program.methods if each.name == name)
        pte, *data = (file.contents for file in program.files)
        kernels = (each.name for each in method.instructions if each.kind == "KernelCall")
        # Users link in other kernels themselves. A missing ATen kernel is the program's fault.
        others = (each for each in kernels if not each.startswith(("aten::", "executorch_prim::")))
        needs = frozenset(each.backend for each in method.delegates), frozenset(others)
        return cls(name, pte, data, inputs, *needs, sorted(torch.ops.loaded_libraries))

    def identity(self) -> object:
        return self.pte, *self.data

    def load(self, threads: int) -> Callable[[], Sequence[Any]]:
        method, inputs = self._program(threads).load_method(self.name), copies(self.inputs)
        return lambda: method(inputs, clone_outputs=False)

    def profile(self, threads: int) -> Runs | str:
        """Time repeated calls. Return the reason instead, if the runtime lacks something."""
        try:
            program = self._program(threads, enable_etdump=True, debug_buffer_size=0)
        except CannotRun as reason:
            return str(reason)
        method, waits = program.load_method(self.name), []
        method(copies(self.inputs))  # the first call allocates, and fills the caches
        for _ in timed_runs():
            inputs = copies(self.inputs)
            method.set_inputs(inputs)
            try:
                waits.append(wait_during(method.execute))
            except RuntimeError:
                # A method with state may take only so many calls, as when its cache fills up.
                if not waits:
                    raise
                break
        with tempfile.TemporaryDirectory() as folder:
            dump = Path(folder, "runs.etdump")
            program.write_etdump_result_to_file(str(dump))
            calls = calls_in(dump.read_bytes())[1 : 1 + len(waits)]
        return Runs(calls, waits if threads == 1 else [])

    def _program(self, threads: int, **options: Any) -> Any:
        runtime = import_module("executorch.extension.pybindings.portable_lib")
        import_module("executorch.kernels.quantized")
        if lacking := [name for name in self.backends if not runtime._is_available(name)]:
            raise CannotRun(f"the installed runtime has no {min(lacking)}")
        for path in self.libraries:
            if self.operators - set(runtime._get_operator_names()):
                with suppress(OSError):
                    torch.ops.load_library(path)
        if kernels := self.operators - set(runtime._get_operator_names()):
            raise CannotRun(f"the installed runtime has no kernel for {min(kernels)}")
        if len(self.data) > 1:
            raise CannotRun(
                f"its data is in {len(self.data)} .ptd files, and the bindings take one"
            )
        # A loaded delegate keeps a pointer to the pool, so it is replaced only if it must be.
        if runtime._threadpool_get_thread_count() != threads:
            runtime._unsafe_reset_threadpool(threads)
        torch.set_num_threads(threads)  # the optimized kernels use ATen's threads
        with tempfile.NamedTemporaryFile() as file:
            if self.data:
                file.write(self.data[0])
                file.flush()
                options["data_path"] = file.name
            return runtime._load_program_from_buffer(self.pte, **options)
