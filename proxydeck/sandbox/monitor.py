"""The simulated monitors: they ping and check the nodes, log what they found, and move rows as the topologies predict.

Scheduler scripts and Aurora are not simulated.
"""

import zlib
from collections.abc import Callable

from proxydeck.model.address import Address
from proxydeck.model.config import SHUNNED, Definition, Kind
from proxydeck.model.frame import ProxyFrame
from proxydeck.model.monitor import Check, Facts, Health, Verdict
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.sandbox.layers import Layers
from proxydeck.sandbox.store import Store, Values
from proxydeck.sandbox.variables import setting
from proxydeck.topology import interpret_proxy
from proxydeck.topology.galera.election import settle
from proxydeck.topology.galera.monitor import CHECKS, read_checks
from proxydeck.topology.galera.node import GaleraFacts
from proxydeck.topology.monitors import judge

# Given a node, a user and a password: what the node answers to a check, or the error as ProxySQL logs it.
Probe = Callable[[Address, str, str], GaleraFacts | str]
# What a node answers to the check of one definition, or the error as ProxySQL logs it. None for a node
# that the sandbox knows nothing of, which is left where it is.
Ask = Callable[[Address, Definition], Facts | str | None]

CANNOT_CONNECT = "timeout or error in creating new connection: "
RING = 100
_PLAIN = Definition(0, None, None, None, kind=Kind.PLAIN)
# What ProxySQL logs in place of the facts when a check fails.
_PLACEHOLDERS = GaleraFacts(primary=False, read_only=True, state=0, desync=True, rejects=True, donor_rejects=True)
_OTHER_KINDS = (Kind.GROUP_REPLICATION, Kind.REPLICATION)
_OTHER_TABLES = ("mysql_group_replication_hostgroups", "mysql_replication_hostgroups", "global_variables")
_KEPT = 10


def refused(address: Address) -> str:
    return f"{CANNOT_CONNECT}Can't connect to server on '{address.host}' (115)"


