"""Tests searching, links, history, scrolling and zooming in the report."""

import pytest

from passviz.samples import recipe
from passviz.trace import Error
from tests.builder import TraceBuilder, call, output, placeholder, tensor
from tests.render.export import stories
from tests.render.export.browser import SIZE, wait_until
from tests.render.export.test_report import in_sight

PRESSED_SIDE = '#sides [aria-pressed="true"]'


@pytest.fixture
def laptop(browser):
    browser.resize(1280, 720)
    yield
    browser.resize(*SIZE)


def test_a_search_in_this_graph_follows_the_step_and_survives_a_reload(visit, sample_trace):
    trace = sample_trace("tour")
    page = visit(trace, f"#step-{trace.step('FuseBatchNormPass').id}")
    page.press("/", *"op:batch_norm", "Tab")
    hits = page.texts("#results .entry")
    page.reload()
    assert page.texts("#results .entry") == hits != []
    page.press("n")
    assert "No matches in this graph." in page.texts("#results p")


def test_a_reload_does_not_keep_the_side_of_a_hit_for_later_steps(visit):
    page = visit(stories.broadcast())
    page.press("/", *"add", "Enter")
    page.reload()
    assert page.texts(PRESSED_SIDE) == ["before"]
    page.press("n")
    assert page.texts(PRESSED_SIDE) == ["change"]


def test_back_returns_from_an_input_to_the_hit(visit):
    page = visit(stories.broadcast(), "#step-4")
    page.press("/", *"repeat", "Enter")
    page.click("#node .entry")
    assert page.text("#node h3").startswith("b")
    page.back()
    assert page.text("#node h3").startswith("repeat")


def test_steps_and_nodes_are_links_that_open_on_their_own(visit):
    trace = stories.broadcast()
    page = visit(trace, "#step-1&node=4")
    links = {
        selector: page.each(selector, "e.getAttribute('href')")[0]
        for selector in ("#tree a:nth-child(2)", '.box[data-node="8"]', "#node a", "#changes a")
    }
    assert [*links.values()] == ["#step-2", "#step-1&node=8", "#step-1&node=1", "#step-1&node=8"]
    # The page leaves a click with Ctrl to the browser. This listener only keeps the tab closed.
    listener = "(e) => { window.left = !e.defaultPrevented; e.preventDefault(); }"
    page.value(f"addEventListener('click', {listener})")
    click = (
        "e.dispatchEvent(new MouseEvent('click', {ctrlKey: true, bubbles: true, cancelable: true}))"
    )
    for selector in links:
        assert all(page.each(selector, f"({click}, window.left)"))
    assert page.fragment == "#step-1&node=4"
    assert visit(trace, links["#changes a"]).text("#node h3").startswith("repeat")


def test_a_link_to_a_missing_step_says_so(visit):
    page = visit(stories.broadcast(), "#step-99")
    assert page.text("#missing").startswith("There is no step 99.")
    page.press("n")
    assert page.text("#missing") == ""


def test_a_copied_weight_is_shown_being_made_and_is_found_by_its_name(visit, sample_trace):
    page = visit(sample_trace("size"), "#step-1&section=size")
    page.each(".shown a", "e.textContent.includes('copied by partition') && e.click()")
    assert "this step created this graph" in page.text("#caption")
    assert "no change" not in page.text("#caption")
    assert page.text("#node h3").endswith("added")
    page.press("b")
    assert page.texts("#node p") == ["not in the graph before this step"]
    page.press("/", *"embed.weight")
    assert page.texts("#results .entry")[0].startswith("p_embed_weight")


def test_unfold_shows_the_matched_nodes_and_fit_shows_every_node(visit, sample_trace, laptop):
    trace = sample_trace("upsample")
    rewrite = trace.children(trace.step("ConvertToUpsampleBilinear2d"))[0]
    page = visit(trace, f"#step-{rewrite.id}")
    page.click("#fold")
    assert in_sight(page, ".box.removed") > 3
    page = visit(sample_trace("tour"))
    assert in_sight(page, ".box") < len(page.texts(".box"))
    page.press("0")
    assert in_sight(page, ".box") == len(page.texts(".box"))


def scroll(page, selector, key):
    """Press a key until an element scrolls. One that comes before the first frame is lost."""

    def has_scrolled():
        page.press(key)
        return page.each(selector, "e.scrollTop")[0] > 0

    assert page.each(selector, "e.scrollHeight > e.clientHeight") == [True]
    wait_until(has_scrolled, f"{selector} to scroll", seconds=60)


def test_the_size_tab_and_a_traceback_scroll_by_keyboard(visit, sample_trace, laptop):
    page = visit(sample_trace("size"), "#step-1&section=size")
    scroll(page, ".shown", "PageDown")
    nodes = stories.layers(1)
    error = Error("KeyError", "val", traceback="a frame\n" * 100)
    built = TraceBuilder(nodes)
    built.step("pass", "Raises", error=error)
    page = visit(built.finish("failed"))
    page.click("dd.long")
    scroll(page, "dd.long", "ArrowDown")


# Returns the numbers in the side panel that are drawn on more than one line.
BROKEN_NUMBERS = """(() => {
  const texts = document.createTreeWalker(document.getElementById("panel"), NodeFilter.SHOW_TEXT);
  const broken = [];
  while (texts.nextNode()) {
    for (const { 0: number, index } of texts.currentNode.data.matchAll(/\\d{4,}/g)) {
      const range = new Range();
      range.setStart(texts.currentNode, index);
      range.setEnd(texts.currentNode, index + number.length);
      if (new Set([...range.getClientRects()].map(({ top }) => top)).size > 1) broken.push(number);
    }
  }
  return broken;
})()"""


def test_a_long_shape_wraps_between_its_numbers(visit, laptop):
    x, wide = placeholder(1, "x"), call(2, "expand", 1, val=tensor(*range(1234567, 1234579)))
    trace = stories.one_step([x, output(3, 1)], [x, wide, output(3, 2)])
    page = visit(trace, "#step-1&node=2")
    assert page.text("#panel").count("1234578]") == 2
    assert page.value(BROKEN_NUMBERS) == []


def test_the_banner_of_a_crash_leads_to_the_node_that_it_blames(visit, record):
    page = visit(record(recipe("crash"), check=True))
    assert "left stale meta: aten_neg_default " in page.text("#blame")
    page.click("#blame .entry")
    assert page.text("#node h3").startswith("aten_neg_default ")


def test_a_pinch_zooms_around_the_fingers(visit):
    page = visit(stories.broadcast())
    start = page.place('[data-node="4"]')
    x, y = start["x"], start["y"]

    def send(kind, name, **fields):
        fields = {"bubbles": 1, "cancelable": 1, "clientX": x, "clientY": y, **fields}
        page.value(
            f"document.getElementById('canvas').dispatchEvent(new {kind}({name!r}, {fields}))"
        )

    send("WheelEvent", "wheel", ctrlKey=1, deltaY=-20)  # on a trackpad
    zoomed = page.place('[data-node="4"]')
    assert zoomed["width"] > 1.1 * start["width"]
    send("PointerEvent", "pointerdown", pointerType="touch", pointerId=1)
    for name, distance in (("pointerdown", 100), ("pointermove", 150), ("pointerup", 150)):
        send("PointerEvent", name, pointerType="touch", pointerId=2, clientX=x + distance)
    end = page.place('[data-node="4"]')
    assert end["width"] == pytest.approx(1.5 * zoomed["width"], rel=0.02)
    assert (end["x"], end["y"]) == pytest.approx((x, y), abs=2)
