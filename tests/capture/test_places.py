"""All that the recorder hooks is where it looks for it, and what is not gets a note."""

from importlib import import_module

import pytest

from passviz.capture.hooks.installer import HookInstaller
from tests.capture.watching import watching


def test_this_release_has_everything_that_is_hooked(monkeypatch):
    modules, find = set(), HookInstaller.find

    def noting(places, path, loss, use):
        modules.add(path.partition(":")[0])
        find(places, path, loss, use)

    monkeypatch.setattr(HookInstaller, "find", noting)
    with watching() as seen:
        for name in sorted(modules):
            import_module(name)
    assert modules
    assert not seen.trace.notes


@pytest.mark.parametrize(
    ("module", "missing"),
    [("executorch.exir.passes.moved", ".passes.moved"), ("executorch.exir.moved.fuse", ".moved")],
)
def test_a_module_that_has_moved_is_reported(module, missing):
    with watching() as seen:
        seen.recorder.places.hook(f"{module}:fuse", "fusions are not recorded", print)
    assert list(seen.trace.notes) == [
        f"This release has no executorch.exir{missing}, so fusions are not recorded."
    ]
