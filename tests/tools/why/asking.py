"""Does in this process what `passviz why` does in two workers: record, then run again and ask."""

from contextlib import suppress

from passviz.capture.monitor import MonitorContext
from passviz.errors import InputError, RunStopped
from passviz.tools.delegation.live.monitor import DelegationMonitor
from passviz.tools.why.from_trace import examine
from passviz.tools.why.live.monitor import WhyMonitor
from passviz.tools.why.lookup import find_cases
from passviz.tools.why.rerun import read_answer, why_request
from passviz.tools.why.result import Question
from passviz.trace import Recipe
from tests.capture.watching import watching


def stop(cause):
    raise RunStopped


def ask(work, node, by=None, switches=None):
    """`work()` runs the passes, from scratch each time."""
    with watching(switches) as first:
        work()
    found = examine(first.trace, find_cases(first.trace, node, by)[0])
    if not isinstance(found, Question):
        return found
    refusals = []

    def refuse(message):
        refusals.append(message)
        raise RunStopped

    with suppress(RunStopped), watching(switches) as again:
        request = why_request(Recipe(), found)
        context = MonitorContext(request, again.recorder.writer, stop, refuse)
        monitors = {"why": WhyMonitor, "delegation": DelegationMonitor}
        again.recorder.observers.extend(monitors[tool](context) for tool in request.tasks)
        work()
    if refusals:
        raise InputError(refusals[0])
    return read_answer(again.trace)


def deciding_line(answer):
    condition = answer.conditions[-1]
    assert answer.at == condition.at
    return condition.code[int(answer.at.rpartition(":")[2]) - condition.first_line].strip()


def values(answer):
    return dict(answer.conditions[-1].values)
