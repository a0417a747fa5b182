"""The edits that `undo` makes after an `apply`. The journal keeps no secret, so they must work without any."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from proxydeck.actions.planning.edits import Edit
from proxydeck.actions.planning.export_rows import USERS
from proxydeck.model.exported import VARIABLES_TABLE
from proxydeck.model.frame import Record
from proxydeck.model.secrets import hide


def without_secrets(reverse: Sequence[Edit]) -> Iterator[Edit]:
    """The plain reverse of a plan's edits, in the opposite order.

    `undo` skips an edit that has a secret, and says so. Such an edit is therefore joined by one for its other columns.
    """
    lost = {edit.key["username"] for edit in reverse if edit.table == USERS and not edit.before and _secret(edit.after)}
    for edit in reversed(reverse):
        if edit.table == VARIABLES_TABLE or not (_secret(edit.before) or _secret(edit.after)) or not edit.before:
            yield edit
        elif edit.after is None:
            # If the user's old row cannot come back, the row that replaced it is better than none.
            if edit.key.get("username") not in lost:
                yield replace(edit, before=_plain(edit.before))
        else:
            if changes := _plain(edit.changes):
                before = _plain({name: edit.before[name] for name in changes})
                yield replace(edit, before={**edit.key, **before}, after={**edit.key, **changes})
            if _secret(edit.changes):
                yield edit


def cannot_be_undone(edit: Edit) -> bool:
    """Whether an edit overwrites or deletes a secret."""
    old = edit.before or {}
    return _secret({name: old.get(name) for name in (edit.changes if edit.after else old)})


def _plain(row: Record) -> Record:
    return {name: cell for name, cell in row.items() if not cell or hide(cell) == cell}


def _secret(row: Record | None) -> bool:
    return row is not None and _plain(row) != row
