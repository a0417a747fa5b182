"""The console on recordings whose cells are nonsense: every view still draws."""

import random

import pytest

from proxydeck.errors import InputError
from proxydeck.recording import demos
from proxydeck.recording.player import Player
from proxydeck.recording.reader import Recording
from proxydeck.settings.values import Settings
from proxydeck.tui.feeds.replay import ReplayFeed
from proxydeck.tui.keys import TABS
from tests.recording.helpers import documents, pack
from tests.recording.test_untrusted import ROUNDS, spoil_contents
from tests.tui.conftest import console  # noqa: F401


@pytest.mark.parametrize("seed", range(1000, 1000 + ROUNDS // 2))
async def test_every_view_draws(console, path, seed):  # noqa: F811
    lines = documents(demos.path_of("crash"))[:10]
    spoil_contents(lines, random.Random(seed))
    try:
        player = Player(Recording(pack(path, lines)))
    except InputError as error:
        assert "column" in str(error)
        return
    player.seek(player.end)
    deck = await console(feed=ReplayFeed(player, Settings(), demo=False), size=(150, 40))
    for _ in TABS:
        await deck.press("tab", "j")
        assert "REPLAY" in deck.lines[0] and "\x1b" not in deck.text
