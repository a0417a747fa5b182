"""`recover`: completing or reverting an action that was cut off."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from proxydeck.actions.execution.steps import carry_out
from proxydeck.actions.intent import NO_PASSWORDS, Intent, JournalIntent, Known, absent_proxies, find_entry
from proxydeck.actions.planning import recovery
from proxydeck.actions.planning.draft import plan_change
from proxydeck.actions.planning.journal_entry import Claim, Entry, Status
from proxydeck.actions.planning.plan import Context, Plan, Recovery, Step
from proxydeck.actions.planning.recovered_rows import RecoveredRows, without_logins
from proxydeck.actions.planning.recovery import RecoveryPlanner, with_leftovers
from proxydeck.actions.records import claim
from proxydeck.actions.run import Run
from proxydeck.errors import Refused
from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.cluster import Role
from proxydeck.model.config import OFFLINE_SOFT
from proxydeck.model.edits import Change, Edit, Guard
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing, number, some
from proxydeck.observe.observer import Observer

_POLL = 0.1


@frozen
class Recover(JournalIntent):
    """Complete or revert an action that was cut off.

    By default it is completed if it has taken effect, and reverted if not.
    """

    unused_options = frozenset({"cluster"})

    complete: bool | None = None
    # Leave alone what somebody has changed again since.
    keep: bool = False
    # Only end the pause of a handover, on the proxies that answer.
    first_aid: bool = False

    async def look_with_journal(self, observer: Observer, known: Known) -> tuple[Snapshot, Intent]:
        """Wait until it is clear whether the console of each claim is alive, then read.

        A live console renews its claim every few seconds.
        """
        proxies = [proxy.address for proxy in (await observer.read_proxies()).require_proxy().answering]
        entries, claims = await known(proxies)
        first = _in_doubt(entries, claims)
        while (now := _in_doubt(entries, claims)) and all(now[a].idle >= first[a].idle for a in now if a in first):
            first = now
            await asyncio.sleep(5 * _POLL)
            entries, claims = await known(proxies)
        return await replace(self, journal=_without_abandoned(entries, claims)).look(observer)

    async def look(self, observer: Observer) -> tuple[Snapshot, Intent]:
        """Read once the layout is complete.

        The round of checks that ends a pause can leave it half made, so this waits for the next round.
        """
        snapshot = await observer.read_proxies()
        end = time.monotonic() + 2 * max(proxy.slowest_round for proxy in snapshot.proxies) + 1
        while _is_half_made(snapshot) and time.monotonic() < end:
            await asyncio.sleep(_POLL)
            snapshot = await observer.read_proxies(whole=False)
        return await self._read(observer, [Status.UNFINISHED]), self

    def plan(self, context: Context) -> Plan:
        snapshot = context.snapshot
        live = {address: each for address, each in context.claims.items() if each.idle < claim.ABANDONED_AFTER}
        context = replace(context, entries=_without_abandoned(context.entries, context.claims), claims=live)
        if (entry := self._unfinished(context.entries)) is None:
            return _tidying(context)
        complete = recovery.took_effect(entry, snapshot) if self.complete is None else self.complete
        if not complete and (lost := recovery.lost_secrets(entry, snapshot)):
            raise _cannot_revert(entry, lost)
        way = RecoveryPlanner(entry, complete, self.keep)
        if self.first_aid:
            return way.first_aid(context)
        plan = way.plan(context)
        rows = [edit if complete else edit.reversed() for edit in entry.rows]
        notes = [NO_PASSWORDS] if len(without_logins(rows)) < len(rows) else []
        related = (each for each in context.entries if entry.id in (each.id, each.closes))
        plan = with_leftovers(way.context(context), plan, [edit for each in related for edit in each.temporary])
        return replace(
            plan,
            steps=(*plan.steps, _CloseEntry(entry.id)),
            guards=(*absent_proxies(entry, snapshot), *_displaced(way, plan, snapshot), *plan.guards),
            notes=(*plan.notes, *notes),
            recovery=way,
            incomplete=recovery.missing_secrets(entry, snapshot) if complete else "",
            # If this recovery is cut off too, and the proxy forgets the action, neither completing nor reverting it may
            # bring the staged rows back.
            rows=tuple(rows),
            reverse=entry.reverse if complete else (),
        )

    def _unfinished(self, entries: Sequence[Entry]) -> Entry | None:
        entry = find_entry(entries, self.entry, [Status.UNFINISHED])
        if entry and entry.closes:
            # If a recovery was cut off, the original action is recovered again.
            entry = next((e for e in entries if e.id == entry.closes and e.status is Status.UNFINISHED), entry)
        return entry if entry and entry.status is Status.UNFINISHED else None


def _tidying(context: Context) -> Plan:
    """The plan for when no action is unfinished."""
    plan = plan_change(context, Change("recover", already=_nothing_unfinished(context)))
    # An action that an older release began on another machine has no entry here, but may have left temporary settings.
    plan = with_leftovers(context, plan)
    return replace(plan, steps=(*plan.steps, *(_CloseEntry(each.id) for each in context.entries if each.lingers)))


def _cannot_revert(entry: Entry, lost: Sequence[Edit]) -> Refused:
    names = some(dict.fromkeys(f"{edit.table} {edit.difference().subject}" for edit in lost))
    modules = " ".join(dict.fromkeys(edit.module.name for edit in lost))
    return Refused(
        f"`{entry.title}` cannot be reverted: the secret of {names} is gone from memory, and the journal keeps none. "
        f"Use --complete. If disk still has it, `proxydeck load {modules} --from-disk` makes --revert possible."
    )


def _displaced(way: Recovery, plan: Plan, snapshot: Snapshot) -> list[Guard]:
    """Refuse if the recovery would replace a writer that somebody has promoted since."""
    edits = (
        edit for proxy in snapshot.answering for edit in RecoveredRows(way.entry, proxy, way.complete).others_edits
    )
    raised = {e.node for e in edits if e.before and e.after and number(e.after["weight"]) > number(e.before["weight"])}
    displaced = sorted(raised.intersection(plan.writers).difference(plan.predicted_writers), key=str)
    other_way = (f"--{'revert' if way.complete else 'complete'} may leave it as the writer.",)
    return [recovery.changed_since([f"The writer, {listing(displaced)},"], other_way)] if displaced else []


def _in_doubt(entries: Sequence[Entry], claims: Mapping[Address, Claim]) -> dict[Address, Claim]:
    """The claims whose console may be alive."""
    dead = {entry.id for entry in entries if entry.status is not Status.RUNNING}
    return {a: each for a, each in claims.items() if each.token not in dead and each.idle < claim.ABANDONED_AFTER}


def _without_abandoned(entries: Sequence[Entry], claims: Mapping[Address, Claim]) -> list[Entry]:
    """The entries, with each action that has stopped renewing its claim marked as unfinished.

    That includes an action whose console is only suspended.
    """
    live = {each.token for each in claims.values() if each.idle < claim.ABANDONED_AFTER}
    abandoned = {e.id for e in entries if e.status is Status.RUNNING and e.kept_on and not live}
    return [replace(entry, status=Status.UNFINISHED) if entry.id in abandoned else entry for entry in entries]


def _nothing_unfinished(context: Context) -> str:
    text = "No action on these proxies is unfinished."
    if context.unreadable:
        text = (
            f"No unfinished action was found, but {some(map(str, context.unreadable))} cannot be read. "
            "`proxydeck diff` shows whether rows have been left in memory."
        )
    last = context.entries[-1] if context.entries else None
    return f"{text} `{last.title}` was recovered. {last.message}" if last and last.status is Status.RECOVERED else text


@frozen
class _CloseEntry(Step):
    resumes = True
    entry: str

    @property
    def title(self) -> str:
        return f"Close journal entry {self.entry}"


@carry_out.register
async def _close(step: _CloseEntry, run: Run) -> None:
    """Do nothing: the executor closes the entry when it records the outcome.

    The step exists because a plan with no steps is not carried out, and its entry would stay open.
    """


def _is_half_made(snapshot: Snapshot) -> bool:
    """Whether a healthy node is SHUNNED and has no backup row, in a cluster whose pause has ended."""
    clusters = (c for p in snapshot.answering for c in snapshot.clusters_of(p) if c.definition in p.elections())
    clusters = (cluster for cluster in clusters if cluster.definition.active)
    return any(
        member.returning or (member.rows[0].hostgroup, member.rows[0].status) == (c.definition.writer, OFFLINE_SOFT)
        for c in clusters
        for member in c.members
        if member.role is not Role.MISSING and c.writers
    )
