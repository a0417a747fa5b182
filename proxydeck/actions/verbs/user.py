"""`user add`, `set`, `password` and `remove`: the logins of applications, in mysql_users.

A user may be one row, or a frontend row and a backend row, as SAVE FROM RUNTIME leaves it. Every verb takes them all.
"""

import shlex
from collections.abc import Iterator
from dataclasses import field, replace

from proxydeck.actions.execution.steps import carry_out
from proxydeck.actions.halt import Halt
from proxydeck.actions.intent import EDITS_WHOLE_PROXY, Intent
from proxydeck.actions.planning import row_edits, user_nodes
from proxydeck.actions.planning.draft import plan_change
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.plan import Context, Plan, Step
from proxydeck.actions.planning.recovered_rows import is_in_place
from proxydeck.actions.planning.row_edits import Typed
from proxydeck.actions.run import Run
from proxydeck.errors import InputError
from proxydeck.frozen import frozen
from proxydeck.model import drift
from proxydeck.model.edits import Change, Edit
from proxydeck.model.frame import Cell, Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog, columns
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import FAST_ROUTING, RULES, USERS
from proxydeck.model.tables.secrets import masked
from proxydeck.model.text import listing, number, some
from proxydeck.rules import split, split_refusals
from proxydeck.rules.split_rows import checks_for_users

SETTABLE = tuple(columns.USER_MEANINGS)


@frozen
class UserIntent(Intent):
    unused_options = EDITS_WHOLE_PROXY

    name: str

    def __post_init__(self) -> None:
        if not columns.column(USERS, "username").parse(self.name):
            raise InputError("The user's name is empty. Give one.")

    def _rows(self, proxy: Proxy) -> list[Record]:
        return row_edits.rows_with(proxy, USERS, {"username": self.name})

    def _plan(self, context: Context, change: Change, own: Record | None = None) -> Plan:
        reconcile = row_edits.meant_to_load(context.snapshot, USERS, change.edits, self.name, own)
        whole = replace(change, reconcile=reconcile, saves=[catalog.USERS])
        if any("default_hostgroup" in edit.changes for edit in change.edits if edit.after):
            whole = whole.including(checks_for_users(context.snapshot.answering, change.edits))
        plan = plan_change(context, whole)
        if not change.edits:
            return plan
        return replace(plan, steps=(*plan.steps, _ConfirmUser(self.name, tuple(change.edits))))


def _cells(typed: Typed, password: str | None) -> dict[str, Cell]:
    cells = columns.parse_cells(USERS, typed)
    if other := [name for name in cells if name not in SETTABLE]:
        raise InputError(f"{listing(other)} cannot be set this way. Choose from: {listing(SETTABLE)}.")
    if number(cells.get("default_hostgroup")) < 0:
        raise InputError("ProxySQL leaves out a user whose default_hostgroup is negative. Give a hostgroup.")
    return cells if password is None else {**cells, **columns.parse_cells(USERS, {"password": password})}


def _effects(snapshot: Snapshot, cells: Record) -> Iterator[str]:
    """What to know about the new values. Raises InputError for one that would lock all clients out."""
    proxy = snapshot.proxy
    if cells.get("use_ssl") == "1":
        if any(each.variables().get("mysql-have_ssl") == "false" for each in snapshot.answering):
            raise InputError(
                "ProxySQL offers clients no TLS, so with use_ssl=1 none could log in. "
                "First run `proxydeck set mysql-have_ssl true`."
            )
        yield "A client that logs in without TLS is REFUSED from now on."
    if (home := cells.get("default_hostgroup")) and user_nodes.with_siblings(proxy, number(home))[0] != number(home):
        yield f"Hostgroup {home} is not the writer of its cluster. That is right only for a user that never writes."
    if cells.get("transaction_persistent") == "0":
        yield "Rules may then send a statement of an open transaction to another node, OUTSIDE that transaction."
    if cells.get("fast_forward") == "1":
        yield "Its new sessions skip all rules. Each keeps one connection for its whole life, and so blocks a switch."
        if split_refusals.has_checks(proxy, Layer.RUNTIME):
            yield "The read/write split then CANNOT stop it from making a table that the readers lack."
    if cells.get("password") == "":
        yield "The password is EMPTY."


