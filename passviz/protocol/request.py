"""Describes what the viewing side asks a worker to do."""

from __future__ import annotations

from collections.abc import Iterable
from typing import ClassVar, TypeVar

from msgspec import Raw, Struct, json
from msgspec.structs import replace

from passviz.switches import Switches
from passviz.trace import Outcome, Recipe

INTERRUPTED = "It was interrupted."


class Numerics(Struct, frozen=True, omit_defaults=True):
    """The inputs and tolerances for comparing values. A tolerance of None depends on the dtype."""

    inputs: str | None = None  # a file of inputs, to use instead of the model's examples
    atol: float | None = None
    rtol: float | None = None
    narrow: bool = True  # trace a wrong program to a delegate and an op, which lowers again


class Task(Struct, frozen=True, omit_defaults=True):
    """The work that one tool asks of a worker. Each tool defines a subclass, and sets `tool`."""

    tool: ClassVar[str]
    # If true, the tool's `live.job.run_job` runs instead of a lowering that its monitor watches.
    is_job: ClassVar[bool] = False
    # Whether the lowering makes another program because of it, as when rewrites are skipped.
    alters_program: ClassVar[bool] = False


_Task = TypeVar("_Task", bound=Task)


class Extent(Struct, frozen=True):
    """Says how far an earlier run of a script lowered, and so when a trial of it may end."""

    last_pass: tuple[str, int]  # its name, and the K of Name#K
    programs: int  # how many programs a trial must have built by then
    ends_with_program: bool  # the script lowers nothing after the last of those


class Request(Struct, frozen=True, omit_defaults=True):
    """One run of a worker: what to lower, and what to do besides recording it."""

    recipe: Recipe
    program: str | None = None  # where to save the .pte
    timeout: float | None = None  # seconds of lowering, after which it is stopped
    check: bool = False  # check each step's graph, meta["val"] and conditions while recording
    numerics: Numerics | None = None  # also run the graphs and the finished program
    inputs: str | None = None  # a file of inputs for compiling a model, if `numerics` has none
    method: str | None = None  # the method that the user asks about
    terminal: str | None = None  # the socket at which a debugger can borrow the user's terminal
    afresh: bool = False  # if true, it resumes from no other run's lowering
    tasks: dict[str, Raw] = {}  # encoded by tool, since only the tool knows the type
    job: str | None = None  # the tool whose task takes the place of the lowering
    alters_program: bool = False  # a task changes the program, whatever the switches say
    extent: Extent | None = None

    @property
    def is_one_off(self) -> bool:
        """Whether no later run will resume from the middle of this one."""
        return any((self.tasks, self.terminal, self.afresh))

    def with_task(self, task: Task | None) -> Request:
        if task is None:
            return self
        tasks = self.tasks | {task.tool: Raw(json.encode(task))}
        job = task.tool if task.is_job else self.job
        alters = self.alters_program or task.alters_program
        return replace(self, tasks=tasks, job=job, alters_program=alters)

    def task(self, kind: type[_Task]) -> _Task | None:
        return json.decode(self.tasks[kind.tool], type=kind) if kind.tool in self.tasks else None

    def without(self, names: Iterable[str]) -> Request:
        """Return this request with these passes switched off as well."""
        switches = self.recipe.option_switches | dict.fromkeys(names, False)
        return replace(self, recipe=replace(self.recipe, option_switches=switches))

    def stopped_after(self, seconds: float) -> Outcome:
        """Return the outcome of a lowering that was interrupted after this many seconds."""
        if self.timeout is not None and seconds >= self.timeout:
            message = f"It ran for longer than --timeout, {self.timeout:g} s."
            return Outcome("stopped", seconds, message, stopped_by="timeout")
        return Outcome("stopped", seconds, INTERRUPTED, stopped_by="user")


def switches_of(recipe: Recipe) -> Switches:
    return Switches(recipe.file_switches, recipe.option_switches, recipe.switch_file)
