"""`undo`: the reverse of an action in the journal."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import field, replace

from proxydeck.actions.intent import NO_PASSWORDS, Intent, JournalIntent, absent_proxies, find_entry
from proxydeck.actions.planning import recovery
from proxydeck.actions.planning.disk_rows import back_to_earlier_disk
from proxydeck.actions.planning.draft import plan_change
from proxydeck.actions.planning.finishing import finish_urgent
from proxydeck.actions.planning.journal_entry import Entry, Status
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.actions.planning.recovered_rows import applied, is_in_place, with_present_secrets, without_logins
from proxydeck.actions.records import seals
from proxydeck.errors import InputError
from proxydeck.frozen import frozen
from proxydeck.model.address import Address, address_in
from proxydeck.model.config import ONLINE, Server
from proxydeck.model.edits import SERVERS_TABLE, Change, Edit, Guard, edited
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import columns
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import RULES, USERS
from proxydeck.model.tables.secrets import has_token
from proxydeck.model.text import number, some
from proxydeck.observe.observer import Observer
from proxydeck.rules import split
from proxydeck.rules.chain import DIGEST_MARK
from proxydeck.rules.dead_rules import CONDITIONS
from proxydeck.topology import operations_of

_TOOK_EFFECT = (Status.DONE, Status.DIVERGED)


@frozen
class Undo(JournalIntent):
    """Reverse an action from the journal. The same guards apply."""

    unused_options = frozenset({"cluster"})

    # What `look` found: by proxy, whether the secrets in the rows that would be deleted are still the action's. None if
    # that is unknown.
    same_secrets: Mapping[Address, bool | None] = field(default_factory=dict, compare=False, kw_only=True)

    async def look(self, observer: Observer) -> tuple[Snapshot, Intent]:
        snapshot = await self._read(observer, _TOOK_EFFECT)
        entry = find_entry([each for each in self.journal if each.concerns(snapshot)], self.entry, _TOOK_EFFECT)
        same = {
            proxy.address: await seals.is_unbroken(observer.network.proxy(proxy.address), proxy.address, entry)
            for proxy in snapshot.answering
            if entry and seals.sealed_rows(entry.reverse, proxy.address)
        }
        return snapshot, replace(self, same_secrets=same)

    def plan(self, context: Context) -> Plan:
        entry = _with_earlier_parts(self._entry(context), context.entries)
        reverse = _without_deleting_others_rows(entry)
        usable, lost = _usable(reverse), list(dict.fromkeys(_lost_of_users(reverse)))
        if moved := next(_moved_secrets(reverse, usable), None):
            raise InputError(
                f"`{entry.title}` moved a secret of {moved.table} {moved.difference().subject} to another row, and the "
                "journal keeps none. Undoing it would delete the only copy, so `apply` an earlier export instead."
            )
        if not usable and not entry.node_edits:
            why = " ".join(lost) or (
                "It made no edit to take back, and nothing brings back an ended session, an old password, an "
                "overwritten layer or the time before a bootstrap. Name another entry from `proxydeck history`."
            )
            raise InputError(f"`{entry.title}` ({entry.id}) cannot be undone. {why}")
        edits, conflicts = _edits_now(
            context.snapshot,
            [*_without_dropped_copies(context.snapshot, usable), *_for_copied_rows(context.snapshot, entry)],
        )
        if reshaped := list(_reshaped_users(context.snapshot, usable)):
            raise InputError(
                f"The user {reshaped[0]} is now stored in other rows, as after a SAVE FROM RUNTIME, so `{entry.title}` "
                "cannot be undone. Use `proxydeck user set` or `user remove`."
            )
        on_nodes, changed = _on_nodes(context.snapshot, entry)
        guards = [recovery.changed_since([*conflicts, *changed])] if conflicts or changed else []
        guards += self._later_secrets(edits)
        guards += absent_proxies(entry, context.snapshot)
        guards += _reopened_unready(context.snapshot, edits)
        others = [edit for edit in entry.reverse if edit.table != USERS]
        notes = [*lost, *[NO_PASSWORDS] * (len(without_logins(others)) < len(others))]
        if kept := list(_still_needed_by_sessions(context.snapshot, edits)):
            edits = [edit for edit in edits if edit not in kept]
            notes.append(
                f"Rule {kept[0].key['rule_id']} stays. Without it, a connected session that the split has kept on the "
                "writer would skip all query rules. It does nothing else."
            )
        title, already = f"undo {entry.title}", f"`{entry.title}` is already undone."
        change = Change(title, entry.cluster, None, edits, guards=guards, notes=notes, already=already).including(
            on_nodes
        )
        plan = replace(plan_change(context, change), disk_only=tuple(back_to_earlier_disk(entry, usable)))
        return _without_silent_proxies(context, entry, plan)

    def _entry(self, context: Context) -> Entry:
        entry = find_entry(context.entries, self.entry, _TOOK_EFFECT)
        # An id begins with the second in which its action began.
        later = (
            path for path in context.unreadable if entry and entry.id[:15] <= path.stem[:15] and path.stem[0].isdigit()
        )
        if self.entry is None and (latest := next(later, None)):
            raise InputError(
                f"The latest action may be the one in {latest}, which cannot be read: {context.unreadable[latest]}. "
                "Name the entry to undo, from `proxydeck history`."
            )
        if entry is None:
            raise InputError("The journal has no finished action on these proxies. See `proxydeck history`.")
        if entry.status not in _TOOK_EFFECT:
            advice = " Use `proxydeck recover --revert`." if entry.status is Status.UNFINISHED else ""
            raise InputError(f"`{entry.title}` ({entry.id}) is {entry.status}, so there is nothing to undo.{advice}")
        if entry.only_saved:
            raise InputError(
                f"`{entry.title}` ({entry.id}) only saved what was in force. Undo the action that made that."
            )
        return entry

    def _later_secrets(self, edits: Sequence[Edit]) -> Iterator[Guard]:
        for proxy, is_same in self.same_secrets.items():
            if not is_same and (rows := seals.sealed_rows(edits, proxy)):
                names = some(dict.fromkeys(f"{edit.table} {edit.difference().subject}" for edit in rows))
                fact = "may have been changed since: nothing shows it" if is_same is None else "has been changed since"
                yield Guard("changed-since", f"This deletes {names} for good, and a secret there {fact} on {proxy}.")


def _on_nodes(snapshot: Snapshot, entry: Entry) -> tuple[Change, list[str]]:
    """What takes back the entry's changes to nodes, and the names of those that have been changed again since."""
    handover = entry.handover(snapshot)
    if handover is None:
        edits, changed = recovery.node_edits_now(snapshot, (edit.reversed() for edit in entry.node_edits))
        return Change(node_edits=edits), [edit.subject for edit in changed]
    if handover.former is None or handover.by_command:
        advice = f"Run `proxydeck promote {handover.former or 'NODE'}{' --command ...' * handover.by_command}`."
        why = "the journal keeps no command" if handover.by_command else "there was no primary before it"
        raise InputError(f"`{entry.title}` cannot be undone: {why}. {advice}")
    # The way back is a promotion like any other, of the servers as they are now.
    cluster = snapshot.one_cluster(str(entry.cluster))
    if handover.former not in cluster.by_address:
        return Change(notes=[f"The primary stays. `proxydeck promote {handover.former}` then moves it back."]), []
    back = operations_of(snapshot, cluster).promote(cluster.by_address[handover.former], even_if_drained=True)
    is_other = not set(cluster.writers) <= set(handover.parties)
    return Change(node_edits=back.node_edits, guards=back.guards, notes=back.notes), ["The primary"] * is_other


