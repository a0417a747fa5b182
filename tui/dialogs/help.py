"""What tells the operator the keys in force: the help, and the commands of Textual's palette."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from textual.app import SystemCommand
from textual.binding import Binding
from textual.markup import escape
from textual.screen import Screen

from proxydeck.model.text import printable
from proxydeck.themes import loader
from proxydeck.tui import keys
from proxydeck.tui.state import WHY_READ_ONLY, State
from proxydeck.tui.text import Line, styled, wrap

_READING = (
    ("WRITER", "writer", "takes the writes"),
    ("standby", "standby", "healthy, and can be elected; ProxySQL's own tables call it SHUNNED"),
    ("reader", "reader", "read-only, so it cannot be elected"),
    ("OFFLINE", "offline", "taken out by the monitor; ProxySQL's own tables call it ONLINE"),
    ("FAILING", "failing", "shunned after real errors"),
    ("MISSING", "missing", "configured, but absent from runtime"),
    ("NEXT", "heading", "who writes if the writer fails, and who takes over when it is back"),
    ("Synced?", "warning", "as of ProxySQL's last check; the node does not answer the console"),
    ("FOR", "heading", "time in this role; > means at least, since the console did not see it start"),
    ("NOT LOADED", "warning", "memory holds edits that runtime lacks"),
    ("UNSAVED", "warning", "a restart of ProxySQL would change its configuration"),
    ("~", "heading", "a figure that the rehearsal makes up"),
)
_MARGIN = 16
_NOT_IN_PALETTE = {None, "palette", *(binding.id for binding in keys.MOVING)}


def help_lines(state: State, own: Sequence[Binding], width: int) -> list[Line]:
    def entry(term: str, style: str, text: str) -> list[Line]:
        return wrap([(f"{term:<{_MARGIN - 1}} ", style), (text, "")], width, hang=_MARGIN)

    groups = {
        "This view": own,
        "Configuration and journal": keys.CONFIGURATION,
        "Replay": keys.REPLAY if state.playback else (),
        "Tables": (*keys.TABLE, *keys.MOVING),
        "Everywhere": (*keys.GENERAL, *(() if state.playback else keys.LIVE), *keys.SHOWING_TABS),
    }
    lines = wrap("Lower-case keys only look. Capitals open a dialog, which starts on Cancel.", width)
    if state.read_only:
        lines += wrap(styled(WHY_READ_ONLY, "warning"), width)
    for title, bindings in groups.items():
        if shown := keys.allowed(bindings, state.read_only):
            lines += [(), styled(f" {title}", "heading")]
            for binding in shown:
                lines += entry(" ".join(state.keys.all(binding.id or "")), "accent", binding.tooltip)
    return [*lines, (), styled(" Reading the screen", "heading"), *(line for each in _READING for line in entry(*each))]


def palette_commands(screen: Screen[Any], state: State, use_theme: Callable[[str], None]) -> Iterator[SystemCommand]:
    """The bindings of the screen below the palette, export and apply, and the themes.

    The palette reads titles and help as markup, so both are escaped.
    """
    by_id = {active.binding.id: active for active in screen.active_bindings.values()}
    for name, active in by_id.items():
        if name and name not in _NOT_IN_PALETTE and keys.allowed([active.binding], state.read_only):
            run = partial(screen.app.run_action, active.binding.action, active.node)
            yield SystemCommand(name.replace("_", " "), escape(f"  {active.tooltip} ({state.keys.first(name)})"), run)
    if state.has_data and state.is_live:
        yield SystemCommand("export", "  Write the configuration to a file", partial(screen.app.run_action, "export"))
    if state.has_data and not state.read_only:
        run = partial(screen.app.run_action, "apply_file")
        yield SystemCommand("apply a file", "  Give the proxies the configuration in a file", run)
    for name in loader.available():
        yield SystemCommand(escape(f"theme {printable(name)}"), "  Use this theme", partial(use_theme, name))
