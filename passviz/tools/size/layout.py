"""Works out the layout of a program from its files alone. A recording then adds the nodes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import accumulate

from msgspec.structs import replace
from xxhash import xxh3_128_digest

from passviz.pte.dataflow import Storage, storages
from passviz.pte.program import File, Method, Program, Span
from passviz.pte.vela import read_vela
from passviz.tools.size.resemblance import first_alike
from passviz.tools.size.result import (
    NpuMemory,
    PlannedArena,
    PlannedTensor,
    ProgramLayout,
    StoredPart,
)
from passviz.tools.size.tensors import StoredTensor, delegate_place, stored_tensors

_SAMPLE_BYTES = 64
_TENSOR_ALIGNMENT = 16
_TAKE_NO_TIME = ("et_view", "MoveCall", "JumpFalseCall", "FreeCall")


def file_layout(program: Program) -> ProgramLayout:
    parts = (part for _, part in stored_parts(program))
    arenas = (arena for method in program.methods for arena in _arenas(program, method))
    methods = {method.name: 0 for method in program.methods}
    return ProgramLayout(methods, tuple(parts), tuple(arenas), tuple(npu_memory(program, {})))


def stored_parts(program: Program) -> list[tuple[Span | None, StoredPart]]:
    """Return the parts of each file, with the range of each. They add up to the file's size."""
    uses: dict[Span, list[StoredTensor]] = {}
    for tensor in stored_tensors(program):
        uses.setdefault(tensor.data, []).append(tensor)
    found = {span: StoredPart("program", 0) for span in program.headers}
    for span, (first, *_) in uses.items():
        places = tuple(dict.fromkeys(each.place for each in uses[span]))
        found[span] = StoredPart(first.kind, 0, label=first.name, form=first.form, places=places)
    for method in program.methods:
        for index, delegate in enumerate(method.delegates):
            part = found.get(delegate.blob, StoredPart("delegate", 0, label=delegate.backend))
            found[delegate.blob] = replace(
                part, places=(*part.places, delegate_place(method, index))
            )
    for key, span in program.named_data.items():
        found.setdefault(span, StoredPart("delegate_constant", 0, label=key))
    parts = [each for file in program.files for each in _covering(file, found)]

    positions = {span: position for position, (span, _) in enumerate(parts)}
    copies = first_copies([span for span, part in parts if span and part.kind != "program"])
    alike = first_alike([uses[span][0] for span in uses if span.size and span not in copies])
    resembles = {tensor.data: positions[other.data] for tensor, other in alike.items()}
    for position, (at, part) in enumerate(parts):
        if at:
            owners = (
                positions.get(each.belongs_to) for each in uses.get(at, ()) if each.belongs_to
            )
            part = replace(
                part,
                same_as=positions[copies[at]] if at in copies else None,
                resembles=resembles.get(copies.get(at, at)),
                belongs_to=tuple(dict.fromkeys(each for each in owners if each is not None)),
            )
            parts[position] = at, part
    return parts


def first_copies(spans: list[Span]) -> dict[Span, Span]:
    """Map each range that has the bytes of an earlier one to the first such range."""
    alike: dict[object, list[Span]] = {}
    for span in spans:
        data = span.read()
        ends = bytes(data[:_SAMPLE_BYTES]), bytes(data[-_SAMPLE_BYTES:])
        alike.setdefault((span.size, ends), []).append(span)
    firsts: dict[bytes, Span] = {}
    rivals = (span for group in alike.values() if len(group) > 1 for span in group)
    found = {span: firsts.setdefault(xxh3_128_digest(span.read()), span) for span in rivals}
    return {span: first for span, first in found.items() if span != first}


def _covering(
    file: File, found: Mapping[Span, StoredPart]
) -> Iterator[tuple[Span | None, StoredPart]]:
    """Yield a file's parts with their sizes, and then what lies between them.

    A blob may lie inside the flatbuffer, and a constant inside a blob. Each byte counts for the
    innermost part.
    """
    own = (span for span in found if span.file is file and span.size)
    spans = sorted(own, key=lambda span: (span.start, -span.size))
    sizes = {span: span.size for span in spans}
    around: list[Span] = []
    gaps, reached = [], 0
    for span in spans:
        around = [each for each in around if each.start + each.size > span.start]
        if around:
            sizes[around[-1]] -= min(span.size, around[-1].start + around[-1].size - span.start)
        gaps.append(Span(file, reached, max(span.start - reached, 0)))
        around, reached = [*around, span], max(reached, span.start + span.size)
    gaps.append(Span(file, reached, file.size - reached))
    for span in spans:
        yield span, replace(found[span], bytes=sizes[span], file=file.name)
    padding = sum(gap.size for gap in gaps if not any(gap.read()))
    if padding:
        yield None, StoredPart("padding", padding, file.name)
    if unknown := sum(gap.size for gap in gaps) - padding:
        yield None, StoredPart("unknown", unknown, file.name)


def npu_memory(program: Program, caches: Mapping[bytes, int]) -> Iterator[NpuMemory]:
    """Yield what each Ethos-U partition needs. `caches` goes by the hash of its commands."""
    for method in program.methods:
        for delegate in method.delegates:
            if blob := read_vela(delegate, program.named_data):
                yield NpuMemory(
                    method.name,
                    blob.target,
                    blob.system_config,
                    blob.memory_mode,
                    blob.scratch_bytes,
                    blob.weights.size if blob.weights else 0,
                    blob.commands.size if blob.commands else 0,
                    caches.get(xxh3_128_digest(blob.commands.read())) if blob.commands else None,
                )


def _arenas(program: Program, method: Method) -> Iterator[PlannedArena]:
    """Yield a method's arenas, with each tensor's lifetime as its instructions imply."""
    if method.is_constant:
        return
    computes = (call.op not in _TAKE_NO_TIME for call in method.instructions)
    times = list(accumulate(map(int, computes)))
    end = max(times, default=0) + 1
    planned = [(each, each.tensor.place) for each in storages(program, method) if each.tensor.place]
    for memory_id, size in method.arenas.items() or [(1, 0)]:
        own = [(each, offset) for each, (its_id, offset) in planned if its_id == memory_id]
        tensors = []
        for each, offset in own:
            tensor, first = each.tensor, 0 if each.writer is None else times[each.writer]
            last = max((times[reader] for reader in each.readers), default=first)
            last = end if each.is_output or each.is_state else last
            taken = tensor.bytes + -tensor.bytes % _TENSOR_ALIGNMENT
            name, place = _name(method, each), (offset, taken, first, last)
            tensors.append(PlannedTensor(None, name, tensor.dtype, tensor.shape, *place))
        is_dynamic = any(each.tensor.is_dynamic for each, _ in own)
        yield PlannedArena(method.name, memory_id, size, tuple(tensors), is_dynamic)


def _name(method: Method, storage: Storage) -> str:
    if storage.writer is not None:
        call = method.instructions[storage.writer]
        return f"output of {call.op if call.delegate is None else f'delegate {call.delegate}'}"
    return storage.tensor.name or (
        "mutable buffer" if storage.is_state else f"input {storage.input}"
    )
