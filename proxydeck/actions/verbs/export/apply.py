"""`apply`: giving the proxies the configuration in a file."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from proxydeck.actions.execution import user_logins
from proxydeck.actions.execution.monitor_login import LoginTrial, on_all_proxies, read_secret
from proxydeck.actions.execution.steps import carry_out
from proxydeck.actions.execution.user_logins import UserLogin
from proxydeck.actions.halt import Halt
from proxydeck.actions.intent import Intent
from proxydeck.actions.planning.draft import plan_change
from proxydeck.actions.planning.finishing import listed
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.layer_copy import readable_modules
from proxydeck.actions.planning.load_order import switch_first
from proxydeck.actions.planning.plan import Context, Plan, Step
from proxydeck.actions.planning.recovered_rows import is_in_place
from proxydeck.actions.run import Run
from proxydeck.actions.verbs.export import file_guards, file_variables
from proxydeck.actions.verbs.export.exported import Exported
from proxydeck.actions.verbs.export.file_difference import FileDifference
from proxydeck.actions.verbs.export.file_guards import RuleReview
from proxydeck.actions.verbs.export.reader import read_export
from proxydeck.connect.link import Network
from proxydeck.model import drift, own_servers, variables
from proxydeck.model.address import Address
from proxydeck.model.change import Change, Guard
from proxydeck.model.edits import SERVERS_TABLE, Edit, edited
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.names import USERS, VARIABLES_TABLE
from proxydeck.model.text import listing, number, some
from proxydeck.observe.observer import Observer
from proxydeck.observe.readings import Reading
from proxydeck.observe.tables import wanted_for
from proxydeck.observe.traffic import read_with_queries

_USERS_TRIED_AT_ONCE = 8
# Each proxy's difference from the file, and that proxy as it will run with the file.
Loaded = Mapping[FileDifference, Proxy]


@dataclass(frozen=True)
class ConfirmSecrets(Step):
    title = "Confirm that every proxy has the new secrets"
    resumes = True
    edits: tuple[Edit, ...]


@carry_out.register
async def confirm_secrets(step: ConfirmSecrets, run: Run) -> None:
    proxies = {proxy.address: proxy for proxy in (await run.read()).proxies}
    missing = [edit for edit in step.edits if edit.proxy in proxies and not _is_loaded(edit, proxies[edit.proxy])]
    if missing:
        names = some(dict.fromkeys(f"{edit.table} {_name(edit)} on {edit.proxy}" for edit in missing))
        raise Halt(Status.DIVERGED, f"The new secret of {names} is not in effect. Repeat the command.")


def _is_loaded(edit: Edit, proxy: Proxy) -> bool:
    waiting = {(d.table, d.subject) for d in drift.compare(proxy, edit.module, Layer.MEMORY, Layer.RUNTIME)}
    return is_in_place(edit, edit.current(proxy)) and (edit.table, _name(edit)) not in waiting


def _name(edit: Edit) -> str:
    return drift.subject(edit.table, tuple(edit.key.values()))


@dataclass(frozen=True)
class ApplyFile(Intent):
    """Add and change rows until the proxies have what the file has. With `prune`, delete the other rows too."""

    name: str
    file: Exported = field(repr=False)
    prune: bool = False
    # The tables of one host or one ProxySQL Cluster that the file has, and that were not asked for.
    skipped: tuple[str, ...] = ()
    # What `look` found with the secrets that a snapshot does not have.
    objections: tuple[Guard, ...] = ()
    refused_users: tuple[Guard, ...] = ()
    remarks: tuple[str, ...] = ()

    @classmethod
    def read(cls, path: Path, *, prune: bool = False, host_tables: bool = False) -> "ApplyFile":
        file = read_export(path)
        tables = {
            name: rows for name, rows in file.tables.items() if host_tables or not catalog.module_of(name).is_local
        }
        skipped = tuple(name for name, rows in file.tables.items() if rows and name not in tables)
        return cls(path.name, replace(file, tables=tables), prune, skipped)

    @property
    def _modules(self) -> list[str]:
        return [*catalog.MODULES, *(catalog.module_of(table).name for table in self.file.tables)]

    @property
    def wanted(self) -> Sequence[Reading]:
        return wanted_for(self._modules)

    def _differences(self, snapshot: Snapshot) -> list[FileDifference]:
        present = drift.modules_of(snapshot.answering)
        readable_modules(Context(snapshot), [name for name in self._modules if name in present])
        return [FileDifference(proxy, self.file, snapshot.answering, prune=self.prune) for proxy in snapshot.answering]

    async def look(self, observer: Observer) -> tuple[Snapshot, Intent]:
        loaded = _loaded(self._differences((await read_with_queries(observer)).require_proxy()))
        # The roles of nodes that no proxy has checked yet are predicted from what the nodes themselves say.
        monitored = (node for proxy in loaded.values() for node in _checked_nodes(proxy, also_plain=False))
        snapshot = await observer.read_nodes([*monitored, *self._new_servers(loaded)])
        guards: list[Guard] = []
        for each, proxy in loaded.items():
            guards += await _objections_about_logins(observer.network, each, proxy)
        trials = await _try_monitor(observer.network, snapshot, loaded)
        guards += (guard for trial in trials for guard in trial.guards)
        users = await _try_users(observer.network, snapshot, loaded)
        remarks = (*(note for trial in trials for note in trial.notes), *users.notes)
        return snapshot, replace(self, objections=tuple(guards), refused_users=users.guards, remarks=remarks)

    def _new_servers(self, loaded: Loaded) -> list[Address]:
        pairs = loaded.items() if SERVERS_TABLE in self.file.tables else ()
        return list(dict.fromkeys(node for each, proxy in pairs for node in file_guards.new_servers(each.proxy, proxy)))

    def _harm_to_clients(self, snapshot: Snapshot, loaded: Loaded) -> tuple[list[Guard], list[str]]:
        """The guards and notes that `user`, `rule` and `add` have for the same changes.

        While no proxy has a user they are all notes: no client can be harmed, and any export must be restorable.
        """
        edits = [edit for each in loaded for edit in each.edits]
        rules, new = RuleReview(snapshot, self.file, edits, list(loaded.values())), self._new_servers(loaded)
        guards = list(dict.fromkeys([*self.refused_users, *rules.guards, *file_guards.silent_servers(snapshot, new)]))
        notes = rules.notes
        if unasked := [node for node in new if node not in snapshot.nodes]:
            notes.append(f"Without a node login it is not known whether {some(unasked)} can serve. Give --node-user.")
        if not file_guards.has_users(snapshot):
            warnings = [*map(file_guards.as_warning, guards), *(f"WARNING: {each}" for each in rules.mistakes)]
            return [], list(dict.fromkeys([*warnings, *notes]))
        if rules.mistakes:
            raise rules.mistakes[0]
        return guards, list(dict.fromkeys(notes))

    def plan(self, context: Context) -> Plan:
        differences = self._differences(context.snapshot)
        edits = [edit for each in differences for edit in each.edits]
        harm, warnings = self._harm_to_clients(context.snapshot, _loaded(differences))
        guards = [*self.objections, *harm]
        for each in differences:
            guards += file_variables.objections(each.new_at_runtime)
            guards += file_guards.emptied_hostgroups(each.proxy, edited(each.proxy, each.edits))
        notes = listed(context, ((each.proxy.address, note) for each in differences for note in self._notes(each)))
        if self.skipped:
            whose = "they belong to one host or one ProxySQL Cluster"
            notes += (f"Not applied: {listing(self.skipped)}, as {whose}. --host-tables applies them too.",)
        change = Change(
            f"apply {self.name}{' --prune' * self.prune}",
            edits=edits,
            reconcile={name for each in differences for name in each.to_load},
            saves=list(filter(self._mentions, drift.modules_of(context.snapshot.answering).values())),
            guards=guards,
            notes=[*notes, *warnings, *self.remarks],
            already="The file changes nothing.",
        )
        plan = file_guards.without_traffic_guards(context, switch_first(plan_change(context, change)))
        if missing := dict.fromkeys(row for each in differences for row in each.missing):
            plan = replace(plan, incomplete=f"Not created, because the file lacks their secrets: {some(missing, 8)}.")
        secret = tuple(edit for edit in edits if edit.secrets)
        # `undo` goes in the opposite order, so that a row is deleted before another takes its unique values.
        return replace(plan, steps=(*plan.steps, *[ConfirmSecrets(secret)] * bool(secret)), reverse=plan.reverse[::-1])

    def _mentions(self, module: catalog.Module) -> bool:
        if module.prefix:
            return any(name.startswith(module.prefix) for name in self.file.variables.cells)
        return module in map(catalog.module_of, self.file.tables)

    def _notes(self, difference: FileDifference) -> Iterator[str]:
        yield from difference.notes
        for name, value in difference.new_at_runtime.items():
            yield from (note for note in variables.effects(name, value) if note != variables.NO_UNDO)
        for job in (edit.after for edit in difference.edits if edit.table == "scheduler" and edit.after):
            if job["active"] == "1":
                yield f"ProxySQL will RUN {job['filename']} on its host every {job['interval_ms']} ms."
        if lost := [edit.difference() for edit in difference.edits if edit.loses_a_secret]:
            names = (d.subject if d.table == VARIABLES_TABLE else f"{d.table} {d.subject.split('/')[0]}" for d in lost)
            yield f"`undo` cannot bring back the secrets of {some(dict.fromkeys(names))}: the journal keeps none."
        if difference.edits and self.file.variables.left_out:
            yield f"Not in the file, and so kept as they are: {listing(sorted(self.file.variables.left_out))}."


def _loaded(differences: Sequence[FileDifference]) -> Loaded:
    return {each: file_guards.as_loaded(edited(each.proxy, each.edits)) for each in differences}


def _checked_nodes(loaded: Proxy, *, also_plain: bool) -> dict[Address, bool]:
    """The nodes that a monitor places or, with `also_plain`, all that it checks, and whether it uses TLS to each."""
    if not own_servers.is_monitored(loaded):
        return {}
    placed = {hostgroup for group in drift.monitored_groups(loaded) for hostgroup in group}
    rows = [row for row in loaded.servers() if not row.removed and (also_plain or row.hostgroup in placed)]
    with_tls = {row.address for row in rows if row.uses_tls}
    return {row.address: row.address in with_tls for row in rows}


async def _objections_about_logins(network: Network, difference: FileDifference, wanted: Proxy) -> list[Guard]:
    present = await read_secret(network.proxy(wanted.address), variables.ADMINS)
    credentials = difference.values.get(variables.ADMINS, present)
    guards = list(file_guards.admin_logins(difference.proxy, wanted, present, credentials))
    for user in sorted(file_guards.leaving_users(difference.proxy, wanted)):
        guards += user_logins.in_use(user, await user_logins.count_clients(network, [wanted], user))
    return guards


async def _try_monitor(network: Network, snapshot: Snapshot, loaded: Loaded) -> list[LoginTrial]:
    """Try the monitor's login on the new nodes that it places or, if the login is new, on every server."""
    logins: dict[tuple[str, str], list[Mapping[Address, bool]]] = {}
    for each, proxy in loaded.items():
        new = each.new_at_runtime
        is_new = not new.keys().isdisjoint({catalog.MONITOR_USER, catalog.MONITOR_PASSWORD})
        proven = {(row.address, row.uses_tls) for row in each.proxy.servers() if not row.removed and not is_new}
        checked = _checked_nodes(proxy, also_plain=is_new)
        if nodes := {node: tls for node, tls in checked.items() if (node, tls) not in proven}:
            user = new.get(catalog.MONITOR_USER, each.proxy.variables().get(catalog.MONITOR_USER, ""))
            password = new.get(catalog.MONITOR_PASSWORD)
            if password is None:
                password = await read_secret(network.proxy(proxy.address), catalog.MONITOR_PASSWORD)
            logins.setdefault((user, password), []).append(nodes)
    return [await LoginTrial.of(network, snapshot, on_all_proxies(nodes), *login) for login, nodes in logins.items()]


