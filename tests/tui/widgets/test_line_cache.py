"""Cached lines and prefetched steps must look the same as freshly drawn ones."""

import random

import pytest
from textual.widget import Widget

from passviz.tui.widgets.line_cache import CachedLines
from tests.tui.stories import lowering
from tests.tui.user import opened, story

KEYS = [*"nnpsofbvdjk.1Z2tT", "tab", "tab", "down", "right", "pagedown", "escape"]


def cells(user):
    """Each character of the screen with its colours and weight."""
    strips = user.app.screen._compositor.render_strips()
    looks = ((s.text, s.style) for strip in strips for s in strip)
    return [
        (char, style.bgcolor.triplet, char != " " and (style.color.triplet, bool(style.bold)))
        for text, style in looks
        for char in text
    ]


def drawn_by_textual(widget, crop):
    widget.line_keys(range(widget.size.height))
    widget._styles_cache.clear()
    return Widget.render_lines(widget, crop)


@pytest.mark.parametrize("size", [(80, 24), (150, 42)])
@story
async def test_the_screen_is_what_textual_would_draw(size, monkeypatch):
    async with opened(lowering(), size) as user:
        for key in random.Random(size[0]).sample(KEYS, len(KEYS)):
            await user.press(key)
            kept = cells(user)
            with monkeypatch.context() as patch:
                patch.setattr(CachedLines, "render_lines", drawn_by_textual)
                assert cells(user) == kept, key


@story
async def test_the_next_change_is_laid_out_while_the_user_reads():
    async with opened(lowering()) as user:
        viewport = user.ui.graph.diagram.viewport
        await user.until(lambda: viewport._prepared)
        ahead = viewport._prepared
        await user.press("n")
        assert viewport.scene is ahead and ahead.step == user.step
