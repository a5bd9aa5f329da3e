import json
import random
from contextlib import suppress
from pathlib import Path

import pytest

from passviz.errors import InputError
from passviz.switches import read_switch_file, write_switch_file
from passviz.switches.file import MAX_FILE_BYTES, parse_switch_file

ENTRIES = {"ALL": False, "Fuse#2": True}
CLEAN = '{\n "Switch": {\n  "GraphFusion": {"ALL": "off", "Fuse#2": "on"}\n }\n}\n'
WITH_SECTIONS = {
    "Switch": {"GraphFusion": {"Old": "off"}, "UBFusion": {"Tile": "off"}},
    "Priority": {"GraphFusion": {"Top": {"First": "100"}}},
}


def parse(text):
    return parse_switch_file(text if isinstance(text, bytes) else text.encode(), "f.cfg")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "\r\n\r\n" + CLEAN.replace("\n", " \r\n"),
        CLEAN.replace(": ", ":\xa0"),
        CLEAN.replace('"off"', '" OFF "').replace('"on"', "true"),
        CLEAN.replace("GraphFusion", "graphfusion").replace("ALL", "all"),
        CLEAN.replace('"off",', '"off", "ALL": false,'),
        CLEAN.replace('"off",', '"off"}, "GraphFusion": {'),
        "ALL:off\nFuse#2:on",
        "\ufeff ALL : Off \r\n\r\n\tFuse #2:TRUE\r\n",
        "# for the demo {\nALL = off  # slow\n// again\n\"Fuse#2\": 'on',\r",
        "ALL:off;Fuse#2:on;",
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(saved):
    read = parse(saved)
    assert read.entries == ENTRIES
    assert all("but CANN as off" in note for note in read.notes)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (CLEAN.replace('"off",', '"off"'), "f.cfg, line 3, column 32: broken JSON"),
        (CLEAN.replace('"off",', '"off"').replace("\n", "\r"), "line 3, column 32"),
        (CLEAN.replace('"on"', '"maybe"'), "'Fuse#2' is set to 'maybe'"),
        (CLEAN.replace('"on"', "null"), "'Fuse#2' is set to None"),
        (CLEAN.replace('"Fuse#2"', '"ALL"'), "'ALL' is given twice"),
        (CLEAN.replace('"Fuse#2"', '" all"'), "'ALL' is given twice"),
        ('{"Switch": {"GraphFusion": ["A"]}}', "GraphFusion must be a JSON object"),
        ("[{}]", "the file must be a JSON object"),
        ("A:on\n\nA:off", "line 3: 'A' is given twice"),
        ("A:on\nB off", "line 2: 'B off' is not a switch"),
        ("Café:on".encode("latin-1"), "not UTF-8"),
        pytest.param('{"a":' * 100_000, "nested too deeply", id="deep"),
        pytest.param(" " * (MAX_FILE_BYTES + 1), "over 1 MiB", id="large"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(saved, message):
    with pytest.raises(InputError, match=message):
        parse(saved)


def test_one_note_names_the_sections_that_have_no_effect():
    (note,) = parse(json.dumps(WITH_SECTIONS)).notes
    assert note.endswith("ignores: UBFusion, Priority.")
    assert parse("{}").notes == ()
    assert parse("").notes == ("f.cfg holds no switches.",)


def test_a_damaged_file_is_read_or_refused_and_never_crashes():
    rng = random.Random(4)
    pieces = [b"", b'"', b"{", b"}", b"[", b":", b",", b"\0", b"\xff", b"\\ud800", b"1e999", b"\n"]
    read = 0
    for _ in range(3000):
        data = bytearray(rng.choice([json.dumps(WITH_SECTIONS), "A:on\nB#1:off"]).encode())
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data) + 1)
            data[at : at + rng.randrange(6)] = rng.choice(pieces)
        with suppress(InputError):
            assert set(parse(bytes(data)).entries.values()) <= {True, False}
            read += 1
    assert 0 < read < 3000


def test_writing_keeps_the_other_sections(tmp_path):
    path = tmp_path / "f.cfg"
    path.write_text(json.dumps(WITH_SECTIONS))
    write_switch_file(tmp_path / "copy.cfg", ENTRIES, based_on=read_switch_file(path))
    write_switch_file(path, ENTRIES)
    assert json.loads(path.read_text()) == {
        "Switch": {"GraphFusion": {"ALL": "off", "Fuse#2": "on"}, "UBFusion": {"Tile": "off"}},
        "Priority": WITH_SECTIONS["Priority"],
    }
    assert (tmp_path / "copy.cfg").read_text() == path.read_text()


@pytest.mark.parametrize("text", ["my notes", '{"name": "app"}', "debug: true", "# a comment"])
def test_a_file_that_is_not_a_json_switch_file_is_replaced_only_by_force(tmp_path, text):
    path = tmp_path / "notes.txt"
    path.write_text(text)
    with pytest.raises(InputError, match="is not a JSON switch file"):
        write_switch_file(path, ENTRIES)
    assert path.read_text() == text
    write_switch_file(path, ENTRIES, force=True)
    assert json.loads(path.read_text()) == json.loads(CLEAN)


def test_a_full_disk_leaves_the_old_file_whole(tmp_path, monkeypatch):
    path = tmp_path / "f.cfg"
    path.write_text(CLEAN)

    def write_half(self, data):
        self.write_text(data[:10].decode())
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(InputError, match="No space left"):
        write_switch_file(path, {"Other": True})
    assert [file.read_text() for file in tmp_path.iterdir()] == [CLEAN]


@pytest.mark.parametrize(
    "text",
    ["A:ON\nB:on\nC:OFF", "A:true\nB: on", '{"Switch": {"GraphFusion": {"A": true, "B": "on"}}}'],
)
def test_a_value_that_cann_reads_as_off_is_on_with_a_note(text):
    read = parse(text)
    (note,) = read.notes
    assert (
        read.entries["A"]
        and "but CANN as off" in note
        and "reads A (" in note
        and "B (" not in note
    )
