import random
from typing import get_args

import pytest
from msgspec.structs import replace

from passviz.render.diagram import MODES, Direction, Viewport
from tests.builder import TraceBuilder, call, placeholder
from tests.render.diagram.reading import layered_model, one_step, plain, random_graph, text_of

NEW = 9


def with_clamp(nodes, after):
    """A clamp, in no module, that takes over all the uses of a node."""
    result = []
    for node in nodes:
        result.append(replace(node, inputs=tuple(NEW if i == after else i for i in node.inputs)))
        if node.id == after:
            result.append(call(NEW, "clamp", after))
    return result


@pytest.fixture(scope="module")
def trace():
    spares = [placeholder(i, f"spare{i}", role="buffer") for i in (3, 4, 5)]
    nodes = spares + layered_model(30)
    builder = TraceBuilder(nodes)
    builder.step("pass", "Idle")
    builder.step("pass", "Clamp", with_clamp(nodes, 212))
    builder.step("pass", "IdleAgain")
    builder.step("pass", "Unclamp", nodes)
    return builder.finish()


def at(trace, step, width=40, height=20):
    viewport = Viewport(width, height)
    viewport.show(trace, trace.steps[step])
    return viewport


def screen(viewport):
    return "\n".join(map(plain, viewport.lines))


def test_the_view_moves_to_a_change_and_stays_put_otherwise(trace):
    viewport = at(trace, 0)
    assert viewport.selected == 1
    viewport.show(trace, trace.steps[1])
    assert viewport.selected == NEW
    assert "+ clamp" in screen(viewport)
    rows = viewport.visible()
    viewport.show(trace, trace.steps[2])
    assert (viewport.selected, viewport.visible()) == (NEW, rows)
    viewport.show(trace, trace.steps[3])
    assert "- clamp" in screen(viewport)
    assert viewport.visible()[NEW] == rows[NEW]


def test_a_short_pane_frames_as_much_of_the_change_as_fits(trace):
    assert {NEW, 214} <= at(trace, 1, height=12).visible().keys()


def test_flipping_to_before_and_back_restores_the_selection_and_the_picture(trace):
    viewport = at(trace, 1)
    after = screen(viewport)
    viewport.show(trace, trace.steps[1], before=True)
    assert "clamp" not in screen(viewport)
    assert viewport.selected in viewport.visible()
    viewport.show(trace, trace.steps[1])
    assert (viewport.selected, screen(viewport)) == (NEW, after)


def test_a_node_that_the_user_chose_stays_selected_beside_the_change(trace):
    viewport = at(trace, 0, height=40)
    viewport.select(212)
    viewport.show(trace, trace.steps[1])
    assert viewport.selected == 212


def test_thirty_like_layers_read_as_thirty_boxes(trace):
    viewport = at(trace, 0)
    viewport.set_mode("modules")
    assert [fold.module for fold in viewport.scene.folds.values()] == [
        f"model.layers.{k}" for k in range(30)
    ]
    assert text_of(viewport.scene).count("▸ model.layers.") == 30


def test_a_layer_that_all_others_read_keeps_its_wire_to_the_next():
    nodes = [
        call(n.id, "add", *n.inputs, 12, module=n.origin.module) if n.id % 10 == 5 else n
        for n in layered_model(10)
    ]
    viewport = at(one_step(nodes)[0], 0)
    viewport.set_mode("modules")
    text = text_of(viewport.scene)
    assert "to 8 more" in text
    assert text.count("◂ model.layers.0") == 8


def test_what_changed_unfolds_by_itself(trace):
    viewport = at(trace, 0)
    viewport.set_mode("modules")
    viewport.show(trace, trace.steps[1])
    text = text_of(viewport.scene)
    assert "+ clamp" in text
    assert "~ mul" in text
    assert text.count("5 nodes") == 29


def test_the_user_folds_even_a_change_and_the_fold_counts_it(trace):
    viewport = at(trace, 1)
    whole = text_of(viewport.scene)
    viewport.select(215)
    viewport.toggle_fold()
    assert viewport.scene.folds[215].counts == (1, 0, 1)
    assert "▸ model.layers.20" in screen(viewport)
    viewport.toggle_fold()
    assert text_of(viewport.scene) == whole


