"""Which rows an action should leave when it puts them back or was cut off, given what others have done to them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from proxydeck.actions.planning.journal_entry import Entry
from proxydeck.actions.planning.staging import Layout, as_layout, record
from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.config import OFFLINE_HARD, OFFLINE_SOFT, ONLINE, SHUNNED, Server, read_server
from proxydeck.model.edits import SERVERS_TABLE, Edit, edited, server_edits
from proxydeck.model.frame import Cell, Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.secrets import has_token
from proxydeck.model.weight_tags import weight_before_drain
from proxydeck.topology.move import RowKey
from proxydeck.topology.scripted import rewritten_hostgroups

RowId = tuple[object, ...]
# Every form that a row had before the action, or that the action may have given it. None means that there is no row.
Forms = Sequence[Record | None]


@frozen
class RecoveredRows:
    """The rows of a journal entry on one proxy, when the entry is to be completed or reverted."""

    entry: Entry
    proxy: Proxy
    complete: bool

    @cached_property
    def rows(self) -> dict[RowId, Edit]:
        """An edit for each row that the action may have written: forward to complete it, or backward to revert it."""
        own = self._own(self.entry.rows)
        # A row that only a later step has staged must end up as that step found it.
        passing = (replace(edit, after=edit.before) for edit in reversed(self._own(self.entry.staged)))
        return {edit.row_id: edit if self.complete else edit.reversed() for edit in (*passing, *own)}

    @property
    def reverse(self) -> list[Edit]:
        """The entry's edits for `undo` on this proxy, as far as they can be made without a password."""
        return self._own(self.entry.reverse)

    def _own(self, edits: Iterable[Edit]) -> list[Edit]:
        own = [edit for edit in edits if edit.proxy == self.proxy.address]
        found = (with_present_secrets(edit, edit.current(self.proxy)) for edit in _without_monitor_logins(own))
        return list(filter(None, found))

    @cached_property
    def _forms(self) -> dict[RowId, list[Record | None]]:
        entry, address = self.entry, self.proxy.address
        forms: dict[RowId, list[Record | None]] = {row_id: [e.before, e.after] for row_id, e in self.rows.items()}
        restarted = () if address in entry.followed_on else entry.disk
        for edit in self._own((*entry.staged, *entry.reverse, *restarted)):
            if edit.row_id in forms:
                forms[edit.row_id].append(edit.after)
        if address not in entry.followed_on:
            self._guess_staged(forms)
        return forms

    def _guess_staged(self, forms: dict[RowId, list[Record | None]]) -> None:
        """Add the forms that may have been staged, for a proxy that has no record of them.

        They are the node's rows, in any hostgroup and with any status.
        """
        servers = {row_id: edit for row_id, edit in self.rows.items() if edit.table == SERVERS_TABLE}
        known: dict[object, list[Record]] = {}
        for row_id, edit in servers.items():
            known.setdefault(edit.node, []).extend(filter(None, forms[row_id]))
        for row_id, edit in servers.items():
            statuses = (ONLINE, SHUNNED, OFFLINE_SOFT, OFFLINE_HARD)
            forms[row_id] += ({**row, **edit.key, "status": status} for row in known[edit.node] for status in statuses)

    @cached_property
    def _wanted(self) -> list[Edit]:
        """The edits that bring memory to the goal, while keeping every edit that others have made."""
        found = [replace(edit, before=edit.current(self.proxy)) for edit in self.rows.values()]
        others = [edit for edit in found if edit.table != SERVERS_TABLE]
        edits = [replace(e, after=merged(e.after, self._forms[e.row_id], e.before)) for e in others]
        memory = as_layout(self.proxy.servers(Layer.MEMORY))
        servers = {_key(edit): edit for edit in found if edit.table == SERVERS_TABLE}
        goal = {key: row for key, row in memory.items() if key not in servers}
        goal |= {key: read_server(edit.after) for key, edit in servers.items() if edit.after}
        planned = dict(goal)
        for edit in self._own(self.entry.kept):
            seen = as_layout([read_server(edit.after)] if edit.after else [])
            goal = merged_servers(goal, {_key(edit): [edit.before]}, seen)
        goal = merged_servers(goal, {key: self._forms[edit.row_id] for key, edit in servers.items()}, memory)
        # What a script writes at each run is no edit to keep.
        rewritten = rewritten_hostgroups(self.proxy)
        goal = {key: row for key, row in goal.items() if key[0] not in rewritten}
        goal |= {key: row for key, row in planned.items() if key[0] in rewritten}
        return [*edits, *server_edits(self.proxy.address, memory.values(), goal.values())]

    @cached_property
    def conflicts(self) -> list[Edit]:
        """The action's changes to cells that somebody else has changed again."""
        wanted = edited(self.proxy, self._wanted)
        changes = (edit for edit in self.rows.values() if edit.before != edit.after)
        return [edit for edit in changes if not is_in_place(edit, edit.current(wanted))]

    def memory(self, *, overwrite: bool) -> Proxy:
        """The proxy with the memory that it should be left with."""
        wanted = edited(self.proxy, (edit for edit in self._wanted if not is_same(edit.after, edit.before)))
        forced = self.conflicts if overwrite else ()
        return edited(wanted, (replace(edit, after=applied(edit, edit.current(wanted))) for edit in forced))

    @property
    def others_edits(self) -> list[Edit]:
        """Other people's changes to the action's servers, as edits from the goal to the rows that will be left."""
        wanted = self.memory(overwrite=False)
        servers = (edit for edit in self.rows.values() if edit.table == SERVERS_TABLE)
        found = (replace(edit, before=edit.after, after=edit.current(wanted)) for edit in servers)
        return [edit for edit in found if edit.before != edit.after]

    def has_staged_rows(self, layer: Layer = Layer.MEMORY) -> bool:
        """Whether a layer has a row of mysql_servers in a form that only staging produces."""
        stored = {edit.row_id: edit.after for edit in self._own(self.entry.disk)}
        # The action writes its own cells into whichever rows disk has of a node.
        saved = {edit.node: edit.changes for edit in self._own(self.entry.lasting) if edit.before}
        for row_id, edit in self.rows.items():
            found = edit.current(self.proxy, layer) if edit.table == SERVERS_TABLE else None
            old = stored.get(row_id)
            if layer is Layer.DISK and found and self._is_drained_to_go(edit, found):
                continue
            if found and found not in (edit.before, edit.after, old, old and {**old, **saved.get(edit.node, {})}):
                forms = self._forms[row_id]
                cells = {**self._kept_cells(edit.node), **foreign_cells(found, forms)}
                # A staged row that somebody has edited still counts as staged.
                own = [{**form, **cells} for form in (edit.before, edit.after) if form]
                if any(forms) and found not in own and (own or "status" not in cells):
                    return True
        return False

    def _is_drained_to_go(self, edit: Edit, found: Record) -> bool:
        """`remove` drains a node first. If it ends there, the drain is meant to last."""
        is_drained = weight_before_drain(read_server(found)) is not None
        return edit.after is None and is_drained and found == edit.current(self.proxy)

    def _kept_cells(self, node: Address) -> Record:
        """The values that the action has seen others give a node. It has since written those itself, to keep them."""
        edits = (edit for edit in self._own(self.entry.kept) if edit.table == SERVERS_TABLE and edit.node == node)
        return {name: cell for edit in edits if edit.before for name, cell in edit.changes.items() if name != "status"}


