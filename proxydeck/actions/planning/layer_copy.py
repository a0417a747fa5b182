"""The plan that copies modules between disk, memory and runtime without changing what runs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from proxydeck.actions.planning import guards
from proxydeck.actions.planning.finishing import finish, listed
from proxydeck.actions.planning.journal_entry import Entry
from proxydeck.actions.planning.plan import Context, Plan, Step
from proxydeck.actions.planning.recovered_rows import is_in_place
from proxydeck.actions.planning.steps import Copy
from proxydeck.errors import InputError, Refused
from proxydeck.model import drift, layers
from proxydeck.model.address import Address
from proxydeck.model.config import ONLINE, SHUNNED, read_servers
from proxydeck.model.drift import Difference
from proxydeck.model.edits import SERVERS_TABLE, Guard
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer, Module
from proxydeck.model.text import listing

ALL = "all"


def find_modules(proxies: Sequence[Proxy], names: str | Sequence[str]) -> list[Module]:
    """The proxies' modules with those names, each once and in the usual order. `all` stands for every module."""
    modules = drift.modules_of(proxies)
    chosen = {name.strip().lower().replace("_", "-"): name for name in ([names] if isinstance(names, str) else names)}
    if not chosen:
        raise InputError(f"Choose at least one module: {listing(modules)}.")
    for typed in (typed for name, typed in chosen.items() if name != ALL and name not in modules):
        raise InputError(f"There is no module {typed!r}. Choose from: {listing(modules)}.")
    return [module for name, module in modules.items() if ALL in chosen or name in chosen]


def as_typed(context: Context, modules: Sequence[Module]) -> str:
    is_all = len(modules) == len(drift.modules_of(context.snapshot.answering))
    return ALL if is_all else " ".join(module.name for module in modules)


def readable_modules(context: Context, names: str | Sequence[str]) -> list[Module]:
    modules = find_modules(context.snapshot.answering, names)
    for proxy in context.snapshot.answering:
        for module in modules:
            if reason := layers.why_not(proxy, module):
                raise Refused(f"The {module.name} of {proxy.address} cannot be read: {reason}.")
        if reason := proxy.frame.unavailable.get(catalog.SCHEMA):
            raise Refused(f"The list of tables of {proxy.address} cannot be read: {reason}.")
    return modules


def cut_off(context: Context) -> list[Entry]:
    """The actions that were to write rows and never ended."""
    return [entry for entry in context.cut_off if entry.rows]


def half_made(context: Context, modules: Sequence[Module]) -> Iterator[Guard]:
    """Refuse to copy memory while it has only a part of the edits of an action that was cut off."""
    for entry in cut_off(context):
        for proxy in context.snapshot.answering:
            edits = [edit for edit in entry.rows if edit.proxy == proxy.address and edit.before != edit.after]
            made = [edit for edit in edits if is_in_place(edit, edit.current(proxy))]
            if len(made) < len(edits) and any(edit.module in modules for edit in made):
                yield Guard("unfinished-action", f"Memory has only a part of an action's edits. {entry.reminder}")


def restart_notes(proxies: Sequence[Proxy], modules: Sequence[Module]) -> Iterator[str]:
    for proxy in proxies:
        for line in (line for module in modules for line in layers.awaiting_restart(proxy, module)):
            yield layers.restart_advice(proxy, line)


def plan_copy(context: Context, title: str, modules: Sequence[Module], source: Layer, target: Layer) -> Plan:
    main = context.snapshot.main_cluster
    cluster = main if main and main.definition.has_writer else None
    writers = cluster.writers if cluster else ()
    plan = Plan(
        title, cluster=cluster.definition.writer if cluster else None, writers=writers, predicted_writers=writers
    )
    copies = {module: _copy(context, module, source, target) for module in modules}
    copied = [module for module, (steps, _) in copies.items() if steps]
    proxies = context.snapshot.answering
    if not copied:
        already = f"{str(target).capitalize()} already matches {source}."
        return finish(context, replace(plan, notes=(already, *restart_notes(proxies, modules))))

    notes = _notes(proxies, copied, source, target, is_one_module=len(modules) == 1)
    objections = tuple(guards.unfinished(context)) if catalog.SERVERS in copied and target is Layer.DISK else ()
    objections += tuple(half_made(context, copied)) if target is Layer.DISK else ()
    steps = tuple(step for own, _ in copies.values() for step in own)
    changes = tuple(line for _, lines in copies.values() for line in lines)
    return finish(context, replace(plan, steps=steps, notes=notes, changes=changes, guards=objections))


