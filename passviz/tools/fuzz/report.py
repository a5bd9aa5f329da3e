"""Formats the result of `passviz fuzz`, and decides its exit code."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.text import Text

from passviz.render.documents import Document
from passviz.render.ink import counted, line
from passviz.render.labels import printable
from passviz.tools.check import Verdict
from passviz.tools.fuzz.campaign import Budget, Totals
from passviz.tools.fuzz.findings import Finding, in_users_files, sentence
from passviz.tools.fuzz.jobs import Branch, Tally
from passviz.tools.fuzz.setups import Setups

_FEW = 50  # rewritten variants, below which finding nothing means little
_BRANCH_LINES = 8
_NOTES = {
    "alias": "it lets an output share memory with an input or another output. Only "
    "torch.compile promises otherwise, so that does not count as a fault here.",
    "unrepeatable": "a seed was dropped, since it fails though its source does not:",
    "bug": "passviz itself failed on some variants, which were skipped:",
    "elsewhere": "a variant had a fault that this pass could not be blamed for:",
}


@dataclass(frozen=True)
class Report:
    """Everything that one run has to say."""

    targets: Sequence[str]
    setups: Setups
    totals: Totals
    findings: Sequence[Finding]
    budget: Budget

    @property
    def verdict(self) -> Verdict:
        if self.findings:
            return "error"
        is_cut_short = self.totals.failure or self.totals.is_stopped
        return "inconclusive" if is_cut_short or any(map(self.gap, self.targets)) else "clean"

    def tally(self, target: str) -> Tally:
        return self.totals.tallies.get(target, Tally())

    def gap(self, target: str) -> str:
        """Return why finding nothing in a target would mean nothing, or an empty string."""
        tally = self.tally(target)
        if target not in self.setups.fired:
            return (
                f"{target} never changed a graph, so there is no seed. `passviz why SOURCE NODE "
                f"--by {target}` shows why it left a node alone."
            )
        if not any(file.target == target for each in self.setups.all for file in each.seeds):
            return f"{target} was not tested: {self.setups.problems[target]}"
        if "unrepeatable" in tally.notes and not tally.seeds:
            return f"{target} was not tested: it needs something else that its source does."
        if tally.lost_seeds and not tally.seeds:
            return (
                f"{target} was not tested: it leaves its matches alone once they are cut out and "
                "exported again. If it depends on the values of weights, try --keep-values."
            )
        if not tally.compared:
            return f"{target} was not tested: it rewrote no variant whose result could be compared."
        if tally.unconfirmed:
            kinds = counted(tally.unconfirmed, "kind")
            return (
                f"There was no time to lower {kinds} of variants that look wrong. Raise --seconds."
            )
        return ""

    def untaken(self, target: str) -> list[tuple[str, Branch]]:
        """Return the branches that no variant took, each with its place in the user's files."""
        tally = self.tally(target)
        places: dict[tuple[str, str, bool], Branch] = {}
        taken = set()
        for branch in sorted(tally.branches | tally.taken):
            at = f"{Path(branch.path).name}:{branch.line}"
            for setup in self.setups.all:
                if setup.lowering.model and setup.lowering.model.trial_script == branch.path:
                    at = in_users_files(at, setup)
            places[key := (at, branch.condition, branch.outcome)] = branch
            taken |= {key} if branch in tally.taken else set()
        return [(key[0], branch) for key, branch in places.items() if key not in taken]


def report_lines(report: Report) -> list[Text]:
    lines: list[Text] = []
    said: set[str] = set()
    for number, finding in enumerate(report.findings, 1):
        lines.append(line((f"fault {number}", "failed"), "  ", (finding.fault.kind, "title")))
        body = [finding.message, finding.difference]
        body += [f"model  {finding.model}"] * bool(finding.model)
        body += [f"test   {finding.test}"] * bool(finding.test)
        lines += [line("  ", printable(text)) for text in body]
        new = [note for note in finding.notes if note not in said]
        lines += [*(line((f"  {printable(note)}", "muted")) for note in new), line()]
        said.update(new)
    for target in report.targets:
        lines += _target_lines(report, target)
    return [*lines, _last_line(report)]


