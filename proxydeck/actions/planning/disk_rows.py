"""The rows that one proxy's disk needs so that an action lasts, unless ProxySQL would start worse with them.

A SAVE would take everybody's unsaved edits with it. So only the cells that the action has changed are copied, and only
while they are in force.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from proxydeck.actions.planning.guards import firewall_of, is_on
from proxydeck.actions.planning.journal_entry import Entry
from proxydeck.actions.planning.recovered_rows import RecoveredRows, RowId, applied
from proxydeck.actions.planning.staging import as_layout, with_servers
from proxydeck.frozen import frozen
from proxydeck.model import drift, weight_tags
from proxydeck.model.config import Server, read_server
from proxydeck.model.edits import SERVERS_TABLE, Edit, edited, joined, servers_as_running
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.secrets import has_token
from proxydeck.model.text import listing, number, some
from proxydeck.model.weight_tags import split_marks, with_marks_of


@frozen
class DiskRows:
    """Some edits to memory, carried over to disk."""

    # The proxy, with what is in force as its memory.
    proxy: Proxy
    own: Sequence[Edit]
    # Edits that memory does not get.
    disk_only: Sequence[Edit] = ()

    @classmethod
    def of_running(cls, proxy: Proxy, edits: Sequence[Edit], disk_only: Sequence[Edit]) -> "DiskRows":
        """For a proxy that has been read after the action. Edits that have not reached runtime are left out."""
        own = [edit for edit in edits if edit.proxy == proxy.address]
        modules = {edit.module for edit in own}
        found = (each for module in modules for each in drift.compare(proxy, module, Layer.MEMORY, Layer.RUNTIME))
        waiting = {(each.table, each.subject) for each in found if each.table != SERVERS_TABLE}
        running = edited(proxy, servers_as_running(proxy))
        loaded = (edit for edit in own if (edit.table, edit.difference().subject) not in waiting)
        return cls(running, [edit for edit in loaded if has_changes(edit, edit.current(running))], disk_only)

    @cached_property
    def _wanted(self) -> list[Edit]:
        rows: dict[RowId, Edit] = {}
        added = {edit.row_id for edit in self.own if edit.before is None}
        for edit in self.own:
            stored, live = edit.current(self.proxy, Layer.DISK), edit.current(self.proxy)
            kin = self._kin(edit, Layer.MEMORY)
            strays = self._strays(edit)
            if edit.before and live:
                for each in (replace(edit, before=stored), *(strays if kin[0].row_id == edit.row_id else ())):
                    if row := rows[each.row_id].after if each.row_id in rows else each.before:
                        rows[each.row_id] = replace(each, after=with_cells_of(row, edit, live))
            else:
                rows[edit.row_id] = replace(edit, before=stored, after=live)
                if all(each.row_id in added for each in kin):
                    rows |= {each.row_id: each for each in strays}
        rows |= {edit.row_id: edit for edit in self._for_disk_alone()}
        return [replace(edit, secrets={}) for edit in rows.values() if edit.before != edit.after]

    def _for_disk_alone(self) -> Iterator[Edit]:
        for edit in (edit for edit in self.disk_only if edit.proxy == self.proxy.address):
            stored = edit.current(self.proxy, Layer.DISK)
            if edit.before != edit.after and (stored or edit.before is None):
                yield replace(edit, before=stored, after=applied(edit, stored))

    @cached_property
    def harm(self) -> str | None:
        """Why ProxySQL would start worse with these rows on disk, or None."""
        return why_worse(self.proxy, with_disk(self.proxy, self._wanted), self._wanted) if self._wanted else None

    @property
    def edits(self) -> list[Edit]:
        """The edits that disk still needs. Their rows are those of the disk layer."""
        return [] if self.harm else self._wanted

    @property
    def why_not(self) -> str | None:
        """Why the change will not last even with `edits` made, or None if it will."""
        changed = (edit for edit in self.own if edit.before and edit.after and edit.current(self.proxy))
        stored = {edit.row_id for edit in self._wanted if edit.after}
        unwritten = (edit for edit in changed if edit.row_id not in stored)
        absent = [e for e in unwritten if e.current(self.proxy, Layer.DISK) is None and not self._strays(e)]
        names = some(dict.fromkeys(f"{edit.table} {edit.difference().subject}" for edit in absent))
        return self.harm or (f"{names} has never been saved" if absent else None)

    def _strays(self, edit: Edit) -> list[Edit]:
        """The rows that only disk has of the edit's node or user, each as an edit that deletes it."""
        return [each for each in self._kin(edit, Layer.DISK) if each.current(self.proxy) is None]

    def _kin(self, edit: Edit, layer: Layer) -> Sequence[Edit]:
        """The rows that stand for the same node or user as the edit's row, with the leading one first.

        A SAVE FROM RUNTIME spreads a node over its cluster's hostgroups and splits a user in two, so memory and disk
        need not have them under the same keys.
        """
        if not _has_families(edit.table):
            return [edit] if layer is Layer.MEMORY and edit.current(self.proxy) else []
        return self._families[layer].get(self._family(edit), ())

    @cached_property
    def _families(self) -> Mapping[Layer, Mapping[object, Sequence[Edit]]]:
        families: dict[Layer, dict[object, list[Edit]]] = {Layer.MEMORY: {}, Layer.DISK: {}}
        for layer, found in families.items():
            for table in filter(_has_families, {edit.table for edit in self.own}):
                key, records = self.proxy.key_of(table), self.proxy.records(table, layer)
                rows = (Edit.of(self.proxy.address, table, row, None, key=key) for row in records)
                for each in sorted(rows, key=lambda row: self._places.get(row.key.get("hostgroup_id"), (0, 0))[1]):
                    found.setdefault(self._family(each), []).append(each)
        return families

    def _family(self, edit: Edit) -> object:
        if edit.table != SERVERS_TABLE:
            return edit.table, edit.key["username"]
        hostgroup = edit.key["hostgroup_id"]
        return self._places.get(hostgroup, (hostgroup,))[0], edit.node

    @cached_property
    def _places(self) -> Mapping[str | None, tuple[str, int]]:
        """For each hostgroup in which a monitor moves rows: its writer hostgroup, and its place in the definition."""
        groups = drift.monitored_groups(self.proxy)
        return {str(each): (str(group[0]), place) for group in groups for place, each in enumerate(group)}


