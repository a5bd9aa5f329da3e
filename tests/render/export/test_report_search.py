"""The report's search must give the same results as the TUI's."""

import json
import random

import pytest

from passviz.analysis.search import parse_query
from passviz.errors import InputError
from passviz.tui.listings.hits import hits_in_graph, hits_in_trace
from passviz.tui.state.navigation import Place
from tests.analysis.test_search import NODES, QUERIES
from tests.builder import output
from tests.render.export import stories

TYPED = [
    "(1, 4, 6, 8)",
    "1x4x6x8",
    "float32",
    "torch.ops.aten.relu.default",
    "aten::relu",
    "op:conv shape:[1,*,6",
    "module:conv",
    "fusebatchnorm",
]
PIECES = [*" ,x*[]():.1834", " ", "::", "op:", "shape:", "dtype:", "f32", "i8", "torch.", "s0", "e"]
LISTED = 100

RESULTS = """{queries}.map((text) => {{
  const input = document.getElementById("search");
  input.value = text;
  input.dispatchEvent(new Event("input"));
  const links = [...document.querySelectorAll("#results .entry")].map((e) => e.dataset.link);
  return document.querySelector("#results .warning") ? null : links.map((link) => JSON.parse(link));
}})"""


def in_the_report(page, queries):
    """For each query, the places that its results lead to, or None if it is refused."""

    def place(link):
        return link["step"], link.get("graph"), link.get("node"), link.get("side") == "before"

    found = page.value(RESULTS.format(queries=json.dumps(queries)))
    return {
        text: links and list(map(place, links)) for text, links in zip(queries, found, strict=True)
    }


def in_the_tui(search, queries):
    def places(text):
        try:
            found = [line.place for line in search(parse_query(text)).lines]
        except InputError:
            return None
        found = [(p.step, p.graph, p.node, p.before) for p in found]
        return [p for p in found if p[2]][:LISTED] + [p for p in found if not p[2]][:LISTED]

    return {text: places(text) for text in queries}


def test_both_find_the_same_in_a_real_lowering(visit, sample_trace):
    trace = sample_trace("tour")
    step = trace.step("FuseBatchNormPass")
    page = visit(trace, f"#step-{step.id}")
    expected = in_the_tui(lambda query: hits_in_trace(trace, query), TYPED)
    assert all(expected.values())
    assert in_the_report(page, TYPED) == expected

    page.press("/", "Tab")
    here = Place(step.id, step.graph)
    expected = in_the_tui(lambda query: hits_in_graph(trace, here, query), TYPED)
    found = in_the_report(page, TYPED)
    assert any(expected.values())
    assert {text: sorted(found[text]) for text in TYPED} == {t: sorted(expected[t]) for t in TYPED}


def test_both_read_any_query_alike(visit):
    chance = random.Random(0)
    jumbles = ("".join(chance.choices(PIECES, k=chance.randint(1, 6))) for _ in range(600))
    queries = [*(text for text, _ in QUERIES), "shap:1", "constructor", *filter(str.strip, jumbles)]
    trace = stories.one_step([*NODES[:2], output(9, 2)], [*NODES, output(9, 3, 4)])
    expected = in_the_tui(lambda query: hits_in_trace(trace, query), queries)
    assert in_the_report(visit(trace), queries) == expected


@pytest.mark.parametrize(
    ("typed", "title", "name", "value"),
    [
        ("repeat", "Broadcast", "repeat", "f32[4,8]"),
        ("f32[1]", "Unsqueeze", "scale", "f32[1]"),
    ],
)
def test_a_hit_opens_at_the_step_that_introduced_it(visit, typed, title, name, value):
    page = visit(stories.broadcast(), "#step-4")
    page.press("/", *typed, "Enter")
    assert page.text("#title") == title
    assert page.text("#node h3").startswith(name)
    assert value in page.texts("#node dd")


def test_a_hit_that_its_step_goes_on_to_change_opens_as_it_matched(visit, sample_trace):
    page = visit(sample_trace("tour"))
    page.press(*"/aten.permute.default", "Enter")
    assert "aten.permute.default" in page.texts("#node dd")
    assert page.texts(".box.picked text")[0].endswith("permute")
    assert page.texts('#sides [aria-pressed="true"]') == ["before"]
    page.press("Escape", "n")
    assert page.texts('#sides [aria-pressed="true"]') == ["change"]
