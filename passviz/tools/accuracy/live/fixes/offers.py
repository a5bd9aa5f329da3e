"""Tries the fixes for a measured method, prices them, and chooses the ones to offer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from passviz.diagnostics import log
from passviz.interpret.text import error_text
from passviz.interpret.timing.speed import NotTimed, compare_speed
from passviz.pte.program import program_of
from passviz.tools.accuracy.choice import chosen
from passviz.tools.accuracy.live.fixes.lowering import NotLowered, Relowering
from passviz.tools.accuracy.live.fixes.trial import Budget, Candidate, Trials
from passviz.tools.accuracy.live.method import MeasuredMethod
from passviz.tools.accuracy.price import price_of
from passviz.tools.accuracy.result import LEAST_GAIN, MethodAccuracy, Price, TriedFix

_MOST_LOWERED = 6


def with_fixes(
    result: MethodAccuracy, measured: MeasuredMethod, relowering: Relowering, budget: Budget
) -> Iterator[MethodAccuracy]:
    """Yield the result before each lowering, in case the user stops there, and then complete."""
    method = measured.method
    if not (method.quantization or method.export):
        yield replace(result, no_fix="quantized-elsewhere")
        return
    if budget.limit == 0 or not (result.layers or result.stages):
        yield replace(result, no_fix="not-asked")
        return
    trials = _search(result, measured, relowering, budget)
    layers = []
    for layer, loss in zip(result.layers, measured.layers.losses, strict=True):
        gain, names = trials.gains.get(loss.layer, (None, ())) if layer.exercised else (None, ())
        layers.append(replace(layer, gain=gain, gain_layers=names))
    result = replace(
        result, layers=tuple(layers), trials=budget.used, trials_ran_out=budget.ran_out
    )
    if not trials.candidates:
        yield replace(result, no_fix=trials.no_fix or "trial-failed", error=trials.error)
        return

    useful = [each for each in trials.candidates if each.fix.gain >= LEAST_GAIN]
    useless = [replace(c.fix, rejection="small-gain") for c in trials.candidates if c not in useful]
    if not useful:
        yield replace(result, other_fixes=tuple(useless), no_fix="no-gain")
        return
    pricing = _Pricing(measured, relowering, budget)
    for priced in pricing.stages(trials, useful):
        fixes = [*chosen(priced), *useless]
        is_offered = fixes[0].rejection is None
        yield replace(
            result,
            fix=fixes[0] if is_offered else None,
            other_fixes=tuple(fixes[is_offered:]),
            no_fix=None if is_offered else "unsupported",
            price=pricing.price,
            unpriced=pricing.unpriced,
            untimed=pricing.untimed,
            real_file_bytes=pricing.real_file_bytes,
        )


def _search(
    result: MethodAccuracy, measured: MeasuredMethod, relowering: Relowering, budget: Budget
) -> Trials:
    # These import torchao, which is slow and is only needed for a quantized model.
    from passviz.tools.accuracy.live.fixes.modules import ModuleSearch
    from passviz.tools.accuracy.live.fixes.pt2e import pt2e_trials

    if source := measured.method.quantization:
        return pt2e_trials(measured, source, result.stages, relowering.changes, budget)
    return ModuleSearch(measured, relowering.log.exports).run(budget)


class _Pricing:
    """Lowers the unchanged model and each candidate in the same way, and compares the programs."""

    def __init__(self, measured: MeasuredMethod, relowering: Relowering, budget: Budget) -> None:
        self._inputs = measured.method.example or measured.layers.samples[0]
        self._relowering, self._budget = relowering, budget
        self.price: Price | None = None
        self.real_file_bytes: int | None = None
        self.unpriced, self.untimed = "the run was stopped before they were lowered", ""

    def stages(self, trials: Trials, candidates: Sequence[Candidate]) -> Iterator[list[TriedFix]]:
        """Yield all the fixes, at first without prices, and again as each gets its own."""
        yield (unpriced := [each.fix for each in candidates])
        if (unchanged := self._lower_unchanged(trials)) is None:
            yield unpriced
            return
        fixes = [replace(each, rejection="out-of-time") for each in unpriced]
        self._budget.begin_lowering()
        for index, candidate in enumerate(candidates):
            lowered = sum(fix.price is not None for fix in fixes)
            if lowered and not (self._budget.has_time and lowered < _MOST_LOWERED):
                break
            self._budget.announce(f"lowering fix {index + 1} of {len(candidates)}")
            fixes[index] = self._priced(candidate, unchanged)
            if any(fix.price for fix in fixes) or candidate is candidates[-1]:
                yield fixes

    def _lower_unchanged(self, trials: Trials) -> Any:
        """Return the program that the fixes are compared with, or None if there is none."""
        self._budget.announce("lowering it again, unchanged")
        try:
            unchanged = self._relowering.lower(trials.unchanged())
        except NotLowered:
            self.unpriced = "passviz did not see this model lowered to a finished program"
        except Exception as error:
            log.exception("lowering the unchanged model again failed")
            self.unpriced = f"lowering the unchanged model again raised {error_text(error)}"
        else:
            self.price, self.unpriced, real = _price(unchanged), "", self._relowering.real
            self.real_file_bytes = real and _price(real).file_bytes
            return unchanged
        return None

    def _priced(self, candidate: Candidate, unchanged: Any) -> TriedFix:
        try:
            program = self._relowering.lower(candidate.replacements())
        except Exception as error:
            log.exception("lowering a fix failed")
            return replace(
                candidate.fix,
                rejection="unsupported",
                error=f"lowering it raises {error_text(error)}",
            )
        speed = None
        if not self.untimed:
            # The quantized model may be lowered inside another, whose method has its own name.
            names = sorted(unchanged.methods, key=lambda name: name != self._relowering.method)
            speed = compare_speed(unchanged, program, names[0], self._inputs)
        if isinstance(speed, NotTimed) and speed.program == "other":
            reason = f"its program does not run: {speed.reason}"
            return replace(candidate.fix, rejection="unsupported", error=reason)
        if isinstance(speed, NotTimed):
            self.untimed, speed = speed.reason, None
        return replace(candidate.fix, price=replace(_price(program), slowdown=speed))


def _price(manager: Any) -> Price:
    return price_of(program_of(manager))
