"""Tests the contents of exported pictures."""

from xml.etree import ElementTree

import pygraphviz
import pytest
from msgspec.structs import replace

from passviz.errors import InputError
from passviz.render.export.formats import export
from passviz.render.theme import load_theme
from passviz.trace import GraphInfo, Match
from tests.builder import TraceBuilder, call, output, placeholder
from tests.render.export import stories

LIGHT = load_theme("light")
SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture
def drawn(tmp_path):
    """Draws a step as SVG, and gives the texts of each node, cluster and edge by its name."""

    def draw(trace, step=1, **options):
        [path] = export(trace, tmp_path / "step.svg", trace.step(step), None, LIGHT, **options)
        return {
            group.findtext(f"{SVG}title"): [text.text for text in group.findall(f"{SVG}text")]
            for group in ElementTree.parse(path).iter(f"{SVG}g")
        }

    return draw


def test_an_inserted_node_shows_with_its_shape_under_a_title_and_a_legend(drawn, tmp_path):
    texts = drawn(stories.broadcast())
    assert texts["n8"] == ["+ repeat", "f32[4,8]", "[4,1]"]
    assert texts["n4"] == ["~ add", "add_4", "f32[4,8]"]
    assert (texts["n1->n4"], texts["n8->n4"]) == (["0"], ["1"])
    assert texts["title"][0] == "Broadcast"
    assert "+ 1 added" in "".join(texts["title"])
    assert f'stroke="{LIGHT.added}"' in (tmp_path / "step.svg").read_text()


def test_a_weight_is_folded_until_a_step_changes_it(drawn):
    untouched, reshaped = drawn(stories.broadcast(), 1), drawn(stories.broadcast(), 2)
    assert "n3" not in untouched
    assert untouched["n6"][0] == "mul +1 weight"
    assert reshaped["n3"] == ["~ scale", "buffer", "f32[] → f32[1]"]


def test_side_by_side_has_the_ghost_on_the_left_only(drawn):
    texts = drawn(stories.broadcast(), 4, side_by_side=True)
    assert texts["before5"][0] == "- relu"
    assert texts["after4"][0] == "◆ add"
    assert {"before5->before6", "after4->after6"} <= texts.keys()
    assert not {"after5", "before4->before6"} & texts.keys()


def test_a_large_match_is_one_box_beside_a_new_node_whose_shape_is_known_later(drawn):
    texts = drawn(stories.large_match(), 2)
    assert texts["n17"] == ["◆ 8 matched, removed +1w", "7 add, 1 mul", "f32[1,8]"]
    assert texts["n4"] == ["+ gelu", "gelu_4", "≈f32[1,8]"]
    assert texts["n_replaced0"] == ["⇒"]
    assert {"n1->n17", "n17->n20", "n1->n4", "n4->n20"} <= texts.keys()
    assert not {f"n{i}" for i in range(10, 17)} & texts.keys()
    assert "8 matched nodes became 1 gelu" in texts["title"]
    assert "≈ set later in the pass" in "".join(texts["title"])


def test_unfolded_each_matched_node_has_a_box_with_the_mark_of_the_legend(drawn):
    texts = drawn(stories.large_match(), 2, unfolded=True)
    assert [texts[f"n{i}"][:2] for i in range(11, 18)] == [["- add", "◆"]] * 7
    assert "◆ 8 matched" in "".join(texts["title"])


def test_the_legend_leaves_out_marks_that_are_not_drawn(drawn):
    def legend(matched):
        nodes = stories.layers(1)
        built = TraceBuilder(nodes)
        with built.inside("pass", "Clone"):
            after = stories.inserted(nodes, 50, 103)
            built.step("rewrite", "", after, match=Match((matched,), graph=1))
        return "".join(drawn(built.finish(), 2)["title"])

    op, weight_without_a_box = 101, 100
    assert "◆ 1 matched" in legend(op)
    assert "◆" not in legend(weight_without_a_box)


