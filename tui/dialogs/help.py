"""The keys in force, and how to read the screen."""

from typing import TYPE_CHECKING

from .. import keys
from ..text import Line, styled, wrap

if TYPE_CHECKING:
    from ..app import App

_READING = (
    ("WRITER", "writer", "takes the writes"),
    ("standby", "standby", "healthy, and can be elected; ProxySQL's own tables call it SHUNNED"),
    ("reader", "reader", "read-only, so it cannot be elected"),
    ("OFFLINE", "offline", "taken out by the monitor; ProxySQL's own tables call it ONLINE"),
    ("FAILING", "failing", "shunned after real errors"),
    ("MISSING", "missing", "configured, but absent from runtime"),
    ("NEXT", "heading", "who writes if the writer fails, or takes the writer back on return"),
    ("Synced?", "warning", "as of ProxySQL's last check; the node does not answer the console"),
    ("FOR", "heading", "time in this role; > means at least, since the console did not see it start"),
    ("NOT LOADED", "warning", "memory holds edits that runtime lacks"),
    ("UNSAVED", "warning", "a restart of ProxySQL would change its configuration"),
    ("~", "heading", "a figure that the rehearsal makes up"),
)
_MARGIN = 16


def help_lines(app: "App", width: int) -> list[Line]:
    def entry(term: str, style: str, text: str) -> list[Line]:
        return wrap([(f"{term:<{_MARGIN - 1}} ", style), (text, "")], width, hang=_MARGIN)

    groups = {
        app.tab.title: app.tab.keys,
        "Configuration and journal": keys.CHANGING,
        "Replay": keys.REPLAY if app.replay else (),
        "Tables": (*keys.TABLE, *keys.MOVING),
        "Everywhere": (*keys.GENERAL, *(() if app.replay else keys.LIVE), *app.view_keys),
    }
    lines = wrap("Lower-case keys only look. Capitals open a dialog, which starts on Cancel.", width)
    if app.feed.read_only:
        lines += wrap(styled(app.why_read_only, "warning"), width)
    for title, group in groups.items():
        if shown := [key for key in group if app.allows(key)]:
            lines += [(), styled(f" {title}", "heading")]
            lines += (
                line for key in shown for line in entry(" ".join(app.keymap.shown(key.action)), "accent", key.help)
            )
    return [*lines, (), styled(" Reading the screen", "heading"), *(line for each in _READING for line in entry(*each))]
