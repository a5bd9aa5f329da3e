import pytest
from msgspec.structs import replace
from rich.cells import cell_len

from passviz.render.diagram import DiagramOptions, Painter, Scene
from passviz.render.diagram.scene import Spot
from passviz.render.theme import load_theme
from passviz.trace import Binding, Call, Error, GraphInfo, Match, Node, Value
from tests.builder import TraceBuilder, call, output, placeholder, tensor
from tests.render.diagram.reading import drawn, one_step, row_of, text_of

X = placeholder(1, "x")
WEIGHT = placeholder(2, "weight", tensor(8, 8), role="parameter")
CONV = call(3, "conv", 1, 2)
UNFUSED = [WEIGHT, X, CONV, call(4, "norm", 3), call(5, "relu", 4), output(6, 5)]
FUSED = [WEIGHT, X, CONV, call(5, "relu", 3), output(6, 5)]


def narrow(before, after=None, **options):
    return drawn(before, after, width=40, **options)


def test_a_fused_away_node_stays_in_its_run_as_a_ghost():
    assert narrow(UNFUSED, FUSED).splitlines() == [
        "    ╭──────────────────────────────────╮",
        "    │   x                     f32[1,8] │",
        "    │   conv +1 weight        f32[1,8] │",
        "    │ - norm (removed)        f32[1,8] │",
        "    │ ~ relu (new inputs)     f32[1,8] │",
        "    ╰───┬──────────────────────────────╯",
        "    ╭───┴──────────────────────────────╮",
        "    │   output                         │",
        "    ╰──────────────────────────────────╯",
    ]


def test_the_side_before_shows_what_will_go_and_not_what_will_come():
    after = [*FUSED[:3], call(7, "clamp", 3), output(6, 7)]
    assert row_of(narrow(UNFUSED, after), "clamp") == "│ + clamp (added) f32[1,8] │"
    before = narrow(UNFUSED, after, side_before=True)
    assert "clamp" not in before
    assert row_of(before, "norm") == "│ - norm (removed) f32[1,8] │"


def test_a_weight_unfolds_when_its_shape_changes():
    scalar, vector = (replace(WEIGHT, val=val) for val in (tensor(), tensor(1)))
    text = narrow([scalar, *FUSED[1:]], [vector, *FUSED[1:]])
    assert row_of(text, "weight") == "│ ~ ↳ weight f32[] → f32[1] │"


def test_chains_of_weights_and_asserts_are_listed_under_their_op():
    nodes = [WEIGHT, X, call(7, "permute", 2), call(3, "mm", 1, 7), call(8, "_assert_scalar", 3)]
    text = narrow([*nodes, call(5, "relu", 3), output(6, 5)])
    assert row_of(text, "permute") == "│ ↳ permute +1 weight f32[1,8] │"
    assert row_of(text, "_assert_scalar").startswith("│ ↳ _assert_scalar")
    assert text.count("╭") == 2


def test_symbolic_tuple_and_missing_values_all_show():
    pair = Value(items=(tensor(1, 64, 112, "s0"), tensor(1, 64, 112, "s0", dtype="int64")))
    text = narrow([X, call(2, "max_pool", 1, val=pair), replace(call(3, "odd", 2), val=None)])
    assert "(f32[1,64,112,s0]," in text
    assert "i64[1,64,112,s0])" in text
    assert row_of(text, "odd") == "│ odd ? │"


def test_a_match_shows_its_nodes_its_inputs_and_its_outputs():
    builder = TraceBuilder(UNFUSED)
    with builder.inside("pass", "Fuse"):
        builder.step("rewrite", "fuse", FUSED, match=Match((3, 4), (1, 2), (4,), "conv_norm", 1))
    trace = builder.finish()
    text = text_of(Scene(trace, trace.steps[1], before=True, options=DiagramOptions(40)))
    assert row_of(text, "x") == "│ x ◇in f32[1,8] │"
    assert row_of(text, "conv") == "│◆ conv +1w◇ (matched) f32[1,8] │"
    assert row_of(text, "norm") == "│◆- norm ◇out (removed) f32[1,8] │"


def test_a_branch_and_the_call_that_uses_it_can_be_entered():
    branch = Node(2, "true_graph_0", Call("get_attr"), binding=Binding("graph", subgraph=2))
    builder = TraceBuilder([X, branch, call(3, "cond", 1, 2), output(4, 3)])
    builder.graph(GraphInfo(2, "then", "branch", parent=1), [placeholder(9, "y"), output(10, 9)])
    builder.step("pass", "Idle")
    trace = builder.finish()
    text = text_of(Scene(trace, trace.steps[0], options=DiagramOptions(40)))
    assert row_of(text, "cond") == "│ cond » f32[1,8] │"
    assert row_of(text, "true_graph_0") == "│ ↳ true_graph_0 » then │"


