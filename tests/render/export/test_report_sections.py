"""A tool that has a `section.py` gets a section of the report."""

from types import SimpleNamespace

import pytest

from passviz.errors import InputError
from passviz.render.export.report import answers
from passviz.render.ink import line
from passviz.render.section import Section, SectionRow
from passviz.tools import tools_with
from tests.render.export import stories

BARS = '<svg viewBox="0 0 90 20" width="90"><rect width="90" height="20" data-step="4"/></svg>'


def costs(trace, width):
    rows = [
        SectionRow(line(("1 op", "warning"), f" is dear: {stories.HOSTILE}")),
        SectionRow(line("####"), drawing=True),
        SectionRow(line("##"), drawing=True),
        SectionRow(line("scale"), step=2, node=3),
        SectionRow(line("repeat"), node=8),
    ]
    return Section("Costs", rows, svg=BARS)


def damaged(trace, width):
    raise InputError("The trace is damaged.")


@pytest.fixture
def page(visit, monkeypatch):
    sections = {
        "costs": costs,
        "power": lambda *_: Section("Power", [SectionRow(line("Not measured."))], needs_rerun=True),
        "heat": damaged,
    }
    monkeypatch.setattr(answers, "tools_with", lambda part: list(sections))
    monkeypatch.setattr(
        answers, "tool_module", lambda name, _: SimpleNamespace(section=sections[name])
    )
    return visit(stories.broadcast())


def test_the_svg_replaces_the_drawn_rows_and_rows_lead_to_their_nodes(page):
    assert page.texts("#tabs button") == ["Graph", "Costs", "Power", "heat"]
    page.click("#tabs button:nth-child(2)")
    assert page.each(".shown > *", "e.tagName") == ["P", "FIGURE", "A", "A"]
    assert page.texts(".shown .warning") == ["1 op"]
    assert "</script><b a=" in page.text(".shown p")
    for row, fragment in (
        (".shown :nth-child(3)", "#step-2&node=3"),
        (".shown :nth-child(4)", "#step-1&node=8"),
        (".shown rect", "#step-4"),
    ):
        page.click(row)
        assert (page.fragment, page.texts(".shown")) == (fragment, [])
        page.back()
    assert page.fragment == "#step-1&section=costs"


def test_a_section_without_its_data_says_how_to_get_it(page):
    page.press("t", "t")
    assert page.texts(".shown p")[0] == "Not measured."
    assert page.text(".shown .rerun").endswith("--section power")
    page.press("t")
    assert page.text(".shown") == "The trace is damaged."


def test_each_real_tool_has_its_section(visit, sample_trace):
    page = visit(sample_trace("tour"))
    names = [f"section-{name}" for name in tools_with("section")]
    assert page.each("#sections section", "e.id") == names
    assert all(page.texts("#sections section > :first-child"))


def test_the_memory_plan_is_a_picture_whose_tensors_lead_to_their_nodes(visit, sample_trace):
    page = visit(sample_trace("size"), "#step-1&section=size")
    assert "embed.weight is stored twice" in page.text(".shown")
    assert "AAA" not in page.text(".shown")
    largest = ".shown rect[data-node]"
    page.value(f"document.querySelector('{largest}').scrollIntoView({{ block: 'center' }})")
    page.click(largest)
    assert page.texts(".shown") == []
    assert "1000]" in page.text("#node")
