"""Where a replay is, and the keys that move in it."""

from collections.abc import Sequence

from proxydeck.model.text import clock
from proxydeck.tui.feeds.replay import Playback
from proxydeck.tui.state import State
from proxydeck.tui.text import Line, hint_line, length, paragraphs, spread, styled
from proxydeck.tui.widgets.lines import StateLines

_INTRO_SECONDS = 20


class Timeline(StateLines):
    """It takes no room while the console is connected to servers."""

    def __init__(self, shows_intro: bool) -> None:
        super().__init__()
        self._shows_intro = shows_intro

    def lines_of(self, state: State, width: int) -> Sequence[Line]:
        playback = state.playback
        if playback is None:
            return ()
        if state.is_rehearsal:
            text = f" Simulated from {clock(playback.position)} on; ~ marks made-up figures."
            back = hint_line([(state.keys.first("leave_rehearsal"), "back to the recording")])
            return [spread(styled(text, "info"), back, width)]
        is_early = playback.position - playback.start < _INTRO_SECONDS
        intro = (styled(text, "info") for text in playback.intro if self._shows_intro and is_early)
        return [*paragraphs(intro, width, indent=1)[:4], _bar(state, playback, width)]


def _bar(state: State, playback: Playback, width: int) -> Line:
    key, elapsed, total = state.keys.first, playback.position - playback.start, playback.end - playback.start
    word = f"{playback.speed:g}x" if playback.playing else "END" if elapsed >= total else "PAUSED"
    left = [(f" {word:<6} ", "info bold"), (f"{_duration(elapsed)} ", "")]
    hints = [
        (key("pause"), "pause" if playback.playing else "play "),
        (f"{key('previous_change')} {key('next_change')}", "change"),
        (f"{key('slower')} {key('faster')}", "speed"),
        (key("go_to"), "go to"),
    ]
    if width >= 100:
        hints.append((f"{key('step_back')} {key('step')}", "step"))
    right = [(f" {_duration(total)}  ", "muted"), *hint_line(hints)]
    room = max(1, width - length(left) - length(right))
    done = round((room - 1) * elapsed / (total or 1))
    return [*left, ("━" * done + "●", "accent"), ("─" * (room - done - 1), "rule"), *right]


def _duration(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}" if minutes >= 60 else f"{minutes}:{second:02}"