def test_many_users_of_a_match_share_a_box_unless_the_whole_graph_is_asked_for(drawn):
    trace = stories.large_match(users=5)
    assert drawn(trace, 2)["n24"] == ["~ 5 users rewired", "5 neg", "f32[1,8]"]
    whole = drawn(trace, 2, crop=False)
    assert [whole[f"n{i}"][0] for i in range(20, 25)] == ["~ neg"] * 5


def test_modules_and_partitions_are_clusters(drawn):
    nodes = stories.tagged(stories.layers(2), "tag0", range(100, 107))
    texts = drawn(stories.one_step(nodes, stories.inserted(nodes, 50, 203)))
    assert [lines[0] for name, lines in texts.items() if name.startswith("cluster")] == [
        "partition tag0",
        "layers.0",
        "layers.0.attention",
        "layers.1",
        "layers.1.attention",
    ]


def test_markup_in_names_stays_text(drawn):
    texts = drawn(stories.hostile())
    assert " ".join(texts["title"]).startswith(
        """</script><b a='1' "q">&amp; \\N\\G\\l {x|y} ../\\x1b[31m"""
    )
    assert texts["n3"][0].startswith("✗ + ")


@pytest.mark.parametrize(("name", "start"), [("a.PNG", b"\x89PNG"), ("a.pdf", b"%PDF")])
def test_pictures_need_no_system_graphviz_and_print_nothing(
    name, start, tmp_path, monkeypatch, capfd
):
    monkeypatch.setenv("PATH", "")
    export(stories.hostile(), tmp_path / name, None, None, LIGHT)
    assert (tmp_path / name).read_bytes().startswith(start)
    assert capfd.readouterr() == ("", "")


def test_the_dot_file_can_be_laid_out_afresh(tmp_path):
    [path] = export(stories.random_step(3), tmp_path / "a.dot", None, None, LIGHT)
    assert b"partition tag0" in pygraphviz.AGraph(str(path)).draw(format="svg", prog="dot")


def test_a_png_too_large_to_read_is_refused_and_the_old_file_kept(tmp_path):
    out = tmp_path / "all.png"
    export(stories.broadcast(), out, None, None, LIGHT)
    earlier = out.read_bytes()
    nodes = stories.layers(120)
    with pytest.raises(InputError, match=r"too many for a legible PNG. Export \.svg"):
        export(stories.one_step(nodes, nodes), out, None, None, LIGHT, crop=False)
    assert out.read_bytes() == earlier


def test_a_folder_gets_each_changing_pass_and_on_request_each_rewrite(tmp_path):
    def names(**options):
        paths = export(stories.broadcast(), tmp_path / "a", None, None, LIGHT, "dot", **options)
        return [path.name for path in paths if path.is_file()]

    passes = ["1-Broadcast.dot", "2-Unsqueeze.dot", "4-DropRelu.dot"]
    assert names() == passes
    assert names(rewrites=True) == [*passes, "5-DropRelu-rewrite-1.dot"]


def test_a_pass_name_cannot_lead_out_of_the_folder(tmp_path):
    [path] = export(stories.hostile(), tmp_path, None, None, LIGHT, "dot")
    assert path == tmp_path / "1-script-b-a-1-q-amp-N-G-l-x-y-31m-图.dot"


def test_a_pass_that_changed_only_a_branch_is_drawn_there(drawn, tmp_path):
    built = TraceBuilder([placeholder(1, "x"), output(2, 1)])
    y, out = placeholder(3, "y"), output(4, 3)
    built.graph(GraphInfo(2, "true_graph_0", "branch", 1), [y, out])
    with built.inside("pass", "Wrap"):
        built.step("rewrite", "", [y, call(5, "relu", 3), replace(out, inputs=(5,))], graph=2)
    trace = built.finish()
    assert drawn(trace)["n5"][0] == "+ relu"
    assert export(trace, tmp_path, None, None, LIGHT, "dot") == [tmp_path / "1-Wrap-graph-2.dot"]
