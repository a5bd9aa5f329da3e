"""Holds the code that Inductor generated against the graph that it was generated from."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from passviz.interpret.text import error_text
from passviz.tools.check.live.inductor.comparing import unsettled_results
from passviz.tools.check.live.inductor.running import RunOptions
from passviz.tools.check.live.inductor.stage import GoodRun, StageCheck, Verdicts
from passviz.tools.check.live.inductor.versions import MatchedOps
from passviz.trace import Finding
from passviz.trace.coverage import Coverage

_NO_PASS = (
    "Every graph is right, so no pass is at fault: it comes after the fx passes, in Inductor's "
    "lowering, scheduling or code generation."
)


def check_generated(
    check: StageCheck, compiled: Any, verdicts: Verdicts
) -> Iterator[Finding | Coverage]:
    """Also clears the suspicions that the generated code does not bear out."""
    name, good = check.info.name, check.good
    code = getattr(compiled, "current_callable", None)
    if good is None or not callable(code):
        why = "it is compiled ahead of time" if good else "its graph cannot be run in eager"
        yield Coverage("code", "skipped", why, name)
        return
    try:
        run = check.runner.run_compiled(check.latest, code)
    except Exception as error:
        if not verdicts.has_error:
            message = f"The generated code of {name} raises {error_text(error)}."
            yield _after_the_passes(check, message, error_text(error))
        return
    options, expected = RunOptions(good.run.seeds), good.run
    # Its dropout can be drawn again in eager, where it has asked the generator only for seeds.
    if expected.after_seeds is not None and torch.equal(expected.after_seeds, run.after_seeds):
        options = replace(options, as_kernels=True)
        expected = check.attempt(good.version, options) or expected
    run.precision = expected.precision
    baseline = check.baseline(GoodRun(good.version, expected), options)
    found, ignored = baseline.mismatch(run), set[str]()
    if found and (other := check.attempt(good.version, replace(options, unsettled=True))):
        ignored = unsettled_results(expected, other)
        found = baseline.mismatch(run, ignored)
    verdicts.clear(run, "in the generated code")
    is_right = found is None or found.is_rounding
    if is_right and check.stuck:
        check.stuck.cleared_by = "in the generated code"
    if found and not is_right:
        if not verdicts.has_error:
            yield _after_the_passes(check, f"The generated code of {name} {found.effect}.")
    elif ignored:
        why = f"{min(ignored)} hangs on a random draw or on unset memory"
        yield Coverage("code", "skipped", why, name)
    else:
        yield Coverage("code", graph=name)


def _after_the_passes(check: StageCheck, message: str, error: str = "") -> Finding:
    lines = [message, _NO_PASS]
    if check.good is None or check.good.version is not check.latest:
        lines[1] = "No pass is shown to be at fault, but some of its steps could not be checked."
    held = (each.held for each in check.latest.instructions.values())
    if patterns := sorted({each.pattern for each in held if isinstance(each, MatchedOps)}):
        lines.append(f"These patterns do their work only there: {', '.join(patterns)}.")
    return Finding(
        "runtime",
        "error",
        "\n".join(lines),
        graph=check.info.id,
        symptom="fails" if error else "differs",
        error=error,
        confirmed=True,  # a switch that makes it go away only hides it
    )
