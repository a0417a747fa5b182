"""The plan that copies modules between disk, memory and runtime without changing what runs."""

from collections.abc import Sequence
from dataclasses import replace

from proxydeck.actions.planning import guards
from proxydeck.actions.planning.edits import SERVERS_TABLE
from proxydeck.actions.planning.finishing import finish, listed
from proxydeck.actions.planning.plan import Context, Plan, Step
from proxydeck.actions.planning.steps.simple import Copy
from proxydeck.errors import InputError, Refused
from proxydeck.model import catalog, drift, layers
from proxydeck.model.address import Address
from proxydeck.model.catalog import Layer, Module
from proxydeck.model.config import ONLINE, SHUNNED
from proxydeck.model.drift import Difference
from proxydeck.model.normalise import keyed
from proxydeck.model.proxy import Proxy
from proxydeck.model.text import listing

ALL = "all"


def find_module(name: str) -> Module:
    if module := catalog.MODULES.get(name.strip().lower().replace("_", "-")):
        return module
    raise InputError(f"There is no module {name!r}. Choose from: {listing(catalog.MODULES)}.")


def find_modules(names: str | Sequence[str]) -> list[Module]:
    """The modules with those names, each once and in the usual order. The name `all` stands for every module."""
    names = [names] if isinstance(names, str) else names
    chosen = {find_module(name) for name in names if name.strip().lower() != ALL}
    everything = any(name.strip().lower() == ALL for name in names)
    if not chosen and not everything:
        raise InputError(f"Choose at least one module: {listing(catalog.MODULES)}.")
    return [module for module in catalog.MODULES.values() if everything or module in chosen]


def as_typed(modules: Sequence[Module]) -> str:
    return ALL if len(modules) == len(catalog.MODULES) else " ".join(module.name for module in modules)


def readable_modules(context: Context, names: str | Sequence[str]) -> list[Module]:
    modules = find_modules(names)
    for module in modules:
        for proxy in context.snapshot.answering:
            if reason := layers.why_not(proxy, module):
                raise Refused(f"The {module.name} of {proxy.address} cannot be read: {reason}.")
    return modules


def plan_copy(context: Context, title: str, modules: Sequence[Module], source: Layer, target: Layer) -> Plan:
    main = context.snapshot.main_cluster
    cluster = main if main and main.definition.has_writer else None
    writers = cluster.writers if cluster else ()
    plan = Plan(
        title, cluster=cluster.definition.writer if cluster else None, writers=writers, predicted_writers=writers
    )
    copies = {module: _copy(context, module, source, target) for module in modules}
    copied = [module for module, (steps, _) in copies.items() if steps]
    if not copied:
        return finish(context, replace(plan, notes=(f"{str(target).capitalize()} already matches {source}.",)))

    notes = [f"This overwrites {target}. Runtime, and so the application, is not affected."]
    proxies = context.snapshot.answering
    if waiting := [m.name for m in copied if any(drift.compare(p, m, Layer.MEMORY, Layer.RUNTIME) for p in proxies)]:
        fate = "They go to disk too, and take effect at the next restart" if target is Layer.DISK else "They are lost"
        where = f", in {listing(waiting)}" if len(modules) > 1 else ""
        notes.append(f"Memory has edits that were never loaded{where}. {fate}.")
    if catalog.SERVERS in copied and source is Layer.RUNTIME:
        notes.append("The rows that the monitor made become configuration, and SHUNNED becomes ONLINE.")
    objections = tuple(guards.unfinished(context)) if catalog.SERVERS in copied and target is Layer.DISK else ()
    steps = tuple(step for own, _ in copies.values() for step in own)
    changes = tuple(line for _, lines in copies.values() for line in lines)
    return finish(context, replace(plan, steps=steps, notes=tuple(notes), changes=changes, guards=objections))


def _copy(context: Context, module: Module, source: Layer, target: Layer) -> tuple[Sequence[Step], Sequence[str]]:
    """The steps that copy one module, and the lines that say what they overwrite."""
    proxies = context.snapshot.answering
    found = {proxy.address: _overwritten(proxy, module, source, target) for proxy in proxies}
    behind = tuple(address for address, differences in found.items() if differences)
    saving = _saved_after(context, module, behind) if context.options.save and source is Layer.RUNTIME else {}
    steps = [Copy(module, source, target, tuple(p for p in proxies if p.address in behind))] * bool(behind)
    steps += [
        Copy(module, Layer.MEMORY, Layer.DISK, tuple(p for p in proxies if p.address in saving), checks=not behind)
    ] * bool(saving)
    changes = listed(context, ((address, f"{target} {each}") for address in behind for each in found[address]))
    changes += listed(context, ((address, f"disk {each}") for address in saving for each in saving[address]))
    return steps, changes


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
        off = (drift.ColumnChange("active", "1", "0"),)
        return [d._replace(kind="changed", changes=off) if d.kind == "removed" else d for d in found]
    return found
