"""What `reduce` asks of a worker, beyond a recipe."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from passviz.protocol.request import Task
from passviz.tools.reduce.flow import ModelKind, ScriptFlow

TEST_MARK = "A regression test. It fails for as long as this fault is there:"

# How a script sees a fault. `crash` only lowers. `results`, `runtime` and `compiled` hold the end
# against eager. `sizes` looks at its inputs. The others check passes as they run.
CheckKind = Literal[
    "crash",
    "results",
    "runtime",
    "compiled",
    "sizes",
    "numerics",
    "stale-meta",
    "invalid-graph",
    "postcondition",
    "unreported-change",
    "loop",
    "rounds",
]


class Extract(Task, frozen=True):
    """Take a method out of a script's run, with the calls that lower it."""

    tool = "reduce"

    graph: int
    method: str
    step: int | None  # the outermost step that has the fault; None for the finished program
    folder: str  # for the saved model
    inputs: str | None = None
    is_compiled: bool = False  # the graph is the first of a frame of `torch.compile`


class Selection(Struct, frozen=True, omit_defaults=True):
    """A part of a model, by node names. Operands that it does not compute become inputs."""

    keep: tuple[str, ...]
    outputs: tuple[str, ...]
    bridges: tuple[tuple[str, str], ...] = ()  # a dropped operand, and the node to read instead


class BranchEdit(Struct, frozen=True, omit_defaults=True):
    """Drops ops from a branch or a loop's body. With none, the branch takes its cond's place."""

    path: tuple[str, ...]  # the attributes that lead to it from the model
    dropped: tuple[str, ...] = ()


class Cut(Struct, frozen=True, omit_defaults=True, tag=True):
    """Save the model, or a part of it, with the request's inputs as its examples."""

    selection: Selection | None = None
    branch: BranchEdit | None = None
    random_weights: bool = False
    random_inputs: bool = False
    exported: bool = False  # a model that is not exported is saved as a .pt2
    path: str = ""


class ScriptCheck(Struct, frozen=True, omit_defaults=True):
    """How a script looks for the fault."""

    kind: CheckKind
    signs: tuple[str, ...]  # what it prints if it fails by this fault, and not by another
    passes: tuple[str, ...] = ()  # those that it watches
    loop: tuple[str, ...] = ()  # the function that holds a fixpoint loop, and its first line
    apart: bool = False  # the fault ends the process, so a test lowers in one of its own


class WriteScript(Struct, frozen=True, omit_defaults=True, tag=True):
    """Write a script or a test that lowers as the request does, without passviz."""

    path: str  # of the draft
    destination: str
    summary: str
    check: ScriptCheck
    model: str = ""  # the name of the .pt2 that will lie beside it; else it holds the source
    off: dict[str, tuple[int, ...]] = {}  # the runs of each pass that are off; () for all
    flow: ScriptFlow | None = None
    test: str = ""  # the name of its test function, if it is a test
    exact: bool = True  # the model's source has the real tensors, and not random ones
    linked: bool = False  # it takes definitions from the user's script, and does not copy them


class RunDraft(Struct, frozen=True, omit_defaults=True, tag=True):
    """Run a draft as if it lay at its destination. The job fails unless it shows the fault."""

    script: WriteScript


class RunTrial(Struct, frozen=True, omit_defaults=True, tag=True):
    """Record the trial script in a worker that has warmed up for the recipe's backend."""


class ScriptModel(Struct, frozen=True, omit_defaults=True):
    """A model that was taken out of a script. It stands in place of the recipe's."""

    file: str
    trial_script: str  # which lowers it, and defines its operators
    kind: ModelKind = "exported"


class ReduceJob(Task, frozen=True):
    """Work for a worker, in place of the recipe's lowering."""

    tool = "reduce"
    is_job = True

    work: Cut | WriteScript | RunDraft | RunTrial
    model: ScriptModel | None = None
    method: str | None = None  # of a file that has several
