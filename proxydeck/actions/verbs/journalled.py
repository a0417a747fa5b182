"""`undo` and `recover`: plans made from what the journal recorded."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from proxydeck.actions.change import Change, plan_change
from proxydeck.actions.edits import SERVERS_TABLE, Edit, NodeEdit, edited, node_edit
from proxydeck.actions.journal import Entry
from proxydeck.actions.leftovers import with_leftovers
from proxydeck.actions.outcome import Status
from proxydeck.actions.plan import Context, Guard, Intent, Plan, Step
from proxydeck.actions.run import Run
from proxydeck.errors import InputError
from proxydeck.model import drift
from proxydeck.model.catalog import Layer
from proxydeck.model.cluster import Role
from proxydeck.model.config import OFFLINE_SOFT
from proxydeck.model.frame import Record
from proxydeck.model.secrets import hide
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing
from proxydeck.observe.observer import Observer

_TOOK_EFFECT = (Status.DONE, Status.DIVERGED)
_NO_PASSWORDS = "Passwords stay as they are: the journal keeps none."


@dataclass(frozen=True)
class _FromJournal(Intent):
    # An id, or its start or end.
    entry: str | None = None
    journal: Sequence[Entry] = field(default=(), repr=False, kw_only=True)

    def with_journal(self, entries: Sequence[Entry]) -> Intent:
        return replace(self, journal=entries)

    async def _read(self, observer: Observer, statuses: Sequence[Status]) -> Snapshot:
        """With the entry's nodes, which ProxySQL may not have now."""
        proxies = (await observer.read_proxies()).require_proxy()
        entry = _choose([each for each in self.journal if each.concerns(proxies)], self.entry, statuses)
        rows = entry.rows if entry and entry.cluster is not None else ()
        return await observer.read_nodes(edit.node for edit in rows if edit.table == SERVERS_TABLE)


@dataclass(frozen=True)
class Undo(_FromJournal):
    """The reverse of a journal entry: by default the latest one that changed something."""

    async def look(self, observer: Observer) -> tuple[Snapshot, Intent]:
        return await self._read(observer, _TOOK_EFFECT), self

    def plan(self, context: Context) -> Plan:
        entry = _choose(context.entries, self.entry, _TOOK_EFFECT)
        if entry is None:
            raise InputError("The journal has no finished action on these proxies. See `proxydeck history`.")
        if entry.status not in _TOOK_EFFECT:
            advice = " Use `proxydeck recover --revert`." if entry.status is Status.UNFINISHED else ""
            raise InputError(f"`{entry.title}` ({entry.id}) is {entry.status}, so there is nothing to undo.{advice}")
        usable = _without_logins(entry.reverse)
        if not usable and not entry.node_edits:
            raise InputError(
                f"`{entry.title}` ({entry.id}) cannot be undone: the journal keeps no passwords, no ended sessions "
                "and no copy of an overwritten layer. Name another entry from `proxydeck history`."
            )
        edits, conflicts = [], []
        for edit, now in _current(context.snapshot, usable):
            goal = {**now, **edit.changes} if now and edit.after else edit.after
            if goal != now:
                edits.append(replace(edit, before=now, after=goal))
                if not _still_as_left(edit, now):
                    conflicts.append(edit.difference().subject)
        guards = [Guard("changed-since", f"{listing(conflicts)} has been changed again since.")] if conflicts else []
        guards += _absent_proxies(entry, context.snapshot)
        notes = [_NO_PASSWORDS] if len(usable) < len(entry.reverse) else []
        node_edits = _node_edits(context.snapshot, (edit.reversed() for edit in entry.node_edits))
        title, already = f"undo {entry.title}", f"`{entry.title}` is already undone."
        change = Change(title, entry.cluster, None, edits, node_edits, guards=guards, notes=notes, already=already)
        return plan_change(context, change)


