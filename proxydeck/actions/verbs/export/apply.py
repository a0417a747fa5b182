"""`apply`: giving the proxies the configuration in a file."""

from collections.abc import Iterator, Sequence
from dataclasses import field, replace
from pathlib import Path

from proxydeck.actions.execution.steps import carry_out
from proxydeck.actions.halt import Halt
from proxydeck.actions.intent import Intent
from proxydeck.actions.planning.draft import plan_change
from proxydeck.actions.planning.finishing import listed
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.layer_copy import readable_modules
from proxydeck.actions.planning.load_order import switch_first, with_new_routing
from proxydeck.actions.planning.plan import Context, Plan, Step
from proxydeck.actions.planning.recovered_rows import is_in_place
from proxydeck.actions.run import Run
from proxydeck.actions.verbs.export import file_checks
from proxydeck.actions.verbs.export.file_difference import FileDifference
from proxydeck.actions.verbs.export.reader import Exported, read_export
from proxydeck.frozen import frozen
from proxydeck.model import drift
from proxydeck.model.address import Address
from proxydeck.model.edits import Change, Edit, Guard, edited
from proxydeck.model.own_servers import hostgroups_of
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import VARIABLES_TABLE
from proxydeck.model.text import listing, some
from proxydeck.observe.observer import Observer
from proxydeck.observe.readings import Reading
from proxydeck.observe.tables import wanted_for


@frozen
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


@frozen
class ApplyFile(Intent):
    """Add and change rows until the proxies have what the file has. With `prune`, delete the other rows too."""

    unused_options = frozenset({"cluster"})

    restores = True
    name: str
    file: Exported = field(repr=False)
    prune: bool = False
    # The tables of one host or one ProxySQL Cluster that the file has, and that were not asked for.
    skipped: tuple[str, ...] = ()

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
        """The roles of nodes that no proxy has checked yet are predicted from what the nodes themselves say."""
        differences = self._differences((await observer.read_proxies()).require_proxy())
        wanted = (edited(each.proxy, each.edits) for each in differences)
        return await observer.read_nodes(node for proxy in wanted for node in _monitored_nodes(proxy)), self

    def plan(self, context: Context) -> Plan:
        differences = self._differences(context.snapshot)
        edits = [edit for each in differences for edit in each.edits]
        guards, warnings = list[Guard](), list[str]()
        for each in differences:
            wanted = edited(each.proxy, each.edits)
            rerouted = with_new_routing(wanted, Change(edits=each.edits))
            guards += _emptied_hostgroups(each.proxy, wanted, rerouted or each.proxy)
            warnings += file_checks.about_rules(context.snapshot, self.file, each.proxy, wanted)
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
            notes=[*notes, *warnings],
            already="The file changes nothing.",
        )
        plan = switch_first(plan_change(context, change))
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
        for job in (edit.after for edit in difference.edits if edit.table == "scheduler" and edit.after):
            if job["active"] == "1":
                yield f"ProxySQL will RUN {job['filename']} on its host every {job['interval_ms']} ms."
        if lost := [edit.difference() for edit in difference.edits if edit.loses_a_secret]:
            names = (d.subject if d.table == VARIABLES_TABLE else f"{d.table} {d.subject.split('/')[0]}" for d in lost)
            yield f"`undo` cannot bring back the secrets of {some(dict.fromkeys(names))}: the journal keeps none."
        if difference.edits and self.file.variables.left_out:
            yield f"Not in the file, and so kept as they are: {listing(sorted(self.file.variables.left_out))}."


def _emptied_hostgroups(proxy: Proxy, wanted: Proxy, routing: Proxy) -> Iterator[Guard]:
    """Refuse to take the last server from a hostgroup that users or rules point at.

    `wanted` has the file's rows in memory, and `routing` the users and rules in force when the servers are loaded.
    """
    definitions = (row for table in catalog.DEFINITIONS for row in wanted.records(table) if row.get("active") != "0")
    # A monitor moves servers between the hostgroups of a definition, so one server is enough for them all.
    groups = {hostgroup: group for group in map(hostgroups_of, definitions) for hostgroup in group}

    def is_served(each: Proxy, hostgroup: int) -> bool:
        return any(row.serving for row in each.servers_in(groups.get(hostgroup, (hostgroup,)), Layer.MEMORY))

    stored = {each for table in catalog.DEFINITIONS for row in proxy.records(table) for each in hostgroups_of(row)}
    for hostgroup in sorted({row.hostgroup for row in proxy.servers() if row.serving}):
        served = hostgroup in stored or is_served(proxy, hostgroup)
        if served and not is_served(wanted, hostgroup) and (users := routing.routed_to(hostgroup)):
            yield Guard(
                "last-server",
                f"Hostgroup {hostgroup} would have no usable server, so the queries of {some(users)} would fail. "
                "First apply a file that sends them elsewhere and keeps the servers.",
            )


def _monitored_nodes(wanted: Proxy) -> Iterator[Address]:
    definitions = (each for each in wanted.definitions(Layer.MEMORY) if each.has_writer)
    return (node for each in definitions for node in wanted.nodes_in(each, Layer.MEMORY))
