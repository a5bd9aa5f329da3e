"""Tests a picture's geometry: cropping, wires that match the edges, and stable positions."""

from itertools import combinations

import pytest

from passviz.analysis.match_folds import LARGE_MATCH
from passviz.render.export.geometry import ARROW, BOX_WIDTH
from passviz.render.export.picture import compose
from passviz.render.export.selection import ExportOptions
from tests.builder import call, output, placeholder
from tests.render.export import stories


def picture(trace, **options):
    return compose(trace, trace.step(1), None, ExportOptions(**options))


def nodes_in(picture):
    return {box.node for box in picture.drawing.boxes}


def one_insertion(layers, after):
    nodes = stories.layers(layers)
    return stories.one_step(nodes, stories.inserted(nodes, 50, after))


def test_a_large_graph_is_cropped_to_the_change_and_says_so():
    trace = one_insertion(30, 1503)
    cropped = picture(trace)
    assert nodes_in(cropped) == {1502, 1503, 50, 1504, 1505}
    assert cropped.omitted == ("cropped to the change: 179 more not drawn",)
    assert {w.target for w in cropped.drawing.wires if w.source is None} == {1502, 1503, 1505}
    assert nodes_in(picture(trace, context=0)) == {50, 1504}
    assert len(nodes_in(picture(trace, crop=False))) == 184


def test_a_change_too_large_to_draw_says_how_much_is_shown():
    nodes = stories.layers(30)
    trace = stories.one_step(nodes, stories.tagged(nodes, "tag0", range(100, 4000)))
    assert "the first 20 of 210 marked nodes" in picture(trace, most=20).omitted[0]


def test_a_long_change_keeps_the_part_that_differs():
    def graph(offset):
        spec = f"TensorSpec(scalar_type=float32, const=False, offset={offset})"
        return [call(1, "ones", meta=(("spec", spec),)), output(2, 1)]

    box = picture(stories.one_step(graph(None), graph(64))).drawing.boxes[0]
    assert [line.text for line in box.lines[-2:]] == ["meta[spec]:", "…offset=None) → …offset=64)"]


def test_an_op_with_many_new_weights_stays_three_columns_wide():
    x, weights = placeholder(1, "x"), [placeholder(i, f"w{i}", role="buffer") for i in range(4, 10)]
    after = [*weights, x, call(3, "norm", 1, *range(4, 10)), output(2, 3)]
    boxes = picture(stories.one_step([x, output(2, 1)], after)).drawing.boxes
    assert (len(boxes), len({box.x for box in boxes})) == (9, 3)


def test_a_replaced_stretch_stands_beside_its_replacement():
    def graph(first):
        ops = [call(first + k, "op", first + k - 1 if k else 1, module=f"m{k}") for k in range(9)]
        return [placeholder(1, "x"), *ops, output(2, first + 8)]

    boxes = picture(stories.one_step(graph(10), graph(20))).drawing.boxes
    places = {box.node: (box.x, box.y) for box in boxes}
    assert all(places[10 + k] == (places[10][0], places[20 + k][1]) for k in range(9))


def test_a_change_that_recurs_in_every_layer_is_drawn_once():
    nodes = stories.layers(30)
    ids = [node.id for node in nodes if node.id % 100 in (2, 3) and node.id > 100]
    trace = stories.one_step(nodes, stories.tagged(nodes, "tag0", ids))
    once = picture(trace)
    assert nodes_in(once) == {101, 102, 103, 104}
    assert "29 more places with the same ops and shapes not drawn" in once.omitted
    assert set(ids) <= nodes_in(picture(trace, crop=False))


def test_an_assert_stands_beside_the_flow_and_not_in_it():
    nodes = [placeholder(1, "x"), call(2, "check", 1), call(3, "add", 1, 1), output(4, 3)]
    x = {box.node: box.x for box in picture(stories.one_step(nodes, nodes)).drawing.boxes}
    assert x[1] == x[3] == x[4] < x[2]


