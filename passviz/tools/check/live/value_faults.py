"""Describes a step that changed a graph's results, or left a graph that no longer runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from torch.utils import _pytree as pytree

from passviz.capture.observer import LivePart, LiveStep
from passviz.capture.snapshots.calls import describe_origin
from passviz.interpret.comparison import Mismatch
from passviz.interpret.frozen import FrozenGraph, Op
from passviz.interpret.replay import OpFailed, Replay, replay
from passviz.interpret.rewrite_search import Blame
from passviz.interpret.semantics.base import NotComparable
from passviz.interpret.semantics.choice import semantics_of
from passviz.interpret.text import step_text
from passviz.trace import Finding, Origin
from passviz.trace.finding import NodeError, Severity

Lines = Mapping[int | None, str]  # by node id, the model's line for nodes without a stack trace
GraphHistory = Sequence[tuple[LiveStep | None, FrozenGraph | None]]  # None stands for the start


@dataclass(eq=False)
class ValueFault:
    """A change to a graph's results. It is reported at the end, since a later step may undo it."""

    who: str  # the subject of the message
    step: LiveStep | None
    blames: Sequence[Blame]
    good: Replay  # the run before it
    details: tuple[str, ...] = ()  # further lines of the message
    dropped: Op | None = None  # an op with a side effect that the step removed
    is_slight: bool = False
    excuse: str = ""  # why it turned out to do no harm
    errors: tuple[NodeError, ...] = ()  # between the graphs before and after the whole step

    @property
    def is_error(self) -> bool:
        return not (self.excuse or self.is_slight)

    @property
    def is_alias(self) -> bool:
        return all(blame.mismatch.kind == "alias" for blame in self.blames)

    def takes_over(self, found: Mismatch, step: LiveStep) -> bool:
        """Take the blame for a wrong value that this fault's aliasing explains, if it does."""
        alias = self.blames[0]
        if not (self.is_alias and self.is_error and found.kind == "values"):
            return False
        if alias.mismatch.result != found.result:
            return False
        self.blames = [Blame(replace(found, op=None), alias.parts)]
        self.details = (f"It {alias.mismatch.effect}, which {step.name} then overwrites.",)
        return True

    def findings(self, graph: int, case: str, lines: Lines) -> Iterator[Finding]:
        severity: Severity = "note" if self.excuse else "warning" if self.is_slight else "error"
        for blame in self.blames:
            found, parts = blame.mismatch, blame.parts
            op = (self.dropped if len(self.blames) == 1 else None) or found.op
            amount = f": {found.difference}" if found.difference else ""
            text = [f"{self.who} {found.effect}{case and ' '}{case}{amount}."]
            text += [
                _rewrites_text(blame, self.step),
                self._node_text(blame, op, lines),
                *self.details,
            ]
            if self.is_slight:
                text.append(
                    "That is small enough to be an approximation. --rtol sets a firm limit."
                )
            step = parts[-1].id if parts else self.step.id if self.step else None
            yield Finding(
                "numerics",
                severity,
                "\n".join(filter(None, (*text, self.excuse))),
                step,
                self.step.culprit if self.step else None,
                op.id if op else None,
                None if step else graph,
                (parts[0].step.pattern or None) if len(parts) == 1 else None,
                found.kind if found.kind in ("alias", "uninitialized") else None,
                proven=bool(parts),
                first_step=parts[0].id if len(parts) > 1 else None,
                errors=blame.errors if parts else self.errors,
                pass_errors=self.errors if parts and blame is self.blames[0] else (),
            )

    def _node_text(self, blame: Blame, op: Op | None, lines: Lines) -> str:
        found = blame.mismatch
        if found.kind == "alias":
            return "The values are equal, but a write to one now changes the other."
        if op is None or not op.kind.startswith("call_"):
            return ""
        if op is self.dropped:
            draws = op.may_draw and op.overload
            effect = "draws random numbers" if draws else f"writes to {op.inputs[0].name} in place"
            text = f"It drops {op.name}, which {effect}."
        elif found.kind == "uninitialized":
            text = f"{op.label} allocates memory that is read before it is written."
        else:
            is_news = found.op_difference and found.op_difference != found.difference
            shown = op.inputs[0] if op.function == "getitem" and op.inputs else op
            text = f"The first node that differs is {shown.label}"
            text += f": {found.op_difference}." if is_news else "."
            text += _changed_arguments(found.old_op, op) if found.old_op else ""
        old_line = model_line_text(found.old_op, lines) if found.old_op else ""
        return text + (model_line_text(op, lines) or old_line)


