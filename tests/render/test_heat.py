"""Tests that a tool's numbers colour the nodes of the diagram and of pictures."""

from passviz.render.diagram import DiagramOptions, Painter, Scene
from passviz.render.export.formats import export
from passviz.render.heat import Heat, NodeHeat
from passviz.render.theme import load_theme
from tests.builder import call, output, placeholder
from tests.render.diagram.reading import one_step, row_of, text_of

DARK = load_theme("dark")
HOT, COLD = NodeHeat(1, "90 %"), NodeHeat(0, "0 %")
NODES = [
    placeholder(1, "x"),
    call(2, "conv", 1, module="a.conv"),
    call(3, "relu", 2, module="a.relu"),
    call(4, "tanh", 3, module="b"),
    output(5, 4),
]


def time_of(trace, step, graph):
    return Heat("share of the time", {2: HOT, 3: COLD})


def test_the_diagram_labels_and_tints_the_measured_nodes():
    scene = Scene(*one_step(NODES), options=DiagramOptions(40), heat=time_of)
    text = text_of(scene)
    assert row_of(text, "conv") == "│ conv █ 90 % f32[1,8] │"
    assert row_of(text, "relu") == "│ relu ▁ 0 % f32[1,8] │"
    assert row_of(text, "tanh") == "│ tanh f32[1,8] │"
    layout, cell = scene.locate(2)
    segments = Painter(DARK).paint(layout.line(cell.row))
    [name] = [each for each in segments if each.text == "conv"]
    assert name.style.bgcolor.name == HOT.background(DARK) != DARK.background


def test_a_fold_shows_its_hottest_node_and_the_side_before_shows_none():
    options = DiagramOptions(40, folded=frozenset("a"))
    assert "max 90 %" in text_of(Scene(*one_step(NODES), options=options, heat=time_of))
    assert "%" not in text_of(Scene(*one_step(NODES), before=True, heat=time_of))


def test_a_picture_fills_the_measured_nodes_and_says_what_the_numbers_are(tmp_path):
    trace, step = one_step(NODES)
    [path] = export(trace, tmp_path / "step.dot", step, None, DARK, heat=time_of)
    dot = path.read_text()
    assert "█ 90 %" in dot
    assert "share of the time" in dot
    assert dot.count(f'fillcolor="{HOT.background(DARK)}"') == 1
