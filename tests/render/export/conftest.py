import shutil

import pytest

from passviz.render.export.formats import export
from passviz.render.theme import load_theme
from tests.render.export.browser import Chromium, Firefox


@pytest.fixture(scope="package", params=[Chromium, Firefox], ids=["chromium", "firefox"])
def browser(request, tmp_path_factory):
    kind = request.param
    program = next(filter(None, map(shutil.which, kind.PROGRAMS)), None)
    if program is None:
        pytest.skip(f"{kind.__name__} is not on PATH")
    running = kind(program, tmp_path_factory.mktemp("profile"))
    yield running
    running.close()


@pytest.fixture
def visit(browser, tmp_path):
    """Writes a trace's report and opens it. An error in the page's scripts fails the test."""

    def opened(trace, fragment="", theme="dark", **options):
        path = tmp_path / "report.html"
        export(trace, path, None, None, load_theme(theme), **options)
        browser.open(path, fragment)
        return browser

    yield opened
    assert browser.text("#broken") == ""
