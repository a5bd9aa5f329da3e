"""The summary that `passviz size` prints first."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from passviz.render.ink import bytes_text, counted
from passviz.tools.size.labels import (
    dtype_text,
    first_of,
    group_text,
    share_of,
    step_text,
)
from passviz.tools.size.parts import Duplicate, FilePart
from passviz.tools.size.summary import ProgramSize, SizeSummary
from passviz.trace import Trace

_ENDINGS = {
    "failed": "The lowering failed",
    "stopped": "The lowering was stopped",
    "unfinished": "The trace ends",
}
_DOMINANT = 1 / 3  # a tensor with this share of the files is named as the cause


def answer(trace: Trace, summary: SizeSummary) -> list[str]:
    """Return the summary, one sentence per finding."""
    where = f" in {step_text(summary.failed_in)}" if summary.failed_in else ""
    ending = summary.status != "done" and _ENDINGS[summary.status] + where
    if summary.absence == "not-recorded":
        return [
            f"The program is {bytes_text(summary.program_bytes or 0)}.",
            "This trace has no breakdown or memory plan, because an older passviz recorded it.",
            "Record the model or script again to see them.",
        ]
    if summary.absence:
        reason = {
            "compiled": "This is a run of torch.compile, which makes no .pte",
            "method-not-in-program": f"No finished program contains {trace.focus}",
            "no-program": f"{ending or 'The run ended'} before to_executorch made a program",
        }[summary.absence]
        return [f"{reason}, so there is nothing to report."]
    if len(summary.programs) == 1:
        sentences = [*program_answer(summary.programs[0])]
    else:
        total = bytes_text(sum(program.bytes for program in summary.programs))
        sentences = [f"{len(summary.programs):,} programs were made, {total} in total."]
    if summary.missing_data:
        sentences.insert(
            0,
            f"These figures leave out {counted(summary.missing_data, 'constant')} in a .ptd file "
            "that was not found. Name it with --data.",
        )
    return [*sentences, f"{ending} after that."] if ending else sentences


def program_answer(program: ProgramSize) -> Iterator[str]:
    """Yield what most of the files are, then what is wasted, then what the program needs to run."""
    largest, duplicates = program.parts[0], list(program.duplicates)
    if (largest.form or largest.weights) and largest.bytes >= _DOMINANT * program.bytes:
        own = next((d for d in duplicates if largest in (c.part for c in d.copies)), None)
        again = _again_text(largest, own) if own else ""
        yield f"{share_of(largest.bytes, program.bytes)} is {_tensor_text(largest)}{again}."
        duplicates = [each for each in duplicates if each is not own]
    else:
        yield _group_sentence(program)
    pte, *data = program.files.values()
    if data:
        files = counted(len(data), ".ptd file")
        yield f"The .pte is {bytes_text(pte)}, with {bytes_text(sum(data))} in {files}."
    if copies := sum(each.wasted for each in duplicates):
        about = "" if all(each.is_measured for each in duplicates) else "up to "
        names = first_of([each.names[0] for each in duplicates])
        yield f"Extra copies of {names} take {about}{bytes_text(copies)}."
    if grown := sum(each.wasted for each in program.widened):
        names = first_of([each.part.names[0] for each in program.widened])
        yield f"Storing {names} in a larger dtype or shape costs {bytes_text(grown)}."
    yield from _memory_sentence(program)


def _group_sentence(program: ProgramSize) -> str:
    group = program.groups[0]
    is_one_blob = len(group) == 1 and group[0].kind == "delegate"
    what = f"the {group[0].names[0]}" if is_one_blob else group_text(group)
    text = f"{share_of(sum(part.bytes for part in group), program.bytes)} is {what}"
    if program.npu and group[0].kind == "delegate":
        return f"{text}, with {bytes_text(sum(n.weight_bytes for n in program.npu))} of weights."
    if len(group) > 1 and group[0].is_named:
        return f"{text}. The largest is {group[0].names[0]}, at {bytes_text(group[0].bytes)}."
    return f"{text}."


def _tensor_text(part: FilePart) -> str:
    form = part.form
    is_embedding = bool(form and form.reader.startswith("embedding") and not form.role)
    noun = f"{dtype_text(part)} {'embedding' if is_embedding else 'tensor'}".strip()
    if part.is_named or not form:
        return f"the {noun} {part.names[0]}"
    reader = f" that {form.reader} reads" if form.reader and not is_embedding else ""
    return f"the {noun} of shape [{', '.join(map(str, form.shape))}]{reader}"


def _again_text(part: FilePart, duplicate: Duplicate) -> str:
    others = [copy for copy in duplicate.copies if copy.part != part]
    other, size = others[0].part, bytes_text(sum(copy.part.bytes for copy in others))
    size = size if duplicate.is_measured else f"up to {size}"
    if len(others) > 1:
        return f", which is stored {len(others)} more times ({size})"
    how = f" in {dtype_text(other)}" if dtype_text(other) != dtype_text(part) else ""
    if others[0].in_blob:
        how = " inside a delegate's blob"
    elif not (how or duplicate.identical):
        how = " in another form"
    if not other.is_named:
        how += f" as a weight of {other.form.reader}" if other.form and other.form.reader else ""
    elif other.names[0] != part.names[0]:
        how += f" as {other.names[0]}"
    return f", which is {f'also stored{how}' if how else 'stored a second time'} ({size})"


def _memory_sentence(program: ProgramSize) -> Iterator[str]:
    planned: Counter[str] = Counter()
    for arena in program.arenas:
        planned[arena.method] += arena.bytes
    npus = {each.method: each for each in program.npu}
    needs = {m: size + (npus[m].bytes if m in npus else 0) for m, size in planned.items()}
    for method, size in Counter(needs).most_common(1):
        dynamic = any(arena.is_dynamic for arena in program.arenas if arena.method == method)
        why = ", for its largest dynamic shapes" if dynamic else ""
        if (npu := npus.get(method)) is None:
            yield f"Running {method} takes {bytes_text(size)} of planned memory{why}."
            continue
        text = f"{bytes_text(npu.scratch_bytes)} of {npu.scratch_memory or 'scratch memory'}"
        text += f" and {bytes_text(npu.cache_bytes)} of SRAM" if npu.cache_bytes else ""
        text += f" for the NPU, and {bytes_text(planned[method])} of planned memory{why}."
        if npu.cache_bytes is None:
            text += " That leaves out any cache that the NPU has in SRAM, which is not in the file."
        yield f"Running {method} takes {bytes_text(size)}: {text}"
