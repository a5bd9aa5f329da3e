"""Formats sizes, parts and tensors for the text, the JSON and the pictures."""

from __future__ import annotations

from collections.abc import Sequence

from passviz.analysis.subgraphs import graph_path
from passviz.render.ink import bytes_text, counted
from passviz.render.labels import value_text
from passviz.tools.size.memory import LiveTensor
from passviz.tools.size.parts import FilePart
from passviz.tools.size.result import PartKind
from passviz.trace import Step, Trace, Value

_KINDS: dict[PartKind, tuple[str, str]] = {
    "constant": ("constant on the CPU", "constants on the CPU"),
    "initial_state": ("initial buffer value", "initial buffer values"),
    "delegate_constant": ("constant in a delegate", "constants in delegates"),
    "delegate": ("delegate blob", "delegate blobs"),
}
_UNCOUNTED_KINDS: dict[PartKind, str] = {
    "program": "program headers, instructions and tables",
    "padding": "padding",
    "unknown": "unidentified bytes",
}


def share_of(part: int, whole: int) -> str:
    """Format two sizes as in `113 of 134 MB`."""
    own, (number, unit) = bytes_text(part), bytes_text(whole).split()
    if own == f"{number} {unit}":
        return f"Nearly all of the {own}"
    return f"{own.removesuffix(f' {unit}')} of {number} {unit}"


def share_text(part: int, whole: int) -> str:
    share = 100 * part / whole if whole else 0
    return "<1%" if 0 < share < 1 else ">99%" if 99 < share < 100 else f"{share:.0f}%"


def first_of(names: Sequence[str]) -> str:
    return f"{names[0]} and {len(names) - 1:,} more" if len(names) > 1 else "".join(names)


def part_where(trace: Trace, part: FilePart) -> str:
    """Return where a part belongs, such as `forward/partition 0`, with its .ptd file if any."""
    graphs = first_of([graph_path(trace, graph) for graph in part.graphs] or part.places)
    return ", ".join(filter(None, (graphs, part.file))) or ".pte"


def dtype_text(part: FilePart) -> str:
    """Return the dtype in which a part is stored, or an empty string if that is not known."""
    if (form := part.form) is None:
        return ""
    if form.holds_int4:
        return "unpacked int4"
    return f"packed {form.dtype}" if form.dtype in ("int4", "int2") else form.dtype


def part_value(part: FilePart) -> str:
    return value_text(part.value) if part.value else ""


def group_text(group: Sequence[FilePart]) -> str:
    """Describe parts of one kind, as in `15 packed int4 constants in delegates`."""
    first = group[0]
    if first.kind in _UNCOUNTED_KINDS:
        return _UNCOUNTED_KINDS[first.kind]
    if first.form and first.form.role:
        where = "on the CPU" if first.kind == "constant" else "in delegates"
        return f"{dtype_text(first)} {first.form.role} {where}"
    nouns = (f"{dtype_text(first)} {noun}".strip() for noun in _KINDS[first.kind])
    return counted(len(group), *nouns)


def tensor_value(tensor: LiveTensor) -> str:
    return value_text(Value(tensor.planned.dtype, tensor.planned.shape))


def step_text(step: Step) -> str:
    return f"{step.name} (step {step.id})"