def _without_silent_proxies(context: Context, entry: Entry, plan: Plan) -> Plan:
    """What was done without a proxy that is down can be taken back without it, and so can an emergency rule."""
    changed_on = _proxies_of_rules(entry)
    keeping = sorted(changed_on & {proxy.address for proxy in context.snapshot.proxies if proxy.error})
    comments = ((edit.before or edit.after or {}).get("comment") or "" for edit in entry.reverse)
    is_emergency = any(comment.startswith(DIGEST_MARK) for comment in comments)
    if (
        not changed_on
        or (keeping and not is_emergency)
        or not changed_on <= {p.address for p in context.snapshot.proxies}
    ):
        return plan
    return finish_urgent(context, plan, keeping, f"KEEPS the rule. Run `proxydeck undo {entry.id}`")


def _proxies_of_rules(entry: Entry) -> set[Address]:
    """The proxies that the action changed, if it changed only rules. Those may be changed while a proxy is down."""
    return {edit.proxy for edit in entry.reverse} if all(edit.table == RULES for edit in entry.reverse) else set()


def _with_earlier_parts(entry: Entry, entries: Sequence[Entry]) -> Entry:
    """A command about rules that was repeated for a proxy that had been down is one action."""
    titles = entry.title, f"undo {entry.title}"
    before = [each for each in entries[: entries.index(entry)] if each.title in titles and each.status in _TOOK_EFFECT]
    for earlier in reversed(before):
        first, further = _proxies_of_rules(earlier), _proxies_of_rules(entry)
        is_same = (earlier.title, set(earlier.proxies)) == (entry.title, set(entry.proxies))
        if not (is_same and first and further and first.isdisjoint(further)):
            break
        entry = replace(
            entry,
            rows=earlier.rows + entry.rows,
            reverse=earlier.reverse + entry.reverse,
            disk=earlier.disk + entry.disk,
            lasting=earlier.lasting + entry.lasting,
        )
    return entry


