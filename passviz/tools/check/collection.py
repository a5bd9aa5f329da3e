"""Checks several sources side by side, and sums up their results."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field

from msgspec.structs import replace
from rich.text import Text

from passviz.analysis.timing import timing
from passviz.errors import InputError
from passviz.protocol.request import Request
from passviz.protocol.switch_names import check_switch_names
from passviz.render.documents import Document
from passviz.render.ink import Role, counted, line
from passviz.render.labels import printable
from passviz.session.runner import Runner
from passviz.session.trial_runner import POLL_SECONDS
from passviz.tools.check.culprits import add_findings, confirm_culprits
from passviz.tools.check.result import findings
from passviz.tools.check.text import check_document
from passviz.tools.check.verdict import Verdict, open_gaps
from passviz.trace import Trace

_ROLES: dict[str, Role] = {"clean": "muted", "error": "failed", "inconclusive": "warning"}


@dataclass(frozen=True)
class Checked:
    """The result for one source. Its trace is not kept, since there may be thousands."""

    source: str
    document: Document = field(default_factory=dict)  # as `check --json` prints it for one source
    gaps: Sequence[str] = ()
    has_values: bool = False
    problem: str = ""  # why it could not be checked at all
    unknown_switch: str = ""  # the complaint about a `--switch` name that it has no pass for

    @property
    def verdict(self) -> Verdict:
        return self.document.get("verdict", "inconclusive")

    def findings(self, severity: str) -> list[Document]:
        return [each for each in self.document.get("findings", ()) if each["severity"] == severity]


def check_all(
    runner: Runner, subjects: Mapping[str, Trace | Request], jobs: int, typed: Collection[str]
) -> Generator[Checked]:
    """Yield each source's result as it ends. `typed` are the names given to `--switch`."""
    starting, is_warm, is_stopped = threading.Lock(), threading.Event(), threading.Event()

    def lower(request: Request) -> Trace:
        with starting:
            recording = runner.start(replace(request, afresh=True))
        with recording:
            while not recording.done:
                if is_stopped.is_set():
                    raise CancelledError
                time.sleep(POLL_SECONDS)
                recording.poll()
                if recording.trace:
                    is_warm.set()
        return recording.result().focused_on(request.method)

    def check(source: str, is_first: bool) -> Checked:
        # The first worker imports the frameworks, and all later ones are forks of it.
        if not is_first:
            is_warm.wait()
        try:
            return _checked(source, subjects[source], lower, typed)
        except InputError as error:
            return Checked(source, problem=str(error))
        finally:
            is_warm.set()

    order = sorted(subjects, key=lambda source: isinstance(subjects[source], Trace))
    pool = ThreadPoolExecutor(jobs)
    try:
        futures = [pool.submit(check, source, source is order[0]) for source in order]
        yield from (future.result() for future in as_completed(futures))
    finally:
        is_stopped.set()
        pool.shutdown(cancel_futures=True)


def _checked(
    source: str, subject: Trace | Request, lower: Callable[[Request], Trace], typed: Collection[str]
) -> Checked:
    trace, unknown = subject if isinstance(subject, Trace) else lower(subject), ""
    if isinstance(subject, Request):
        trace = add_findings(trace, list(confirm_culprits(trace, subject, lower)))
    try:
        check_switch_names(trace, typed)
    except InputError as error:
        unknown = str(error)
    document = check_document(trace, findings(trace), timing(trace))
    return Checked(source, document, open_gaps(trace), trace.ran("values"), "", unknown)


def overall_verdict(results: Sequence[Checked]) -> Verdict:
    verdicts = {each.verdict for each in results}
    return "error" if "error" in verdicts else "clean" if verdicts == {"clean"} else "inconclusive"


def collection_lines(results: Sequence[Checked], full: bool) -> list[Text]:
    """Return a line for each source, with its first error or gap below it, and then the totals."""
    lines = []
    for each in results:
        warnings = each.findings("warning")
        remark = f"  {counted(len(warnings), 'warning')}" if warnings else ""
        status = (f"{each.verdict:<12}", _ROLES[each.verdict])
        lines.append(line(status, "  ", (printable(each.source), "title"), (remark, "warning")))
        shown = [*each.findings("error"), *(warnings if full else ())]
        details = [f"{found['kind']}: {found['message'].splitlines()[0]}" for found in shown]
        details += [f"Not checked: {gap}" for gap in filter(None, (each.problem, *each.gaps))]
        if not full and details[1:]:
            details[1:] = [f"{len(details) - 1} more, which --all lists"]
        lines += [line("    ", printable(text)) for text in details]
    counts = Counter(each.verdict for each in results)
    culprits = Counter(
        name for each in results for name in {f["pass"] for f in each.findings("error")} if name
    )
    blamed = ", ".join(f"{name} in {number}" for name, number in culprits.most_common())
    summary = (
        f"{counted(len(results), 'source')}: {counts['clean']} clean, {counts['error']} with "
        f"errors, {counts['inconclusive']} inconclusive.{f' At fault: {blamed}.' * bool(blamed)}"
    )
    lines.append(line())
    if any(each.document and not each.has_values for each in results):
        lines.append(line(("Not checked: ", "warning"), "values. Add --numerics."))
    verdict = overall_verdict(results)
    return [*lines, line((printable(summary), "title" if verdict == "clean" else _ROLES[verdict]))]


def collection_document(results: Sequence[Checked]) -> Document:
    """Return the JSON. Its first keys are those of a single source, for scripts that take both."""
    return {
        "verdict": overall_verdict(results),
        "findings": [
            {**finding, "source": each.source}
            for each in results
            for finding in each.document.get("findings", ())
        ],
        "unchecked": [
            f"{each.source}: {gap}"
            for each in results
            for gap in each.document.get("unchecked", [each.problem])
        ],
        "sources": [
            {"source": each.source, "verdict": each.verdict, "problem": each.problem or None}
            | each.document
            for each in results
        ],
    }
