"""The JSON of `passviz size`."""

from __future__ import annotations

from dataclasses import asdict

from passviz.render.documents import Document
from passviz.render.labels import value_text
from passviz.tools.size.answer import answer
from passviz.tools.size.labels import part_value, part_where
from passviz.tools.size.memory import ArenaUse, LiveTensor
from passviz.tools.size.nodes import weight_bytes
from passviz.tools.size.parts import Duplicate, FilePart, WidenedWeight
from passviz.tools.size.summary import SizeSummary
from passviz.trace import Step, Trace


def size_document(trace: Trace, summary: SizeSummary) -> Document:
    """Build the JSON. If a script made several programs, each list covers all of them."""
    lists: dict[str, list[Document]] = {
        key: [] for key in ("parts", "duplicates", "arenas", "widened", "files", "npu")
    }
    for program in summary.programs:
        own = {
            "parts": [_part(trace, part) for part in program.parts],
            "duplicates": [_duplicate(trace, each) for each in program.duplicates],
            "arenas": [_arena(arena) for arena in program.arenas],
            "widened": [_widened(trace, each) for each in program.widened],
            "files": [{"file": name or ".pte", "bytes": n} for name, n in program.files.items()],
            "npu": [asdict(each) for each in program.npu],
        }
        for key, entries in own.items():
            lists[key] += [{**entry, "program": program.number} for entry in entries]
    return {
        "program_bytes": summary.program_bytes,
        "data_bytes": None if summary.absence else summary.data_bytes,
        "answer": " ".join(answer(trace, summary)),
        "status": summary.status,
        "missing": summary.absence,
        "missing_constants": summary.missing_data,
        **lists,
    }


def _part(trace: Trace, part: FilePart) -> Document:
    return {
        "name": part.names[0],
        "kind": part.kind,
        "bytes": part.bytes,
        "where": part_where(trace, part),
        "file": part.file or ".pte",
        "names": list(part.names),
        "value": part_value(part) or None,
        "dtype": part.value and part.value.dtype,
        "role": (part.form and part.form.role) or None,
        "node": part.place.node,
        "unread": part.unread,
    }


def _step(step: Step | None) -> Document:
    return {"step": step and step.id, "step_name": step and step.name}


def _duplicate(trace: Trace, duplicate: Duplicate) -> Document:
    return {
        "names": duplicate.names,
        "bytes": duplicate.bytes,
        "wasted": duplicate.wasted,
        "identical": duplicate.identical,
        "copies": [
            {**_part(trace, copy.part), **_step(copy.step), "in_blob": copy.in_blob}
            for copy in duplicate.copies
        ],
    }


def _widened(trace: Trace, widened: WidenedWeight) -> Document:
    return {
        **_part(trace, widened.part),
        **_step(widened.step),
        "original_bytes": weight_bytes(widened.original),
        "original_value": value_text(widened.original.val),
    }


def _arena(arena: ArenaUse) -> Document:
    return {
        "method": arena.method,
        "bytes": arena.bytes,
        "peak": [_tensor(tensor) for tensor in arena.peak],
        "memory_id": arena.memory_id,
        "lower_bound": arena.lower_bound,
        "peak_time": arena.peak_time,
        "bounds": [
            {
                "symbol": bound.symbol,
                "of": bound.of,
                "dimension": bound.dimension,
                "upper": bound.upper,
                "exported_upper": bound.exported_upper,
                "bytes": bound.bytes,
            }
            for bound in arena.bounds
        ],
        "tensors": [_tensor(tensor) for tensor in arena.tensors],
    }


def _tensor(tensor: LiveTensor) -> Document:
    planned = tensor.planned
    return {
        "name": tensor.name,
        "node": planned.node,
        "bytes": planned.bytes,
        "dtype": planned.dtype,
        "shape": list(planned.shape),
        "offset": planned.offset,
        "first": planned.first,
        "last": planned.last,
        "module": tensor.module or None,
        "model_source": tensor.source or None,
    }
