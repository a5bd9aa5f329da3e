"""Times each kernel in the code that Inductor generates for the CPU.

The generated code is left as it is. It is a Python function with one line for each kernel call, so
its lines are timed, and each is matched with the kernel that Inductor wrote there.
"""

from __future__ import annotations

import ast
import operator
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, NamedTuple

import torch
from msgspec.structs import replace

from passviz.capture.observer import IdOf
from passviz.capture.patches import Patches
from passviz.interpret.timing.statistics import medians
from passviz.interpret.timing.workloads import (
    CannotRun,
    copies,
    this_machine,
    timed_runs,
    wait_during,
)
from passviz.trace.timings import MethodTimes, OpTime

_BETWEEN_KERNELS = "allocations, views and size checks"
_GENERATED_KERNEL = re.compile(r"cpp_|triton_|extern_kernels\.|aten\.|torch\.ops\.")


class Kernel(NamedTuple):
    """A kernel call that Inductor wrote."""

    name: str
    nodes: tuple[int, ...]  # those that are fused into it, the main one first


class KernelWatcher:
    """Notes the nodes of each kernel, in the order in which Inductor writes the calls."""

    def __init__(self, patches: Patches, id_of: IdOf) -> None:
        self._patches, self._id_of = patches, id_of
        self._kernels: list[tuple[str, list[Any]]] = []
        patches.after_import("torch._inductor.debug", self._hook)

    def take(self) -> list[Kernel]:
        """Return the kernels of the graph that has just been compiled."""
        written, self._kernels = self._kernels, []
        return [
            Kernel(name, tuple(dict.fromkeys(filter(None, map(self._id_of, nodes)))))
            for name, nodes in written
        ]

    def _hook(self, module: ModuleType) -> None:
        self._patches.intercept(module.set_kernel_post_grad_provenance_tracing, self._note)

    def _note(self, original: Any, schedule: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        nodes = _fused_nodes(schedule) if isinstance(schedule, Sequence) else _own_nodes(schedule)
        self._kernels.append((name, [n for n in nodes if n.target is not operator.getitem]))
        return original(schedule, name, *args, **kwargs)


def _fused_nodes(schedule: Sequence[Any]) -> list[Any]:
    """Return the nodes of a generated kernel. Those of a reduction, the costliest, come first."""
    fused = (inner for each in schedule for inner in getattr(each, "get_nodes", tuple)())
    buffers = [each.node for each in fused if each.node is not None]
    buffers.sort(key=lambda each: not getattr(getattr(each, "data", None), "reduction_type", None))
    return [node for each in buffers for node in (each.get_origin_node(), *each.origins) if node]


def _own_nodes(call: Any) -> list[Any]:
    """Return the node of a library call. Its `origins` also have the nodes behind its operands."""
    same_op = [node for node in call.origins if node.target is call.op_overload]
    return same_op or ([call.origin_node] if call.origin_node else list(call.origins))


@dataclass(frozen=True)
class CompiledGraph:
    """The generated module of one graph, with the inputs of its first call."""

    source: str
    constants: Mapping[str, Any]
    inputs: Sequence[Any]
    mutated: frozenset[int]  # the positions of the inputs that it writes to

    def identity(self) -> object:
        # Comments hold the names of files and nodes, which do not affect the code.
        return re.sub(r"^ *# .*\n", "", self.source, flags=re.M)

    def load(self, threads: int) -> Callable[[], Sequence[Any]]:
        from torch._inductor.codecache import PyCodeCache

        key, path = PyCodeCache.write(self.source)
        call = PyCodeCache.load_by_key_path(key, path, attrs=dict(self.constants)).call
        inputs = copies(self.inputs)
        return lambda: call(list(inputs))


def compiled_graph(compiled: Any, inputs: Sequence[Any]) -> CompiledGraph:
    """Return a compiled graph as a workload. Raises CannotRun unless it runs on the CPU."""
    if others := set(compiled.device_types) - {"cpu"}:
        raise CannotRun(f"its kernels run on {min(others)}, and only CPU kernels can be timed")
    if "CppWrapperCodeCache" in compiled.source_code:
        raise CannotRun("it was compiled with cpp_wrapper, whose kernel calls cannot be told apart")
    module = compiled.current_callable.__globals__
    names = (*(compiled.constants or ()), *compiled.frozen_param_names)
    constants = {name: module[name] for name in names if name in module}
    return CompiledGraph(
        compiled.source_code, constants, copies(inputs), frozenset(compiled.mutated_input_idxs)
    )


@contextmanager
def undisturbed(threads: int) -> Iterator[None]:
    """Run kernels with this many threads, and leave the script's random numbers as they were."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            yield
    finally:
        torch.set_num_threads(before)


def time_kernels(
    times: MethodTimes,
    call: Callable[[list[Any]], Any],
    graph: CompiledGraph,
    kernels: Sequence[Kernel],
    threads: int,
) -> MethodTimes:
    """Call the generated function repeatedly, and return the median time of each kernel."""
    file = call.__code__.co_filename
    lines, totals, waits = [], [], []
    inputs = copies(graph.inputs)  # a backward graph may overwrite its inputs without saying so
    with undisturbed(threads):
        call(list(inputs))
        for _ in timed_runs():
            for position in graph.mutated:  # otherwise a position in a cache could run past its end
                inputs[position].copy_(graph.inputs[position])
            timer = _LineTimer(file)
            waits.append(wait_during(partial(timer.run, call, list(inputs))))
            lines.append(timer.seconds)
            totals.append(sum(timer.seconds.values()))
    at = _kernel_lines(Path(file).read_text(), kernels)
    parts = [
        [each[n] for n in at] + [sum(each[n] for n in each.keys() - at.keys())] for each in lines
    ]
    found = medians(parts, totals, waits if threads == 1 else ())
    ops = [
        OpTime(seconds, "kernel", *kernel)
        for kernel, seconds in zip(at.values(), found.parts, strict=False)
        if seconds
    ]
    return replace(
        times,
        basis="measured",
        seconds=found.total,
        ops=(*ops, OpTime(found.parts[-1], "cpu", _BETWEEN_KERNELS)),
        runs=len(totals),
        quartiles=found.quartiles,
        waited=found.waited,
        machine=this_machine(),
        threads=threads,
    )


def _kernel_lines(source: str, kernels: Sequence[Kernel]) -> dict[int, Kernel]:
    """Return the kernel that each line calls. Calls of one name are matched in order."""
    calls: dict[str, list[int]] = {}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call):
            calls.setdefault(ast.unparse(node.func), []).append(node.lineno)
    found: dict[int, Kernel] = {}
    for name, numbers in calls.items():
        own = [kernel for kernel in kernels if kernel.name == name]
        if len(own) == len(numbers):
            found |= dict(zip(sorted(numbers), own, strict=True))
        elif own or _GENERATED_KERNEL.match(name):
            found |= {
                n: Kernel(name, ()) for n in numbers if not name.startswith("torch.ops.inductor")
            }
    return dict(sorted(found.items()))


class _LineTimer:
    """Sums the time spent on each line of one file."""

    def __init__(self, file: str) -> None:
        self.seconds: Counter[int] = Counter()
        self._file, self._line, self._since = file, 0, 0.0

    def run(self, call: Callable[[list[Any]], Any], inputs: list[Any]) -> None:
        earlier = sys.gettrace()
        sys.settrace(self._enter)
        try:
            self._since = time.perf_counter()
            call(inputs)
        finally:
            sys.settrace(earlier)

    def _enter(self, frame: FrameType, event: str, argument: Any) -> Any:
        return self._step if frame.f_code.co_filename == self._file else None

    def _step(self, frame: FrameType, event: str, argument: Any) -> Any:
        self.seconds[self._line] += time.perf_counter() - self._since  # type: ignore[assignment]
        self._line = frame.f_lineno if event == "line" else 0
        self._since = time.perf_counter()
        return self._step
