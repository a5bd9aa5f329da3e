"""A `torch.compile` trace in the text commands and on the screen."""

import torch

from passviz.analysis.compare import compare
from passviz.analysis.lineage import blame
from passviz.analysis.passes import switch_rows, unknown_switches
from passviz.render.text.compare import brief_lines
from passviz.render.text.tree import tree_lines
from tests.tui.user import opened, story

PATTERN = "_sfdp_pattern_1"


def attention(q, k, v):
    return (q @ k.transpose(-2, -1) / 3.0).softmax(-1) @ v


def heads():
    return [torch.randn(1, 2, 4, 8) for _ in range(3)]


def use_of_the_pattern(trace):
    return next(step for step in trace.steps if step.pattern == PATTERN)


def test_a_pattern_has_a_row_under_its_pass_and_its_switch_is_known(compiled_trace, tmp_path):
    (file := tmp_path / "f.cfg").write_text("nonsense:off")
    trace, _ = compiled_trace(attention, *heads(), switches=f"{PATTERN}:off", switch_file=file)
    row = next(row for row in switch_rows(trace) if row.name == PATTERN)
    assert (row.state, row.rule, row.applied) == ("off", "option", 0)
    assert row.within == trace.pass_of(use_of_the_pattern(trace)).name
    assert list(unknown_switches(trace)) == ["nonsense"]
    assert sum(text.plain.count("0/0 joint") for text in tree_lines(trace)) == 1
    whole, _ = compiled_trace(attention, *heads())
    told = [" ".join(text.plain.split()) for text in brief_lines(compare(whole, trace))]
    assert {f"uses of {PATTERN} 1 → 0 -1", "uses of _sfdp_pattern_3 0 → 1 +1"} <= set(told)


@story
async def test_space_on_a_rewrite_switches_its_pattern_alone(compiled_trace, monkeypatch):
    trace, _ = compiled_trace(attention, *heads())
    use = use_of_the_pattern(trace)
    async with opened(trace, step=use.key) as user:
        sources = {node.origin.source for node in blame(trace, user.ui.node).originals}
        assert any("softmax" in source for source in sources)
        launched = []
        monkeypatch.setattr(user.ui.background, "start", lambda _, run: launched.append(run))
        user.ui.runs.may_run = True
        await user.press("space")
        assert user.ui.notice.text == f"Running again with {PATTERN}:off. Press u to undo."
        await user.press("t")
        await user.sees(f"[ ] {PATTERN} ")
        await user.press("space")
    assert [run.recipe.option_switches for run in launched] == [{PATTERN: False}, {}]
