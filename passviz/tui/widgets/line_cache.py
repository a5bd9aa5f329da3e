"""Keeps a widget's finished lines, so that a key costs only the lines that it changes.

Textual styles every line of a widget afresh on each refresh, which was most of the cost of a step.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property

from rich.segment import Segment
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

_MOST_KEPT = 1000


class CachedLines(Widget):
    """A widget that draws each distinct line once.

    It takes a border, but no padding or tint, and `render_line` must fill the whole width.
    """

    @cached_property
    def _finished(self) -> dict[Hashable, Strip]:
        return {}

    def line_keys(self, rows: range) -> Sequence[Hashable]:
        """For each row of the content, a value that is equal only where the row looks the same."""
        return [""] * len(rows)

    def notify_style_update(self) -> None:
        self._finished.clear()
        super().notify_style_update()

    def render_lines(self, crop: Region) -> list[Strip]:
        gutter, (width, height) = self.styles.gutter, self.size
        rows = range(max(crop.y - gutter.top, 0), min(crop.bottom - gutter.top, height))
        if not rows or not width:
            return super().render_lines(crop)
        if len(self._finished) > _MOST_KEPT:
            self._finished.clear()
        keys = [(key, width) for key in self.line_keys(rows)]
        self._finish_lines(
            {key: y for y, key in zip(rows, keys, strict=True) if key not in self._finished}
        )
        content = [self._finished[key].crop(crop.x, crop.right) for key in keys]
        above, below = rows.start + gutter.top - crop.y, crop.bottom - rows.stop - gutter.top
        top, bottom = (
            crop._replace(height=above),
            crop._replace(y=crop.bottom - below, height=below),
        )
        return [
            *self._edge(top, self.border_title),
            *content,
            *self._edge(bottom, self.border_subtitle),
        ]

    def _edge(self, crop: Region, title: str | None) -> list[Strip]:
        """The top or the bottom of the border, which Textual draws."""
        key = crop, self.outer_size, title, self.hover_style
        if crop.height and key not in self._finished:
            self._finished[key] = super().render_lines(crop)[0]
        return [self._finished[key]] if crop.height else []

    def _finish_lines(self, rows: dict[Hashable, int]) -> None:
        if not rows:
            return
        gutter, width = self.styles.gutter, self.size.width
        whole = width + gutter.width
        if whole not in self._finished:  # one line of Textual's own, for the sides of the border
            self._finished[whole] = super().render_lines(Region(0, gutter.top, whole, 1))[0]
        sample, filters = self._finished[whole], self.get_line_filters()
        left, right = sample.crop(0, gutter.left), sample.crop(whole - gutter.right, whole)
        _, background = self.background_colors
        for key, y in rows.items():
            segments = list(Segment.simplify(self.render_line(y)))
            for each in filters:
                segments = each.apply(segments, background)
            self._finished[key] = Strip([*left, *segments, *right], whole)
