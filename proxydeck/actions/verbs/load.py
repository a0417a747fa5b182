"""`load`: copying modules from memory to runtime, or from disk to memory."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from proxydeck.actions.intent import Intent
from proxydeck.actions.planning.draft import plan_change
from proxydeck.actions.planning.layer_copy import (
    as_typed,
    half_made,
    plan_copy,
    readable_modules,
    restart_notes,
)
from proxydeck.actions.planning.load_order import switch_first
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.errors import InputError
from proxydeck.frozen import frozen
from proxydeck.model import drift
from proxydeck.model.config import OFFLINE_SOFT
from proxydeck.model.edits import SERVERS_TABLE, Change, Edit, back_to_runtime, servers_as_running
from proxydeck.model.normalise import why_rule_is_dropped
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer, Module
from proxydeck.model.variables import misread_numbers
from proxydeck.observe.readings import Reading
from proxydeck.observe.tables import wanted_for


@frozen
class Load(Intent):
    """Copy modules from memory to runtime or, with `from_disk`, from disk to memory."""

    unused_options = frozenset({"cluster"})

    # One name, several, or "all".
    modules: str | Sequence[str]
    from_disk: bool = False

    @property
    def wanted(self) -> Sequence[Reading]:
        return wanted_for(self.modules)

    def plan(self, context: Context) -> Plan:
        modules = readable_modules(context, self.modules)
        title = f"load {as_typed(context, modules)}"
        if self.from_disk:
            return plan_copy(context, f"{title} --from-disk", modules, Layer.DISK, Layer.MEMORY)
        proxies = context.snapshot.answering
        for problem in (each for p in proxies for m in modules if m.prefix for each in misread_numbers(p, m.prefix)):
            raise InputError(problem)
        reverse = tuple(edit for proxy in proxies for module in modules for edit in _back_to_runtime(proxy, module))
        change = Change(
            title,
            modules_to_load=modules,
            saves=modules,
            guards=list(half_made(context, modules)),
            notes=list(_notes(proxies, modules, can_undo=bool(reverse))),
            already="Runtime already matches memory.",
        )
        return replace(switch_first(plan_change(context, change)), reverse=reverse)


def _notes(proxies: Sequence[Proxy], modules: Sequence[Module], *, can_undo: bool) -> Iterator[str]:
    yield from (note for module in modules for proxy in proxies for note in _left_unloaded(proxy, module))
    yield from restart_notes(proxies, modules)
    users = (drift.compare(p, m, Layer.MEMORY, Layer.RUNTIME) for p in proxies for m in modules if _has_users(m))
    if can_undo and any(users):
        yield "`undo` will leave the users as they are loaded now: the journal keeps no passwords."


def _left_unloaded(proxy: Proxy, module: Module) -> Iterator[str]:
    if module is catalog.SERVERS:
        hostgroups = (group for each in proxy.elections(Layer.MEMORY) if each.active for group in each.hostgroups)
        for row in proxy.servers_in(hostgroups, Layer.MEMORY):
            if row.status.upper() == OFFLINE_SOFT:
                yield f"{OFFLINE_SOFT} on {row.address} is not loaded, as a check undoes it. Use `proxydeck drain`."
    elif module is catalog.RULES:
        for rule in proxy.records("mysql_query_rules"):
            if rule.get("active") == "1" and (reason := why_rule_is_dropped(rule)):
                yield f"ProxySQL does not load rule {rule.get('rule_id')}: {reason}."


def _has_users(module: Module) -> bool:
    return module.keyword.endswith("USERS")


def _back_to_runtime(proxy: Proxy, module: Module) -> Iterator[Edit]:
    """The edits to memory that would make it what runtime is now, which is how a load is undone."""
    if _has_users(module):
        # A LOAD of users cannot be undone, because the journal keeps no passwords.
        return
    changed = {difference.table for difference in drift.compare(proxy, module, Layer.MEMORY, Layer.RUNTIME)}
    for table in (name for name in proxy.tables_of(module) if name in changed and name != SERVERS_TABLE):
        yield from back_to_runtime(proxy, table, module.prefix)
    if SERVERS_TABLE in changed:
        yield from servers_as_running(proxy)
