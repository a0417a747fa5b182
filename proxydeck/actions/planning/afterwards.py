"""The snapshot that a plan would leave, so that it can be assessed like any other.

It has the configuration and the nodes' variables. The monitor's checks and the clients' counters stay as they are now.
"""

from proxydeck.actions.planning.plan import Plan, Step
from proxydeck.actions.planning.session_plan import FreeSessions
from proxydeck.actions.planning.staging import with_servers
from proxydeck.actions.planning.steps import Copy, Reload
from proxydeck.model.edits import edited, with_node_edits
from proxydeck.model.frame import Row, Table
from proxydeck.model.normalise import variable_value
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer, Module
from proxydeck.model.tables.columns import RULES, USERS


def changes_runtime(plan: Plan) -> bool:
    return any(
        isinstance(step, Reload) or (isinstance(step, Copy) and step.target is Layer.RUNTIME) for step in plan.steps
    )


def state_after(snapshot: Snapshot, plan: Plan) -> Snapshot:
    proxies = list(snapshot.answering)
    for step in (part for each in plan.steps for part in each.parts):
        proxies = [_after(step, proxy) for proxy in proxies]
    return with_node_edits(snapshot.with_proxies(proxies), plan.node_edits)


def with_temporary_rules(proxy: Proxy, plan: Plan) -> Proxy:
    """The proxy while it runs the rules that protect insert ids. It is the same object if the plan has none."""
    rules = [edit for step in plan.steps if isinstance(step, FreeSessions) for edit in step.rules]
    return _copied(edited(proxy, rules), catalog.RULES, Layer.MEMORY, Layer.RUNTIME) if rules else proxy


def _after(step: Step, proxy: Proxy) -> Proxy:
    if isinstance(step, Copy):
        return edited(_copied(edited(proxy, step.edits), step.module, step.source, step.target), step.afterwards)
    if not isinstance(step, Reload):
        return proxy
    staging = next(each for each in step.stagings if each.proxy == proxy.address)
    loaded = _copied(edited(proxy, step.edits), catalog.SERVERS, Layer.MEMORY, Layer.RUNTIME)
    placed = with_servers(with_servers(loaded, Layer.RUNTIME, staging.final), Layer.MEMORY, staging.after)
    return edited(_with_emptied_pools(placed), step.afterwards)


def _copied(proxy: Proxy, module: Module, source: Layer, target: Layer) -> Proxy:
    tables = {}
    for name in (name for name in proxy.tables_of(module) if not proxy.why_not(name, source)):
        new, old = proxy.table(name, source), proxy.table(name, target)
        rows = new.rows
        if module.prefix:
            # The modules of variables share one table, whose first column is the name.
            present = {row[0]: row for row in old.rows}
            own = (row for row in new.rows if (row[0] or "").startswith(module.prefix))
            rows = tuple((present | {row[0]: _as_spelt(row, present.get(row[0])) for row in own}).values())
        elif target is Layer.RUNTIME and name in (USERS, RULES):
            rows = tuple(row for row, (active,) in zip(rows, new.cells("active"), strict=True) if active != "0")
        tables[target.value + name] = Table(new.columns, rows)
    return proxy.with_tables(tables)


def _as_spelt(variable: Row, present: Row | None) -> Row:
    """ProxySQL takes 1 or TRUE for a switch, and then shows it as true."""
    name, value = variable[:2]
    is_switch = present is not None and present[1] in ("true", "false")
    return (name, {"1": "true", "0": "false"}.get(variable_value(value or ""), value)) if is_switch else variable


def _with_emptied_pools(proxy: Proxy) -> Proxy:
    """An action waits until the rows that it closes are unused."""
    pool = proxy.table(catalog.POOL)
    open_rows = {row.key for row in proxy.servers() if row.online}
    kept = (row for row, parsed in zip(pool.rows, proxy.pool, strict=True) if parsed.key in open_rows)
    return proxy.with_tables({catalog.POOL: Table(pool.columns, tuple(kept))})
