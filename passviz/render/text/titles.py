"""Formats the title line, which says what was lowered and how, and the labels for methods."""

from __future__ import annotations

from collections.abc import Iterable

from rich.text import Text

from passviz.render.ink import counted, line, seconds_text
from passviz.trace import Finding, Recipe, Step, Trace


def recipe_facts(recipe: Recipe) -> list[str]:
    chose_a_backend = bool(recipe.model or recipe.sample) and recipe.backend != "none"
    return [recipe.backend] * chose_a_backend + ["quantized"] * recipe.quantize


def run_facts(trace: Trace) -> list[str]:
    facts = recipe_facts(trace.recipe)
    passes = [step for step in trace.steps if step.kind == "pass" and step.status != "skipped"]
    changed = sum(step.status == "changed" for step in passes)
    facts.append(f"{changed:,} of {counted(len(passes), 'pass run')} changed a graph")
    if trace.outcome:
        facts.append(seconds_text(trace.outcome.seconds))
        if trace.outcome.program_size is not None:
            facts.append(f"{counted(trace.outcome.program_size, 'byte')} of program")
    return facts


def title_line(recipe: Recipe, facts: Iterable[str]) -> Text:
    return line((recipe.title, "title"), ("".join(f" · {fact}" for fact in facts), "muted"))


def has_several_methods(trace: Trace) -> bool:
    return sum(info.kind == "method" for info in trace.graphs.values()) > 1


def method_label(trace: Trace, thing: Step | Finding) -> str:
    """Return the method of a step or finding, or "" if the trace has only one method."""
    return (has_several_methods(trace) and trace.method_of(thing)) or ""


def own_method_label(trace: Trace, step: Step) -> str:
    """Return a step's method label, or an empty string if its parent already shows one."""
    inherits = step.parent is not None and method_label(trace, trace.step(step.parent))
    label = "" if inherits else method_label(trace, step)
    return "" if label == step.name else label  # a torch.compile stage is named after its method
