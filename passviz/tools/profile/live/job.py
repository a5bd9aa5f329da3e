"""Times a .pte file on its own, and stores the times in a trace that has no graphs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

import torch
from msgspec.structs import replace

from passviz.errors import InputError
from passviz.interpret.samples_file import SamplesFile
from passviz.interpret.text import tensor_text
from passviz.interpret.timing.runtime import RuntimeMethod
from passviz.protocol.request import Request
from passviz.pte.opening import missing_keys, open_program
from passviz.pte.program import Method, Program, Tensor
from passviz.pte.xnnpack import XnnpackValue, read_xnnpack
from passviz.tools.profile.live import programs
from passviz.tools.profile.live.instructions import Instruction
from passviz.tools.profile.live.xnnpack import SerializedOp, op_kind
from passviz.tools.profile.task import TimeFile
from passviz.trace import Outcome, Value
from passviz.trace.timings import MethodTimes, Timings
from passviz.trace.writer import TraceWriter
from passviz.worker.user_code import import_user_code

# ExecuTorch comes with the kernels that its LLM exporter uses, but does not load them.
_LLM_NAMESPACE, _LLM_KERNELS = "llama::", "executorch.extension.llm.custom_ops.custom_ops"


def run_job(request: Request, file: BinaryIO) -> None:
    task = request.task(TimeFile)
    assert task and request.recipe.model
    focus, threads = request.method, task.threads or 1
    program, _ = open_program(Path(request.recipe.model), [Path(each) for each in task.data])
    samples = SamplesFile(task.inputs) if task.inputs else None
    calls = programs.read_dump(task.etdump) if task.etdump else None
    for place in request.recipe.imports:
        import_user_code(place, request.recipe.directory)
    writer = TraceWriter(file, request.recipe)
    methods = [each for each in program.methods if not each.is_constant]
    numbered = {each.name: _NumberedOps(program, each) for each in methods}
    if task.etdump and calls:
        finished = [each.finished for each in numbered.values()]
        times = programs.times_on_device(finished, task.etdump, calls, task.tick_rate, focus)
    else:
        inputs = _inputs([each for each in methods if focus in (None, each.name)], samples)
        times = [
            replace(_time(program, numbered[name].finished, values, threads), inputs_from=origin)
            for name, (values, origin) in inputs.items()
        ]
    writer.result(Timings(tuple(numbered[each.method].described(each) for each in times)))
    writer.end(Outcome("done"))


class _NumberedOps:
    """Numbers a method's ops in place of node ids, and notes the tensors that tell them apart.

    An instruction's number is its position plus one. The ops inside delegates follow.
    """

    def __init__(self, program: Program, method: Method) -> None:
        results = (method.tensors_in(call.args[-1:]) for call in method.instructions)
        self._values = [None, *(_value([method.tensors[i] for i in each]) for each in results)]
        instructions = []
        for number, call in enumerate(method.instructions, 1):
            delegate = None if call.delegate is None else method.delegates[call.delegate]
            blob = delegate and read_xnnpack(delegate, program.named_data)
            inside = []
            for op in blob.ops if blob else ():
                inside.append(SerializedOp(op_kind(op.name), len(self._values)))
                self._values.append(_value([each for each in op.operands if each.data]))
            instructions.append(Instruction(call.kind, call.name, number, inside if blob else None))
        self.finished = programs.FinishedMethod(MethodTimes(method.name, 0), instructions)

    def described(self, times: MethodTimes) -> MethodTimes:
        ops = (replace(op, value=self._values[(*op.nodes, 0)[0]]) for op in times.ops)
        return replace(times, ops=tuple(ops))


def _value(tensors: Sequence[Tensor | XnnpackValue]) -> Value | None:
    return Value(tensors[0].dtype, tensors[0].shape) if tensors else None


def _time(
    program: Program, method: programs.FinishedMethod, inputs: list[Any], threads: int
) -> MethodTimes:
    if missing_keys(program):
        problem = "its weights are in a .ptd file that was not found. Name it with --data"
        return replace(method.times, problem=problem)
    if any(each.name.startswith(_LLM_NAMESPACE) for each in method.instructions):
        with suppress(ImportError, OSError, AssertionError):  # then the kernel is reported missing
            import_module("executorch.extension.pybindings.portable_lib")
            import_module(_LLM_KERNELS)
    workload = RuntimeMethod.of(program, method.times.method, inputs)
    return programs.time_here(method, workload, threads)


def _inputs(
    methods: Sequence[Method], file: SamplesFile | None
) -> dict[str, tuple[list[Any], str]]:
    """Return each method's inputs, and where they come from. A file must fit at least one."""
    chosen, misfits = {}, []
    for method in methods:
        if file:
            try:
                chosen[method.name] = _sample(method, file), Path(file.path).name
                continue
            except InputError as error:
                misfits.append(error)
        is_dynamic = any(method.tensors[i].is_dynamic for i in method.tensors_in(method.inputs))
        origin = "made-up inputs" + " of the largest sizes" * is_dynamic
        chosen[method.name] = list(_made_up(method)), origin
    if misfits and len(misfits) == len(methods):
        raise misfits[0]
    return chosen


def _made_up(method: Method) -> Iterator[Any]:
    """Yield random floats, masks that hide nothing, and zeros, which are valid as any index."""
    generator = torch.Generator().manual_seed(0)
    for value in method.inputs:
        if (tensor := method.tensors.get(value)) is None:
            yield method.numbers.get(value)
        elif (dtype := getattr(torch, tensor.dtype)).is_floating_point:
            yield _laid_out(torch.randn(tensor.shape, generator=generator).to(dtype), tensor)
        else:
            yield _laid_out(torch.full(tensor.shape, dtype == torch.bool, dtype=dtype), tensor)


def _sample(method: Method, file: SamplesFile) -> list[Any]:
    tensors = {f"input {n}": method.tensors.get(value) for n, value in enumerate(method.inputs)}
    static = {name: t for name, t in tensors.items() if t and not t.is_dynamic}
    wanted = dict.fromkeys(tensors) | {
        name: torch.empty(t.shape, dtype=getattr(torch, t.dtype), device="meta")
        for name, t in static.items()
    }
    values = file.samples(method.name, wanted)[0]
    for value, (name, tensor) in zip(values, tensors.items(), strict=True):
        if tensor and not _is_within(value, tensor):
            largest = tensor_text(getattr(torch, tensor.dtype), tensor.shape)
            raise InputError(
                f"{file.path} does not fit {method.name}, which takes at most {largest} for {name}."
            )
    pairs = zip(values, tensors.values(), strict=True)
    return [_laid_out(value, tensor) if tensor else value for value, tensor in pairs]


def _is_within(value: Any, tensor: Tensor) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and (value.dtype, value.ndim) == (getattr(torch, tensor.dtype), len(tensor.shape))
        and all(size <= bound for size, bound in zip(value.shape, tensor.shape, strict=True))
    )


def _laid_out(value: torch.Tensor, tensor: Tensor) -> torch.Tensor:
    return torch.empty_permuted(value.shape, tensor.dim_order, dtype=value.dtype).copy_(value)
