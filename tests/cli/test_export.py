import json
import os

import pygraphviz
import pytest
from click.testing import CliRunner

from passviz.cli import main
from passviz.render.theme import load_theme, remember_theme
from tests.builder import TraceBuilder
from tests.render.export import stories
from tests.stories import saved


@pytest.fixture
def export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("passviz.render.theme.user_config_path", lambda name: tmp_path / name)
    nodes = stories.layers(1)
    built = TraceBuilder(nodes)
    built.step("pass", "Idle")
    built.step("pass", "Clone", stories.inserted(nodes, 50, 103))
    built.step("pass", "Undo", nodes)
    built.finish()
    (tmp_path / "run.passviz").write_bytes(built.file.getvalue())

    def run(*args, source="run.passviz"):
        return CliRunner().invoke(main, ["export", source, *args], catch_exceptions=False)

    return run


def test_without_a_step_it_draws_the_first_change_and_says_so(export, tmp_path):
    result = export("-o", "a.dot")
    assert (result.exit_code, result.stdout) == (0, "a.dot\n")
    assert "Drawing step 2, Clone#1" in result.stderr
    assert "+ clone" in (tmp_path / "a.dot").read_text("utf-8")


def test_the_remembered_theme_is_used_unless_another_is_named(export, tmp_path):
    remember_theme("light")
    for name, args in (("light", ()), ("high-contrast", ("--theme", "high-contrast"))):
        export("--step", "Undo", "-o", "a.dot", *args)
        assert load_theme(name).removed in (tmp_path / "a.dot").read_text("utf-8")


def test_a_new_folder_gets_a_picture_of_each_change(export):
    result = export("-o", "new/v1.0/", "--json")
    files = json.loads(result.stdout)["files"]
    assert files == ["new/v1.0/2-Clone.svg", "new/v1.0/3-Undo.svg"]
    assert all(map(os.path.getsize, files))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["-o", "a.jpg"], "End it in .svg, .png"),
        (["-o", "a.svg", "--format", "png"], "but --format says png"),
        (["-o", "missing/a.svg"], "there is no folder missing"),
        (["-o", "run.passviz/pictures"], "run.passviz is a file"),
        (["-o", "pictures/", "--format", "html"], "A report is one file"),
        (["-o", "a.svg", "--theme", "drak"], "Did you mean dark"),
        (["-o", "a.svg", "--section", "all"], "--section is for a report"),
        (["-o", ""], "-o is empty"),
        (["-o", "model.pt2", "--format", "svg"], "another of this command's files"),
    ],
)
def test_a_bad_output_is_refused_before_the_model_is_even_opened(export, args, message):
    result = export(*args, source="model.pt2")
    assert result.exit_code == 2
    assert message in result.stderr
    assert os.listdir() == ["run.passviz"]


def test_a_report_can_be_named_by_its_format(export, tmp_path):
    assert export("-o", "report", "--format", "html").exit_code == 0
    assert (tmp_path / "report").read_text("utf-8").startswith("<!doctype html>")


def test_a_trace_cannot_be_given_more_data_for_its_sections(export):
    result = export("-o", "a.html", "--section", "all")
    assert result.exit_code == 2
    assert "Name the model or script instead" in result.stderr


def test_a_large_match_is_folded_unless_asked(export, tmp_path):
    saved(stories.unfinished_large_match(), tmp_path / "match.passviz")
    for flags, boxes in (((), 0), (("--unfolded",), 7)):
        export("-o", "a.dot", *flags, source="match.passviz")
        assert (tmp_path / "a.dot").read_text("utf-8").count("- add") == boxes


def test_a_mistyped_step_leaves_the_old_picture(export, tmp_path):
    export("-o", "a.dot", "--step", "Undo")
    earlier = (tmp_path / "a.dot").read_bytes()
    result = export("-o", "a.dot", "--step", "Clon")
    assert result.exit_code == 2
    assert "Did you mean Clone" in result.stderr
    assert (tmp_path / "a.dot").read_bytes() == earlier


@pytest.mark.parametrize("format", ["svg", "png", "pdf", "dot", "html"])
def test_an_export_replaces_an_earlier_one_but_not_the_users_own_file(export, tmp_path, format):
    out = tmp_path / f"model.{format}"
    users = pygraphviz.AGraph("digraph passviz_notes { a -> b }")
    own = b"<!doctype html><title>passviz</title>"
    own = own if format == "html" else users.draw(format=format, prog="dot")
    out.write_bytes(own)
    refused = export("-o", out.name, source="missing.pt2")
    assert refused.exit_code == 2 and "--force" in refused.stderr
    assert out.read_bytes() == own

    assert export("-o", out.name, "--force").exit_code == 0
    first = out.read_bytes()
    assert export("-o", out.name, "--step", "Undo").exit_code == 0
    assert out.read_bytes() not in (own, first)


def test_an_export_does_not_replace_one_of_another_format(export):
    export("-o", "out", "--format", "html")
    result = export("-o", "out", "--format", "dot")
    assert result.exit_code == 2 and "is not a DOT file from passviz" in result.stderr


def test_a_folder_is_left_untouched_if_a_picture_would_replace_the_users_file(export, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/3-Undo.dot").write_text("mine")
    result = export("-o", "out", "--format", "dot")
    assert result.exit_code == 2 and "3-Undo.dot already exists" in result.stderr
    assert os.listdir("out") == ["3-Undo.dot"]
    assert export("-o", "out", "--format", "dot", "--force").exit_code == 0
    assert export("-o", "out", "--format", "dot").exit_code == 0