def model_line_text(op: Op, lines: Lines | None = None) -> str:
    """Return a line to append to a message, which says where the model calls an op."""
    source = describe_origin(op.meta, Origin(), None).source or (lines or {}).get(op.id)
    return f"\nIn the model, that is {source}" if source else ""


def _changed_arguments(old: Op, new: Op) -> str:
    """Return a sentence on the constant arguments that differ between two calls of one operator."""
    if (overload := old.overload) is None:
        return ""
    arguments = overload._schema.arguments
    schema = arguments if overload is new.overload else ()
    defaults = {each.name: each.default_value for each in schema}
    was, now = (
        {**defaults, **dict(zip(defaults, op.args, strict=False)), **op.kwargs} for op in (old, new)
    )
    changes = [
        f"{name} was {was[name]} and is now {now[name]}"
        for name in defaults
        if all(isinstance(leaf, int | float) for leaf in pytree.tree_leaves([was[name], now[name]]))
        if was[name] != now[name]
    ]
    return f" Its {', and its '.join(changes)}." if changes else ""


def _rewrites_text(blame: Blame, step: LiveStep | None) -> str:
    parts = blame.parts
    if not parts or (step and parts[-1].id == step.id):
        return blame.why_unknown and f"No single rewrite can be named, since {blame.why_unknown}."
    if len(parts) > 1:
        return (
            f"The cause is one of {len(parts)} edits, from {_part_text(parts[0])} to "
            f"{_part_text(parts[-1])}. The graph cannot be run between them."
        )
    more = f" The same code changes them {blame.count - 1} more time(s)." * (blame.count > 1)
    return f"Running the graph before and after {_part_text(parts[0])} shows the change.{more}"


def _part_text(part: LivePart) -> str:
    step = part.step
    what = "the rewrite" if step.kind == "rewrite" else f'the step "{step.name}"'
    what = f"the pattern {step.pattern}" if step.pattern else what
    return f"{what} at {step.at}" if step.at else f"{what} (step {part.id})"


class Stuck(NamedTuple):
    """A step after which a graph raises an exception, although it ran before."""

    step: LiveStep
    failure: OpFailed
    part: LivePart | None = None  # the rewrite after which it first raises

    def finding(self, plan: FrozenGraph, did_harm: bool = False) -> Finding:
        """A backend's own pass may leave a graph that only the backend can run, so it is blamed
        only if the lowering then went wrong."""
        step, node = self.step, self.failure.op.id
        if not (semantics_of(plan).is_complete and (did_harm or not step.is_shipped)):
            message = f"{step_text(step)} left a graph that eager cannot run: {self.failure}"
            return Finding("invalid-graph", "note", message, step.id, None, node)
        message = f"{step_text(step)} left a graph that no longer runs: {self.failure}"
        place = (self.part.id if self.part else step.id, step.culprit, node)
        pattern = self.part.step.pattern or None if self.part else None
        return Finding(
            "invalid-graph", "error", message, *place, pattern=pattern, proven=bool(self.part)
        )


def find_stuck(past: GraphHistory, inputs: Any) -> Stuck | None:
    """Go back from a crash to the last graph that runs. `inputs` gives the inputs of a graph."""
    found = None
    for step, plan in reversed(past):
        if plan is None:
            return None
        try:
            replay(plan, inputs(plan))
        except NotComparable:
            return None
        except OpFailed as failure:
            found = Stuck(step, failure) if step else None
        else:
            return found
    return None
