"""The simulated read_only and Group Replication monitors. Scheduler scripts and Aurora are not simulated."""

from collections.abc import Callable

from proxydeck.model.address import Address
from proxydeck.model.config import SHUNNED, Definition, Kind
from proxydeck.model.frame import ProxyFrame
from proxydeck.model.health import Check, Facts, Health
from proxydeck.model.proxy import Proxy
from proxydeck.sandbox.layers import Layers
from proxydeck.sandbox.store import Store, Values
from proxydeck.topology import interpret_proxy

# What a node answers to the check of one definition, or the error as ProxySQL logs it. None for a node
# that the sandbox knows nothing of, which is left where it is.
Ask = Callable[[Address, Definition], Facts | str | None]
WriteLog = Callable[[str, Address, float, Values], None]
_KINDS = (Kind.GROUP_REPLICATION, Kind.REPLICATION)
_TABLES = ("mysql_group_replication_hostgroups", "mysql_replication_hostgroups", "global_variables")
_KEPT = 10


class OtherMonitors:
    def __init__(self, store: Store, layers: Layers, ask: Ask, log: WriteLog) -> None:
        self._store, self._layers, self._ask, self._log = store, layers, ask, log
        self._checks: dict[tuple[Kind, Address], list[Check]] = {}
        self._due = dict.fromkeys(_KINDS, 0.0)

    def wake(self) -> None:
        self._due = dict.fromkeys(_KINDS, 0.0)

    def catch_up(self, now: float) -> None:
        """Make one round of each monitor that is due. Rounds that nobody was there to see are left out."""
        if now < min(self._due.values()):
            return
        tables = {f"runtime_{name}": self._store.read(f"runtime_{name}") for name in _TABLES}
        proxy = interpret_proxy(ProxyFrame(Address("", 0), tables=tables))
        for kind in (kind for kind in _KINDS if now >= self._due[kind]):
            interval = proxy.timing(kind).interval
            at = now - (now - (self._due[kind] or now)) % interval
            self._due[kind] = at + interval
            for definition in proxy.definitions() if proxy.variables().get("mysql-monitor_enabled") != "false" else ():
                if definition.kind is kind and definition.active:
                    self._round(proxy, definition, at)

    def _round(self, proxy: Proxy, definition: Definition, at: float) -> None:
        kind, monitor = definition.kind, proxy.monitors[definition.kind]
        nodes, health = definition.rows(self._layers.servers.values()), {}
        for node, rows in nodes.items():
            answer = self._ask(node, definition)
            if answer is None or (kind is Kind.REPLICATION and all(row.soft for row in rows)):
                continue
            check = Check(node, at, None, None, answer) if isinstance(answer, str) else Check(node, at, 0.001, answer)
            self._checks[kind, node] = [*self._checks.get((kind, node), [])[-_KEPT:], check]
            self._log(monitor.logs[0].source, node, at, _logged(kind, check))
            if verdict := proxy.verdict(self._checks[kind, node], definition):
                health[node] = verdict
        live = [row for rows in nodes.values() for row in rows]
        layout = monitor.settle(definition, live, health)
        if monitor.pause_status:
            well = {node for node, verdict in health.items() if verdict.health is not Health.OFFLINE}
            layout = tuple(
                row.at(row.hostgroup) if row.status == SHUNNED and row.address in well else row for row in layout
            )
        self._layers.rearrange(definition, live, layout)


def _logged(kind: Kind, check: Check) -> Values:
    facts = check.facts
    common = {"success_time_us": int((check.took or 0) * 1e6), "error": check.error}
    if kind is Kind.REPLICATION:
        return {**common, "read_only": int(facts.read_only) if facts else None}
    return {
        **common,
        "viable_candidate": "YES" if facts and facts.in_sync else "NO",
        "read_only": "NO" if facts and not facts.read_only else "YES",
        "transactions_behind": facts.queue if facts else -1,
    }
