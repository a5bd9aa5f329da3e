"""What the viewing side asks of a worker."""

from __future__ import annotations

from collections.abc import Iterable
from typing import ClassVar, TypeVar

from msgspec import Raw, Struct, json
from msgspec.structs import replace

from passviz.switches import Switches
from passviz.trace import Outcome, Recipe

INTERRUPTED = "It was interrupted."


class Numerics(Struct, frozen=True, omit_defaults=True):
    """How to compare values. A tolerance of None goes by dtype."""

    inputs: str | None = None  # a file of inputs, to use instead of the model's examples
    atol: float | None = None
    rtol: float | None = None
    narrow: bool = True  # trace a wrong program to a delegate and an op, which lowers again


class Task(Struct, frozen=True, omit_defaults=True):
    """What one tool asks of a worker. Each tool defines its own, and names itself in `tool`."""

    tool: ClassVar[str]
    # The tool's `live.job.run_job` does it in place of the lowering. Else its monitor watches one.
    is_job: ClassVar[bool] = False
    # Whether the lowering makes another program because of it, as when rewrites are skipped.
    alters_program: ClassVar[bool] = False


_Task = TypeVar("_Task", bound=Task)


class Extent(Struct, frozen=True):
    """How far an earlier run of a script lowered, which tells a trial when it may end."""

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
    method: str | None = None  # the one that the user asks about
    terminal: str | None = None  # the socket at which a debugger can borrow the user's terminal
    afresh: bool = False  # it shares no checkpoint in mid-lowering with another run
    tasks: dict[str, Raw] = {}  # by tool, which alone knows the type
    job: str | None = None  # the tool whose task takes the place of the lowering
    alters_program: bool = False  # one of its tasks does, whatever the switches say
    extent: Extent | None = None

    @property
    def is_one_off(self) -> bool:
        """No later run will want to resume in the middle of it."""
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
        """With these passes switched off as well."""
        switches = self.recipe.option_switches | dict.fromkeys(names, False)
        return replace(self, recipe=replace(self.recipe, option_switches=switches))

    def stopped_after(self, seconds: float) -> Outcome:
        """The outcome of a lowering that was interrupted after so long."""
        if self.timeout is not None and seconds >= self.timeout:
            message = f"It ran for longer than --timeout, {self.timeout:g} s."
            return Outcome("stopped", seconds, message, stopped_by="timeout")
        return Outcome("stopped", seconds, INTERRUPTED, stopped_by="user")


def switches_of(recipe: Recipe) -> Switches:
    return Switches(recipe.file_switches, recipe.option_switches, recipe.switch_file)
