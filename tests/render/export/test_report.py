"""The report as a user meets it, in Chromium and in Firefox."""

import dataclasses

import pytest
from msgspec.structs import replace

from passviz.analysis.select import find_step
from passviz.render.export.formats import export
from passviz.render.export.report import step_pages
from passviz.render.theme import load_theme
from passviz.tools.check import findings
from passviz.trace import Finding, GraphInfo
from tests.builder import TraceBuilder, call, output, placeholder
from tests.render.export import stories


def in_sight(page, selector, pane="#canvas"):
    """How many of the elements lie wholly within the pane."""
    room = page.place(pane)
    return sum(
        all(place[side] >= room[side] - 1 for side in ("left", "top"))
        and all(place[side] <= room[side] + 1 for side in ("right", "bottom"))
        for place in page.places(selector)
    )


def text_pixels(page):
    return page.value("document.querySelector('.box text').getScreenCTM().a") * 10


@pytest.fixture
def upsample(visit, sample_trace):
    trace = sample_trace("upsample")
    rewrite = trace.children(find_step(trace, "ConvertToUpsampleBilinear2d"))[0]
    return visit(trace, f"#step-{rewrite.id}")


def two_methods():
    """Step 2 changes `forward`. Step 4, inside a partition of `decode`, has a finding."""
    built = TraceBuilder([placeholder(1, "x"), output(2, 1)])
    built.graph(GraphInfo(2, "decode"), [placeholder(3, "y"), output(4, 3)])
    inner = [placeholder(5, "z"), output(6, 5)]
    built.graph(GraphInfo(3, "partition 0", "partition", 2), inner)
    with built.inside("stage", "lower"):
        built.step("pass", "First", stories.inserted(built.nodes[1], 7, 1))
        with built.inside("graph", "partition 0", graph=3):
            step = built.step("pass", "Second", stories.inserted(inner, 8, 5), graph=3)
        built.step("pass", "Third", stories.inserted(built.nodes[2], 9, 3), graph=2)
    built.writer.finding(Finding("numerics", "error", "It gives other values.", step, "Second", 8))
    return built.finish()


def many_rewrites(count):
    nodes = stories.layers(count)
    built = TraceBuilder(nodes)
    with built.inside("pass", "Clone"):
        for k in range(count):
            nodes = stories.inserted(nodes, 100 * k + 150, 100 * k + 103)
            built.step("rewrite", "clone", nodes)
    return built.finish()