def _has_families(table: str) -> bool:
    return table == SERVERS_TABLE or catalog.kind_of(table) in catalog.USERS.tables


def has_changes(edit: Edit, row: Record | None) -> bool:
    """Whether a row has the edit's changes. Any secret will do, because tokens from the journal cannot be compared."""
    if row is None or edit.after is None:
        return row is edit.after
    wanted = with_cells_of(row, edit, edit.after)
    return all(has_token(cell) or row.get(column) == wanted[column] for column, cell in edit.changes.items())


def with_cells_of(row: Record, edit: Edit, source: Record) -> Record:
    """The row with the source's values in the cells that the edit changes.

    Where the edit only sets or clears a mark, the rest of the comment is not the action's, and stays.
    """
    cells = {column: source.get(column) for column in edit.changes}
    if edit.table == SERVERS_TABLE and edit.before and "comment" in cells:
        old, new, own, other = (each["comment"] or "" for each in (edit.before, edit.changes, row, source))
        if split_marks(old)[0] == split_marks(new)[0]:
            cells["comment"] = with_marks_of(own, other)
    elif edit.table == SERVERS_TABLE and row.get("weight") == "0" != cells.get("weight", "0"):
        # The new weight ends a drain that only this row still has.
        cells["comment"] = weight_tags.unmarked(read_server(row)).comment
    return {**row, **cells}


def with_disk(proxy: Proxy, edits: Sequence[Edit]) -> Proxy:
    """The proxy as it would be with those edits made on disk."""
    names = {edit.table for edit in edits}
    stored = edited(proxy.with_tables({name: proxy.table(name, Layer.DISK) for name in names}), edits)
    return proxy.with_tables({Layer.DISK.value + name: stored.table(name) for name in names})


