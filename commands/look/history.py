"""`history`: this account's journal, or everybody's actions as the proxies have recorded them."""

from typing import TYPE_CHECKING, Annotated

import typer

from proxydeck.commands.support import source
from proxydeck.commands.support.options import ConnectionOptions, FormatOption
from proxydeck.commands.support.output import Format, print_records, timestamp, warn
from proxydeck.errors import LinkError, Refused, StatementError
from proxydeck.model.text import clock, plural
from proxydeck.settings.values import Settings

if TYPE_CHECKING:
    from proxydeck.actions.planning.journal_entry import Entry
    from proxydeck.actions.records.journal import Journal

_COLUMNS = ("id", "at", "who", "action", "status", "proxies", "reason", "message")


def history(
    resolve: ConnectionOptions,
    limit: Annotated[int, typer.Option(metavar="COUNT", min=1, help="Show this many of the latest entries.")] = 50,
    shared: Annotated[bool, typer.Option("--shared", help="List everybody's actions, from the proxies.")] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """List the actions taken from this machine, oldest first. Connects only with --shared."""
    from proxydeck.actions.records.journal import Journal

    journal = Journal()
    entries = _read_shared(resolve(), journal, limit) if shared else journal.entries(limit=limit)[-limit:]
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
        for entry in entries
    ]
    print_records(form, "entries", records, _COLUMNS)
    for path, why in journal.unreadable.items():
        warn(f"{path} was skipped: {why}.")


def _read_shared(settings: Settings, journal: "Journal", limit: int) -> list["Entry"]:
    """Warns about each proxy whose history cannot be read, and raises if none can be."""
    from proxydeck.actions.records.known_actions import shared_entries
    from proxydeck.actions.records.shared_history import TABLE, is_hidden_from_login

    entries, readers = source.live(
        settings, lambda observer: shared_entries(observer.network, journal, limit), "the proxies"
    )
    problems = []
    for address, reader in readers.items():
        problem = reader.problem
        if isinstance(problem, StatementError) and is_hidden_from_login(problem):
            problem = Refused(f"The stats login cannot read the shared history on {address}. Use an admin login.")
        elif isinstance(problem, StatementError):
            advice = f"If {TABLE} is damaged, drop it: the next action creates it again."
            problem = LinkError(f"The shared history on {address} cannot be read: {str(problem).rstrip('.')}. {advice}")
        if problem:
            problems.append(problem)
        if reader.skipped:
            warn(f"skipped {plural(reader.skipped, 'record')} on {address}: damaged, or by a newer proxydeck.")
    failure = problems.pop() if len(problems) == len(readers) else None
    warn(*problems)
    if failure:
        raise failure
    return entries
