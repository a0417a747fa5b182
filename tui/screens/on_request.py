"""Helpers for views of tables that are read only on request, and so arrive a moment after the view is shown."""

from proxydeck.tui.state import State


def is_pending(state: State, table: str) -> bool:
    frame = state.snapshot.proxy.frame
    is_asked = (state.is_live or state.is_rehearsal) and not state.paused_on
    return is_asked and not frame.error and table not in frame.tables and table not in frame.unavailable


def why_absent(state: State, table: str) -> str | None:
    return None if is_pending(state, table) else state.snapshot.proxy.why_not(table)
