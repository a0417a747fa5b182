"""`load` and `save`: copying a module between disk, memory and runtime."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from proxydeck.actions import guards
from proxydeck.actions.change import Change, finish, listed, plan_change
from proxydeck.actions.edits import SERVERS_TABLE, Edit, back_to_runtime, servers_as_running
from proxydeck.actions.plan import Context, Guard, Intent, Plan
from proxydeck.actions.steps import Copy
from proxydeck.errors import InputError, Refused
from proxydeck.model import catalog, drift
from proxydeck.model.address import Address
from proxydeck.model.catalog import Layer, Module
from proxydeck.model.config import OFFLINE_SOFT, ONLINE, SHUNNED
from proxydeck.model.drift import Difference
from proxydeck.model.normalise import keyed
from proxydeck.model.proxy import Proxy
from proxydeck.model.text import listing
from proxydeck.model.versions import is_readable


def find_module(name: str) -> Module:
    if module := catalog.MODULES.get(name.strip().lower().replace("_", "-")):
        return module
    raise InputError(f"There is no module {name!r}. Choose from: {listing(catalog.MODULES)}.")


@dataclass(frozen=True)
class Load(Intent):
    """Memory to runtime or, with `from_disk`, disk to memory."""

    module: str
    from_disk: bool = False

    def plan(self, context: Context) -> Plan:
        module = _readable(context, self.module)
        if self.from_disk:
            return _copy(context, f"load {module.name} --from-disk", module, Layer.DISK, Layer.MEMORY)
        change = Change(
            f"load {module.name}",
            ship=[module],
            saves=[module],
            guards=list(_lock_outs(context, module)),
            notes=list(_ignored_statuses(context, module)),
            already="Runtime already has what memory holds.",
        )
        reverse = (edit for proxy in context.snapshot.answering for edit in _back_to_runtime(proxy, module))
        return replace(plan_change(context, change), reverse=tuple(reverse))


@dataclass(frozen=True)
class Save(Intent):
    """Memory to disk or, with `from_runtime`, runtime to memory."""

    module: str
    from_runtime: bool = False

    def plan(self, context: Context) -> Plan:
        module = _readable(context, self.module)
        if self.from_runtime:
            return _copy(context, f"save {module.name} --from-runtime", module, Layer.RUNTIME, Layer.MEMORY)
        return _copy(context, f"save {module.name}", module, Layer.MEMORY, Layer.DISK)


def _readable(context: Context, name: str) -> Module:
    module = find_module(name)
    for proxy in context.snapshot.answering:
        for layer in Layer:
            if reason := proxy.why_not(module.tables[0], layer):
                raise Refused(f"The {module.name} of {proxy.address} cannot be read: {reason}.")
    return module


def _lock_outs(context: Context, module: Module) -> Iterator[Guard]:
    for proxy in context.snapshot.answering if module is catalog.VARIABLES else ():
        version = proxy.variables(Layer.MEMORY).get("mysql-server_version")
        if version and not is_readable(version):
            yield Guard(
                "lock-out",
                f"mysql-server_version is {version!r} in the memory of {proxy.address}. Drivers cannot read that, so "
                "it would lock out proxydeck and other clients. Give it three numbers, such as 8.0.36.",
            )


def _ignored_statuses(context: Context, module: Module) -> Iterator[str]:
    for proxy in context.snapshot.answering if module is catalog.SERVERS else ():
        hostgroups = (group for each in proxy.definitions(Layer.MEMORY) if each.active for group in each.hostgroups)
        for row in proxy.servers_in(hostgroups, Layer.MEMORY):
            if row.status.upper() == OFFLINE_SOFT:
                yield f"{OFFLINE_SOFT} on {row.address} is not loaded, as a check undoes it. Use `proxydeck drain`."


def _copy(context: Context, title: str, module: Module, source: Layer, target: Layer) -> Plan:
    proxies = context.snapshot.answering
    found = {proxy.address: _overwritten(proxy, module, source, target) for proxy in proxies}
    behind = tuple(address for address, differences in found.items() if differences)
    clusters = context.snapshot.clusters
    cluster = clusters[0] if len(clusters) == 1 else None
    writers = cluster.writers if cluster else ()
    plan = Plan(
        title, cluster=cluster.definition.writer if cluster else None, writers=writers, predicted_writers=writers
    )
    saving = _saved_after(context, module, behind) if context.options.save and source is Layer.RUNTIME else {}
    if not behind and not saving:
        return finish(context, replace(plan, notes=(f"{str(target).capitalize()} already has what {source} holds.",)))

    notes = [f"This overwrites {target}. Runtime, and so the application, is not affected."]
    if any(drift.compare(proxy, module, Layer.MEMORY, Layer.RUNTIME) for proxy in proxies):
        fate = "They go to disk too, and take effect at the next restart" if target is Layer.DISK else "They are lost"
        notes.append(f"Memory holds edits that were never loaded. {fate}.")
    if module is catalog.SERVERS and source is Layer.RUNTIME:
        notes.append("The monitor's own rows become configuration, with SHUNNED turned into ONLINE.")
    steps = [Copy(module, source, target, tuple(p for p in proxies if p.address in behind))] * bool(behind)
    steps += [
        Copy(module, Layer.MEMORY, Layer.DISK, tuple(p for p in proxies if p.address in saving), checks=not behind)
    ] * bool(saving)
    changes = listed(context, ((address, f"{target} {each}") for address in behind for each in found[address]))
    changes += listed(context, ((address, f"disk {each}") for address in saving for each in saving[address]))
    objections = tuple(guards.unfinished(context)) if module is catalog.SERVERS and target is Layer.DISK else ()
    return finish(context, replace(plan, steps=tuple(steps), notes=tuple(notes), changes=changes, guards=objections))


def _saved_after(context: Context, module: Module, copied: Sequence[Address]) -> dict[Address, Sequence[Difference]]:
    """What --save overwrites on disk once runtime has been copied to memory."""
    sources = ((p, Layer.RUNTIME if p.address in copied else Layer.MEMORY) for p in context.snapshot.answering)
    found = {proxy.address: _overwritten(proxy, module, source, Layer.DISK) for proxy, source in sources}
    return {address: differences for address, differences in found.items() if differences}


def _overwritten(proxy: Proxy, module: Module, source: Layer, target: Layer) -> Sequence[Difference]:
    found = list(drift.compare(proxy, module, source, target))
    if source is Layer.RUNTIME and module is catalog.SERVERS:
        live = (row.at(row.hostgroup, ONLINE if row.status == SHUNNED else row.status) for row in proxy.servers())
        exact = drift.compare_rows((row for row in live if not row.removed), proxy.servers(target))
        return [*exact, *(difference for difference in found if difference.table != SERVERS_TABLE)]
    if source is Layer.RUNTIME and module in (catalog.RULES, catalog.SCHEDULER):
        # The copy starts by emptying the table, and runtime lists neither inactive rules nor every job.
        table = module.tables[0]
        stored, loadable = (keyed(table, proxy.table(table, target), "", as_loaded) for as_loaded in (False, True))
        kept = {*loadable, *keyed(table, proxy.table(table, source), "", False)}
        found += (Difference(table, "removed", drift.subject(table, key)) for key in stored if key not in kept)
    if source is Layer.RUNTIME and module is catalog.USERS:
        # A user that runtime lacks is not deleted but switched off.
        off = (drift.Change("active", "1", "0"),)
        return [d._replace(kind="changed", changes=off) if d.kind == "removed" else d for d in found]
    return found


def _back_to_runtime(proxy: Proxy, module: Module) -> Iterator[Edit]:
    """The edits to memory that would make it what runtime is now, which is how a load is undone."""
    if module is catalog.USERS:
        # Their passwords are not kept.
        return
    changed = {difference.table for difference in drift.compare(proxy, module, Layer.MEMORY, Layer.RUNTIME)}
    for table in (name for name in module.tables if name in changed and name != SERVERS_TABLE):
        yield from back_to_runtime(proxy, table, module.prefix)
    if SERVERS_TABLE in changed:
        yield from servers_as_running(proxy)
