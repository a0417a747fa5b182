"""The lines at the bottom: where a replay is, and the keys that work on this screen just now."""

from collections.abc import Callable, Sequence

from textual import events
from textual.binding import Binding

from proxydeck.model.text import clock
from proxydeck.tui.feeds.replay import Playback
from proxydeck.tui.state import State
from proxydeck.tui.text import Line, fit, hint_line, length, paragraphs, spread, styled
from proxydeck.tui.widgets.lines import Lines

# These stand at the right edge. The others are left out, the last one first, when there is no room.
_ALWAYS_SHOWN = ("help", "quit", "cancel")
_INTRO_SECONDS = 20


class KeyFooter(Lines):
    """Textual's own Footer mounts a widget for each key whenever the focus moves, which takes longer than a key may."""

    def __init__(self, choose: Callable[[list[Binding]], list[Binding]]) -> None:
        """`choose` picks and orders the bindings to show, from those that are active and have `show` set."""
        super().__init__()
        self._choose = choose

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.redraw())

    def full_height(self, width: int) -> int:
        return 1

    def lines(self, width: int) -> Sequence[Line]:
        left, right = self._arranged(width)
        return [fit(spread(self._hints(left), self._hints(right), width), width, "bar")]

    def on_click(self, event: events.Click) -> None:
        left, right = self._arranged(self.size.width)
        for bindings, start in ((left, 0), (right, self.size.width - length(self._hints(right)))):
            for count, binding in enumerate(bindings, start=1):
                if start <= event.x < start + length(self._hints(bindings[:count])):
                    self.app.simulate_key(binding.key)
                    return

    def _arranged(self, width: int) -> tuple[list[Binding], list[Binding]]:
        """The bindings on the left, and those on the right."""
        first_keys: dict[str, Binding] = {}
        for active in self.screen.active_bindings.values():
            if active.binding.show:
                first_keys.setdefault(active.binding.action, active.binding)
        bindings = self._choose(list(first_keys.values()))
        left = [binding for binding in bindings if binding.action not in _ALWAYS_SHOWN]
        right = [binding for binding in bindings if binding.action in _ALWAYS_SHOWN]
        while left and length(self._hints(left)) + length(self._hints(right)) > width:
            left.pop()
        return left, right

    def _hints(self, bindings: Sequence[Binding]) -> Line:
        return [(" ", ""), *hint_line([(self.app.get_key_display(each), each.description) for each in bindings])]


def timeline_lines(state: State, shows_intro: bool, width: int) -> Sequence[Line]:
    """Where a replay is, and the keys that move in it. There are none while the console is connected to servers."""
    playback = state.playback
    if playback is None:
        return ()
    if state.is_rehearsal:
        text = f" Simulated from {clock(playback.position)} on; ~ marks made-up figures."
        back = hint_line([(state.keys.first("leave_rehearsal"), "back to the recording")])
        return [spread(styled(text, "info"), back, width)]
    is_early = playback.position - playback.start < _INTRO_SECONDS
    intro = (styled(text, "info") for text in playback.intro if shows_intro and is_early)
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