async def _try_users(network: Network, snapshot: Snapshot, loaded: Loaded) -> UserLogin:
    """Try the logins that `user` would try for the same edits, on the servers that the proxies will have."""
    logins: dict[tuple[str, str, int], list[Proxy]] = {}
    for each, proxy in loaded.items():
        for edit in (edit for edit in each.edits if edit.table == USERS and user_logins.needs_trial(edit)):
            row, user = edit.after or {}, edit.key["username"] or ""
            # ProxySQL logs in to the nodes with the backend row alone.
            if row["backend"] == "1":
                password = edit.secrets.get("password", "")
                if not password and row.get("password"):
                    password = await user_logins.stored_password(network.proxy(proxy.address), user)
                logins.setdefault((user, password, number(row.get("default_hostgroup"))), []).append(proxy)
    turns = asyncio.Semaphore(_USERS_TRIED_AT_ONCE)

    async def attempt(login: tuple[str, str, int]) -> UserLogin:
        async with turns:
            return await user_logins.try_login(network, snapshot, logins[login], *login)

    results = await asyncio.gather(*map(attempt, logins))
    users: dict[str, dict[str, None]] = {}
    for (user, _, _), result in zip(logins, results, strict=True):
        for note in result.notes:
            users.setdefault(note, {})[user] = None
    guards = tuple(guard for result in results for guard in result.guards)
    return UserLogin(guards, tuple(f"User {some(names)}: {note}" for note, names in users.items()))
