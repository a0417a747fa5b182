"""The keys in force, and how to read the screen."""

from collections.abc import Sequence

from textual.binding import Binding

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
