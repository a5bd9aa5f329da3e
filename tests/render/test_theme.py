from dataclasses import replace
from itertools import combinations
from math import dist

import pytest

from passviz.errors import InputError
from passviz.render import theme as themes
from passviz.render.colour import blend, contrast
from passviz.render.diagram.paint import ROW_TINT
from passviz.render.theme import load_theme, remember_theme, remembered_theme, theme_names

MARKS = ("added", "removed", "changed", "matched")
INKS = ("text", "muted", "accent", "shape", "error", "warning", *MARKS)


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.setattr(themes, "user_config_path", lambda name: tmp_path / "config" / name)
    return tmp_path / "mine.toml"


def test_four_themes_are_bundled():
    assert theme_names() == ["dark", "colour-blind", "high-contrast", "light"]
    assert [load_theme(name).dark for name in theme_names()] == [True, True, True, False]
    assert load_theme("Color_blind") == load_theme("colour-blind")


@pytest.mark.parametrize("name", theme_names())
def test_all_text_meets_wcag_on_every_background_it_is_drawn_on(name):
    theme = load_theme(name)
    least = 7 if name == "high-contrast" else 4.5
    tints = [blend(getattr(theme, mark), theme.background, 0.1) for mark in MARKS]
    for ground in (theme.background, theme.surface, theme.selection, *tints):
        assert [ink for ink in INKS if contrast(getattr(theme, ink), ground) < least] == []
    assert contrast(theme.wire, theme.background) >= 3
    for edit in ("added", "removed", "changed"):
        row = blend(getattr(theme, edit), theme.background, ROW_TINT)
        assert [ink for ink in INKS if contrast(getattr(theme, ink), row) < least] == []


@pytest.mark.parametrize("red_share", [0.11, 0.29], ids=["protanopia", "deuteranopia"])
def test_the_colour_blind_marks_differ_with_red_and_green_merged(red_share):
    def seen(colour):
        red, green, blue = ((channel / 255) ** 2.2 for channel in bytes.fromhex(colour[1:]))
        return (red_share * red + (1 - red_share) * green) ** (1 / 2.2), blue ** (1 / 2.2)

    theme = load_theme("colour-blind")
    for one, other in combinations(MARKS, 2):
        assert dist(seen(getattr(theme, one)), seen(getattr(theme, other))) > 0.15, (one, other)


@pytest.mark.parametrize(
    "text",
    [
        b'base = "light"\nadded = "#00aa00"\n',
        b'\xef\xbb\xbfbase="Light"\r\n\r\nadded = "#0A0"  # green\r\n',
    ],
)
def test_a_file_sets_some_colours_over_a_base(mine, text):
    mine.write_bytes(text)
    assert load_theme(mine) == replace(load_theme("light"), name="mine", added="#00aa00")


def test_a_pale_background_alone_brings_dark_text(mine):
    mine.write_text('background = "#fdf6e3"')
    assert not load_theme(mine).dark
    assert load_theme(mine).text == load_theme("light").text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"", "sets nothing"),
        (b"added = #00ff00", r"not valid TOML.*line 1.*with quotes"),
        (b'aded = "#00ff00"', "Did you mean added"),
        (b'[colours]\nadded = "#00ff00"', r"outside any \[section\]"),
        (b'added = "green"', "added = 'green' is not a colour"),
        (b'base = "mine.toml"', "is not one of dark"),
        ('added = "#00ff00"'.encode("utf-16"), "Save it again as UTF-8"),
        pytest.param(b"#" * 9000, "over 8 KB", id="large"),
        pytest.param(b"a = " + b"[" * 5000, "not valid TOML", id="deep"),
        pytest.param(b"a = " + b"1" * 5000, "not valid TOML|not a theme colour", id="long number"),
    ],
)
def test_a_bad_file_gets_its_cause_named(mine, text, message):
    mine.write_bytes(text)
    with pytest.raises(InputError, match=message):
        load_theme(mine)


def test_a_mistyped_name_gets_the_nearest():
    with pytest.raises(InputError, match="Did you mean light"):
        load_theme("ligth")


def test_the_choice_is_remembered_from_any_folder_until_its_file_goes(mine, monkeypatch):
    assert remembered_theme().name == "dark"
    remember_theme("light")
    assert remembered_theme().name == "light"
    mine.write_text('added = "#00ff00"')
    monkeypatch.chdir(mine.parent)
    remember_theme("mine.toml")
    monkeypatch.chdir("config")
    assert remembered_theme().added == "#00ff00"
    mine.unlink()
    assert remembered_theme().name == "dark"
