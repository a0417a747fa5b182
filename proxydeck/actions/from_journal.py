"""What `undo` and `recover` share: finding the journal entry that they are about."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

from proxydeck.actions.intent import Intent, Known, UserInput
from proxydeck.actions.planning.journal_entry import Entry, Status
from proxydeck.errors import InputError
from proxydeck.model.change import Guard
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing
from proxydeck.observe.observer import Observer
from proxydeck.observe.tables import wanted_for

NO_PASSWORDS = "Passwords stay as they are: the journal keeps none."


@dataclass(frozen=True)
class JournalIntent(Intent):
    entry: Annotated[
        str | None,
        UserInput("An id from `history`, or its start or end. Default: the latest.", "[ENTRY]", is_argument=True),
    ] = None
    journal: Sequence[Entry] = field(default=(), repr=False, compare=False, kw_only=True)

    async def look_with_journal(self, observer: Observer, known: Known) -> tuple[Snapshot, Intent]:
        snapshot = (await observer.read_proxies()).require_proxy()
        entries, _ = await known([proxy.address for proxy in snapshot.answering])
        return await replace(self, journal=entries).look(observer)

    async def _read(self, observer: Observer, statuses: Sequence[Status]) -> Snapshot:
        """Read the proxies and the nodes. This includes the entry's nodes, which ProxySQL may not have any more."""
        proxies = (await observer.read_proxies()).require_proxy()
        entry = find_entry([each for each in self.journal if each.concerns(proxies)], self.entry, statuses)
        if entry and (wanted := wanted_for([edit.module.name for edit in (*entry.rows, *entry.reverse)])):
            observer.wanted = wanted
            await observer.read_proxies(whole=False)
        return await observer.read_nodes(entry.nodes if entry else ())


def find_entry(entries: Sequence[Entry], name: str | None, statuses: Sequence[Status]) -> Entry | None:
    if name is None:
        # The repeat that has made a trial last stands for that trial.
        found = [e for e in entries if e.status in statuses and not (e.only_saved and e.status is Status.DONE)]
        return found[-1] if found else None
    found = [entry for entry in entries if name and (entry.id.startswith(name) or entry.id.endswith(name))]
    if len(found) != 1:
        problem = (
            "Several journal entries for these proxies match" if found else "No journal entry for these proxies matches"
        )
        how = "only from the account that took it, and only if its file there is whole"
        others = "" if found else f" An action in `history --shared` can be undone {how}."
        raise InputError(f"{problem} {name!r}. See `proxydeck history`.{others}")
    return found[0]


def absent_proxies(entry: Entry, snapshot: Snapshot) -> list[Guard]:
    missing = sorted(set(entry.proxies).difference(proxy.address for proxy in snapshot.proxies))
    return (
        [Guard("unreachable-proxy", f"The action also ran on {listing(missing)}. Give it with -h.")] if missing else []
    )
