"""Does in this process what `passviz why` does in two workers: record, then run again and ask."""

from contextlib import suppress

from passviz.capture.monitor import MonitorContext
from passviz.errors import RunStopped
from passviz.tools.why.from_trace import examine, find_case
from passviz.tools.why.live.monitor import WhyMonitor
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
    found = examine(first.trace, find_case(first.trace, node, by))
    if not isinstance(found, Question):
        return found
    with suppress(RunStopped), watching(switches) as again:
        request = why_request(Recipe(), found)
        again.recorder.observers.append(
            WhyMonitor(MonitorContext(request, again.recorder.writer, stop, stop))
        )
        work()
    return read_answer(again.trace)


def deciding_line(answer):
    condition = answer.conditions[-1]
    assert answer.at == condition.at
    return condition.code[int(answer.at.rpartition(":")[2]) - condition.first_line].strip()


def values(answer):
    return dict(answer.conditions[-1].values)
