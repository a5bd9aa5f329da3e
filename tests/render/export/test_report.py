import shutil

import pytest

from passviz.render.export.formats import export
from passviz.render.export.report import contents
from passviz.render.theme import load_theme
from tests.builder import TraceBuilder
from tests.render.export import stories
from tests.render.export.browser import Browser


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        pytest.skip("Chromium is not on PATH")
    browser = Browser(program, tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def visit(chromium, tmp_path):
    def opened(trace, fragment="", theme="dark"):
        [page] = export(trace, tmp_path / "report.html", None, None, load_theme(theme))
        chromium.open(page, fragment)
        return chromium

    yield opened
    assert chromium.seen("Runtime.exceptionThrown") == []


def many_rewrites(count):
    nodes = stories.layers(count)
    built = TraceBuilder(nodes)
    with built.inside("pass", "Clone"):
        for k in range(count):
            nodes = stories.inserted(nodes, 100 * k + 150, 100 * k + 103)
            built.step("rewrite", "clone", nodes)
    return built.finish()


def test_it_opens_on_the_first_change_and_fetches_nothing(visit, tmp_path):
    page = visit(stories.broadcast(), theme="light")
    assert page.text("#title") == "Broadcast"
    assert page.texts(".box.added text") == ["+ repeat", "f32[4,8]", "[4, 1]"]
    assert page.value("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    fetched = [event["request"]["url"] for event in page.seen("Network.requestWillBeSent")]
    assert fetched == [(tmp_path / "report.html").as_uri()]


def test_keys_step_over_idle_passes_into_a_rewrite_and_back(visit):
    page = visit(stories.broadcast())
    titles = []
    for key in ("n", "n", "s", "f", "p", "ArrowDown"):
        page.press(key)
        titles.append(page.text("#title"))
    assert titles == [
        "Unsqueeze",
        "DropRelu",
        "DropRelu › rewrite 1",
        "DropRelu",
        "Unsqueeze",
        "Idle",
    ]
    assert "no change" in page.text("#caption")
    assert page.texts(".box") and not page.texts(".box.marked")


def test_before_and_after_are_one_key_apart_and_nothing_moves(visit):
    page = visit(stories.broadcast())
    add = page.place('[data-node="4"]')
    page.press("b")
    assert page.texts(".box.added") == []
    assert page.place('[data-node="4"]') == add
    page.press("b", "n")
    assert "f32[] → f32[1]" in page.texts(".box.changed text")


def test_a_click_shows_a_node_and_a_drag_pans_and_keys_zoom(visit):
    page = visit(stories.broadcast())
    page.click('[data-node="4"]')
    assert "args: (a, b) → (a, repeat)" in page.text("#node")
    was = page.place('[data-node="5"]')
    page.click('[data-node="5"]', drag=50)
    assert page.place('[data-node="5"]')["x"] == pytest.approx(was["x"] + 50, abs=1)
    assert "add_4" in page.text("#node h3")
    page.press("+")
    assert page.place('[data-node="5"]')["width"] == pytest.approx(was["width"] * 1.25, abs=1)


def test_search_goes_to_the_step_where_an_op_first_appears(visit):
    page = visit(stories.broadcast(), "#step-4")
    assert page.text("#title") == "DropRelu"
    page.press(*"/repeat", "Enter")
    assert "added in Broadcast" in page.text("#results")
    assert page.text("#title") == "Broadcast"
    assert "aten.repeat.default" in page.text("#node")


def test_markup_in_names_stays_text_and_the_crash_is_a_finding(visit):
    page = visit(stories.hostile())
    start = """</script><b a='1' "q">&amp; \\N"""
    for selector in ("#title", "#tree", "#findings", "#step", "#world"):
        assert start in page.text(selector)
    assert "crash" in page.text("#findings")
    assert page.texts("b") == []
    assert len(page.texts("script")) == 2


def test_a_rewrite_past_the_bound_is_shown_on_its_pass(visit, monkeypatch):
    monkeypatch.setattr(contents, "MOST_EXTRA_PICTURES", 2)
    page = visit(many_rewrites(4), "#step-5")
    assert "shown on the picture of Clone" in page.text("#caption")
    assert "+\xa0clone_450" in page.text("#changes")
    assert len(page.texts(".box.added")) == 4


def test_a_trace_with_no_steps_says_so(visit):
    page = visit(TraceBuilder(stories.layers(1)).finish())
    page.press(*"nsfb]0")
    assert page.text("#title") == "This trace has no steps."


def test_idle_passes_over_a_large_graph_cost_next_to_nothing(tmp_path):
    def size(idle):
        built = TraceBuilder(stories.layers(100))
        built.step("pass", "Clone", stories.inserted(stories.layers(100), 50, 103))
        for index in range(idle):
            built.step("pass", f"Idle{index}")
        [page] = export(built.finish(), tmp_path / "r.html", None, None, load_theme("dark"))
        return page.stat().st_size

    assert size(200) - size(0) < 200 * 50
