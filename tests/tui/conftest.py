from contextlib import nullcontext

import pytest


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    """The TUI writes files where it stands, and remembers its theme."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("passviz.render.theme.user_config_path", lambda name: tmp_path / "config")


@pytest.fixture
def warm(runner, monkeypatch):
    """The TUI records through the test run's runner, which has already imported ExecuTorch."""
    monkeypatch.setattr("passviz.session.background.Runner", lambda: nullcontext(runner))
