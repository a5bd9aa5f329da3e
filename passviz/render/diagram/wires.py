"""Draws the wires in the gap between two layers. At a crossing, the vertical wire is unbroken."""

from __future__ import annotations

from typing import NamedTuple

# The key says whether the line continues up, down, left and right.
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
    """The path of one value across a gap. No two wires may share a `top` or one of `bottoms`."""

    value: int
    top: int
    bottoms: list[int]

    @property
    def extent(self) -> range:
        return range(min(self.top, *self.bottoms), max(self.top, *self.bottoms) + 1)


def draw_gap(links: list[GapWire], min_rows: int) -> list[dict[int, tuple[str, int]]]:
    """Return the rows of a gap. Each maps an x position to its character and its wire's value."""
    tracks = _tracks([link for link in links if link.bottoms != [link.top]])
    rows: list[dict[int, tuple[str, int]]] = [
        {} for _ in range(max(max(tracks.values(), default=-1) + 1, min_rows))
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
    """Assign each wire the row of its horizontal part: the first below all that it overlaps."""
    tracks: dict[int, int] = {}
    placed: list[tuple[range, int]] = []
    for link in sorted(links, key=_track_order):
        extent = link.extent
        below = (n + 1 for other, n in placed if other[0] <= extent[-1] and extent[0] <= other[-1])
        tracks[link.value] = max(below, default=0)
        placed.append((extent, tracks[link.value]))
    return tracks


def _track_order(link: GapWire) -> tuple[bool, int]:
    """Order wires that run in the same direction so that the leading one turns first and none
    cross.
    """
    rightwards = max(link.bottoms) > link.top
    return rightwards, -link.top if rightwards else link.top