def _notes(
    proxies: Sequence[Proxy], copied: Sequence[Module], source: Layer, target: Layer, *, is_one_module: bool
) -> tuple[str, ...]:
    notes = [f"This overwrites {target}. Runtime, and so the application, is not affected."]
    notes += _changes_for_restart(proxies, copied, source, target)
    if waiting := [m.name for m in copied if any(drift.compare(p, m, Layer.MEMORY, Layer.RUNTIME) for p in proxies)]:
        fate = "They go to disk too, and take effect at the next restart" if target is Layer.DISK else "They are lost"
        where = "" if is_one_module else f", in {listing(waiting)}"
        notes.append(f"Memory has edits that were never loaded{where}. {fate}.")
    if catalog.SERVERS in copied and source is Layer.RUNTIME:
        notes.append("The rows that the monitor made become configuration, and SHUNNED becomes ONLINE.")
    return tuple(notes)


def _changes_for_restart(
    proxies: Sequence[Proxy], modules: Sequence[Module], source: Layer, target: Layer
) -> Iterator[str]:
    prefixes = tuple(module.prefix for module in modules if module.prefix)
    for proxy in proxies:
        new, old = (drift.awaiting_restart(proxy, layer) for layer in (source, target))
        for name in (name for name in {**new, **old} if name.startswith(prefixes) and new.get(name) != old.get(name)):
            if name in new:
                yield f"{name} takes effect at the next restart."
            else:
                yield f"This DROPS the value of {name} that waits in {target} for the next restart."


def _copy(context: Context, module: Module, source: Layer, target: Layer) -> tuple[Sequence[Step], Sequence[str]]:
    """The steps that copy one module, and the lines that say what they overwrite."""
    proxies = context.snapshot.answering
    behind = {p.address: found for p in proxies if (found := _overwritten(p, module, source, target))}
    saving: dict[Address, Sequence[Difference]] = {}
    if context.options.save and source is Layer.RUNTIME:
        # What --save overwrites on disk once runtime has been copied to memory.
        sources = ((p, Layer.RUNTIME if p.address in behind else Layer.MEMORY) for p in proxies)
        saving = {p.address: found for p, layer in sources if (found := _overwritten(p, module, layer, Layer.DISK))}
    copy = Copy(module, source, target, tuple(p for p in proxies if p.address in behind))
    save = Copy(module, Layer.MEMORY, Layer.DISK, tuple(p for p in proxies if p.address in saving), checks=not behind)
    changes = listed(context, ((address, f"{target} {each}") for address in behind for each in behind[address]))
    changes += listed(context, ((address, f"disk {each}") for address in saving for each in saving[address]))
    return [step for step in (copy, save) if step.proxies], changes


def _overwritten(proxy: Proxy, module: Module, source: Layer, target: Layer) -> Sequence[Difference]:
    found = list(drift.compare(proxy, module, source, target))
    table = next(iter(proxy.tables_of(module)), "")
    if source is Layer.RUNTIME and catalog.kind_of(table) == SERVERS_TABLE:
        running, stored_rows = (proxy.table(table, layer).parse(read_servers) for layer in (source, target))
        live = (row.at(row.hostgroup, ONLINE if row.status == SHUNNED else row.status) for row in running)
        exact = drift.compare_rows((row for row in live if not row.removed), stored_rows)
        return [*(each._replace(table=table) for each in exact), *(each for each in found if each.table != table)]
    if source is Layer.RUNTIME and catalog.kind_of(table) in ("mysql_query_rules", "scheduler"):
        # The copy starts by emptying the table, and runtime lists neither inactive rules nor every job.
        stored, loadable = (proxy.rows_by_key(table, target, as_loaded=each) for each in (False, True))
        kept = {*loadable, *proxy.rows_by_key(table, source, as_loaded=False)}
        found += (Difference(table, "removed", drift.subject(table, key)) for key in stored if key not in kept)
    if source is Layer.RUNTIME and catalog.kind_of(table) == "mysql_users":
        # A user that runtime lacks is not deleted but switched off.
        off = (drift.ColumnChange("active", "1", "0"),)
        return [d._replace(kind="changed", changes=off) if d.kind == "removed" else d for d in found]
    return found