def test_it_opens_on_the_first_change_and_fetches_nothing(visit):
    page = visit(stories.broadcast(), theme="light")
    assert page.text("#title") == "Broadcast"
    assert page.texts(".box.added text") == ["+ repeat", "f32[4,8]", "[4,1]"]
    assert page.value("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    assert page.value("performance.getEntriesByType('resource').length") == 0
    assert page.texts("[src], [href]:not([href^='#'])") == []


def test_the_upsample_rewrite_is_in_sight_and_legible_on_every_side(upsample):
    page = upsample
    assert in_sight(page, ".box") == len(page.texts(".box")) == 4
    assert "≈f32[1,3,8,12]" in page.texts(".box.added text")
    assert "◆" in page.text("#legend") and "◆" in page.text("#world")
    for button, box in ((2, ".box.fold.matched"), (3, ".box.added")):
        page.click(f"#sides button:nth-child({button})")
        assert in_sight(page, box) == 1
    page.press("0")
    assert text_pixels(page) >= 9


def test_one_click_opens_the_match_where_no_side_is_blank_and_fit_stays_legible(upsample):
    page = upsample
    matched = int(page.texts(".box.fold.matched text")[0].split()[1])
    page.click(".box.fold.matched")
    assert page.texts(".box.removed .corner") == ["◆"] * matched
    assert in_sight(page, ".box.removed") > 5
    page.press("o")
    assert text_pixels(page) >= 8.9
    page.click("#sides button:nth-child(3)")
    assert in_sight(page, ".box.added") == 1
    page.press("0")
    assert in_sight(page, ".box") == len(page.texts(".box"))
    page.back()
    assert len(page.texts(".box.fold.matched")) == 1


def test_a_large_unchanged_graph_is_drawn_and_a_link_reaches_any_node_of_it(visit):
    nodes = stories.layers(200)
    trace = stories.one_step(nodes, nodes)
    page = visit(trace)
    assert in_sight(page, ".box") > 4
    assert "cropped to the first" in page.text("#caption")
    page = visit(trace, "#step-1&node=15004")
    assert page.each(".box", "Number(e.dataset.node)") == [15002, 15003, 15004, 15005]
    assert in_sight(page, ".box") == 4
    page.click('[data-node="15005"]')
    assert page.each(".box", "Number(e.dataset.node)") == [15004, 2, 15005, 15006]


def test_back_returns_the_way_you_came(visit):
    page = visit(stories.broadcast())
    page.click('[data-node="4"]')
    page.press("n", "n")
    page.back()
    assert page.text("#title") == "Unsqueeze"
    page.back()
    assert (page.text("#title"), page.texts("#node h3")) == ("Broadcast", ["add_4  changed"])


def test_a_link_or_a_reload_keeps_the_graph_the_node_and_the_side(visit):
    page = visit(two_methods(), "#step-1")
    page.press("g", "b")
    page.click('[data-node="3"]')
    assert page.fragment == "#step-1&graph=2&node=3&side=before"
    page = visit(two_methods(), page.fragment)
    assert "decode ·" in page.text("#caption")
    assert page.texts(".box.picked text")[0] == "y"
    assert page.texts('#sides [aria-pressed="true"]') == ["before"]


def test_a_damaged_link_opens_on_what_is_left_of_it(visit):
    page = visit(stories.broadcast(), "#step-2&graph=9&node=x&side=up&section=none")
    assert page.fragment == "#step-2"
    assert visit(stories.broadcast(), "#step-99").text("#title") == "Broadcast"


def test_the_node_panel_shows_the_side_that_is_drawn(visit):
    page = visit(stories.broadcast(), "#step-1&node=4")
    assert "a, repeat" in page.texts("#node dd")
    page.press("b")
    assert "a, b" in page.texts("#node dd")
    assert "before this step" in page.texts("#node p")
    page = visit(stories.broadcast(), "#step-2&node=3&side=before")
    assert "f32[]" in page.texts("#node dd")
    page = visit(stories.broadcast(), "#step-1&node=8&side=before")
    assert page.texts("#node p, #node dd") == ["not in the graph before this step"]


def test_a_failed_step_names_the_pass_at_fault_and_leads_to_it(visit, sample_trace):
    trace = sample_trace("crash")
    crash = replace(findings(trace)[0], step=trace.step("SubtractByAdding").id)
    settled = dataclasses.replace(trace, findings=[replace(crash, culprit="SubtractByAdding")])
    page = visit(settled)
    assert page.text("#title") == "TagElementwiseAdds"
    assert page.text("#blame strong") == "At fault: SubtractByAdding"
    page.click("#blame .entry")
    assert (page.text("#title"), page.text("#blame")) == ("SubtractByAdding", "")
    unsettled = dataclasses.replace(trace, findings=[replace(crash, culprit=None)])
    assert "does not show which pass" in visit(unsettled).text("#blame strong")


def test_dragging_over_a_finding_selects_its_text_and_a_click_follows_it(visit):
    page = visit(two_methods())
    place = page.place("#findings .entry div")
    y = place["y"] + place["height"] / 2
    page.drag((place["left"] + 1, y), (place["right"] - 1, y))
    assert page.value("String(getSelection())") == "It gives other values."
    assert page.text("#title") == "First"
    page.click("#findings .entry span")
    assert (page.text("#title"), page.texts("#node h3")) == ("Second", ["clone_8  added"])


def test_passes_in_partitions_are_listed_and_steps_and_findings_name_their_method(visit):
    page = visit(two_methods())
    assert page.texts("#tree .label") == ["lower", "First", "partition 0", "Second", "Third"]
    assert page.texts("#tree .method") == ["forward", "decode", "decode"]
    assert "Second in decode" in page.text("#findings")
    page.press("n")
    assert "decode/partition 0" in page.text("#caption")


def test_keys_pan(visit):
    page = visit(stories.broadcast())
    start = page.place(".box")
    page.press("ArrowRight", "ArrowDown", shift=True)
    moved = page.place(".box")
    assert moved["x"] < start["x"] - 50 and moved["y"] < start["y"] - 50
    page.press("H", "K")
    assert page.place(".box") == pytest.approx(start, abs=1)
    assert page.text("#title") == "Broadcast"


def test_the_list_of_changes_keeps_its_place(visit):
    nodes = stories.layers(40)
    page = visit(stories.one_step(nodes, stories.tagged(nodes, "tag0", range(100, 5000))))
    page.value("document.querySelector('#changes .more').scrollIntoView()")
    page.click("#changes .more")
    row = "#changes .entry:nth-child(251)"
    page.value(f"document.querySelector('{row}').scrollIntoView({{ block: 'center' }})")
    place = page.place(row)
    page.click(row)
    assert page.place(row) == page.place("#changes .current") == place
    page.press("b", *"]" * 10)
    assert page.place("#changes .current") == page.place("#changes .entry:nth-child(261)")
    assert in_sight(page, "#changes .current", "#changes") == 1


def test_meta_only_steps_have_their_own_mark_and_are_passed_over_unless_asked(visit):
    nodes = [placeholder(1, "x"), call(2, "relu", 1), output(3, 2)]
    built = TraceBuilder(nodes)
    built.step("pass", "Clone", nodes := stories.inserted(nodes, 4, 1))
    built.step("pass", "Tag", nodes := stories.tagged(nodes, "tag0", [2]))
    built.step("pass", "Again", stories.inserted(nodes, 5, 2))
    page = visit(built.finish())
    assert page.texts("#tree .twist + span") == ["●", "◌", "●"]
    page.press("n")
    assert page.text("#title") == "Again"
    page.press("a", "p")
    assert page.text("#title") == "Tag"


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


def test_markup_in_names_stays_text_and_the_crash_is_a_finding(visit):
    page = visit(stories.hostile())
    start = """</script><b a='1' "q">&amp; \\N"""
    for selector in ("#title", "#tree", "#findings", "#step", "#world"):
        assert start in page.text(selector)
    assert "crash" in page.text("#findings")
    assert page.texts("b") == []
    assert len(page.texts("script")) == 2


def test_a_rewrite_past_the_bound_is_drawn_around_its_change(visit, monkeypatch):
    monkeypatch.setattr(step_pages, "MAX_EXTRA_PICTURES", 2)
    page = visit(many_rewrites(4), "#step-5")
    assert "passviz export --step 5 draws the whole step" in page.text("#caption")
    assert "+\xa0clone_450" in page.text("#changes")
    assert page.texts(".box text:first-of-type") == ["linear", "+ clone", "~ bmm"]
    page.press("b")
    assert page.texts(".box.added, .wire.added") == []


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
