import textwrap

import pytest
import torch

from passviz.protocol.request import Numerics, Request
from passviz.tools.check.culprits import add_findings, confirm_culprits
from passviz.tools.check.result import checker_crashed, findings
from passviz.tools.check.verdict import unchecked, verdict
from passviz.trace import Recipe
from tests.models import saved


class Checked:
    def __init__(self, trace):
        self.trace = trace
        self.findings = findings(trace)
        self.errors = [f for f in self.findings if f.severity == "error"]
        self.verdict = verdict(trace)
        self.blamed = {f.culprit for f in self.errors}
        self.gaps = "\n".join(unchecked(trace))

    def only(self, kind):
        (finding,) = [f for f in self.findings if f.kind == kind]
        return finding

    def node(self, finding):
        step = self.trace.step(finding.step)
        return {**self.trace.before(step).nodes, **self.trace.after(step).nodes}[finding.node]


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")

    def model_file(model):
        path = folder / f"{model.__name__}.pt2"
        if not path.exists():
            torch.manual_seed(0)
            saved(model(), path)
        return str(path)

    return model_file


@pytest.fixture(scope="session")
def check(runner, model_file):
    """`check(model or recipe, ...)` does what the command does, re-runs included."""

    def record(request):
        with runner.start(request) as recording:
            return recording.wait()

    def check(model, backend="none", numerics=Numerics(), program=None, **fields):  # noqa: B008
        is_recipe = isinstance(model, Recipe)
        recipe = model if is_recipe else Recipe(model_file(model), backend=backend, **fields)
        request = Request(recipe, check=True, numerics=numerics, program=program and str(program))
        trace = record(request)
        assert not checker_crashed(trace)
        return Checked(add_findings(trace, list(confirm_culprits(trace, request, record))))

    return check


@pytest.fixture
def script(tmp_path):
    def script(source, *arguments):
        (tmp_path / "lower.py").write_text(textwrap.dedent(source))
        words = (str(tmp_path / "lower.py"), *arguments)
        return Recipe(script=words, backend="", directory=str(tmp_path))

    return script
