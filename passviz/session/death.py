"""Words for a worker that ended without finishing its trace."""

from __future__ import annotations

import re
import signal
from pathlib import Path

from passviz.files import tail
from passviz.trace import Trace

# What faulthandler prints as the process dies.
_LAST_FRAME = re.compile(r'Current thread .*\n\s+File "(.*)", line (\d+)')


def death_notice(code: int | None, trace: Trace | None, log: Path) -> str:
    during = _during(trace)
    if code is None:
        return f"The worker ended {during}, for a reason that is unknown."
    if code >= 0:
        return f"The worker exited with code {code} {during}."
    if -code == signal.SIGKILL:
        return f"The worker was killed {during}. The system does that when memory runs out."
    with log.open("rb") as file:
        frames = _LAST_FRAME.findall(tail(file))
    at = ", at {}:{}".format(*frames[-1]) if frames else ""
    return f"The worker died of signal {-code} ({signal.strsignal(-code)}) {during}{at}."


def _during(trace: Trace | None) -> str:
    if trace is None:
        return "before it began to record"
    running = [s for s in trace.steps if not s.finished and s.kind in ("stage", "pass")]
    return f"during {running[-1].name}" if running else "outside any step"
