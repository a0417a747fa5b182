"""For views of tables that are read only on request, and so arrive a moment after the view is shown."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..app import App


def is_pending(app: "App", table: str) -> bool:
    frame = app.snapshot.proxy.frame
    asked = app.feed.mode in ("", "REHEARSAL") and not app.paused
    return asked and not frame.error and table not in frame.tables and table not in frame.unavailable


def why_absent(app: "App", table: str) -> str | None:
    return None if is_pending(app, table) else app.snapshot.proxy.why_not(table)


def role_style(role: str | None) -> str:
    return "standby" if role == "backup" else role or ""
