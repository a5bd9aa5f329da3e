"""Seeded random keys, clicks and resizes raise no exception."""

import random

import pytest

import passviz.samples
from passviz.tui.dialogs.questions import ConfirmDialog
from passviz.tui.wiring import load_wiring
from tests.tui.stories import lowering
from tests.tui.user import opened, story

LEAVING = ("quit", "suspend", "palette", "export", "bisect", "reduce", "debug")
KEYS = [a.keys.split()[0] for a in load_wiring().keymap.actions.values() if a.name not in LEAVING]
# Nothing typed into a prompt can lead out of the test's folder.
DIALOG_KEYS = [*"ac1[:*", "enter", "enter", "enter", "escape", "escape", "down", "tab"]
SIZES = [(80, 24), (80, 24), (140, 45), (40, 10), (12, 5), (1, 1)]


async def monkey(user, seed, moves, may_run=False):
    chance = random.Random(seed)
    for _ in range(moves):
        roll, (width, height) = chance.random(), user.app.size
        if isinstance(user.app.screen, ConfirmDialog) and not may_run:
            await user.press("n")
        elif roll < 0.05:
            await user.pilot.resize_terminal(*chance.choice(SIZES))
        elif roll < 0.2:
            spot = chance.randrange(width), chance.randrange(height - 1 or 1)
            await user.pilot.click(offset=spot, times=chance.choice([1, 1, 2]))
        else:
            await user.press(chance.choice(KEYS if user.app.screen is user.ui else DIALOG_KEYS))
    assert user.app.is_running and user.app.return_code is None


@story
async def test_on_a_trace_with_one_of_everything():
    async with opened(lowering("failed")) as user:
        await monkey(user, seed=0, moves=150)


@pytest.mark.parametrize("name", passviz.samples.SAMPLES)
@story
async def test_on_every_sample(name, sample_trace):
    async with opened(sample_trace(name)) as user:
        await monkey(user, seed=name, moves=20)
