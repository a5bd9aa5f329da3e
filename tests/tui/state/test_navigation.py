import random

from passviz.analysis.select import find_step
from passviz.render.steps import Folded, step_label
from passviz.tui.state import walk
from passviz.tui.state.navigation import Navigator, Place
from passviz.tui.state.tree import handle
from tests.builder import TraceBuilder, placeholder, tensor
from tests.tui.stories import lowering, many_rewrites


def label(item):
    return item.label if isinstance(item, Folded) else step_label(item)


def visited(navigator, verb):
    labels = []
    while navigator.follow(verb):
        labels.append(label(navigator.cursor))
    return labels


def at(name, trace=None):
    navigator = Navigator(trace or lowering())
    navigator.go_to(Place(find_step(navigator.trace, name).id))
    return navigator


def test_it_opens_on_the_first_change_with_idle_passes_folded():
    navigator = Navigator(lowering())
    assert navigator.step.name == "DropClones"
    assert [label(row.item) for row in navigator.rows][:5] == [
        "to_edge", "3 unchanged passes", "DropClones", "Off", "Broadcast",
    ]  # fmt: skip


def test_a_failed_lowering_opens_at_the_failure():
    assert Navigator(lowering("failed")).step.name == "Raises"


def test_next_and_previous_change_go_from_pass_to_pass_across_stages():
    navigator = Navigator(lowering())
    assert visited(navigator, walk.next_change) == ["Broadcast", "Unsqueeze", "InBranch"]
    assert visited(navigator, walk.previous_change) == ["Unsqueeze", "Broadcast", "DropClones"]


def test_stepping_into_visits_each_iteration_and_rewrite():
    assert visited(Navigator(lowering()), walk.into)[:8] == [
        "iteration 1 of 3", "rewrite 1: clone", "iteration 2 of 3", "rewrite 1: clone",
        "iteration 3 of 3", "Off", "Broadcast", "rewrite 1: add",
    ]  # fmt: skip


def test_stepping_over_stays_at_its_level_and_then_leaves_it():
    navigator = Navigator(lowering())
    navigator.follow(walk.into)
    assert visited(navigator, walk.over) == [
        "iteration 2 of 3", "iteration 3 of 3", "Off", "Broadcast", "to_executorch",
    ]  # fmt: skip


def test_stepping_out_shuts_what_stepping_in_opened():
    navigator = Navigator(lowering())
    rows = len(navigator.rows)
    navigator.follow(walk.into)
    assert len(navigator.rows) == rows + 3
    navigator.follow(walk.out)
    assert (navigator.step.name, len(navigator.rows)) == ("DropClones", rows)


def test_back_retraces_the_way_and_then_goes_on_backwards():
    navigator = Navigator(lowering())
    for verb in (walk.into, walk.into, walk.next_change, walk.next_change):
        navigator.follow(verb)
    way_back = []
    while navigator.back():
        way_back.append(label(navigator.cursor))
    assert way_back == [
        "iteration 2 of 3",
        "rewrite 1: clone",
        "iteration 1 of 3",
        "DropClones",
        "to_edge",
    ]


def test_going_to_a_folded_pass_unfolds_it():
    navigator = at("IdleB")
    assert navigator.rows[navigator.rows.row_of(navigator.cursor)].item.name == "IdleB"


def test_a_pass_that_changed_only_a_branch_shows_that_branch():
    navigator = at("InBranch")
    assert navigator.graph == 2
    navigator.follow(walk.previous_change)
    assert navigator.graph == 1


def test_another_run_keeps_the_place_by_key_or_falls_back_to_the_pass():
    build = TraceBuilder([placeholder(1, "x")])
    with build.inside("stage", "to_edge"):
        build.step("pass", "Early", [placeholder(1, "x", tensor(2))])
        build.step("pass", "Broadcast", skip_reason="off")
    navigator = at("Broadcast")
    navigator.follow(walk.into)
    navigator.switch_to(build.finish())
    assert (navigator.step.name, navigator.step.status) == ("Broadcast", "skipped")


def test_rows_agree_with_a_plain_walk_of_the_tree_after_any_moves():
    def plain(levels, opened, parent=None, depth=0):
        for item in levels.inside(parent):
            yield item, depth
            if handle(item) in opened:
                yield from plain(levels, opened, item, depth + 1)

    chance, navigator = random.Random(0), Navigator(lowering())
    moves = [
        lambda: navigator.follow(chance.choice([walk.into, walk.over, walk.out, walk.next_change])),
        lambda: navigator.go_to_row(chance.randrange(-2, 25)),
        navigator.toggle_open,
        navigator.back,
    ]
    for _ in range(400):
        chance.choice(moves)()
        rows = navigator.rows
        assert list(rows) == list(plain(navigator.levels, rows.opened))
        assert rows[rows.row_of(navigator.cursor)].item == navigator.cursor


def test_the_last_of_thousands_of_rewrites_is_one_move_away():
    navigator = Navigator(many_rewrites(3000))
    navigator.follow(walk.into)
    navigator.go_to_row(len(navigator.rows))
    assert navigator.step.key == "Busy#1/rewrite 3000"


def test_next_change_stops_at_a_pass_whose_edits_cancel_out():
    build = TraceBuilder([placeholder(1, "x", tensor(1))])
    build.step("pass", "First", [placeholder(1, "x", tensor(2))])
    with build.inside("stage", "later"), build.inside("pass", "Circles"):
        for size in (3, 2):
            build.step("iteration", "iteration", [placeholder(1, "x", tensor(size))])
    assert visited(Navigator(build.finish()), walk.next_change) == ["Circles"]