def report_document(report: Report) -> Document:
    totals = report.totals
    faults = [
        {
            "kind": each.fault.kind,
            "pass": each.pass_name,
            "pattern": each.pattern,
            "message": f"{sentence(each.message)} {each.difference}",
            "model": str(each.model) if each.model else None,
            "test": str(each.test) if each.test else None,
            "changes": list(each.confirmed.changes),
            "found_after_seconds": round(each.confirmed.after_seconds, 1),
            "notes": list(each.notes),
        }
        for each in report.findings
    ]
    targets = [
        {
            "name": target,
            "seeds": report.tally(target).seeds,
            "variants": report.tally(target).variants,
            "rewritten": report.tally(target).rewritten,
            "lowered": report.tally(target).lowered,
            "not_tested": report.gap(target) or None,
            "untaken": [
                {"at": at, "condition": branch.condition, "outcome": branch.outcome}
                for at, branch in report.untaken(target)
            ],
        }
        for target in report.targets
    ]
    return {
        "variants": totals.count("variants"),
        "rewritten": totals.count("rewritten"),
        "seconds": round(totals.seconds, 1),
        "cpu_seconds": round(totals.cpu_seconds, 1),
        "seed": report.budget.random_seed,
        "jobs": report.budget.jobs,
        "verdict": report.verdict,
        "failure": totals.failure or None,
        "faults": faults,
        "targets": targets,
    }


def progress_text(totals: Totals) -> str:
    if not totals.has_begun:
        return "preparing the seeds"
    variants, found = counted(totals.count("variants"), "variant"), len(totals.found)
    return f"{variants}, {totals.count('rewritten'):,} rewritten, {counted(found, 'fault')}"


def _target_lines(report: Report, target: str) -> Iterator[Text]:
    tally, has_fault = report.tally(target), any(f.target == target for f in report.findings)
    if tally.variants:
        yield line(
            f"{printable(target)} rewrote {tally.rewritten:,} of "
            f"{counted(tally.variants, 'variant')} of {counted(tally.seeds, 'seed')}, and "
            f"{tally.lowered:,} went through the whole flow."
        )
    if gap := report.gap(target):
        yield from (
            () if has_fault and not tally.unconfirmed else [line((printable(gap), "warning"))]
        )
    elif tally.compared < _FEW and not has_fault:
        yield line(("  That is too few to say much. Raise --seconds, or add sources.", "warning"))
    notes = [f"{_NOTES[key]} {text}".strip() for key, text in tally.notes.items()]
    if tally.slow_seeds:
        notes.append(
            f"for {counted(tally.slow_seeds, 'seed')} the pass cannot run by itself, so each "
            "variant was lowered, which is slow and shows no branches."
        )
    if tally.lost_seeds and tally.seeds:
        notes.append(f"it left {counted(tally.lost_seeds, 'more seed')} alone once cut out.")
    if tally.compared < tally.rewritten:
        notes.append(f"{tally.rewritten - tally.compared:,} results could not be compared.")
    yield from (line((f"  note: {printable(note)}", "muted")) for note in notes)
    untaken = [] if has_fault else report.untaken(target)
    if untaken:
        yield line("  These branches were never taken:")
    elif tally.branches and not has_fault:
        yield line("  Every branch was taken.")
    conditions: dict[tuple[str, str], str] = {}
    for at, branch in untaken:
        key = at, textwrap.shorten(branch.condition, 70, placeholder=" …")
        conditions[key] = "reached" if key in conditions else str(branch.outcome).lower()
    for (at, condition), never in list(conditions.items())[:_BRANCH_LINES]:
        yield line(printable(f"    {at}  {condition}  "), (f"never {never}", "muted"))
    if len(conditions) > _BRANCH_LINES:
        yield line((f"    {len(conditions) - _BRANCH_LINES} more, which --json lists", "muted"))


def _last_line(report: Report) -> Text:
    totals, budget = report.totals, report.budget
    if not totals.has_begun:
        return line(("Inconclusive: nothing was tested.", "warning"))
    run = f"in {totals.seconds:.0f} s, with --seed {budget.random_seed} --jobs {budget.jobs}."
    if report.findings:
        return line((f"Found {counted(len(report.findings), 'fault')} {run}", "failed"))
    if report.verdict == "clean":
        return line((f"Found no fault {run}", "title"))
    return line((f"Found no fault {run} Inconclusive: the search was not complete.", "warning"))