def still_needed(entry: Entry, proxy: Proxy, *, in_force: bool) -> list[Edit]:
    """All that a proxy's disk still needs once an action has ended, whether it is `in_force` or was taken back."""
    proxy = with_disk(proxy, unstaging := list(_unstaging(entry, proxy)))
    own = DiskRows.of_running(proxy, entry.lasting, entry.disk_only).edits if in_force else _taking_back(entry, proxy)
    return [edit for edit in joined(unstaging, own) if edit.before != edit.after]


def _unstaging(entry: Entry, proxy: Proxy) -> Iterator[Edit]:
    """If somebody has saved the servers during the action, the edits that turn the staged rows into the real ones."""
    share = RecoveredRows(entry, proxy, True)
    if share.has_staged_rows(Layer.DISK) and not share.has_staged_rows():
        for edit in (edit for edit in share.rows.values() if edit.table == SERVERS_TABLE):
            yield replace(edit, before=edit.current(proxy, Layer.DISK), after=edit.current(proxy))


def with_saved_weights(proxy: Proxy, edits: Sequence[Edit]) -> Iterator[Edit]:
    """The edits to disk for a drain or an undrain of a node whose weight is not saved.

    The mark of a drain carries the weight, so copying it would save that too. Disk's own row is drained instead.
    """
    for edit in (edit for edit in edits if edit.proxy == proxy.address and edit.table == SERVERS_TABLE):
        stored = edit.current(proxy, Layer.DISK)
        if not (edit.before and edit.after and stored):
            continue
        before, after, saved = map(read_server, (edit.before, edit.after, stored))
        old_mark, new_mark = map(weight_tags.weight_before_drain, (before, after))
        if old_mark is None and new_mark is not None:
            row = weight_tags.set_soft(saved) if after.soft and after.weight else weight_tags.drained(saved)
        elif after == weight_tags.restored(before):
            row = weight_tags.restored(saved)
        elif after == weight_tags.reopened(before):
            row = weight_tags.reopened(saved)
        else:
            continue
        if weight_tags.restored(saved).weight not in (0, weight_tags.restored(after).weight):
            yield replace(edit, before=stored, after={**stored, **row.record()})


def back_to_earlier_disk(entry: Entry, undoing: Sequence[Edit]) -> Iterator[Edit]:
    """The edits to disk for an `undo`, in the rows where disk did not have the values that memory goes back to.

    Those were somebody's unsaved edits, and stay unsaved.
    """
    earlier = {edit.row_id: edit.after for edit in entry.disk}
    added = {edit.row_id for edit in entry.disk_only if edit.after and not edit.before}
    for edit in (edit for edit in undoing if edit.row_id in earlier):
        old = earlier[edit.row_id]
        if edit.before and edit.after and old is None:
            # The row itself was unsaved. An edit to disk alone never adds it, and changes it if it was saved since.
            yield replace(edit, after=None) if edit.row_id in added else edit
            continue
        if edit.before and edit.after:
            old = {**edit.after, **{column: cell for column, cell in (old or {}).items() if column in edit.changes}}
        if old != edit.after:
            restoring = replace(edit, after=old)
            # The journal has no secrets, so disk keeps what it has instead.
            yield replace(edit, after=edit.before) if any(map(has_token, restoring.changes.values())) else restoring


def _taking_back(entry: Entry, proxy: Proxy) -> Iterator[Edit]:
    """The edits that give disk its earlier values, where it has a change that is not in force any more."""
    earlier = {edit.row_id: edit.after for edit in entry.disk}
    for edit in (edit for edit in (*entry.lasting, *entry.disk_only) if edit.proxy == proxy.address):
        stored, old = edit.current(proxy, Layer.DISK), earlier.get(edit.row_id, edit.before)
        if has_changes(edit, stored) and not has_changes(edit, old) and not has_changes(edit, edit.current(proxy)):
            if stored and old:
                old = {**stored, **{column: old[column] for column in edit.changes if not has_token(old.get(column))}}
            yield replace(edit, before=stored, after=old, secrets={})