def _edits_now(snapshot: Snapshot, usable: Sequence[Edit]) -> tuple[list[Edit], list[str]]:
    """The journal's edits as they apply to the rows now, and the names of the rows that have changed since."""
    proxies = {proxy.address: proxy for proxy in snapshot.answering}
    edits, conflicts = [], []
    for journalled in (edit for edit in usable if edit.proxy in proxies):
        now = journalled.current(proxies[journalled.proxy])
        edit = with_present_secrets(journalled, now)
        if edit is None:
            conflicts += [journalled.difference().subject] * bool(journalled.after)
        elif (goal := applied(edit, now)) != now:
            edits.append(replace(edit, before=now, after=goal))
            if not is_in_place(edit.reversed(), now) or _has_later_cells(edit, now):
                conflicts.append(edit.difference().subject)
        if _is_another_rule(journalled, now):
            conflicts.append(f"Rule {journalled.key['rule_id']}")
    return edits, conflicts


def _for_copied_rows(snapshot: Snapshot, entry: Entry) -> Iterable[Edit]:
    """The entry's edits for `undo`, repeated for the rows that ProxySQL has since copied from a node's own row.

    It stores a row for each role at a SAVE FROM RUNTIME, and when a member of a ProxySQL Cluster syncs.
    """
    was_stored = {edit.row_id: bool(edit.before or edit.after) for edit in (*entry.rows, *entry.reverse)}
    copies: dict[object, Edit] = {}
    for proxy in snapshot.answering:
        own = [e for e in entry.reverse if e.before and (e.proxy, e.table) == (proxy.address, SERVERS_TABLE)]
        for definition in proxy.definitions(Layer.MEMORY):
            rows = proxy.nodes_in(definition, Layer.MEMORY)
            # A copy is made from the writer's row if there is one, so that row's edit comes last.
            inside = (e for group in definition.hostgroups[::-1] for e in own if e.key["hostgroup_id"] == str(group))
            moved = ((row, _moved_to(edit, row)) for edit in inside for row in rows.get(address_in(edit.key), ()))
            # An action may change a writer's or a reader's row alone, but never leaves out one of the others.
            new = (
                c for row, c in moved if not was_stored.get(c.row_id, row.hostgroup in definition.serving_hostgroups)
            )
            copies |= {copy.row_id: copy for copy in new}
    return copies.values()


def _without_dropped_copies(snapshot: Snapshot, edits: Sequence[Edit]) -> list[Edit]:
    """A row for a role goes again when ProxySQL next stores the roles. The node's writer row then stands for it."""
    proxies = {proxy.address: proxy for proxy in snapshot.answering}

    def is_dropped(edit: Edit, proxy: Proxy) -> bool:
        homes = (d.writer for d in proxy.elections(Layer.MEMORY) if number(edit.key["hostgroup_id"]) in d.hostgroups)
        return edit.current(proxy) is None and any(
            r.address == edit.node for r in proxy.servers_in(homes, Layer.MEMORY)
        )

    changes = (e for e in edits if e.table == SERVERS_TABLE and e.before and e.after and e.proxy in proxies)
    dropped = {edit.row_id for edit in changes if is_dropped(edit, proxies[edit.proxy])}
    return [edit for edit in edits if edit.row_id not in dropped]


def _moved_to(edit: Edit, row: Server) -> Edit:
    place = {"hostgroup_id": str(row.hostgroup)} | (
        {} if edit.after and "status" in edit.changes else {"status": row.status}
    )
    return Edit.of(edit.proxy, edit.table, {**(edit.before or {}), **place}, edit.after and {**edit.after, **place})


def _still_needed_by_sessions(snapshot: Snapshot, edits: Sequence[Edit]) -> Iterator[Edit]:
    for proxy in snapshot.answering:
        if split.lost_way_back(proxy, edited(proxy, edits)):
            yield from (edit for edit in edits if edit.proxy == proxy.address and split.rejoins(edit.before or {}))