class SimMonitor:
    """The pings, and the Galera monitor."""

    def __init__(self, store: Store, layers: Layers, probe: Probe, ask: Ask, now: float) -> None:
        self._store = store
        self._layers = layers
        self._probe, self._ask = probe, ask
        self.others = OtherMonitors(store, layers, lambda node, kind: self.cut_off.get(node) or ask(node, kind))
        self._checks = read_checks(store.read(CHECKS))
        self._seen = {definition.writer for definition in layers.definitions}
        self._ping_due = self._connect_due = now
        # Nodes that this proxy alone cannot check, each with the error. At first, those that fail in the recording.
        last_checks = (checks[-1] for checks in self._checks.values())
        self.cut_off = {c.address: c.error for c in last_checks if c.error and not c.refused_without_quorum}
        self.latency_us: dict[Address, int] = {}
        # The rounds of checks continue at the same times as in the recording.
        last = min(now, max((checks[-1].at for checks in self._checks.values()), default=now))
        self.due = now + self.interval - (now - last) % self.interval
        # A failing node whose checks have stopped is one that has failed its pings.
        given_up = (node for node in self.cut_off if self._checks[node][-1].at < last - 2 * self.interval)
        self._failed_pings = dict.fromkeys(given_up, self._setting("ping_max_failures"))

    @property
    def interval(self) -> float:
        return self._setting("galera_healthcheck_interval") / 1000

    def _setting(self, name: str) -> int:
        return setting(self._layers.variables, f"mysql-monitor_{name}")

    def nodes(self) -> list[Address]:
        """The nodes that have a row in an active definition."""
        groups = {group for d in self._layers.definitions if d.active for group in d.hostgroups}
        return sorted({r.address for r in self._layers.servers.values() if r.hostgroup in groups and not r.removed})

    def login(self) -> tuple[str, str]:
        variables = self._layers.variables
        return variables.get("mysql-monitor_username", ""), variables.get("mysql-monitor_password", "")

    def wake(self, now: float) -> None:
        """Make the next round due at once. A LOAD of the variables does this, and a LOAD of the servers does not."""
        self.due = self._ping_due = self._connect_due = now
        self.others.wake()

    def round(self, at: float) -> None:
        self.due = at + self.interval
        if self._layers.variables.get("mysql-monitor_enabled") == "false":
            return
        others = {row.address for row in self._layers.servers.values() if not row.removed}.difference(self.nodes())
        everyone = [*self.nodes(), *(node for node in sorted(others) if self._ask(node, _PLAIN))]
        answers = {node: self.cut_off.get(node) or self._probe(node, *self.login()) for node in everyone}
        if answers and at >= self._ping_due:
            self._ping_due = at + self._setting("ping_interval") / 1000
            self._ping(answers, at)
        if answers and at >= self._connect_due:
            self._connect_due = at + self._setting("connect_interval") / 1000
            self._log_attempts(catalog.CONNECTS, "connect", answers, at)
        checked = [node for node in self.nodes() if self._answers_pings(node)]
        for node in checked:
            self._log_check(node, answers[node], at)
        for definition in self._layers.definitions:
            if definition.active:
                self._move(definition, self._verdicts(definition, checked))

    def _answers_pings(self, node: Address) -> bool:
        """Whether the node passes enough pings. If it does not, it is not checked at all."""
        return self._failed_pings.get(node, 0) < self._setting("ping_max_failures")

    def _ping(self, answers: dict[Address, GaleraFacts | str], at: float) -> None:
        self._log_attempts(catalog.PINGS, "ping", answers, at)
        elected = {group for definition in self._layers.definitions for group in definition.hostgroups}
        back = {n for n, answer in answers.items() if not (isinstance(answer, str) or self._answers_pings(n))}
        rows = [row for row in self._layers.servers.values() if row.address in back and row.hostgroup not in elected]
        self._layers.place(row.at(row.hostgroup) for row in rows if row.status == SHUNNED)
        for node, answer in answers.items():
            failed = isinstance(answer, str) and "Access denied" not in answer
            self._failed_pings[node] = self._failed_pings.get(node, 0) + 1 if failed else 0
            if isinstance(answer, GaleraFacts):
                self.latency_us.setdefault(node, _latency_us(node))
        dead = [r for r in self._layers.servers.values() if r.online and not self._answers_pings(r.address)]
        self._layers.place(row.at(row.hostgroup, SHUNNED) for row in dead)

    def _log_attempts(self, table: str, kind: str, answers: dict[Address, GaleraFacts | str], at: float) -> None:
        for node, answer in answers.items():
            error = answer.removeprefix(CANNOT_CONNECT) if isinstance(answer, str) else None
            took = 0 if error else self.latency_us.get(node) or _latency_us(node)
            _log(self._store, table, node, at, {f"{kind}_success_time_us": took, f"{kind}_error": error})

    def _log_check(self, node: Address, answer: GaleraFacts | str, at: float) -> None:
        facts, error = (None, answer) if isinstance(answer, str) else (answer, None)
        took = 0 if error else 1500 + _latency_us(node)
        self._checks[node] = [*self._checks.get(node, [])[1 - RING :], Check(node, at, took / 1e6, facts, error)]
        shown = facts or _PLACEHOLDERS
        flags = {
            "primary_partition": shown.primary,
            "read_only": shown.read_only,
            "wsrep_desync": shown.desync,
            "wsrep_reject_queries": shown.rejects,
            "wsrep_sst_donor_rejects_queries": shown.donor_rejects,
            "pxc_maint_mode": shown.maintenance,
        }
        row = {name: "YES" if flag else "NO" for name, flag in flags.items()}
        numbers = {"success_time_us": took, "wsrep_local_recv_queue": shown.queue, "wsrep_local_state": shown.state}
        _log(self._store, CHECKS, node, at, {**row, **numbers, "error": error})

    def _verdicts(self, definition: Definition, checked: list[Address]) -> dict[Address, Verdict]:
        limit = self._setting("galera_healthcheck_max_timeout_count")
        verdicts = ((node, judge(self._checks[node], definition.max_behind, limit)) for node in checked)
        return {node: verdict for node, verdict in verdicts if verdict}

    def _move(self, definition: Definition, health: dict[Address, Verdict]) -> None:
        own = [row for row in self._layers.servers.values() if row.hostgroup in definition.hostgroups]
        live = [row for row in own if not row.removed]
        writable = {
            row.address for row in live if row.address in health and health[row.address].health is Health.WRITABLE
        }
        # A removed writer row that has not been purged comes back, with its old weight.
        revived = [
            row.at(row.hostgroup, SHUNNED)
            for row in own
            if row.removed and row.hostgroup == definition.writer and row.address in writable
        ]
        layout = settle(definition, live + revived, health, first_run=definition.writer not in self._seen)
        self._seen.add(definition.writer)
        self._layers.rearrange(definition, live, layout)


def _log(store: Store, table: str, node: Address, at: float, values: Values) -> None:
    store.put(table, [{"hostname": node.host, "port": node.port, "time_start_us": round(at * 1e6), **values}])
    own = f"SELECT rowid FROM {table} WHERE hostname = ? AND port = ?"
    store.delete(table, f"rowid IN ({own} ORDER BY time_start_us DESC LIMIT -1 OFFSET {RING})", *node)


def _latency_us(node: Address) -> int:
    """Made up, but the same for a node every time."""
    return 150 + zlib.crc32(ascii(node).encode()) % 300


class OtherMonitors:
    """The read_only and Group Replication monitors."""

    def __init__(self, store: Store, layers: Layers, ask: Ask) -> None:
        self._store, self._layers, self._ask = store, layers, ask
        self._checks: dict[tuple[Kind, Address], list[Check]] = {}
        self._due = dict.fromkeys(_OTHER_KINDS, 0.0)

    def wake(self) -> None:
        self._due = dict.fromkeys(_OTHER_KINDS, 0.0)

    def catch_up(self, now: float) -> None:
        """Make one round of each monitor that is due. Rounds that nobody was there to see are left out."""
        if now < min(self._due.values()):
            return
        tables = {f"runtime_{name}": self._store.read(f"runtime_{name}") for name in _OTHER_TABLES}
        proxy = interpret_proxy(ProxyFrame(Address("", 0), tables=tables))
        for kind in (kind for kind in _OTHER_KINDS if now >= self._due[kind]):
            interval = proxy.timing(kind).interval
            at = now - (now - (self._due[kind] or now)) % interval
            self._due[kind] = at + interval
            for definition in proxy.definitions() if proxy.is_monitoring else ():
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
            _log(self._store, monitor.logs[0].source, node, at, _logged(kind, check))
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
