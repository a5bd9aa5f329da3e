"""The records that make up the lines of a trace file, as described in docs/trace-format.md."""

from __future__ import annotations

from msgspec import Raw, Struct

from passviz.trace.coverage import Coverage
from passviz.trace.finding import Finding
from passviz.trace.graph import GraphInfo
from passviz.trace.node import Binding, Call, Origin, Value
from passviz.trace.recipe import Outcome, Recipe
from passviz.trace.step import Source, Step

FORMAT_VERSION = 3
MAGIC = b'{"passviz":'


class Version(Struct):
    """The part of the first line that every format has."""

    passviz: int


class Header(Version):
    """The first line of a trace."""

    recipe: Recipe


class Pool(Struct, omit_defaults=True):
    """The parts that many nodes share. Each list extends the list of the earlier lines."""

    calls: list[Call] = []
    values: list[Value | None] = []
    metas: list[tuple[tuple[str, str], ...]] = []
    origins: list[Origin] = []
    bindings: list[Binding | None] = []
    steps: list[Step] = []


class Row(Struct, array_like=True, gc=False):
    """A node, with its shared parts as indexes into the pool.

    Trailing fields are left out when they equal those of the last row with the same id, so the
    fields that change most often come first.
    """

    id: int
    meta: int | None = None
    inputs: tuple[int, ...] | None = None
    call: int | None = None
    val: int | None = None
    name: str | None = None
    binding: int | None = None
    origin: int | None = None
    parents: tuple[int, ...] | None = None


class MatchRow(Struct, array_like=True, gc=False):
    """A match that its step applied, in its step's graph."""

    nodes: tuple[int, ...]
    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()
    pattern: str = ""


class StepRow(Struct, array_like=True, gc=False):
    """A step, as an index into the pool plus the fields in which it differs from that entry.

    A pooled step with an empty name is named after the current node.
    """

    like: int
    graph: int | None = None
    seconds: float | None = None
    tick: int = 0
    current_node: int | None = None
    match: MatchRow | None = None


class StoredDelta(Struct, omit_defaults=True):
    """A delta, with its nodes as rows."""

    graph: int
    put: tuple[Row, ...] = ()
    removed: tuple[int, ...] = ()
    placed: tuple[tuple[int, int], ...] = ()
    moved: tuple[int, ...] = ()


class Record(Struct, tag_field="t", omit_defaults=True):
    """The base class of every line after the first."""


class NewGraph(Record, tag="graph"):
    """Declares a graph as it was first seen. This does not count as a change."""

    info: GraphInfo
    nodes: tuple[Row, ...]
    pool: Pool | None = None


class Rename(Record, tag="rename"):
    """Names a method whose graph was seen before its name was known."""

    graph: int
    name: str


class Open(Record, tag="open"):
    """Begins a step. The steps that follow are inside it."""

    row: StepRow | None = None
    pool: Pool | None = None
    step: Step | None = None  # in place of the row, for whoever writes a trace by hand


class Close(Record, tag="close"):
    """Ends the innermost open step, and restates it with what is now known."""

    row: StepRow | None = None
    deltas: tuple[StoredDelta, ...] = ()
    pool: Pool | None = None
    step: Step | None = None


class Leaf(Close, tag="leaf"):
    """A step that opens and closes in one line."""


class Relabel(Record, tag="relabel"):
    """Updates names and bookkeeping, which do not count as changes and so belong to no step."""

    deltas: tuple[StoredDelta, ...]
    pool: Pool | None = None


class Preview(Record, tag="preview"):
    """The steps so far of a slow pass. The next preview or step replaces it.

    `records` is a list of open, close, leaf and relabel records, with a pool of their own.
    """

    records: Raw


class NewSource(Record, tag="source"):
    """Embeds source code of a pass, or adds more lines of a file that is already embedded."""

    source: Source


class NewFinding(Record, tag="finding"):
    """The result of a live check."""

    finding: Finding


class Note(Record, tag="note"):
    """A remark for the user. No code depends on its wording."""

    text: str


class NewCoverage(Record, tag="coverage"):
    """Says what a live check covered, or had to leave out."""

    coverage: Coverage


class Result(Record, tag="result"):
    """A `ToolResult`, left undecoded until its tool asks for it."""

    tool: str
    data: Raw


class End(Record, tag="end"):
    """The outcome of the lowering."""

    outcome: Outcome


AnyRecord = (
    NewGraph
    | Rename
    | Open
    | Close
    | Leaf
    | Relabel
    | Preview
    | NewSource
    | NewFinding
    | NewCoverage
    | Result
    | Note
    | End
)
