"""Offers every action in Textual's command palette."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from textual.command import DiscoveryHit, Hit, Hits, Provider
from textual.content import Content

from passviz.tui.actions import ACTIONS, Action


class ActionProvider(Provider):
    async def discover(self) -> Hits:
        for action in ACTIONS.values():
            yield DiscoveryHit(_entry(action), self._command(action), action.help)

    async def search(self, query: str) -> Hits:
        matcher = self.matcher(query)
        for action in ACTIONS.values():
            if score := matcher.match(action.help):
                yield Hit(score, _entry(action), self._command(action), action.help)

    def _command(self, action: Action) -> Callable[[], object]:
        return partial(self.screen.run_action, f"act({action.name!r})")


def _entry(action: Action) -> Content:
    return Content.assemble((f"{action.key_labels[0]:<11}", "$accent"), action.help)
