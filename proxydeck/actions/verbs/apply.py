"""`apply`: giving the proxies the configuration in a file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from proxydeck.actions.execution import user_logins
from proxydeck.actions.execution.monitor_login import LoginTrial, on_all_proxies, read_secret
from proxydeck.actions.execution.secret_rows import ConfirmSecrets
from proxydeck.actions.intent import Intent
from proxydeck.actions.planning import file_guards, file_variables, monitor_account, variables
from proxydeck.actions.planning.change import Change
from proxydeck.actions.planning.draft import plan_change
from proxydeck.actions.planning.edits import Edit, edited
from proxydeck.actions.planning.file_difference import FileDifference
from proxydeck.actions.planning.finishing import listed
from proxydeck.actions.planning.layer_copy import ALL, readable_modules
from proxydeck.actions.planning.load_order import switch_first
from proxydeck.actions.planning.plan import Context, Guard, Plan
from proxydeck.connect.link import Network
from proxydeck.model import catalog, own_servers
from proxydeck.model.address import Address
from proxydeck.model.catalog import Layer
from proxydeck.model.exported import VARIABLES_TABLE, Exported
from proxydeck.model.proxy import Proxy
from proxydeck.model.secrets import has_token
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing, some
from proxydeck.observe.observer import Observer
from proxydeck.settings.export_reader import read_export


@dataclass(frozen=True)
class ApplyFile(Intent):
    """Add and change rows until the proxies have what the file has. With `prune`, delete the other rows too."""

    name: str
    file: Exported = field(repr=False)
    prune: bool = False
    # What `look` found with the secrets that a snapshot does not have.
    objections: tuple[Guard, ...] = ()
    remarks: tuple[str, ...] = ()

    @classmethod
    def read(cls, path: Path, *, prune: bool = False) -> "ApplyFile":
        return cls(path.name, read_export(path), prune)

    def _differences(self, snapshot: Snapshot) -> list[FileDifference]:
        readable_modules(Context(snapshot), ALL)
        return [FileDifference(proxy, self.file, snapshot.answering, prune=self.prune) for proxy in snapshot.answering]

    async def look(self, observer: Observer) -> tuple[Snapshot, Intent]:
        differences = self._differences((await observer.read_proxies()).require_proxy())
        wanted = [edited(each.proxy, each.edits) for each in differences]
        # The roles of nodes that no proxy has checked yet are predicted from what the nodes themselves say.
        snapshot = await observer.read_nodes(dict.fromkeys(node for proxy in wanted for node in _elected(proxy)))
        guards: list[Guard] = []
        for each, proxy in zip(differences, wanted, strict=True):
            guards += await _objections_about_logins(observer.network, each, proxy)
        trials = await _try_monitor(observer.network, snapshot, differences, wanted)
        guards += (guard for trial in trials for guard in trial.guards)
        return snapshot, replace(self, objections=tuple(guards), remarks=tuple(n for t in trials for n in t.notes))

    def plan(self, context: Context) -> Plan:
        differences = self._differences(context.snapshot)
        edits = [edit for each in differences for edit in each.edits]
        guards = list(self.objections)
        for each in differences:
            guards += file_variables.objections(file_variables.new_at_runtime(each.proxy, each.values))
            guards += file_guards.emptied_hostgroups(each.proxy, edited(each.proxy, each.edits))
        notes = listed(context, ((each.proxy.address, note) for each in differences for note in self._notes(each)))
        unsaved = ["A restart of ProxySQL loses this. To keep it, repeat with --save."] * (not context.options.save)
        change = Change(
            f"apply {self.name}{' --prune' * self.prune}",
            edits=edits,
            reconcile={name for each in differences for name in each.to_load},
            saves=[module for module in catalog.MODULES.values() if self._mentions(module)],
            guards=guards,
            notes=[*notes, *self.remarks, *(unsaved if edits else ())],
            already="The file changes nothing.",
        )
        plan = file_guards.without_traffic_guards(context, switch_first(plan_change(context, change)))
        secret = tuple(edit for edit in edits if edit.secrets)
        # `undo` goes in the opposite order, so that a row is deleted before another takes its unique values.
        return replace(plan, steps=(*plan.steps, *[ConfirmSecrets(secret)] * bool(secret)), reverse=plan.reverse[::-1])

    def _mentions(self, module: catalog.Module) -> bool:
        if module.prefix:
            return any(name.startswith(module.prefix) for name in self.file.variables.cells)
        return any(table in self.file.tables for table in module.tables)

    def _notes(self, difference: FileDifference) -> Iterator[str]:
        yield from difference.notes
        for name, value in file_variables.new_at_runtime(difference.proxy, difference.values).items():
            yield from (note for note in variables.effects(name, value) if note != variables.NO_UNDO)
        for job in (edit.after for edit in difference.edits if edit.table == "scheduler" and edit.after):
            if job["active"] == "1":
                yield f"ProxySQL will RUN {job['filename']} on its host every {job['interval_ms']} ms."
        if lost := [edit.difference() for edit in difference.edits if _loses_a_secret(edit)]:
            names = (d.subject if d.table == VARIABLES_TABLE else f"{d.table} {d.subject.split('/')[0]}" for d in lost)
            yield f"`undo` cannot bring back the secrets of {some(dict.fromkeys(names))}: the journal keeps none."
        if difference.edits and self.file.variables.left_out:
            yield f"Not in the file, and so kept as they are: {listing(sorted(self.file.variables.left_out))}."


def _loses_a_secret(edit: Edit) -> bool:
    old = edit.before or {}
    return any(has_token(old.get(name)) for name in (edit.changes if edit.after else old))


def _elected(proxy: Proxy) -> dict[Address, bool]:
    """The nodes that a monitor takes offline if it cannot log in to them, and whether it uses TLS to each."""
    hostgroups = (hostgroup for group in own_servers.elected_groups(proxy) for hostgroup in group)
    rows = [row for row in proxy.servers_in(hostgroups, Layer.MEMORY) if not row.removed]
    with_tls = {row.address for row in rows if row.uses_tls}
    return {row.address: row.address in with_tls for row in rows}


async def _objections_about_logins(network: Network, difference: FileDifference, wanted: Proxy) -> list[Guard]:
    present = await read_secret(network.proxy(wanted.address), variables.ADMINS)
    credentials = difference.values.get(variables.ADMINS, present)
    guards = list(file_guards.admin_logins(difference.proxy, wanted, present, credentials))
    for user in sorted(file_guards.leaving_users(difference.proxy, wanted)):
        guards += user_logins.in_use(user, await user_logins.count_clients(network, [wanted], user))
    return guards


async def _try_monitor(
    network: Network, snapshot: Snapshot, differences: Sequence[FileDifference], wanted: Sequence[Proxy]
) -> list[LoginTrial]:
    """Try the monitor's login on the nodes that are new to a proxy or, if the login is new, on all of them."""
    logins: dict[tuple[str, str], list[Mapping[Address, bool]]] = {}
    for each, proxy in zip(differences, wanted, strict=True):
        new = file_variables.new_at_runtime(each.proxy, each.values)
        checked = {(row.address, row.uses_tls) for row in each.proxy.servers() if not row.removed}
        proven = checked if new.keys().isdisjoint({monitor_account.USER, monitor_account.PASSWORD}) else set()
        if nodes := {node: tls for node, tls in _elected(proxy).items() if (node, tls) not in proven}:
            user = new.get(monitor_account.USER, each.proxy.variables().get(monitor_account.USER, ""))
            password = new.get(monitor_account.PASSWORD)
            if password is None:
                password = await read_secret(network.proxy(proxy.address), monitor_account.PASSWORD)
            logins.setdefault((user, password), []).append(nodes)
    return [await LoginTrial.of(network, snapshot, on_all_proxies(nodes), *login) for login, nodes in logins.items()]
