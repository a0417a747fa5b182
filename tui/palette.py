"""The commands in Textual's command palette: the bindings of the screen below it, export and apply, and the themes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from textual.app import SystemCommand
from textual.markup import escape
from textual.screen import Screen

from proxydeck.model.text import printable
from proxydeck.themes import loader
from proxydeck.tui.keys import MOVING, allowed
from proxydeck.tui.state import State

_LEFT_OUT = {None, "palette", *(binding.id for binding in MOVING)}


def commands(screen: Screen[Any], state: State, use_theme: Callable[[str], None]) -> Iterator[SystemCommand]:
    """The palette reads titles and help as markup, so both are escaped."""
    by_id = {active.binding.id: active for active in screen.active_bindings.values()}
    for name, active in by_id.items():
        if name and name not in _LEFT_OUT and allowed([active.binding], state.read_only):
            run = partial(screen.app.run_action, active.binding.action, active.node)
            yield SystemCommand(name.replace("_", " "), escape(f"  {active.tooltip} ({state.keys.first(name)})"), run)
    if state.has_data and state.is_live:
        yield SystemCommand("export", "  Write the configuration to a file", partial(screen.app.run_action, "export"))
    if state.has_data and not state.read_only:
        run = partial(screen.app.run_action, "apply_file")
        yield SystemCommand("apply a file", "  Give the proxies the configuration in a file", run)
    for name in loader.available():
        yield SystemCommand(escape(f"theme {printable(name)}"), "  Use this theme", partial(use_theme, name))
