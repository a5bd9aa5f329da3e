"""Draws the gap between two layers. Where two wires cross, the vertical one is unbroken."""

from __future__ import annotations

from typing import NamedTuple

# By whether the line goes on up, down, left and right.
_JOINTS = {
    (True, True, False, False): "│",
    (False, False, True, True): "─",
    (True, False, False, True): "╰",
    (True, False, True, False): "╯",
    (False, True, False, True): "╭",
    (False, True, True, False): "╮",
    (True, True, False, True): "├",
    (True, True, True, False): "┤",
    (True, False, True, True): "┴",
    (False, True, True, True): "┬",
    (True, True, True, True): "┼",
}


class GapWire(NamedTuple):
    """A value's way across a gap. No other link may come in or go out at any of its places."""

    value: int
    top: int
    bottoms: list[int]

    @property
    def extent(self) -> range:
        return range(min(self.top, *self.bottoms), max(self.top, *self.bottoms) + 1)


def draw_gap(links: list[GapWire], least_rows: int) -> list[dict[int, tuple[str, int]]]:
    """Each row as the character and the value at each x that has one."""
    tracks = _tracks([link for link in links if link.bottoms != [link.top]])
    rows: list[dict[int, tuple[str, int]]] = [
        {} for _ in range(max(max(tracks.values(), default=-1) + 1, least_rows))
    ]
    for link in links:
        if link.value in tracks:
            row, extent = rows[tracks[link.value]], link.extent
            for x in extent:
                joint = _JOINTS[x == link.top, x in link.bottoms, x > extent[0], x < extent[-1]]
                row[x] = (joint, link.value)
    for link in links:
        track = tracks.get(link.value, len(rows))
        for row in rows[:track]:
            row[link.top] = ("│", link.value)
        for row in rows[track + 1 :]:
            row.update(dict.fromkeys(link.bottoms, ("│", link.value)))
    return rows


def _tracks(links: list[GapWire]) -> dict[int, int]:
    """The row on which each link runs sideways: the first that is below all it overlaps."""
    tracks: dict[int, int] = {}
    placed: list[tuple[range, int]] = []
    for link in sorted(links, key=_turn):
        extent = link.extent
        below = (n + 1 for other, n in placed if other[0] <= extent[-1] and extent[0] <= other[-1])
        tracks[link.value] = max(below, default=0)
        placed.append((extent, tracks[link.value]))
    return tracks


def _turn(link: GapWire) -> tuple[bool, int]:
    """Of wires that go the same way, the one in front turns first, so that they do not cross."""
    rightwards = max(link.bottoms) > link.top
    return rightwards, -link.top if rightwards else link.top
