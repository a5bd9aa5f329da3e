import pytest
import torch

from passviz.protocol.request import Request
from passviz.session.trial_runner import TrialListener, TrialRunner
from passviz.trace import Recipe
from tests.models import saved
from tests.tools.bisect import passes


class Impatient(TrialListener):
    """Presses Ctrl-C once it has been told something."""

    def __init__(self, enough):
        self.enough, self.due = enough, False

    def say(self, text):
        if self.enough and self.enough in text:
            self.enough, self.due = None, True

    def waiting(self, trace):
        if self.due:
            self.due = False
            raise KeyboardInterrupt


@pytest.fixture
def trial_runner(runner):
    with TrialRunner(runner) as trials:
        yield trials


@pytest.fixture
def ctrl_c_after(trial_runner):
    return lambda text: setattr(trial_runner, "watcher", Impatient(text))


@pytest.fixture(scope="session")
def lowering(tmp_path_factory):
    """`lowering(*names of passes)` is the request for the wave model, or for another."""
    folder = tmp_path_factory.mktemp("models")

    def lowering(*names, model=passes.wave, backend="none", **fields):
        path = folder / f"{model.__name__}.pt2"
        if not path.exists():
            torch.manual_seed(0)
            saved(model(), path)
        given = tuple(name if ".py:" in name else f"{passes.__file__}:{name}" for name in names)
        return Request(Recipe(str(path), backend=backend, passes=given, **fields))

    return lowering
