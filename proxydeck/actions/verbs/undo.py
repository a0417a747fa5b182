"""`undo`: the reverse of an action in the journal."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from proxydeck.actions.from_journal import NO_PASSWORDS, JournalIntent, absent_proxies, find_entry
from proxydeck.actions.intent import Intent
from proxydeck.actions.planning import recovery
from proxydeck.actions.planning.change import Change
from proxydeck.actions.planning.draft import plan_change
from proxydeck.actions.planning.edits import Edit
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.actions.planning.recovered_rows import applied, is_in_place, without_logins
from proxydeck.errors import InputError
from proxydeck.model.frame import Record
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe.observer import Observer

_TOOK_EFFECT = (Status.DONE, Status.DIVERGED)


@dataclass(frozen=True)
class Undo(JournalIntent):
    """Reverse a journal entry: by default the latest one that changed something."""

    async def look(self, observer: Observer) -> tuple[Snapshot, Intent]:
        return await self._read(observer, _TOOK_EFFECT), self

    def plan(self, context: Context) -> Plan:
        entry = find_entry(context.entries, self.entry, _TOOK_EFFECT)
        if entry is None:
            raise InputError("The journal has no finished action on these proxies. See `proxydeck history`.")
        if entry.status not in _TOOK_EFFECT:
            advice = " Use `proxydeck recover --revert`." if entry.status is Status.UNFINISHED else ""
            raise InputError(f"`{entry.title}` ({entry.id}) is {entry.status}, so there is nothing to undo.{advice}")
        usable = without_logins(entry.reverse)
        if not usable and not entry.node_edits:
            raise InputError(
                f"`{entry.title}` ({entry.id}) cannot be undone. Nothing brings back an ended session, an old "
                "password, an overwritten layer or the time before a bootstrap. "
                "Name another entry from `proxydeck history`."
            )
        edits, conflicts = [], []
        for edit, now in _current(context.snapshot, usable):
            if (goal := applied(edit, now)) != now:
                edits.append(replace(edit, before=now, after=goal))
                if not is_in_place(edit.reversed(), now):
                    conflicts.append(edit.difference().subject)
        node_edits, changed = recovery.node_edits_now(context.snapshot, (edit.reversed() for edit in entry.node_edits))
        conflicts += (edit.subject for edit in changed)
        guards = [recovery.changed_since(conflicts)] if conflicts else []
        guards += absent_proxies(entry, context.snapshot)
        notes = [NO_PASSWORDS] if len(usable) < len(entry.reverse) else []
        title, already = f"undo {entry.title}", f"`{entry.title}` is already undone."
        change = Change(title, entry.cluster, None, edits, node_edits, guards=guards, notes=notes, already=already)
        return plan_change(context, change)


def _current(snapshot: Snapshot, edits: Iterable[Edit]) -> list[tuple[Edit, Record | None]]:
    proxies = {proxy.address: proxy for proxy in snapshot.answering}
    return [(edit, edit.current(proxies[edit.proxy])) for edit in edits if edit.proxy in proxies]
