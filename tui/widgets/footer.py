"""Textual's footer, which here is rebuilt only when its keys have changed."""

from typing import Any

from textual.screen import Screen
from textual.widgets import Footer


class KeyFooter(Footer):
    def __init__(self) -> None:
        super().__init__(compact=True, show_command_palette=False)
        self._shown: object = None

    def bindings_changed(self, screen: Screen[Any]) -> None:
        shown = [active.binding for active in screen.active_bindings.values() if active.binding.show]
        if shown != self._shown:
            self._shown = shown
            super().bindings_changed(screen)
