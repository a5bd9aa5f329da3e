"""Lists the tensors that a program's files store, with the form in which each one is stored."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from math import prod

from msgspec.structs import replace as replace_form

from passviz.pte.program import BITS, Instruction, Method, Program, Span, Tensor
from passviz.pte.xnnpack import read_xnnpack
from passviz.tools.size.result import PartKind, TensorForm

# The positions of the quantized tensor, its scales and its zero points among an op's arguments.
_QUANTIZED_ARGUMENTS = {
    r"embedding_(byte|\dbit)|(de)?quantize_per_\w+": (0, 1, 2),
    r"mixed_(mm|linear)": (1, 2, 3),
    r"(de)?quantize_affine": (0, 2, 3),
}
_PACKED = {"embedding_4bit": "int4", "embedding_2bit": "int2"}
_INT4_RANGES = {(-8, 7), (-7, 7), (0, 15)}


@dataclass(frozen=True)
class StoredTensor:
    """One use of a stored tensor."""

    data: Span
    kind: PartKind
    form: TensorForm
    place: str  # its method, and its delegate if it has one
    memory_shape: tuple[int, ...]  # its sizes, from the outermost in memory
    name: str = ""
    belongs_to: Span | None = None  # for scales and zero points, the quantized tensor
    high_bits_first: bool = False  # the order of the values that are packed into one byte


def delegate_place(method: Method, delegate: int) -> str:
    return f"{method.name}/delegate {delegate}"


def stored_tensors(program: Program) -> Iterator[StoredTensor]:
    for method in program.methods:
        yield from _cpu_tensors(method)
    for method in program.methods:
        for index in range(len(method.delegates)):
            yield from _xnnpack_tensors(program, method, index)


def _cpu_tensors(method: Method) -> Iterator[StoredTensor]:
    """Yield each tensor as the ops read it, and then all of them again as they are declared."""
    stored = {
        value: _declared(tensor, tensor.data, method.name)
        for value, tensor in method.tensors.items()
        if tensor.data
    }
    for call in method.instructions:
        read = {
            value: replace(stored[value], form=replace_form(stored[value].form, reader=call.op))
            for value in method.tensors_in(call.args)
            if value in stored
        }
        yield from _quantized(method, call, read) if read else ()
        yield from read.values()
    yield from stored.values()


def _declared(tensor: Tensor, data: Span, method: str) -> StoredTensor:
    return StoredTensor(
        data,
        "initial_state" if tensor.place else "constant",
        TensorForm(tensor.dtype, tensor.shape),
        method,
        tuple(tensor.shape[dim] for dim in tensor.dim_order),
        tensor.name,
    )


def _quantized(
    method: Method, call: Instruction, read: dict[int, StoredTensor]
) -> Iterator[StoredTensor]:
    """Yield the quantized tensor, the scales and the zero points that a call reads, if any."""
    found = (at for op, at in _QUANTIZED_ARGUMENTS.items() if re.fullmatch(op, call.op))
    positions = next(found, None)
    if positions is None or len(call.args) <= max(positions):
        return
    weight, scales, zero_points = (read.get(call.args[at]) for at in positions)
    if weight and weight.form.shape and (dtype := _PACKED.get(call.op)):
        *rows, columns = weight.form.shape
        shape = (*rows, columns * 8 // BITS[dtype])
        form = replace_form(weight.form, dtype=dtype, shape=shape)
        yield replace(weight, form=form, memory_shape=shape, high_bits_first=dtype == "int4")
    elif weight and "int8" in weight.form.dtype:
        limits = set(pairwise(map(method.numbers.get, call.args)))
        form = replace_form(weight.form, holds_int4=bool(limits & _INT4_RANGES))
        yield replace(weight, form=form)
    for role, tensor in (("scales", scales), ("zero points", zero_points)):
        if tensor:
            form = replace_form(tensor.form, role=role)
            yield replace(tensor, form=form, belongs_to=weight.data if weight else None)


def _xnnpack_tensors(program: Program, method: Method, index: int) -> Iterator[StoredTensor]:
    blob = read_xnnpack(method.delegates[index], program.named_data)
    if blob is None:
        return
    place = delegate_place(method, index)
    readers = {value: op.name for op in reversed(blob.ops) for value in op.operands}
    for value in blob.values:
        reader = readers.get(value, "XNNPACK")
        if value.data:
            dtype = value.dtype
            # A half-precision op may have its bias or its weight stored as float32.
            if dtype in ("float16", "bfloat16") and value.data.size == 4 * prod(value.shape):
                dtype = "float32"
            form = TensorForm(dtype, value.shape, reader)
            yield StoredTensor(value.data, "delegate_constant", form, place, value.shape)
        if value.scales:
            dtype = "bfloat16" if value.group_size else "float32"
            count, rows = value.scales.size * 8 // BITS[dtype], (*value.shape, 1)[0] or 1
            shape = (rows, count // rows) if value.group_size else (count,)
            form = TensorForm(dtype, shape, reader, "scales")
            yield StoredTensor(
                value.scales, "delegate_constant", form, place, shape, belongs_to=value.data
            )
