import json

import pytest
from click.testing import CliRunner

from passviz.cli import main
from tests.stories import lowering, saved


class Passviz:
    def __call__(self, *words, code=0, env=None):
        result = CliRunner().invoke(
            main, list(map(str, words)), prog_name="passviz", env=env, catch_exceptions=False
        )
        assert result.exit_code == code, result.output
        return result

    def json(self, *words, code=0):
        return json.loads(self(*words, "--json", code=code).stdout)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in a scratch folder, and checks its exit code."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    for name in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    return Passviz()


@pytest.fixture
def story(tmp_path):
    return saved(lowering(), tmp_path / "story.passviz")