def _without_deleting_others_rows(entry: Entry) -> list[Edit]:
    """The entry's edits for `undo`. A row that the action only loaded is switched off and kept, where that will do."""
    added = {edit.row_id for edit in entry.rows if edit.before is None}

    def parked(edit: Edit) -> Edit:
        has_switch = edit.before and "active" in edit.before and not edit.table.endswith("_hostgroups")
        is_others = has_switch and edit.after is None and edit.row_id not in added
        return replace(edit, after={**(edit.before or {}), "active": "0"}) if is_others else edit

    return [parked(edit) for edit in entry.reverse]


def _moved_secrets(edits: Sequence[Edit], usable: Sequence[Edit]) -> Iterator[Edit]:
    """The rows that cannot be brought back, and whose user or secret is now in a row that would be deleted."""

    def marks(edit: Edit) -> set[object]:
        tokens = filter(has_token, (edit.before or edit.after or {}).values())
        # Two users may well have one password.
        return {
            (edit.proxy, edit.table, mark) for mark in ([edit.key["username"]] if "username" in edit.key else tokens)
        }

    kept = {edit.row_id for edit in usable}
    deleted = {mark for edit in usable if edit.after is None for mark in marks(edit)}
    return (edit for edit in edits if edit.before is None and edit.row_id not in kept and marks(edit) & deleted)


def _has_later_cells(edit: Edit, now: Record | None) -> bool:
    """Whether a row that is to be deleted has a value in a column that the action left empty."""
    defaults = columns.defaults(edit.table) if edit.after is None and edit.table in columns.COLUMNS else {}
    unnamed = defaults.keys() - (edit.before or {}).keys()
    return any((now or {}).get(name) not in (None, "", defaults[name]) for name in unnamed)


def _reopened_unready(snapshot: Snapshot, edits: Sequence[Edit]) -> list[Guard]:
    """What `undrain` would say about the rows that these edits open."""
    opened = {
        (number(edit.key["hostgroup_id"]), address_in(edit.key))
        for edit in edits
        if edit.table == SERVERS_TABLE and edit.before and edit.changes.get("status") == ONLINE
    }
    homes = ((cluster, node) for cluster in snapshot.clusters for node in cluster.by_address)
    return [
        guard
        for cluster, node in homes
        if any((hostgroup, node) in opened for hostgroup in cluster.definition.hostgroups)
        for guard in operations_of(snapshot, cluster).unready(node)
    ]


def _usable(edits: Sequence[Edit]) -> list[Edit]:
    """The edits that can be made without a password. For a user that is there, those are its other columns."""
    whole = without_logins(edits)
    return [
        edit
        for edit in edits
        if edit in whole or (edit.table == USERS and edit.before and not all(map(has_token, edit.changes.values())))
    ]


def _lost_of_users(edits: Iterable[Edit]) -> Iterator[str]:
    """What cannot be brought back, and what to do instead."""
    for edit in (edit for edit in edits if edit.table == USERS):
        user, secret = edit.key["username"], [name for name, cell in edit.changes.items() if has_token(cell)]
        if secret and edit.before is None:
            yield f"The journal keeps no passwords, so it cannot bring back {user}. Use `proxydeck user add {user}`."
        elif secret:
            verb = "password" if "password" in secret else "set"
            yield (
                f"The journal keeps no passwords, so it cannot bring back the old {' and '.join(secret)} of {user}. "
                f"Use `proxydeck user {verb} {user}`."
            )


def _is_another_rule(edit: Edit, now: Record | None) -> bool:
    """Whether the id now stands for a rule with other conditions, as it may after rules have been moved."""
    if edit.table != RULES or now is None or edit.before is None or edit.after is None:
        return False
    return all(any(row.get(name) != now.get(name) for name in CONDITIONS) for row in (edit.before, edit.after))


def _reshaped_users(snapshot: Snapshot, edits: Sequence[Edit]) -> Iterator[str]:
    """The users that still exist, though not in the row that an edit names."""
    for proxy in snapshot.answering:
        own = [edit for edit in edits if edit.table == USERS and edit.proxy == proxy.address]
        unnamed = {row["username"] for row in proxy.records(USERS) if not any(edit.matches(row) for edit in own)}
        gone = (edit.key["username"] or "" for edit in own if edit.current(proxy) is None)
        yield from (name for name in gone if name in unnamed)