def test_each_delegate_tag_gets_a_box_of_its_own():
    tagged = [
        replace(n, meta=(("delegation_tag", "tag0"),)) if n.id in (3, 4) else n for n in UNFUSED
    ]
    lines = narrow(tagged).splitlines()
    (footer,) = [number for number, line in enumerate(lines) if "⚑ tag0" in line]
    assert "conv" in lines[footer - 2]
    assert "norm" in lines[footer - 1]


def test_an_invalid_graph_is_drawn_with_its_faults_named():
    cycle = [call(7, "early", 8), call(8, "late", 7), call(9, "lost", 99), call(10, "selfish", 10)]
    text = narrow(UNFUSED, [WEIGHT, X, CONV, call(5, "relu", 4), *cycle, output(6, 5)])
    assert row_of(text, "◂ norm_4") == "│ ◂ norm_4 ✗ gone │"
    assert "◂ late_8" in text
    assert text.count("✗ too late") == 2
    assert row_of(text, "99") == "│ ◂ #99 ✗ gone │"


def test_the_current_node_at_a_crash_is_marked():
    text = text_of(
        Scene(*one_step(FUSED, error=Error("KeyError", "k", node=5)), options=DiagramOptions(40))
    )
    assert row_of(text, "relu") == "│ relu ✗ raised f32[1,8] │"


@pytest.mark.parametrize("width", [24, 40, 50])
def test_odd_names_stay_text_and_keep_the_box_square(width):
    names = ["入力テンソル" * 5, "a\x1b[31m\nb", "[bold]é👍"]
    nodes = [placeholder(i + 1, name) for i, name in enumerate(names)]
    nodes.append(call(9, "cat", 1, 2, 3, module="模型." * 20, val=tensor(*range(1000, 1020))))
    scene = Scene(*one_step(nodes), options=DiagramOptions(width))
    rows = [line for line in text_of(scene).splitlines() if cell_len(line) > 17]
    assert {cell_len(row) for row in rows} == {scene.grid.left(0) + scene.grid.box}
    assert "\x1b" not in text_of(scene)
    assert "[bold]é👍" in text_of(scene)


def test_an_empty_graph_draws_nothing():
    assert drawn([]) == ""


def test_marks_take_the_themes_colours_and_the_cursor_needs_none():
    theme = load_theme("light")
    lines = Scene(*one_step(UNFUSED, FUSED)).window(Spot(), 20)
    segments = [s for line in lines for s in Painter(theme).paint(line, cursor=5)]
    styles = {segment.text: segment.style for segment in segments}
    assert styles["norm"].color.name == theme.removed
    assert styles["relu"].color.name == theme.changed
    assert "▶ ~ relu" in "".join(segment.text for segment in segments)


def permute(node_id, source, dims):
    args = f"[{{}}, {dims}]"
    return replace(
        call(node_id, "permute", source), call=Call("call_function", "permute", args=args)
    )


def test_constant_arguments_show_and_a_change_gives_the_old_and_the_new():
    before = [X, permute(2, 1, [1, 0]), permute(3, 2, [0, 1]), output(4, 3)]
    text = narrow(before, [*before[:2], permute(3, 2, [1, 0]), output(4, 3)])
    assert row_of(text, r"permute \[1,0") == "│ permute [1,0] f32[1,8] │"
    assert row_of(text, "args:? .0") == "│ args: [0,1] → [1,0] │"


def test_a_long_meta_entry_is_shortened_only_where_it_is_the_same():
    def noted(last):
        return [X, call(2, "relu", 1, meta=(("k", f"Spec({'size=12, ' * 30}at={last})"),))]

    assert row_of(narrow(noted(16), noted(32)), "meta.k") == "│ meta[k]: …at=16) → …at=32) │"


def test_a_method_call_differs_from_a_function_call():
    method = replace(call(3, "relu", 2), call=Call("call_method", "relu", args="[{}]"))
    text = narrow([X, call(2, "relu", 1), method])
    assert (row_of(text, "relu"), row_of(text, r"\.relu")) == (
        "│ relu f32[1,8] │",
        "│ .relu() f32[1,8] │",
    )
