"""Lowers in this process, with the partitioners' reasons recorded."""

from executorch.exir import to_edge_transform_and_lower

from passviz.capture.monitor import MonitorContext
from passviz.protocol.request import Request
from passviz.tools.delegation.document import delegation_document
from passviz.tools.delegation.live.monitor import DelegationMonitor
from passviz.tools.delegation.summary import summarize
from passviz.trace import Recipe
from tests.capture.watching import watching


def lowered(program, *partitioners, passes=None, finish=False):
    """Return the trace and the EdgeProgramManager, or the finished program if `finish`."""
    with watching() as seen:
        context = MonitorContext(Request(Recipe()), seen.recorder.writer, None, None)
        seen.recorder.observers.append(DelegationMonitor(context))
        edge = to_edge_transform_and_lower(program, passes, list(partitioners))
        result = edge.to_executorch() if finish else edge
    return seen.trace, result


def document(trace):
    return delegation_document(trace, summarize(trace))


def group(trace, target):
    [found] = [each for each in document(trace)["undelegated"] if target in each["target"]]
    return found
