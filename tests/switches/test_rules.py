import itertools

import pytest

from passviz.errors import InputError
from passviz.switches import Switches, option_text, parse_option


@pytest.mark.parametrize(
    ("file", "option", "required", "enabled", "rule"),
    [
        ("", "", False, True, "default"),
        ("Fuse:off", "", False, False, "file"),
        ("Fuse:off", "Fuse:on", False, True, "option"),
        ("ALL:off", "", False, False, "all"),
        ("ALL:off;Fuse:on", "", False, True, "file"),
        ("Fuse:on", "ALL:off", False, False, "all"),
        ("Fuse:off", "ALL:on", False, True, "all"),
        ("", "Fuse:on;ALL:off", False, True, "option"),
        ("ALL:off", "", True, True, "required"),
        ("ALL:off;Fuse:off", "", True, False, "file"),
        ("Fuse:off", "ALL:off", True, False, "file"),
        ("Fuse#2:off;Fuse:on", "", False, False, "file"),
        ("Fuse#1:off", "", False, True, "default"),
        ("Fuse#2:off", "Fuse:on", False, True, "option"),
    ],
)
def test_precedence(file, option, required, enabled, rule):
    switches = Switches(parse_option([file]), parse_option([option]))
    assert switches.decide("Fuse", 2, required)[:2] == (enabled, rule)


def test_the_reason_names_the_entry_and_the_file():
    switches = Switches({"ALL": False}, {"Fold": False}, "/models/fusion.cfg")
    assert switches.decide("Fuse", 1, False).reason == "ALL:off in fusion.cfg"
    assert switches.describe() == "Fold:off in --switch, and ALL:off in fusion.cfg"


def test_one_merged_file_decides_as_the_file_and_the_option_did():
    keys = ("ALL", "Fuse", "Fuse#2")
    sources = [
        {key: state for key, state in zip(keys, states, strict=True) if state is not None}
        for states in itertools.product((None, True, False), repeat=3)
    ]
    for file, option in itertools.product(sources, repeat=2):
        both = Switches(file, option)
        merged = Switches(both.merged())
        for case in itertools.product(["Fuse", "Other"], (1, 2), (False, True)):
            assert merged.decide(*case).enabled == both.decide(*case).enabled, (file, option, case)


def test_unknown_names_get_their_nearest():
    entries = parse_option(["ALL:on;FuseRelu:on;fuserelu:off;FuseRelu#2:off;FuseRelu#3:off;Zz:on"])
    assert Switches(entries).unknown({"FuseRelu": 2}) == {
        "fuserelu": ["FuseRelu"],
        "FuseRelu#3": ["FuseRelu", "FuseRelu#2"],
        "Zz": [],
    }


def test_the_option_as_people_type_it_and_the_last_mention_wins():
    entries = parse_option([" A : OFF ; B=on;", "all:false, A:true"])
    assert option_text(entries) == "A:on;B:on;ALL:off"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Fuse", "'Fuse' is not a switch"),
        ("Fuse:of", "'Fuse' is set to 'of'"),
        (":off", "has no name"),
        ("A:on B:off", "Separate switches"),
    ],
)
def test_a_bad_option_says_what_to_write(text, message):
    with pytest.raises(InputError, match=message):
        parse_option([text])