def _key(edit: Edit) -> RowKey:
    return read_server(edit.key).key


def is_same(wanted: Record | None, found: Record | None) -> bool:
    """Whether the row that was found has the wanted values. `wanted` may name only some columns."""
    return wanted is found if wanted is None or found is None else wanted.items() <= found.items()


def is_in_place(edit: Edit, found: Record | None) -> bool:
    """Whether a row already has the edit's changes."""
    return is_same(edit.after and edit.changes, found)


def applied(edit: Edit, found: Record | None) -> Record | None:
    """The row with the edit's changes applied."""
    return {**found, **edit.changes} if found and edit.after else edit.after


def without_logins(edits: Sequence[Edit]) -> list[Edit]:
    """The edits, without those that would have to write a password, which the journal does not keep."""
    return [edit for edit in _without_monitor_logins(edits) if not any(map(has_token, edit.changes.values()))]


def _without_monitor_logins(edits: Sequence[Edit]) -> list[Edit]:
    """The edits, without those of variables that hold a password.

    The user name that goes with a password is left out too, because the old name would not log in with the new
    password.
    """
    secret = (edit for edit in edits if has_token((edit.after or {}).get("variable_value")))
    names = {edit.key["variable_name"] or "" for edit in secret}
    names |= {name.replace("_password", "_username") for name in names}
    return [edit for edit in edits if edit.key.get("variable_name") not in names]