def test_an_unused_weight_is_counted():
    nodes = [placeholder(9, "spare", role="buffer"), *stories.layers(1)]
    assert picture(stories.one_step(nodes, nodes)).omitted == ("1 unused weight not drawn",)


def test_an_operand_read_twice_has_two_wires():
    nodes = [placeholder(1, "x"), call(2, "mul", 1, 1), output(3, 2)]
    wires = picture(stories.one_step(nodes, nodes)).drawing.wires
    first, second = (wire for wire in wires if wire.target == 2)
    assert (first.label, second.label) == ("0", "1")
    assert first.points[-1] < second.points[-1]


@pytest.mark.parametrize("after", [1, 2, 501, 502, 503, 504, 505, 506])
def test_an_insertion_moves_no_box_to_another_column_and_none_above_it_at_all(after):
    nodes = stories.layers(10)
    was, now = (
        {box.node: box for box in picture(trace, crop=False).drawing.boxes}
        for trace in (stories.one_step(nodes, nodes), one_insertion(10, after))
    )
    assert [i for i in was if was[i].x != now[i].x] == []
    assert [i for i in was if 100 < i < after - 100 and was[i].y != now[i].y] == []


@pytest.mark.parametrize("seed", range(30))
def test_wires_are_the_edges_and_nothing_overlaps(seed):
    trace = stories.random_step(seed)
    drawing = picture(trace).drawing
    boxes = {box.node: box for box in drawing.boxes}

    def covers(box, x, y):
        return box.x < x < box.x + BOX_WIDTH and box.y < y < box.y + box.height

    step = trace.step(1)
    for graph, side in (
        (trace.before(step), drawing.before()),
        (trace.after(step), drawing.after()),
    ):
        for node in graph:
            arriving = sorted((w.points[-1], w.source) for w in side.wires if w.target == node.id)
            assert [source for _, source in arriving] == [i for i in node.inputs if i in boxes]
    for wire in drawing.wires:
        source, target = boxes[wire.source], boxes[wire.target]
        (x0, y0), (x1, y1) = wire.points[0], wire.points[-1]
        assert covers(source, x0, y0 - 1) and covers(target, x1, y1 + ARROW + 1)
        points = list(along(wire.points))
        assert not any(covers(box, x, y) for box in boxes.values() for x, y in points)
    for one, other in combinations(boxes.values(), 2):
        assert one.x != other.x or max(one.y, other.y) > min(
            one.y + one.height, other.y + other.height
        )
    for frame in drawing.frames:
        inside = {
            box.node
            for box in boxes.values()
            if frame.x < box.x < frame.x + frame.width and frame.y < box.y < frame.y + frame.height
        }
        assert inside == set(frame.nodes)


@pytest.mark.parametrize("seed", range(30))
def test_a_fold_keeps_each_edge_that_enters_or_leaves_it(seed):
    trace = stories.random_step(seed, kind="rewrite", kept=0.5)
    step = trace.step(2)
    drawing = compose(trace, step, None, ExportOptions(context=30)).drawing
    group_of = {node: box.node for box in drawing.boxes for node in box.members or (box.node,)}
    groups = {box.node for box in drawing.boxes if box.members}
    is_large = len({*trace.before(step).nodes} - {*trace.after(step).nodes}) >= LARGE_MATCH
    assert bool(groups) == is_large
    for graph, side in (
        (trace.before(step), drawing.before()),
        (trace.after(step), drawing.after()),
    ):
        edges = {
            (group_of[i], group_of[n.id])
            for n in graph
            for i in n.inputs
            if {i, n.id} <= group_of.keys()
        }
        wires = {(w.source, w.target) for w in side.wires if w.source and w.target}
        assert wires == edges - {(group, group) for group in groups}


def along(points):
    for start in range(0, len(points) - 1, 3):
        for t in (0.15, 0.3, 0.5, 0.7, 0.85):
            weights = ((1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t * t * (1 - t), t**3)
            curve = zip(*points[start : start + 4], strict=True)
            yield [sum(w * c for w, c in zip(weights, axis, strict=True)) for axis in curve]
