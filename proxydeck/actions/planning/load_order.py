"""The order of the LOADs in a plan."""

from collections.abc import Collection
from dataclasses import replace
from itertools import takewhile

from proxydeck.actions.planning.guards import PROTOCOLS, firewall_of, is_on
from proxydeck.actions.planning.plan import Plan, Step
from proxydeck.actions.planning.steps import Copy, Reload, saves_of
from proxydeck.actions.planning.user_nodes import with_siblings
from proxydeck.model import drift
from proxydeck.model.edits import Change
from proxydeck.model.frame import Table
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer, Module
from proxydeck.model.tables.columns import RULES, VARIABLES_TABLE
from proxydeck.model.text import number
from proxydeck.rules.temporary_settings import name_of, value_of

_PARTS = ("VARIABLES", "SERVERS", "USERS", "RULES")


def with_new_routing(wanted: Proxy, change: Change) -> Proxy | None:
    """The proxy once the change's users and rules are loaded, if that must come before its servers are.

    It must if they leave a hostgroup that loses all its servers. It cannot if they also point at one that has none yet.
    """
    modules = {edit.module for edit in change.edits}.union(change.modules_to_load)
    tables = [name for module in modules & {catalog.USERS, catalog.RULES} for name in module.tables]
    if catalog.SERVERS not in modules or not tables:
        return None
    running = {row.hostgroup for row in wanted.servers() if row.serving}
    staying = {group for row in wanted.servers(Layer.MEMORY) for group in with_siblings(wanted, row.hostgroup)}
    if not (emptied := {group for group in running - staying if wanted.routed_to(group)}):
        return None
    routed = wanted.with_tables({Layer.RUNTIME.value + name: wanted.table(name) for name in tables})
    if any(routed.routed_to(group) and not wanted.routed_to(group) for group in staying - running):
        return None
    # What the pool has counted there was sent by the old users and rules.
    pool = wanted.table(catalog.POOL)
    kept = (row for row, parsed in zip(pool.rows, wanted.pool, strict=True) if parsed.hostgroup not in emptied)
    return routed.with_tables({catalog.POOL: Table(pool.columns, tuple(kept))})


def in_order(wanted: Collection[Proxy], *, routing_first: bool) -> list[Module]:
    """The modules of proxies that have an action's edits in memory, in the order in which they are to be loaded.

    The monitor's login comes before the servers that it checks, and the servers before the users and rules that point
    at them, unless `routing_first`. A firewall gets its lists before it is switched on, and loses them only after it is
    switched off.
    """

    def is_used(protocol: str) -> bool:
        switches = (f"{protocol}-firewall_whitelist_enabled", f"{protocol}-automatic_detect_sqli")
        return any(is_on(proxy, switch, Layer.MEMORY) for switch in switches for proxy in wanted)

    first = [firewall_of(protocol) for protocol in PROTOCOLS if is_used(protocol)]

    def place(module: Module) -> int:
        # A module that ProxySQL may not know by that name is tried while nothing has been changed yet.
        if module.is_guessed or module in first:
            return -1 - module.is_guessed
        parts = ("VARIABLES", "USERS", "RULES", "SERVERS") if routing_first else _PARTS
        return next((rank for rank, part in enumerate(parts) if module.keyword.endswith(part)), len(_PARTS))

    return sorted(drift.modules_of(wanted).values(), key=place)


def switch_first(plan: Plan) -> Plan:
    """The plan, with the LOADs that would disturb its switch moved behind it, and still ahead of any SAVE.

    A switch is timed by the variables that it was planned with, and it borrows some variables and rule ids.
    """
    late = [step for step in plan.steps if isinstance(step, Copy) and _must_wait(step, plan)]
    moved: list[Step] = [*late, *saves_of(plan)]
    early = (step for step in plan.steps if all(step is not other for other in moved))
    return replace(plan, steps=(*early, *moved)) if late else plan


def _must_wait(step: Copy, plan: Plan) -> bool:
    if step.target is not Layer.RUNTIME:
        return False
    if step.module is catalog.RULES:
        borrowed = [number(edit.key["rule_id"]) for edit in plan.temporary if edit.table == RULES]
        ids = (number(rule["rule_id"]) for proxy in step.proxies for rule in proxy.records(RULES))
        return bool(borrowed) and any(each <= max(borrowed) for each in ids)
    if step.module.keyword.endswith("FIREWALL"):
        # It keeps its place behind the variables that switch it off.
        earlier = takewhile(lambda other: other is not step, plan.steps)
        return any(isinstance(other, Copy) and other.module.prefix and _must_wait(other, plan) for other in earlier)
    if not step.module.prefix:
        return False
    return _changes_borrowed_variable(step, plan) or _waits_for_pause(step, plan)


def _changes_borrowed_variable(step: Copy, plan: Plan) -> bool:
    return any(
        proxy.variables(Layer.MEMORY).get(name_of(edit)) != value_of(edit.before)
        for proxy in step.proxies
        for edit in plan.temporary
        if edit.table == VARIABLES_TABLE and edit.proxy == proxy.address
    )


def _waits_for_pause(step: Copy, plan: Plan) -> bool:
    # The servers that are loaded may accept only the monitor's new login.
    login = (catalog.MONITOR_USER, catalog.MONITOR_PASSWORD)
    new_login = any(
        p.variables(Layer.MEMORY).get(name) != p.variables().get(name) for p in step.proxies for name in login
    )
    pauses = any(isinstance(other, Reload) and other.pauses for other in plan.steps)
    return pauses and not (new_login and step.module is catalog.VARIABLES)
