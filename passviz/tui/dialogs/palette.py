"""Textual's command palette, over the debugger's actions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from textual.command import CommandPalette, DiscoveryHit, Hit, Hits, Provider
from textual.content import Content


def palette(entries: Sequence[tuple[str, str, str]]) -> CommandPalette:
    """Each entry is an action's name, its key and its help."""

    class Actions(Provider):
        async def discover(self) -> Hits:
            for name, key, text in entries:
                yield DiscoveryHit(_shown(key, text), self._command(name), text)

        async def search(self, query: str) -> Hits:
            matcher = self.matcher(query)
            for name, key, text in entries:
                if score := matcher.match(text):
                    yield Hit(score, _shown(key, text), self._command(name), text)

        def _command(self, name: str) -> Callable[[], object]:
            return partial(self.screen.run_action, f"act({name!r})")

    return CommandPalette([Actions], placeholder="Find an action")


def _shown(key: str, text: str) -> Content:
    return Content.assemble((f"{key:<11}", "$accent"), text)
