"""Where a replay is, and how to move in it."""

from typing import TYPE_CHECKING

from proxydeck.model.text import clock

from ..feeds.replay import ReplayFeed
from ..text import Line, length, paragraphs, spread, styled
from .footer import hint_line

if TYPE_CHECKING:
    from ..app import App

_INTRO_SECONDS = 20


def timeline(app: "App", replay: ReplayFeed, width: int) -> list[Line]:
    player, key = replay.player, app.keymap.first
    if app.simulated:
        text = f" Simulated from {clock(player.snapshot.at)} on; ~ marks made-up figures."
        return [
            spread(
                styled(text, "info"),
                [*hint_line([(key("leave_rehearsal"), "back to the recording")]), (" ", "")],
                width,
            )
        ]
    state = f"{player.speed:g}x" if player.playing else "END" if player.position >= player.end else "PAUSED"
    left = [(f" {state:<6} ", "info bold"), (f"{_span(player.position - player.start)} ", "")]
    hints = [
        (key("pause"), "pause" if player.playing else "play "),
        (f"{key('previous_change')} {key('next_change')}", "change"),
        (f"{key('slower')} {key('faster')}", "speed"),
        (key("go_to"), "go to"),
        *[(f"{key('step_back')} {key('step')}", "step")] * (width >= 100),
    ]
    right = [(f" {_span(player.end - player.start)}  ", "muted"), *hint_line(hints), (" ", "")]
    room = max(1, width - length(left) - length(right))
    done = round((room - 1) * (player.position - player.start) / ((player.end - player.start) or 1))
    bar = [("━" * done + "●", "accent"), ("─" * (room - done - 1), "rule")]
    intro = player.intro if app.tab is app.views[0] and player.position - player.start < _INTRO_SECONDS else ()
    return [*paragraphs((styled(text, "info") for text in intro), width, indent=1)[:4], [*left, *bar, *right]]


def _span(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}" if minutes >= 60 else f"{minutes}:{second:02}"
