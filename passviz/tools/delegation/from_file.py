"""Reports what a .pte alone tells about delegation: which ops run where, but not why."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.text import Text

from passviz.analysis.op_times import seconds_by_node
from passviz.pte.dataflow import contents, storages
from passviz.pte.program import Method, Program
from passviz.pte.xnnpack import XnnpackBlob
from passviz.render.documents import Document
from passviz.render.ink import Role, counted, line, table
from passviz.render.labels import value_text
from passviz.tools.delegation.text import share_text
from passviz.trace import Value
from passviz.trace.timings import MethodTimes

_MOST_LISTED = 10
_NO_REASON = "A .pte does not say why an op was not delegated."
_SCRIPT_ADDS = (
    "With the script or the .pt2 that made it, `delegation` gives each op's cause, its line of the "
    "model and a remedy."
)


@dataclass(frozen=True)
class KernelCalls:
    """The calls of one operator in one method."""

    method: str
    target: str  # such as "aten.add.out"
    count: int
    splitting: int  # how many of them depend on one partition and feed another
    seconds: float
    example: Value | None  # the result of the slowest call, or else of the largest
    is_dynamic: bool  # whether that result has a dynamic size


@dataclass(frozen=True)
class Partitions:
    """The delegate calls of one backend in one method."""

    method: str
    backend: str
    count: int
    ops: Counter[str] | None  # as the backend names them; None if passviz cannot read its blobs


@dataclass(frozen=True)
class FileDelegation:
    """Where the ops of a .pte run."""

    methods: Sequence[str]
    calls: Sequence[KernelCalls]  # the slowest first, or else the most frequent
    partitions: Sequence[Partitions]
    seconds: float | None  # of one call of each method, if all were timed
    times: Sequence[MethodTimes]

    @property
    def cpu_seconds(self) -> float | None:
        return self.seconds and sum(each.seconds for each in self.calls)

    def cpu_ops(self, method: str | None = None) -> int:
        return sum(each.count for each in self.calls if method in (None, each.method))

    def partition_count(self, method: str | None = None) -> int:
        return sum(each.count for each in self.partitions if method in (None, each.method))


def summarize_file(
    program: Program, focus: str | None, times: Sequence[MethodTimes]
) -> FileDelegation:
    methods = [m for m in program.methods if focus in (None, m.name) and not m.is_constant]
    timed = {each.method: each for each in times if all(other.basis for other in times)}
    calls = (c for m in methods for c in _kernel_calls(program, m, timed.get(m.name)))
    return FileDelegation(
        [method.name for method in methods],
        sorted(calls, key=lambda each: (-each.seconds, -each.count)),
        [each for method in methods for each in _partitions(program, method)],
        sum(each.seconds for each in timed.values()) or None,
        times,
    )


def _kernel_calls(
    program: Program, method: Method, times: MethodTimes | None
) -> Iterator[KernelCalls]:
    by_number = seconds_by_node(times) if times else {}
    between = _between_partitions(program, method)
    positions: dict[str, list[int]] = {}
    for at, call in enumerate(method.instructions):
        if call.kind == "KernelCall":
            positions.setdefault(call.name.replace("::", "."), []).append(at)
    for target, own in positions.items():
        seconds = {at: by_number.get(at + 1, 0.0) for at in own}
        results = (
            (seconds[at], method.tensors[value])
            for at in own
            for value in method.tensors_in(method.instructions[at].args[-1:])[:1]
        )
        _, result = max(results, key=lambda each: (each[0], each[1].bytes), default=(0, None))
        yield KernelCalls(
            method.name,
            target,
            len(own),
            len(between.intersection(own)),
            sum(seconds.values()),
            Value(result.dtype, result.shape) if result else None,
            bool(result and result.is_dynamic),
        )


def _between_partitions(program: Program, method: Method) -> set[int]:
    """Return the instructions that both depend on a delegate call and feed one."""
    edges = sorted(
        (writer, reader)
        for each in storages(program, method)
        for writer in each.writers
        for reader in each.readers
        if writer < reader
    )
    calls = {at for at, call in enumerate(method.instructions) if call.delegate is not None}
    after, before = set(calls), set(calls)
    for writer, reader in edges:
        if writer in after:
            after.add(reader)
    for writer, reader in reversed(edges):
        if reader in before:
            before.add(writer)
    return after & before


def _partitions(program: Program, method: Method) -> Iterator[Partitions]:
    by_backend: dict[str, list[int]] = {}
    for call in method.instructions:
        if call.delegate is not None:
            by_backend.setdefault(call.name, []).append(call.delegate)
    for backend, delegates in by_backend.items():
        blobs = (contents(program, method, each) for each in delegates)
        ops = Counter(op.name for b in blobs if isinstance(b, XnnpackBlob) for op in b.ops)
        yield Partitions(method.name, backend, len(delegates), ops or None)


def _headline(found: FileDelegation) -> str:
    cpu, partitions = found.cpu_ops(), found.partition_count()
    backends = " and ".join(dict.fromkeys(each.backend for each in found.partitions))
    delegated = f"{counted(partitions, 'partition')} of {backends}"
    if not partitions:
        return f"Nothing was delegated: the CPU runs {counted(cpu, 'op')}."
    if not cpu:
        return f"Fully delegated: {delegated}, and no op on the CPU."
    text = f"{counted(cpu, 'op stays', 'ops stay')} on the CPU"
    if found.seconds:
        share = share_text(found.cpu_seconds or 0, found.seconds)
        text += f", and {'takes' if cpu == 1 else 'take'} {share} of the measured time"
    splitting = sum(each.splitting for each in found.calls)
    separated = f", separated by {counted(splitting, 'CPU op')}" * bool(splitting)
    return f"{text}. The others are in {delegated}{separated}."


def file_lines(found: FileDelegation, width: int, everything: bool) -> list[Text]:
    def wrapped(text: str, role: Role = "", indent: str = "") -> list[Text]:
        pieces = textwrap.wrap(text, max(width, 40) - len(indent), break_on_hyphens=False)
        return [line(indent, (piece.replace("\xa0", " "), role)) for piece in pieces]

    most, several = None if everything else _MOST_LISTED, len(found.methods) > 1
    lines = wrapped(_headline(found), "title")
    for name in found.methods if several else ():
        cpu, partitions = found.cpu_ops(name), found.partition_count(name)
        lines.append(
            line(f"  {name}: {counted(cpu, 'op')} on the CPU, ", counted(partitions, "partition"))
        )
    if problem := next((each for each in found.times if each.problem), None):
        lines += wrapped(f"{problem.method} was not timed: {problem.problem.rstrip('.')}.", "muted")
    elif found.seconds:
        lines += wrapped(f"The times are for {found.times[0].inputs_from}.", "muted")
    if found.calls:
        lines += [line(), line(("On the CPU", "title"))]
        lines += (line("  ", row) for row in _call_table(found, found.calls[:most], several))
    if rest := found.calls[most or len(found.calls) :]:
        more = f"  and {sum(each.count for each in rest):,} more. `delegation --all` lists them."
        lines.append(line((more, "muted")))
    for each in found.partitions:
        if each.ops:
            ops = ", ".join(f"{n:,}\xa0×\xa0{name}" for name, n in each.ops.most_common())
            title = f"In {each.backend}" + f", for {each.method}" * several
            lines += [line(), line((title, "title")), *wrapped(ops, "", "  ")]
    if found.calls:
        lines += [line(), *wrapped(f"{_NO_REASON} {_SCRIPT_ADDS}", "muted")]
    return lines


def _call_table(found: FileDelegation, calls: Sequence[KernelCalls], several: bool) -> list[Text]:
    rows = [
        [
            line(share_text(each.seconds, found.seconds) if found.seconds else ""),
            line(f"{each.count:,} × "),
            line((each.target.split(".")[:2][-1], "matched")),
            line(each.method * several),
            line("up to " * each.is_dynamic + value_text(each.example) if each.example else ""),
            line((f"{each.splitting:,} between partitions" * bool(each.splitting), "muted")),
        ]
        for each in calls
    ]
    digits = max(len(row[1]) for row in rows)
    rows = [[share, line(" " * (digits - len(n)), n, op), *rest] for share, n, op, *rest in rows]
    kept = [column for column in range(5) if any(row[column] for row in rows)]
    return table([[row[i] for i in kept] for row in rows], "".join("><<<<"[i] for i in kept))


def file_document(found: FileDelegation) -> Document:
    """Build the JSON, with the keys that a lowering's has. What the file lacks is null or empty."""
    cause = {"kind": "not-recorded", "text": _NO_REASON, "remedy": None, "count": found.cpu_ops()}
    return {
        "partitions": found.partition_count(),
        "undelegated": [
            {
                "method": each.method,
                "target": each.target,
                "count": each.count,
                "cause": cause["kind"],
                "splitting": each.splitting,
                "seconds": found.seconds and each.seconds,
                **dict.fromkeys(("reason", "at", "work")),
                **{key: [] for key in ("nodes", "partitioners", "ops")},
            }
            for each in found.calls
        ],
        "answer": _headline(found),
        "status": "done",
        "has_reasons": not found.calls,
        "cpu_ops": found.cpu_ops(),
        "seconds": found.seconds,
        "cpu_seconds": found.cpu_seconds,
        "causes": [{**cause, "nodes": [], "seconds": found.cpu_seconds}] * bool(found.calls),
        **dict.fromkeys(("delegated_ops", "cpu_work", "work")),
        "methods": [
            {
                "method": name,
                "partitions": found.partition_count(name),
                "cpu_ops": found.cpu_ops(name),
                "delegated_ops": None,
            }
            for name in found.methods
        ],
        "delegates": [
            {"method": p.method, "backend": p.backend, "partitions": p.count, "ops": p.ops}
            for p in found.partitions
        ],
    }
