"""The last line: the keys that work on this screen just now.

Textual's own Footer mounts a widget for each key whenever the focus moves, which takes longer than a key may.
"""

from collections.abc import Callable, Sequence

from textual import events
from textual.binding import Binding

from proxydeck.tui.text import Line, fit, hint_line, length, spread
from proxydeck.tui.widgets.lines import Lines

# These stand at the right edge. The others are left out, the last one first, when there is no room.
_ALWAYS_SHOWN = ("help", "quit", "cancel")


class KeyFooter(Lines):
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