def test_selecting_unfolds_a_module_a_weight_or_an_unused_weight(trace):
    viewport = at(trace, 0)
    viewport.set_mode("modules")
    assert "3 weights" in text_of(viewport.scene)
    for node_id, word in ((153, "tanh"), (250, "↳ w24"), (4, "spare4")):
        viewport.select(node_id)
        assert viewport.cursor == node_id
        assert word in screen(viewport)
    viewport.toggle_fold()
    assert all(f"spare{i}" in screen(viewport) for i in (3, 4, 5))


def test_focus_views_keep_only_the_neighbours(trace):
    viewport = at(trace, 1, height=60)
    viewport.set_mode("change")
    assert viewport.visible().keys() == {212, 213, NEW, 214, 215}
    viewport.select(211)
    viewport.set_mode("node")
    assert viewport.visible().keys() == {205, 210, 211, 212, 213}
    viewport.move("input")
    assert viewport.visible().keys() == {195, 204, 205, 211, 215}


def test_keys_walk_along_edges_and_through_changes(trace):
    viewport = at(trace, 1)
    walk = [
        ("user", 214), ("input", NEW), ("next_input", 213), ("next_input", NEW),
        ("next_change", 214), ("next_change", NEW), ("previous_change", 214), ("last", 2),
    ]  # fmt: skip
    for direction, expected in walk:
        viewport.move(direction)
        assert viewport.selected == expected, direction
        assert expected in viewport.visible()


def test_in_one_column_down_visits_every_node():
    nodes = random_graph(3, 300)
    trace, _ = one_step(nodes)
    viewport, seen = at(trace, 0), set()
    viewport.move("first")
    while viewport.selected not in seen:
        seen.add(viewport.selected)
        viewport.move("down")
    assert seen == {node.id for node in nodes}


def messy_trace(chance):
    """Weights, asserts and modules at random, and passes that leave the graph invalid."""

    def any_node(node_id):
        reach = range(
            max(node_id - chance.choice([2, 2, 9, 99]), 1), node_id + (chance.random() < 0.1)
        )
        inputs = chance.choices(reach, k=chance.choice([1, 1, 1, 2, 3])) if reach else []
        if chance.random() < 0.2:
            return placeholder(
                node_id, f"p{node_id}", role=chance.choice(["input", "buffer", "buffer"])
            )
        module = chance.choice(["", *[f"m.{node_id // 12}.{node_id // 4}"] * 4])
        return call(
            node_id, chance.choice(["add", "mul", "_assert_scalar"]), *inputs, module=module
        )

    nodes = {i: any_node(i) for i in range(1, chance.choice([30, 300]))}
    builder = TraceBuilder(nodes.values())
    for _ in range(4):
        for node_id in chance.sample(sorted(nodes), len(nodes) // 5):
            nodes[node_id] = any_node(node_id)
            if chance.random() < 0.5:
                del nodes[node_id]
        builder.step("pass", "Mangle", nodes.values())
    return builder.finish()


@pytest.mark.parametrize("seed", range(8))
def test_whatever_the_user_does_the_selection_has_a_row(trace, seed):
    chance = random.Random(seed)
    trace = messy_trace(chance) if seed % 4 else trace
    viewport = at(trace, 0)
    actions = [
        lambda: viewport.show(trace, chance.choice(trace.steps), before=chance.random() < 0.3),
        lambda: viewport.move(chance.choice(get_args(Direction))),
        lambda: viewport.move(chance.choice(get_args(Direction))),
        lambda: viewport.select(chance.randrange(320)),
        lambda: viewport.set_mode(chance.choice(MODES)),
        lambda: viewport.resize(chance.randrange(1, 220), chance.randrange(1, 60)),
        lambda: viewport.scroll(chance.randrange(-99, 99)),
        lambda: viewport.jump(chance.random()),
        viewport.toggle_fold,
    ]
    for _ in range(100):
        chance.choice(actions)()
        assert viewport.scene.locate(viewport.selected)
        assert 0 < len(viewport.lines) <= viewport.height