@dataclass(frozen=True)
class Recover(_FromJournal):
    """Complete or revert an action that was cut off. By default, whichever runtime has already gone with."""

    complete: bool | None = None

    async def look(self, observer: Observer) -> tuple[Snapshot, Intent]:
        """A hold that was just abandoned is the monitor's to end, in up to two rounds. Planning waits for that."""
        snapshot = await observer.read_proxies()
        for _ in range(int(20 * max(proxy.check_interval for proxy in snapshot.proxies)) + 10):
            if not _in_hold(snapshot):
                break
            await asyncio.sleep(0.1)
            snapshot = await observer.read_proxies(whole=False)
        return await self._read(observer, [Status.UNFINISHED]), self

    def plan(self, context: Context) -> Plan:
        snapshot = context.snapshot
        entry = _choose(context.entries, self.entry, [Status.UNFINISHED])
        if entry is None or entry.status is not Status.UNFINISHED:
            plan = plan_change(context, Change("recover", already="No action on these proxies is unfinished."))
            # Those of an action that another machine began.
            return with_leftovers(context, plan)
        complete = _took_effect(entry, snapshot) if self.complete is None else self.complete
        rows = _without_logins([edit if complete else edit.reversed() for edit in entry.rows])
        edits = [replace(edit, before=now) for edit, now in _current(snapshot, rows) if not _is(edit.after, now)]
        change = Change(
            f"recover --{'complete' if complete else 'revert'} {entry.title}",
            entry.cluster,
            edits=edits,
            node_edits=_node_edits(snapshot, (edit if complete else edit.reversed() for edit in entry.node_edits)),
            reconcile={edit.node if edit.table == SERVERS_TABLE else edit.difference().subject for edit in rows},
            guards=_absent_proxies(entry, snapshot),
            notes=[_NO_PASSWORDS] if len(rows) < len(entry.rows) else [],
            already="Everything is already in place.",
        )
        # To this plan the entry is dealt with: neither its staged rows nor its claim stand in the way.
        closed = [replace(each, status=Status.RECOVERED) if each is entry else each for each in context.entries]
        context = replace(context, entries=closed)
        plan = with_leftovers(context, plan_change(context, change), entry.temporary)
        return replace(plan, steps=(*plan.steps, _Close(entry.id)), closes=entry.id, reverse=())


@dataclass(frozen=True)
class _Close(Step):
    entry: str

    @property
    def title(self) -> str:
        return f"Close journal entry {self.entry}"

    async def run(self, run: Run) -> None:
        """The executor closes it with the outcome. As a step, it gets a plan that changes nothing to that point."""


def _choose(entries: Sequence[Entry], name: str | None, statuses: Sequence[Status]) -> Entry | None:
    if name is None:
        return next((entry for entry in reversed(entries) if entry.status in statuses), None)
    found = [entry for entry in entries if name and (entry.id.startswith(name) or entry.id.endswith(name))]
    if len(found) != 1:
        problem = (
            "Several journal entries for these proxies match" if found else "No journal entry for these proxies matches"
        )
        raise InputError(f"{problem} {name!r}. See `proxydeck history`.")
    return found[0]


def _absent_proxies(entry: Entry, snapshot: Snapshot) -> list[Guard]:
    missing = sorted(set(entry.proxies).difference(proxy.address for proxy in snapshot.proxies))
    return (
        [Guard("unreachable-proxy", f"The action also ran on {listing(missing)}. Give it with -h.")] if missing else []
    )


def _current(snapshot: Snapshot, edits: Iterable[Edit]) -> list[tuple[Edit, Record | None]]:
    proxies = {proxy.address: proxy for proxy in snapshot.answering}
    return [(edit, edit.current(proxies[edit.proxy])) for edit in edits if edit.proxy in proxies]


def _is(wanted: Record | None, now: Record | None) -> bool:
    """`wanted` may name only some columns."""
    return wanted is now if wanted is None or now is None else wanted.items() <= now.items()


def _still_as_left(reverse: Edit, now: Record | None) -> bool:
    if reverse.before is None or reverse.after is None:
        return _is(reverse.before, now)
    return _is({column: reverse.before.get(column) for column in reverse.changes}, now)


def _without_logins(edits: Sequence[Edit]) -> list[Edit]:
    """A user name stays with its password: the old name would not log in with the new one."""
    kept = {edit.key.get("variable_name") for edit in edits if _has_secret(edit.after)}
    names = {name.replace("_password", "_username") for name in kept if name}
    return [edit for edit in edits if not _has_secret(edit.after) and edit.key.get("variable_name") not in names]


def _has_secret(row: Record | None) -> bool:
    return any(cell and hide(cell) != cell for cell in (row or {}).values())


def _node_edits(snapshot: Snapshot, edits: Iterable[NodeEdit]) -> list[NodeEdit]:
    return [new for edit in edits for new in node_edit(snapshot, edit.node, edit.variable, edit.after)]


def _in_hold(snapshot: Snapshot) -> bool:
    """The round that ends a hold can leave a healthy node shunned and without its backup row, until the next."""
    clusters = (c for proxy in snapshot.answering for c in snapshot.clusters_of(proxy) if c.definition.active)
    return any(
        member.returning or (member.rows[0].hostgroup, member.rows[0].status) == (c.definition.writer, OFFLINE_SOFT)
        for c in clusters
        for member in c.members
        if member.role is not Role.MISSING
    )


def _took_effect(entry: Entry, snapshot: Snapshot) -> bool:
    """Whether any of the action has reached a node or a proxy's runtime."""
    if entry.node_edits:
        return not _node_edits(snapshot, entry.node_edits)
    modules = {edit.module for edit in entry.rows}
    found = [edited(proxy, (edit.reversed() for edit in entry.rows)) for proxy in snapshot.answering]
    return any(drift.compare(proxy, module, Layer.MEMORY, Layer.RUNTIME) for proxy in found for module in modules)
