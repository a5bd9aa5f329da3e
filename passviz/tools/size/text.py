"""The rows that `passviz size` prints: the summary, then the files, then the arenas."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from rich.text import Text

from passviz.render.ink import Part, Role, bytes_text, counted, line, table
from passviz.render.labels import value_text
from passviz.render.section import SectionRow
from passviz.tools.size.answer import answer, program_answer
from passviz.tools.size.labels import (
    first_of,
    group_text,
    part_value,
    part_where,
    share_text,
    step_text,
    tensor_value,
)
from passviz.tools.size.memory import ArenaUse, DynamicBound
from passviz.tools.size.nodes import NodePlace, weight_bytes
from passviz.tools.size.npu import NpuUse
from passviz.tools.size.parts import Duplicate, FilePart, WeightCopy, WidenedWeight
from passviz.tools.size.plan_picture import LETTERED, letters, plan_lines
from passviz.tools.size.summary import ProgramSize, SizeSummary
from passviz.trace import Trace

_SCRIPT_ADDS = (
    "With the script or the .pt2 that made this file, `size` also gives the names of the weights "
    "and modules, the pass that copied or widened a weight, and the inputs that memory grows with."
)
_BAR = 12
_BLANK = SectionRow(line())
_Cells = Sequence[str | Part | Text]


def size_rows(trace: Trace, summary: SizeSummary, width: int, most: int | None) -> list[SectionRow]:
    """Return all the rows. `most` limits the length of each list."""
    failed = summary.failed_in.id if summary.failed_in else None
    rows = _sentences(answer(trace, summary), "title", width, failed)
    for program in summary.programs:
        if len(summary.programs) > 1:
            rows += _heading(f"Program {program.number} ({first_of(program.methods)})")
            rows += _sentences(program_answer(program), "title", width)
        rows += _group_rows(program)
        rows += _duplicate_rows(trace, program.duplicates, most)
        rows += _widened_rows(program.widened, most)
        rows += _part_rows(trace, program.parts, most)
        for npu in program.npu:
            rows += _npu_rows(npu)
        for arena in program.arenas:
            rows += _arena_rows(arena, _arena_name(program, arena), width, most)
    notes = [_SCRIPT_ADDS] * summary.is_from_file
    if any(p.kind == "delegate" for each in summary.programs if not each.npu for p in each.parts):
        notes.insert(0, "Memory that a delegate allocates for itself is not counted.")
    return rows + [_BLANK] * bool(notes) + _sentences(notes, "muted", width)


def is_drawn(arena: ArenaUse) -> bool:
    return bool(arena.tensors)


def _group_rows(program: ProgramSize) -> Iterator[SectionRow]:
    files = (f"{size:,} bytes of {name or '.pte'}" for name, size in program.files.items())
    cells: list[_Cells] = []
    for group in program.groups:
        size, whole = sum(part.bytes for part in group), max(program.bytes, 1)
        bar = "█" * min(round(_BAR * size / whole), _BAR) or "▏"
        cells.append(
            (bytes_text(size), share_text(size, whole), (bar, "matched"), group_text(group))
        )
    yield from _heading(", ".join(files))
    yield from _table(cells, ">><<", [NodePlace()] * len(cells))


def _npu_rows(npu: NpuUse) -> Iterator[SectionRow]:
    """List the figures in KiB as well, which is how Vela prints them."""
    several = npu.partitions > 1
    figures = (
        (
            npu.scratch_bytes,
            npu.scratch_memory,
            "scratch" + ", for the largest partition" * several,
        ),
        (npu.cache_bytes, "SRAM", "cache"),
        (npu.weight_bytes, npu.weight_memory, "weights, as Vela encoded them"),
        (npu.command_bytes, npu.weight_memory, "commands, which Vela's total leaves out"),
    )
    cells: list[_Cells] = [
        (bytes_text(size), (f"{size / 1024:,.2f} KiB", "muted"), memory, what)
        for size, memory, what in figures
        if size
    ]
    setup = ", ".join(filter(None, (npu.target, npu.memory_mode)))
    yield from _heading(f"NPU memory of {npu.method} ({setup})")
    yield from _table(cells, ">><<", [NodePlace()] * len(cells))


def _part_rows(trace: Trace, parts: Sequence[FilePart], most: int | None) -> Iterator[SectionRow]:
    named = [part for part in parts if part.kind not in ("program", "padding", "unknown")]
    cells: list[_Cells] = [
        (
            bytes_text(part.bytes),
            (first_of(part.names), "matched"),
            part_value(part),
            line((part_where(trace, part), "muted"), (part.unread * "  never read", "warning")),
        )
        for part in named[:most]
    ]
    if named:
        yield from _heading("Largest parts")
        yield from _table(cells, "><<<", [part.place for part in named[:most]])
        yield from _rest([part.bytes for part in named[len(cells) :]])


def _duplicate_rows(
    trace: Trace, found: Sequence[Duplicate], most: int | None
) -> Iterator[SectionRow]:
    for each in found[:most]:
        times = "twice" if len(each.copies) == 2 else f"{len(each.copies):,} times"
        form = "byte for byte" if each.identical else "in different forms"
        form = f", {form}" if each.is_measured else ""
        name = each.names[0] if each.copies[0].part.is_named else "One weight"
        yield from _heading(f"{name} is stored {times}{form}", "warning")
        copies = each.copies[:most]
        cells: list[_Cells] = [
            (
                "≤ " * copy.in_blob + bytes_text(copy.part.bytes),
                (first_of(copy.part.names), "matched"),
                part_value(copy.part),
                ("inside the blob of " * copy.in_blob + part_where(trace, copy.part), "muted"),
                f"copied by {step_text(copy.step)}" if copy.step else "",
            )
            for copy in copies
        ]
        yield from _table(cells, "><<<<", [_copy_place(copy) for copy in copies])
        yield from _rest([copy.part.bytes for copy in each.copies[len(copies) :]])
    yield from _rest([each.wasted for each in found[most or len(found) :]], "stored more than once")


def _copy_place(copy: WeightCopy) -> NodePlace:
    return copy.part.place._replace(step=copy.step.id) if copy.step else copy.part.place


def _widened_rows(found: Sequence[WidenedWeight], most: int | None) -> Iterator[SectionRow]:
    cells: list[_Cells] = [
        (
            f"{bytes_text(weight_bytes(each.original))} → {bytes_text(each.part.bytes)}",
            (first_of(each.part.names), "matched"),
            value_text(each.original.val) + (f" → {part_value(each.part)}" if each.step else ""),
            f"by {step_text(each.step)}" if each.step else "by the delegate, during serialization",
        )
        for each in found[:most]
    ]
    places = [_copy_place(WeightCopy(each.part, each.step)) for each in found[:most]]
    if found:
        yield from _heading("Larger than in the model", "warning")
        yield from _table(cells, "><<<", places)
        yield from _rest([each.part.bytes for each in found[len(cells) :]])


def _arena_name(program: ProgramSize, arena: ArenaUse) -> str:
    several = sum(each.method == arena.method for each in program.arenas) > 1
    number = f" {arena.memory_id}" if several else ""
    return f"Memory arena{number} of {arena.method}"


def _arena_rows(arena: ArenaUse, name: str, width: int, most: int | None) -> Iterator[SectionRow]:
    yield from _heading(f"{name}: {arena.bytes:,} bytes")
    if not is_drawn(arena):
        yield from _wrapped("No tensor is planned in it.", "", width)
        return
    spare = arena.bytes - arena.lower_bound
    fit = f"{bytes_text(spare)} more" if spare > 0 else "exactly that"
    yield from _wrapped(
        f"At the peak, {counted(len(arena.peak), 'tensor')} "
        f"{'is' if len(arena.peak) == 1 else 'are'} live, so any plan needs at least "
        f"{bytes_text(arena.lower_bound)}. This plan uses {fit}.",
        "",
        width,
    )
    named, shown = letters(arena), arena.peak[: most and max(most, LETTERED)]
    cells: list[_Cells] = [
        (
            (named.get(tensor, ""), "changed"),
            bytes_text(tensor.planned.bytes),
            (tensor.name, "matched"),
            tensor_value(tensor),
            (tensor.module or tensor.source, "muted"),
        )
        for tensor in shown
    ]
    for row in _table(cells, "<><<<", [tensor.place for tensor in shown]):
        row.text.truncate(max(width, 80), overflow="ellipsis")  # a model's line can be long
        yield row
    yield from _rest([tensor.planned.bytes for tensor in arena.peak[len(shown) :]])
    for bound in arena.bounds[:most]:
        share = share_text(bound.bytes, sum(tensor.planned.bytes for tensor in arena.peak))
        text = f"{share} of the peak grows with {_bound_text(bound)}."
        yield from _wrapped(text, "warning", width, bound.place)
    yield from (SectionRow(each, drawing=True) for each in (line(), *plan_lines(arena, width)))


def _bound_text(bound: DynamicBound) -> str:
    size = f"{bound.of}.shape[{bound.dimension}]"
    if bound.dimension is None:
        size = f"the size {bound.symbol} of {bound.of}"
    if bound.upper is None:
        return f"{size}, which has no upper bound, so memory is planned for the example's size"
    text = f"{size}, planned at its upper bound of {bound.upper:,}"
    if (bound.exported_upper or 0) > bound.upper:
        text += f". It was exported with {bound.exported_upper:,}, and the lowering reduced that"
    return text


def _sentences(
    texts: Iterable[str], role: Role, width: int, step: int | None = None
) -> list[SectionRow]:
    return [SectionRow(line((each, role)), step) for text in texts for each in _wrap(text, width)]


def _wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, max(width, 20), break_on_hyphens=False, break_long_words=False)


def _heading(text: str, role: Role = "title") -> list[SectionRow]:
    return [_BLANK, SectionRow(line((text, role)))]


def _table(cells: Sequence[_Cells], align: str, places: Sequence[NodePlace]) -> list[SectionRow]:
    lines = table(cells, align)
    return [SectionRow(line("  ", text), *place) for text, place in zip(lines, places, strict=True)]


def _rest(sizes: Sequence[int], what: str = "") -> list[SectionRow]:
    text = f"  and {len(sizes):,} more{what and f' {what}'}, {bytes_text(sum(sizes))} in total"
    return [SectionRow(line((f"{text}. `size --all` lists them.", "muted")))] if sizes else []


def _wrapped(text: str, role: Role, width: int, place: NodePlace | None = None) -> list[SectionRow]:
    lines = _wrap(text, width - 2)
    return [SectionRow(line("  ", (each, role)), *(place or ())) for each in lines]
