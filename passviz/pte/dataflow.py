"""Works out which instruction writes each planned tensor of a method, and which ones read it.

The file does not say. A static view is a separate value with the offset of its base, a dynamic one
is a kernel call whose result has no memory, and a delegate call does not mark its outputs.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from passviz.pte.program import Instruction, Method, Program, Tensor
from passviz.pte.vela import VelaBlob, read_vela
from passviz.pte.xnnpack import XnnpackBlob, read_xnnpack


@dataclass(eq=False)
class Storage:
    """A tensor's memory, which its views and the results of in-place ops share."""

    tensor: Tensor
    input: int | None = None  # its position among the method's inputs
    writer: int | None = None  # the instruction that makes it; None for inputs and state
    rewriters: list[int] = field(default_factory=list)  # in-place ops and dynamic views
    readers: list[int] = field(default_factory=list)
    is_output: bool = False

    @property
    def writers(self) -> list[int]:
        return self.rewriters if self.writer is None else [self.writer, *self.rewriters]

    @property
    def is_state(self) -> bool:
        return self.input is None and self.writer is None


def contents(program: Program, method: Method, delegate: int) -> XnnpackBlob | VelaBlob | None:
    """Return what is in a delegate's blob, or None if its format is not known."""
    arguments = method.delegates[delegate], program.named_data
    return read_xnnpack(*arguments) or read_vela(*arguments)


def storages(program: Program, method: Method) -> list[Storage]:
    """Return the storage of each tensor that is not a constant, in order of first use."""
    of_value: dict[int, Storage] = {}
    latest: dict[tuple[int, int] | None, Storage] = {}  # by memory id and offset

    def add(value: int, storage: Storage) -> None:
        of_value[value] = latest[storage.tensor.place] = storage

    def read(value: int, unwritten: Storage) -> Storage | None:
        tensor = method.tensors[value]
        if value not in of_value and tensor.place:
            base = latest.get(tensor.place)
            add(value, base if base and base.tensor.bytes == tensor.bytes else unwritten)
        return of_value.get(value)

    for position, value in enumerate(method.inputs):
        if value in method.tensors:
            add(value, Storage(method.tensors[value], input=position))
    for at, call in enumerate(method.instructions):
        inputs, outputs, is_sure = _operands(program, method, call)
        found = (read(v, Storage(method.tensors[v], None, None if is_sure else at)) for v in inputs)
        operands = list(dict.fromkeys(filter(None, found)))
        for storage in operands:
            storage.readers.append(at)
        for value in outputs:
            tensor = method.tensors[value]
            base = latest.get(tensor.place) if tensor.place else None
            base = base if base and (base in operands or base.is_state) else of_value.get(value)
            if base := operands[0] if operands and call.op == "et_view" else base:
                of_value[value] = base
                base.rewriters.append(at)
            else:
                add(value, Storage(tensor, writer=at))
    for value in method.tensors_in(method.outputs):
        if result := read(value, Storage(method.tensors[value])):
            result.is_output = True
    return list(dict.fromkeys(of_value.values()))


def _operands(
    program: Program, method: Method, call: Instruction
) -> tuple[list[int], list[int], bool]:
    """Return the tensors that a call reads and writes, and whether that split is certain."""
    count, is_sure = int(call.kind in ("KernelCall", "MoveCall")), True
    if call.delegate is not None:
        blob = contents(program, method, call.delegate)
        count, is_sure = blob.outputs if blob else 1, blob is not None
    split = len(call.args) - count
    inputs, outputs = method.tensors_in(call.args[:split]), method.tensors_in(call.args[split:])
    # A kernel takes its outputs as arguments too.
    return [value for value in inputs if value not in outputs], outputs, is_sure
