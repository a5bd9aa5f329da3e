import random
from itertools import pairwise

import pytest
from msgspec.structs import replace
from rich.cells import cell_len

from passviz.render.diagram import DiagramOptions, Scene
from tests.builder import TraceBuilder
from tests.render.diagram.reading import (
    layered_model,
    one_step,
    op,
    random_graph,
    read_operands,
    text_of,
)


def edited(nodes, seed):
    """Some nodes bypassed and erased, and some inserted."""
    chance, result, stand_ins = random.Random(seed), [], {}
    for node in nodes:
        node = replace(node, inputs=tuple(stand_ins.get(i, i) for i in node.inputs))
        luck = chance.random()
        if luck < 0.15 and node.inputs:
            stand_ins[node.id] = node.inputs[0]
            continue
        result.append(node)
        if luck > 0.9:
            stand_ins[node.id] = 1000 + len(stand_ins) + 1000 * seed
            result.append(op(stand_ins[node.id], node.id))
    return result


@pytest.mark.parametrize("width", [30, 40, 85, 200])
@pytest.mark.parametrize("seed", range(12))
def test_following_the_wires_gives_back_every_edge_in_operand_order(seed, width):
    nodes = random_graph(seed, 330 if seed % 3 == 0 else 40)
    scene = Scene(*one_step(nodes), options=DiagramOptions(width, runs=seed % 4 > 0))
    text = text_of(scene)
    assert read_operands(text, scene.grid.box) == {node.id: list(node.inputs) for node in nodes}
    assert max(map(cell_len, text.splitlines())) <= width


@pytest.mark.parametrize("width", [40, 130])
@pytest.mark.parametrize("seed", range(12))
def test_ghosts_keep_the_inputs_that_they_had(seed, width):
    before = random_graph(seed, 300 if seed % 4 == 0 else 40)
    after = edited(before, seed)
    scene = Scene(*one_step(before, after), options=DiagramOptions(width, runs=seed % 3 > 0))
    expected = {node.id: list(node.inputs) for node in (*before, *after)}
    assert read_operands(text_of(scene), scene.grid.box) == expected


@pytest.mark.parametrize("seed", range(4))
def test_a_step_looks_the_same_however_one_came_to_it(seed):
    nodes = random_graph(seed, 120)
    builder = TraceBuilder(nodes)
    for turn in range(5):
        nodes = edited(nodes, 10 * seed + turn)
        builder.step("pass", "Edit", nodes)
    trace, chance, scene = builder.finish(), random.Random(seed), None
    for _ in range(10):
        step, before = chance.choice(trace.steps), chance.random() < 0.3
        scene = Scene(trace, step, before=before, previous=scene)
        assert text_of(scene) == text_of(Scene(trace, step, before=before))


def test_any_window_is_a_slice_of_the_whole():
    trace, step = one_step(layered_model(80))
    whole = Scene(trace, step)
    lines = [layout.line(row) for layout in whole.layouts() for row in range(layout.height)]
    scene = Scene(trace, step)
    end = scene.spot_of(2)
    for rows_up in (30, 333, 900):
        first = len(lines) - 2 - rows_up
        assert scene.window(scene.shifted(end, -rows_up), 25) == lines[first : first + 25]


@pytest.mark.parametrize("width", [40, 130])
def test_inserting_a_node_moves_under_one_box_in_a_hundred(width):
    before = layered_model(150)

    def places(nodes):
        scene = Scene(*one_step(nodes), options=DiagramOptions(width))
        cells = [
            (layout.span.start, cell.layer, cell.column, cell.row, node_id)
            for layout in scene.layouts()
            for node_id, cell in layout.cells.items()
            if node_id != 9
        ]
        order = [cell[-1] for cell in sorted(cells)]
        return {(cell[-1], cell[2]) for cell in cells} | set(pairwise(order))

    old = places(before)
    for index in random.Random(0).sample(range(151, len(before) - 1), 5):
        user = before[index]
        rewired = replace(user, inputs=(9, *user.inputs[1:]))
        after = [*before[:index], op(9, user.inputs[0]), rewired, *before[index + 1 :]]
        assert len(old - places(after)) < len(old) / 100