@frozen
class AddUser(UserIntent):
    password: str = field(repr=False)
    typed: Typed = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        _cells(self.typed, self.password)

    def _row(self, snapshot: Snapshot) -> Record:
        cells = _cells(self.typed, self.password)
        existing = [row["default_hostgroup"] for proxy in snapshot.answering for row in self._rows(proxy)]
        home = cells.get("default_hostgroup") or next(iter(existing), None) or user_nodes.only_home(snapshot.proxy)
        return {"username": self.name, **cells, "default_hostgroup": str(home)}

    def plan(self, context: Context) -> Plan:
        snapshot, given = context.snapshot, _cells(self.typed, None)
        row_edits.require_table(snapshot, USERS, given)
        row = self._row(snapshot)
        wanted = masked(USERS, {"active": "1", **row})
        for proxy in snapshot.answering:
            names = {name for own in self._rows(proxy) for name in wanted if (own[name] or "") != (wanted[name] or "")}
            if names:
                raise InputError(
                    f"{proxy.address} already has a user {self.name}, with another {listing(sorted(names))}. "
                    "Change it with `user set` or `user password`."
                )
        edits = [row_edits.add_row(proxy, USERS, row) for proxy in snapshot.answering if not self._rows(proxy)]
        notes = [f"Its statements go to hostgroup {row['default_hostgroup']}, unless a rule sends them elsewhere."]
        readers = [rule for proxy in snapshot.answering for rule in proxy.records(RULES) if split.is_reader_rule(rule)]
        if readers and all(rule.get("username") not in (None, "", self.name) for rule in readers):
            notes.append("Its reads are NOT split. Run `proxydeck setup --split` again for that.")
        change = Change(
            f"user add {shlex.quote(self.name)}{row_edits.as_options(USERS, given)}",
            edits=edits,
            notes=[*notes, *_effects(snapshot, row)] if edits else (),
            already=f"The user {self.name} is already there.",
        )
        return self._plan(context, change)


@frozen
class SetUser(UserIntent):
    """`user password` is this with a password and nothing typed."""

    typed: Typed = field(default_factory=dict, repr=False)
    password: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not _cells(self.typed, self.password):
            raise InputError("Give at least one column to set, such as --max-connections. See `user set --help`.")

    def _edits(self, snapshot: Snapshot) -> list[Edit]:
        cells = _cells(self.typed, self.password)
        row_edits.require_table(snapshot, USERS, cells)
        if lacking := [proxy.address for proxy in snapshot.answering if not self._rows(proxy)]:
            known = sorted({row["username"] or "" for row in snapshot.proxy.records(USERS)})
            others = f"The users are: {some(known, 20) or 'none'}. " * (len(lacking) == len(snapshot.answering))
            raise InputError(f"There is no user {self.name!r} on {listing(lacking)}. {others}`user add` adds one.")
        return [e for p in snapshot.answering for e in row_edits.change_rows(p, USERS, self._rows(p), cells)]

    def plan(self, context: Context) -> Plan:
        snapshot, given = context.snapshot, _cells(self.typed, None)
        edits = self._edits(snapshot)
        changed = {name: cell for edit in edits for name, cell in edit.changes.items()}
        notes = list(_effects(snapshot, changed))
        if "password" in changed:
            notes.append("From now on clients must log in with the new password. `undo` CANNOT bring back the old one.")
        if edits:
            notes.append("Clients that are connected keep the settings with which they logged in.")
        verb, extra = ("set", " --app-password" * (self.password is not None)) if given else ("password", "")
        what = "those values" if given else "that password, in clear or as its hash"
        change = Change(
            f"user {verb} {shlex.quote(self.name)}{row_edits.as_options(USERS, given)}{extra}",
            edits=edits,
            notes=notes,
            already=f"{self.name} already has {what}.",
        )
        return self._plan(context, change, _cells(self.typed, self.password))


@frozen
class RemoveUser(UserIntent):
    def plan(self, context: Context) -> Plan:
        snapshot, key = context.snapshot, {"username": self.name}
        row_edits.require_table(snapshot, USERS)
        edits = [edit for p in snapshot.answering for edit in row_edits.remove_rows(p, USERS, self._rows(p))]
        notes = []
        if any((edit.before or {}).get("password") for edit in edits):
            notes.append(
                "`undo` CANNOT bring it back, as the journal keeps no password. --active 0 only switches it off."
            )
        if rules := [rule["rule_id"] for rule in row_edits.rows_with(snapshot.proxy, RULES, key)]:
            notes.append(f"The rules for this user stay: {some(rules)}.")
        if row_edits.rows_with(snapshot.proxy, FAST_ROUTING, key):
            notes.append(f"Its rows in {FAST_ROUTING} stay.")
        change = Change(
            f"user remove {shlex.quote(self.name)}",
            edits=edits,
            notes=notes if edits else (),
            already=f"There is no user {self.name}.",
        )
        plan = self._plan(context, change)
        return replace(plan, confirm_names=(self.name,)) if edits and self.name.isprintable() else plan


@frozen
class _ConfirmUser(Step):
    """A repair after a fault writes no password, so it may leave a proxy without the change. This step says so."""

    resumes = True
    name: str
    edits: tuple[Edit, ...]

    @property
    def title(self) -> str:
        return f"Confirm the user {self.name} on every proxy"

    def is_on(self, proxy: Proxy) -> bool:
        unloaded = drift.compare(proxy, catalog.USERS, Layer.MEMORY, Layer.RUNTIME)
        own = (edit for edit in self.edits if edit.proxy == proxy.address)
        return all(is_in_place(e, e.current(proxy)) for e in own) and all(d.subject != self.name for d in unloaded)


@carry_out.register
async def _confirm(step: _ConfirmUser, run: Run) -> None:
    lacking = [proxy.address for proxy in (await run.read()).proxies if not step.is_on(proxy)]
    if lacking:
        raise Halt(
            Status.DIVERGED, f"The change to {step.name} is NOT in force on {listing(lacking)}. Repeat the command."
        )