def with_present_secrets(edit: Edit, found: Record | None) -> Edit | None:
    """A journalled edit that leaves the row's secrets as they are found, or None if the row and its secrets are gone.

    The journal has tokens in place of secrets. They cannot be written back, and mean nothing to another process.
    """
    if found is None:
        return None if any(map(has_token, (*(edit.before or {}).values(), *(edit.after or {}).values()))) else edit

    def present(row: Record | None) -> Record | None:
        return row and {column: found.get(column) if has_token(cell) else cell for column, cell in row.items()}

    return replace(edit, before=present(edit.before), after=present(edit.after), secrets={})


def is_own(found: Record | None, forms: Forms) -> bool:
    return None in forms if found is None else any(forms) and not foreign_cells(found, forms)


def foreign_cells(found: Record, forms: Forms) -> dict[str, Cell]:
    """The cells of `found` whose value is in none of the forms, so that somebody else must have set it.

    A form may name only some columns, as that of a new row does. It then allows any value in the others.
    """
    known = [form for form in forms if form]
    return {column: cell for column, cell in found.items() if all(form.get(column, cell) != cell for form in known)}


def merged(goal: Record | None, forms: Forms, found: Record | None) -> Record | None:
    """The row that the action wants, plus any change that somebody else has made to it."""
    if is_own(found, forms):
        return goal
    return found and {**(goal or found), **foreign_cells(found, forms)}


def merged_servers(goal: Layout, forms: Mapping[RowKey, Forms], found: Layout) -> dict[RowKey, Server]:
    """Like `merged`, for all of mysql_servers. Rows that `forms` does not name stay as `goal` has them."""
    result = dict(goal)
    edited = [key for key in sorted(forms) if not is_own(record(found, key), forms[key])]
    for key in edited:
        result.pop(key, None)
        if row := merged(record(goal, key), forms[key], record(found, key)):
            result[key] = read_server(row)
    for key in (key for key in edited if key in result and key not in goal and any(forms[key])):
        # This row exists only because it was staged. If somebody edited all of a node's rows, the configured row has
        # the edit too, and this one can go.
        # If the node has no configured row, its first row keeps the edit.
        cells = foreign_cells(found[key].record(), forms[key])
        own = (row.record() for other, row in result.items() if (other in goal or other < key) and other[1] == key[1])
        if any(cells.items() <= row.items() for row in own):
            del result[key]
        elif "status" not in cells and not result[key].removed:
            result[key] = result[key]._replace(status=ONLINE)
    return result


def differing_forms(layouts: Iterable[Layout], found: Layout) -> dict[RowKey, Forms]:
    """For each row of `found` that differs from all of the layouts, the forms that it has in them."""
    layouts = list(layouts)
    keys = {*found, *(key for layout in layouts for key in layout)}
    strange = (key for key in sorted(keys) if all(layout.get(key) != found.get(key) for layout in layouts))
    return {key: [record(layout, key) for layout in layouts] for key in strange}
