"""The tasks that `reduce` gives to workers, and their answers.

An answer may hold paths and private values, so it is written to a scratch file, not to the trace.
"""

from __future__ import annotations

from msgspec import Struct

from passviz.protocol.request import Task
from passviz.tools.reduce.flow import Definition, ModelKind

# Every .pt2 that `reduce` writes has an extra file of this name, by which it is recognised later.
MODEL_MARK = "reduced-model"


class FaultPosition(Struct, frozen=True):
    """Says which step has the fault, by a pass's run.

    A step's id would not do, because a run that is watched for extraction records fewer rewrites.
    """

    name: str  # of an outermost pass, or "" for the start of the run
    run: int
    is_after: bool = False  # the fault is in the step that follows this pass


class Extract(Task, frozen=True):
    """Takes one method out of a script's run. The answer is an `Extraction`."""

    tool = "reduce"

    graph: int
    method: str
    position: FaultPosition | None  # None if the fault is in the finished program
    answer: str  # the file for the answer; the model is saved in the same folder
    inputs: str | None = None
    is_compiled: bool = False  # the graph is the first one of a `torch.compile` frame


class Selection(Struct, frozen=True, omit_defaults=True):
    """A part of a model, given by node names. Operands that it does not compute become inputs."""

    keep: tuple[str, ...]
    outputs: tuple[str, ...]
    substitutes: tuple[tuple[str, str], ...] = ()  # a dropped operand, and the node to read instead


class BranchEdit(Struct, frozen=True, omit_defaults=True):
    """Drops ops from a branch or a loop body. With no ops to drop, the branch replaces its cond."""

    path: tuple[str, ...]  # the attributes that lead from the model to the branch
    dropped: tuple[str, ...] = ()


class Cut(Struct, frozen=True, omit_defaults=True, tag=True):
    """Saves the model, or a part of it. The answer lists the saved model's tensors."""

    selection: Selection | None = None
    branch: BranchEdit | None = None
    seed: int | None = None  # if set, all tensors but those in `real` get random values
    real: tuple[str, ...] = ()
    exported: bool = False  # export a plain module, and save it as a .pt2
    path: str = ""


class ModelTensors(Struct, frozen=True):
    """The names of a model's weights and of its example inputs."""

    weights: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()


class DescribeModel(Struct, frozen=True, omit_defaults=True, tag=True):
    """Writes the model as source, and runs it once. The answer is a `ModelDescription`."""

    class_name: str


class ModelCode(Struct, frozen=True):
    """A model as source. `statements` define `args`, and either `program` or `module`."""

    definition: str
    statements: tuple[str, ...]
    imports: tuple[Definition, ...]


class ModelDescription(Struct, frozen=True):
    """What a script or a test must know about a model in order to build it and compare results."""

    code: tuple[ModelCode, ...] = ()  # with random tensors, and then with its own
    problem: str = ""  # why there is no code
    outputs: int = 1
    returns_tensor: bool = False  # it returns one tensor, and not a tuple or a dict
    is_flat: bool = True  # it has no keyword arguments, and no nested inputs or outputs
    mutates: bool = False  # it writes to its inputs or buffers
    is_random: bool = False
    requires_grad: bool = False
    is_quantized: bool = False
    has_nan: bool = False
    rtol: float = 1e-4  # the relative error that the dtypes of its outputs allow
    scale: float = 1.0  # the largest magnitude among its outputs


class DescribeFlows(Struct, frozen=True, omit_defaults=True, tag=True):
    """Writes the request's built-in flow as source. The answer lists flows, shortest first."""

    culprit: str | None


class Draft(Struct, frozen=True, omit_defaults=True, tag=True):
    """Runs a script or a test as if at its destination. The answer is whether the fault shows."""

    path: str
    destination: str
    signs: tuple[str, ...]  # what it prints when it fails because of the fault
    test: str = ""  # the function to call; if empty, the file is run as a script
    aborts: bool = False  # the fault kills the process
    folders: tuple[str, ...] = ()  # what it needs on sys.path, and cannot add itself
    environment: dict[str, str] = {}  # variables that it needs, and does not set itself


class RunTrial(Struct, frozen=True, omit_defaults=True, tag=True):
    """Records the trial script in a worker that has already warmed up the recipe's backend."""


class ScriptModel(Struct, frozen=True, omit_defaults=True):
    """A model that was taken out of a script. A job uses it instead of the recipe's model."""

    file: str
    trial_script: str  # lowers the model, and defines the operators that it uses
    kind: ModelKind = "exported"


Work = Cut | DescribeModel | DescribeFlows | Draft | RunTrial


class ReduceJob(Task, frozen=True):
    """Work that a worker does instead of the recipe's lowering."""

    tool = "reduce"
    is_job = True

    work: Work
    model: ScriptModel | None = None
    method: str | None = None  # set if the model's file has several
    answer: str = ""  # the file for the answer