def started_from(proxy: Proxy, layer: Layer) -> Proxy:
    """The proxy with that layer in all three, once its monitor has placed the nodes as they are now."""
    names = (name.removeprefix(Layer.DISK.value) for name in proxy.frame.tables if name.startswith(Layer.DISK.value))
    started = proxy.with_tables({each.value + name: proxy.table(name, layer) for name in names for each in Layer})
    rows: list[Server] = []
    for definition in started.definitions():
        own = started.servers_in(definition.hostgroups)
        verdicts = ((row.address, started.verdict(proxy.checks.get(row.address, ()), definition)) for row in own)
        health = {node: verdict for node, verdict in verdicts if verdict}
        rows += started.monitors[definition.kind].settle(definition, own, health, first_run=True)
    return with_servers(started, Layer.RUNTIME, as_layout(rows))


def why_worse(unsaved: Proxy, saved: Proxy, edits: Sequence[Edit]) -> str | None:
    """Why a proxy would start worse once `saved`, with the edits on disk, than it would without them. None if not.

    A fault that the running configuration has too is the operator's choice.
    """
    before, after = started_from(unsaved, Layer.DISK), started_from(saved, Layer.DISK)
    running = started_from(unsaved, Layer.MEMORY)
    hostgroups = {row.hostgroup for proxy in (before, running) for row in proxy.servers()}
    new, old, chosen = (_starved(proxy, hostgroups) for proxy in (after, before, running))
    # A user that disk did not have could not have logged in at all.
    users = [{f"user {row['username']}" for row in each.records("mysql_users")} for each in (before, after)]
    if starved := sorted(pair for pair in new - old - chosen if pair[1] not in users[1] - users[0]):
        hostgroup = starved[0][0]
        senders = some([sender for group, sender in starved if group == hostgroup])
        return f"hostgroup {hostgroup} would start with no usable server for {senders}"
    return next((reason for edit in edits for reason in _unmet_needs(edit, after, running)), None)


def _starved(proxy: Proxy, hostgroups: Collection[int]) -> set[tuple[int, str]]:
    """Each hostgroup that has no usable server, with each user or rule that sends it traffic."""
    serving = {row.hostgroup for row in proxy.servers() if row.serving}
    writers = {(each.writer, "writes") for each in proxy.definitions() if each.has_writer}
    routed = {(hostgroup, sender) for hostgroup in set(hostgroups) - serving for sender in proxy.routed_to(hostgroup)}
    return {(hostgroup, sender) for hostgroup, sender in writers | routed if hostgroup not in serving}


def _unmet_needs(edit: Edit, after: Proxy, running: Proxy) -> Iterator[str]:
    """What the edit relies on, and has only because of somebody's unsaved change."""
    if edit.after is None:
        return
    if edit.table == SERVERS_TABLE and edit.before is None:
        hostgroup = number(edit.key["hostgroup_id"])
        saved = {(each.kind, each.writer) for each in after.definitions()}
        for each in running.definitions():
            if hostgroup in each.hostgroups and (each.kind, each.writer) not in saved:
                yield f"{each.name} is not on disk itself"
    protocol, _, name = (edit.key.get("variable_name") or "").partition("-")
    if name == "firewall_whitelist_enabled" and is_on(after, f"{protocol}-{name}", Layer.MEMORY):
        lists = running.tables_of(firewall_of(protocol))
        if any(set(after.table(table).rows) != set(running.table(table).rows) for table in lists):
            yield "the firewall's lists are different on disk"
    if unsaved := [name for name in _needed(edit) if after.variables().get(name) != running.variables().get(name)]:
        yield f"it relies on {listing(unsaved)}, and disk has another value"


def _needed(edit: Edit) -> Sequence[str]:
    """The variables without which the edited row would lock clients or the monitor out."""
    stem, _, part = (edit.key.get("variable_name") or "").rpartition("_")
    if part in ("username", "password"):
        return f"{stem}_username", f"{stem}_password"
    if edit.table in catalog.DEFINITIONS and edit.before is None:
        return catalog.MONITOR_USER, catalog.MONITOR_PASSWORD
    return ("mysql-have_ssl",) if edit.module is catalog.USERS and edit.changes.get("use_ssl") == "1" else ()
