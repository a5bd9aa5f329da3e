from textwrap import dedent

import pytest

from passviz.protocol.request import Request
from passviz.tools.profile.section import asking
from passviz.tools.profile.task import TimeProgram
from passviz.trace import Recipe

PRELUDE = """\
import torch
from torch import nn
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower

def lower(programs):
    return to_edge_transform_and_lower(programs, partitioner=[XnnpackPartitioner()]).to_executorch()

"""


@pytest.fixture(scope="session")
def script(tmp_path_factory):
    """`script(text)` saves a script, and gives the request that records it."""

    def script(text, prelude=PRELUDE):
        path = tmp_path_factory.mktemp("profile") / "export.py"
        path.write_text(prelude + dedent(text))
        return Request(Recipe(script=(str(path),), backend=""))

    return script


@pytest.fixture(scope="session")
def timed(runner):
    """`timed(request, **task_fields)` gives the trace with its times, or raises InputError."""

    def timed(request, **fields):
        with runner.start(asking(request, TimeProgram(**fields))) as recording:
            return recording.wait()

    return timed
