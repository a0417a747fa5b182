"""`history`: this machine's journal."""

from typing import Annotated

import typer

from proxydeck.commands.support.options import ConnectionOptions
from proxydeck.commands.support.output import Format, FormatOption, note, print_records, timestamp
from proxydeck.model.text import clock

_COLUMNS = ("id", "at", "who", "action", "status", "proxies", "reason", "message")


def history(
    resolve: ConnectionOptions,
    limit: Annotated[int, typer.Option(metavar="COUNT", min=1, help="Show this many of the latest entries.")] = 50,
    form: FormatOption = Format.TABLE,
) -> None:
    """List the actions taken from this machine, oldest first. Connects to nothing."""
    from proxydeck.actions.execution.journal import Journal

    journal = Journal()
    records = [
        {
            "id": entry.id,
            "at": clock(entry.at, date=True) if form is Format.TABLE else timestamp(entry.at),
            "who": entry.who,
            "action": entry.title,
            "status": entry.status,
            "proxies": entry.proxies,
            "reason": entry.reason,
            "message": entry.message,
            "statements": entry.statements,
        }
        for entry in journal.entries(limit=limit)
    ]
    print_records(form, "entries", records, _COLUMNS)
    for path, why in journal.unreadable.items():
        note(f"warning: {path} was skipped: {why}.")
