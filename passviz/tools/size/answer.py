"""The summary that `passviz size` prints first."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from passviz.render.ink import counted
from passviz.tools.size.labels import bytes_text, first_of, step_text
from passviz.tools.size.summary import ProgramSize, SizeSummary
from passviz.trace import Trace

_ENDINGS = {
    "failed": "The lowering failed",
    "stopped": "The lowering was stopped",
    "unfinished": "The trace ends",
}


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
        sentences = [*program_answer(summary.programs[0], "The program")]
    else:
        total = bytes_text(sum(program.bytes for program in summary.programs))
        sentences = [f"{len(summary.programs):,} programs were made, {total} in total."]
    return [*sentences, f"{ending} after that."] if ending else sentences


def program_answer(program: ProgramSize, subject: str) -> Iterator[str]:
    pte, *data = program.files.values()
    beside = f", with {bytes_text(sum(data))} in {counted(len(data), '.ptd file')}" if data else ""
    yield f"{subject} is {bytes_text(pte)}{beside}."
    if copies := sum(each.wasted for each in program.duplicates):
        about = "" if all(each.is_measured for each in program.duplicates) else "up to "
        names = first_of([each.names[0] for each in program.duplicates])
        yield f"Storing {names} more than once costs {about}{bytes_text(copies)}."
    if grown := sum(each.wasted for each in program.widened):
        names = first_of([each.part.names[0] for each in program.widened])
        yield f"Storing {names} in a larger dtype or shape costs {bytes_text(grown)}."
    needs: Counter[str] = Counter()
    for arena in program.arenas:
        needs[arena.method] += arena.bytes
    for method, size in needs.most_common(1):
        dynamic = any(arena.bounds for arena in program.arenas if arena.method == method)
        why = ", for its largest dynamic shapes" if dynamic else ""
        yield f"Running {method} takes {bytes_text(size)} of planned memory{why}."
