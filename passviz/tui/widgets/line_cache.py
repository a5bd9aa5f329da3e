"""Caches a widget's rendered lines, so that a key press redraws only the lines that it changes.

Textual restyles every line of a widget on each refresh, which would dominate the cost of stepping.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property

from rich.segment import Segment
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

_MAX_KEPT = 1000


class CachedLines(Widget):
    """A widget that renders each distinct line only once.

    It supports a border, but not padding or tint. `render_line` must fill the whole width.
    """

    @cached_property
    def _rendered(self) -> dict[Hashable, Strip]:
        return {}

    def line_keys(self, rows: range) -> Sequence[Hashable]:
        """Return a cache key for each row. Rows may have equal keys only if they look the same."""
        return [""] * len(rows)

    def notify_style_update(self) -> None:
        self._rendered.clear()
        super().notify_style_update()

    def render_lines(self, crop: Region) -> list[Strip]:
        gutter, (width, height) = self.styles.gutter, self.size
        rows = range(max(crop.y - gutter.top, 0), min(crop.bottom - gutter.top, height))
        if not rows or not width:
            return super().render_lines(crop)
        if len(self._rendered) > _MAX_KEPT:
            self._rendered.clear()
        keys = [(key, width) for key in self.line_keys(rows)]
        self._render_missing(
            {key: y for y, key in zip(rows, keys, strict=True) if key not in self._rendered}
        )
        content = [self._rendered[key].crop(crop.x, crop.right) for key in keys]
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
        """Return the top or bottom line of the border, as Textual draws it."""
        key = crop, self.outer_size, title, self.hover_style
        if crop.height and key not in self._rendered:
            self._rendered[key] = super().render_lines(crop)[0]
        return [self._rendered[key]] if crop.height else []

    def _render_missing(self, rows: dict[Hashable, int]) -> None:
        if not rows:
            return
        gutter, width = self.styles.gutter, self.size.width
        whole = width + gutter.width
        if whole not in self._rendered:  # let Textual draw one line, to get the side borders
            self._rendered[whole] = super().render_lines(Region(0, gutter.top, whole, 1))[0]
        sample, filters = self._rendered[whole], self.get_line_filters()
        left, right = sample.crop(0, gutter.left), sample.crop(whole - gutter.right, whole)
        _, background = self.background_colors
        for key, y in rows.items():
            segments = list(Segment.simplify(self.render_line(y)))
            for each in filters:
                segments = each.apply(segments, background)
            self._rendered[key] = Strip([*left, *segments, *right], whole)
