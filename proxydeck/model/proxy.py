"""One ProxySQL's tables, typed. Each is parsed on first use."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from proxydeck.frozen import frozen
from proxydeck.model import client_counts
from proxydeck.model.address import Address, address_in
from proxydeck.model.config import OFFLINE_HARD, SHUNNED, Definition, Kind, PoolRow, Server, read_pool, read_servers
from proxydeck.model.digests import SeenStatement, read_seen_statements
from proxydeck.model.frame import ProxyFrame, Record, Table
from proxydeck.model.monitor import Check, Checks, Monitor, Timing, Verdict
from proxydeck.model.normalise import PrimaryKey, keyed
from proxydeck.model.session_reasons import SessionReasons
from proxydeck.model.sessions import Session
from proxydeck.model.tables import catalog, schema
from proxydeck.model.tables.catalog import Layer, Module
from proxydeck.model.text import number, plural

_EMPTY = Table()
_DEFAULT_LATENCY = "mysql-default_max_latency_ms"


@frozen
class Proxy:
    """One proxy's tables. A missing table reads as empty, so call `why_not` before you rely on an empty one."""

    frame: ProxyFrame
    monitors: Mapping[Kind, Monitor]

    @property
    def address(self) -> Address:
        return self.frame.address

    @property
    def error(self) -> str | None:
        return self.frame.error

    @property
    def version(self) -> str:
        return self.frame.version.partition("-")[0]

    def at_least(self, *version: int) -> bool:
        return tuple(number(part) for part in self.version.split(".")) >= version

    @property
    def now(self) -> float:
        """The proxy's own clock at the last good reading."""
        return self.frame.at + self.frame.skew

    def table(self, name: str, layer: Layer = Layer.MEMORY) -> Table:
        return self.frame.tables.get(layer.value + name, _EMPTY)

    def records(self, name: str, layer: Layer = Layer.MEMORY) -> Sequence[Record]:
        return self.table(name, layer).parse(Table.records)

    def why_not(self, name: str, layer: Layer = Layer.MEMORY) -> str | None:
        """Why the table is not here, or None if it is."""
        name = layer.value + name
        if name in self.frame.tables:
            return None
        return self.frame.unavailable.get(name) or self.error or f"{name} has not been read"

    @property
    def schemas(self) -> Mapping[str, schema.TableSchema]:
        """The proxy's own definition of each configuration table. Older recordings have none."""
        return self.table(catalog.SCHEMA).parse(schema.read_schema)

    @property
    def discovered(self) -> Mapping[str, schema.TableSchema]:
        """The configuration tables that are known only from their definitions."""
        return self.table(catalog.SCHEMA).parse(schema.discovered)

    @property
    def modules(self) -> Mapping[str, Module]:
        """The modules of every ProxySQL, and then the others of this one, by name."""
        prefixes = self.table("global_variables", Layer.RUNTIME).parse(_variable_modules)
        found = sorted({*map(catalog.module_of, self.discovered), *prefixes}, key=lambda module: module.name)
        return {module.name: module for module in (*catalog.MODULES.values(), *found)}

    def tables_of(self, module: Module) -> tuple[str, ...]:
        """The tables that a LOAD or SAVE of the module copies on this proxy. The main one is first."""
        found = (name for name in self.discovered if catalog.module_of(name) is module)
        return (*module.tables, *sorted(found, key=lambda name: not name.endswith(("_servers", "_users"))))

    def key_of(self, table: str) -> tuple[str, ...]:
        return catalog.KEYS.get(table) or self.discovered[table].key

    def rows_by_key(self, table: str, layer: Layer, prefix: str = "", *, as_loaded: bool) -> dict[PrimaryKey, Record]:
        return keyed(table, self.table(table, layer), prefix, as_loaded, self.key_of(table))

    @property
    def why_no_definitions(self) -> str | None:
        return self.why_not(catalog.DEFINITIONS[0], Layer.RUNTIME)

    @property
    def why_no_checks(self) -> str | None:
        return self.why_not(self.monitors[self.kinds[0]].logs[0].name)

    def servers(self, layer: Layer = Layer.RUNTIME) -> tuple[Server, ...]:
        return self.table("mysql_servers", layer).parse(read_servers)

    def servers_in(self, hostgroups: Iterable[int | None], layer: Layer = Layer.RUNTIME) -> list[Server]:
        index = self.table("mysql_servers", layer).parse(_by_hostgroup)
        return [server for hostgroup in hostgroups for server in index.get(hostgroup, ())]

    def nodes_in(self, definition: Definition, layer: Layer = Layer.RUNTIME) -> dict[Address, list[Server]]:
        """Each node's rows in a definition's hostgroups, leading row first."""
        return definition.rows(self.servers_in(definition.hostgroups, layer))

    def last_load(self, *checksums: str) -> int:
        """When a module with one of these checksums was last loaded, on the proxy's clock. 0 if that is not known."""
        rows = (row for row in self.records(catalog.CHECKSUMS) if row.get("name") in checksums)
        return max((number(row.get("epoch")) for row in rows), default=0)

    @cached_property
    def _definitions(self) -> dict[Layer, tuple[Definition, ...]]:
        return {}

    def definitions(self, layer: Layer = Layer.RUNTIME) -> tuple[Definition, ...]:
        """The definitions of every kind, in the order of the kinds. Every hostgroup that has a server is in one."""
        if layer not in self._definitions:
            found: list[Definition] = []
            for monitor in self.monitors.values():
                taken = {group for definition in found for group in definition.hostgroups}
                found += monitor.find_definitions(lambda name: self.table(name, layer), taken)
            self._definitions[layer] = tuple(found)
        return self._definitions[layer]

    def elections(self, layer: Layer = Layer.RUNTIME) -> tuple[Definition, ...]:
        """The definitions whose monitor elects the writer and rebuilds every row at each check."""
        return tuple(each for each in self.definitions(layer) if self.monitors[each.kind].rebuilds_rows)

    @cached_property
    def kinds(self) -> tuple[Kind, ...]:
        """The kinds of its definitions at runtime. If it shows none, as for the stats user, this is the first kind."""
        return tuple(dict.fromkeys(each.kind for each in self.definitions())) or (next(iter(self.monitors)),)

    @cached_property
    def fact_names(self) -> Sequence[str]:
        """What its checks report. A plain hostgroup beside a cluster adds nothing."""
        kinds = [kind for kind in self.kinds if kind is not Kind.PLAIN] or self.kinds
        return list(dict.fromkeys(name for kind in kinds for name in self.monitors[kind].fact_names))

    @cached_property
    def kind_of(self) -> Mapping[Address, Kind]:
        """For each node at runtime or in memory, the kind of the first definition that has it."""
        kinds: dict[Address, Kind] = {}
        for definition in self.definitions():
            for layer in (Layer.RUNTIME, Layer.MEMORY):
                for row in self.servers_in(definition.hostgroups, layer):
                    kinds.setdefault(row.address, definition.kind)
        return kinds

    def variables(self, layer: Layer = Layer.RUNTIME) -> Mapping[str, str]:
        return self.table("global_variables", layer).parse(_variables)

    @property
    def pool(self) -> tuple[PoolRow, ...]:
        return self.table(catalog.POOL).parse(read_pool)

    @cached_property
    def pool_by_key(self) -> Mapping[tuple[int, Address], PoolRow]:
        return {row.key: row for row in self.pool}

    def pool_disagrees(self, hostgroups: Collection[int] | None = None) -> bool:
        """Whether rows have moved since runtime was read. The pool shows ONLINE and SHUNNED, which checksums ignore."""
        if self.why_not(catalog.POOL) or self.why_not("mysql_servers", Layer.RUNTIME):
            return False
        live = {row.key: SHUNNED if row.status.startswith(SHUNNED) else row.status for row in self.pool}
        known = {row.key: row.status for row in self.servers() if not row.removed}
        moved = known.items() ^ {(key, status) for key, status in live.items() if status != OFFLINE_HARD}
        return any(hostgroups is None or hostgroup in hostgroups for (hostgroup, _), _ in moved)

    @cached_property
    def _checks(self) -> dict[Kind, Checks]:
        return {}

    def checks_by(self, kind: Kind) -> Checks:
        if kind not in self._checks:
            self._checks[kind] = self.monitors[kind].find_checks(self.table)
        return self._checks[kind]

    @cached_property
    def checks(self) -> Checks:
        """Each node's checks, from the log of its own kind. A node that has been removed is in the first log."""
        first = self.checks_by(self.kinds[0])
        if len(self.kinds) == 1:
            return first
        logs = ((node, self.checks_by(kind).get(node)) for node, kind in self.kind_of.items())
        return {**first, **{node: checks for node, checks in logs if checks}}

    @property
    def counters(self) -> Mapping[str, int]:
        """The counters that `client_counts.py` names. Empty if they were not read."""
        return self.table(catalog.CLIENT_COUNTERS).parse(client_counts.read_counters)

    @property
    def error_totals(self) -> Mapping[tuple[int, int], client_counts.ErrorTotal]:
        return self.table(catalog.ERROR_TOTALS).parse(client_counts.read_error_totals)

    @property
    def waiting_clients(self) -> tuple[client_counts.WaitingClients, ...]:
        return self.table(catalog.WAITING_CLIENTS).parse(client_counts.read_waiting_clients)

    @property
    def serving_rows(self) -> set[tuple[int, Address]]:
        """The keys of the runtime rows that get traffic, in the hostgroups to which clients are meant to be sent."""
        hostgroups = {group for definition in self.definitions() for group in definition.serving_hostgroups}
        return {row.key for row in self.servers_in(hostgroups) if row.serving}

    @property
    def is_monitoring(self) -> bool:
        return self.variables().get("mysql-monitor_enabled") != "false"

    @property
    def monitored_definitions(self) -> list[Definition]:
        """Those whose nodes get their roles from ProxySQL's monitor."""
        return [each for each in self.definitions() if each.active and self.monitors[each.kind].moves_rows]

    @property
    def drained_pools(self) -> list[PoolRow]:
        drained = {row.key for row in self.servers() if row.drained}
        return [row for row in self.pool if row.key in drained]

    @property
    def counts_broken_off(self) -> bool:
        """Whether a discarded connection means trouble. It does not where clients that leave in order cause one too."""
        forwards = self.table("mysql_users", Layer.RUNTIME).parse(client_counts.has_fast_forward)
        return not forwards and self.variables().get("mysql-connpoll_reset_queue_length") != "0"

    @property
    def all_recent_errors(self) -> tuple[client_counts.RecentError, ...]:
        return self.table(catalog.RECENT_ERRORS).parse(client_counts.read_recent_errors)

    @property
    def recent_errors(self) -> tuple[client_counts.RecentError, ...]:
        """Those that no working application causes. An ordinary one is such if it meets every run of a statement."""
        failing = self.table(catalog.FAILING_STATEMENTS).parse(client_counts.read_failing_statements)
        return tuple(error for error in self.all_recent_errors if not error.is_ordinary or error.key in failing)

    @property
    def slowed_statements(self) -> tuple[client_counts.SlowedStatement, ...]:
        return self.table(catalog.SLOWED_STATEMENTS).parse(client_counts.read_slowed_statements)

    @property
    def cut_transactions(self) -> tuple[client_counts.CutUser, ...]:
        return self.table(catalog.CUT_TRANSACTIONS).parse(client_counts.read_cut_transactions)

    def latency_limit(self, row: Server) -> int:
        """ProxySQL sends nothing to a row whose pings take this many milliseconds."""
        return number(dict(row.extra).get("max_latency_ms")) or number(self.variables().get(_DEFAULT_LATENCY), 1000)

    def usable_in(self, hostgroups: Collection[int]) -> list[Server]:
        """The rows of these hostgroups to which ProxySQL sends statements."""
        return [row for row in self.servers_in(hostgroups) if row.serving and not self.why_unusable(row)]

    def why_unusable(self, row: Server) -> str | None:
        """Why ProxySQL sends nothing to a row although it is ONLINE, or None."""
        cells, pool = dict(row.extra), self.pool_by_key.get(row.key)
        if cells.get("max_connections") == "0":
            return "its max_connections is 0"
        if pool and pool.latency_us >= 1000 * (limit := self.latency_limit(row)):
            setting = "its max_latency_ms" if number(cells.get("max_latency_ms")) else _DEFAULT_LATENCY
            return f"its latency of {pool.latency_us / 1000:.1f} ms is over the limit ({setting} is {limit})"
        return None

    @property
    def seen_statements(self) -> tuple[SeenStatement, ...]:
        return self.table(catalog.SEEN_STATEMENTS).parse(read_seen_statements)

    @cached_property
    def session_reasons(self) -> SessionReasons:
        return SessionReasons(self.table(catalog.SESSIONS), self.variables(), self.seen_statements, self.pool)

    @property
    def sessions(self) -> list[Session]:
        """Each session once. A session with several connections is shown with the one that is hardest to free."""
        return [own[0] for own in self.session_reasons.by_session]

    @property
    def keepers(self) -> list[Session]:
        """Each session once for every connection that it keeps."""
        return [session for own in self.session_reasons.by_session for session in own if session.node]

    def with_tables(self, tables: Mapping[str, Table]) -> "Proxy":
        return replace(self, frame=replace(self.frame, tables={**self.frame.tables, **tables}))

    @property
    def members(self) -> tuple[Address, ...]:
        """The proxies that this one syncs with, usually itself among them. Empty when it is not clustered."""
        if not self.variables().get("admin-cluster_username"):
            return ()
        return tuple(map(address_in, self.records(catalog.MEMBERS)))

    def seconds(self, variable: str, default_ms: int) -> float:
        return number(self.variables().get(variable), default_ms) / 1000

    @cached_property
    def _timings(self) -> Mapping[Kind, Timing]:
        return {kind: monitor.timing(self.variables()) for kind, monitor in self.monitors.items()}

    def timing(self, kind: Kind) -> Timing:
        return self._timings[kind]

    @property
    def slowest_round(self) -> float:
        """The longest check interval among the monitors that move its rows, in seconds."""
        return max((self.timing(kind).interval for kind in self.kinds if self.monitors[kind].moves_rows), default=0.0)

    @property
    def ping_interval(self) -> float:
        return self.seconds("mysql-monitor_ping_interval", 8000)

    @property
    def pings_outrun_checks(self) -> str | None:
        """A sentence with the timings if failed pings can stop the checks of a dead node too early, or else None.

        Too early means before the checks have taken the node offline.
        """
        failures = number(self.variables().get("mysql-monitor_ping_max_failures"), 3)
        # A node can die just before a ping and just after a check.
        timing = self.timing(Kind.GALERA)
        soonest, needed = (failures - 1) * self.ping_interval, timing.max_timeouts * timing.interval
        if self.ping_interval <= 0 or soonest >= needed:
            return None
        return (
            f"{plural(failures, 'ping')} can fail within {soonest:g} s, "
            f"and it takes up to {needed:g} s for {plural(timing.max_timeouts, 'check')} to fail."
        )

    @property
    def client_timeout(self) -> float:
        """How long a client's statement may wait for a usable node before ProxySQL fails it."""
        return self.seconds("mysql-connect_timeout_server_max", 10_000)

    def verdict(self, checks: Sequence[Check], definition: Definition) -> Verdict | None:
        """What this proxy's monitor concludes from a node's checks."""
        return self.monitors[definition.kind].verdict(checks, definition, self.timing(definition.kind), self.version)

    def is_stale(self, check: Check, kind: Kind) -> bool:
        timing = self.timing(kind)
        return self.now - check.at > 3 * timing.interval + timing.timeout + 1

    def roles(self) -> Mapping[int, str]:
        """What each hostgroup of a definition is for."""
        with_writer = (each for each in self.definitions() if each.has_writer)
        return {group: each.role_of(group) for each in with_writer for group in each.hostgroups}

    def is_in_use(self, hostgroup: int) -> bool:
        """Whether a user or a rule points at the hostgroup, or a comment in a statement has sent clients there."""
        return str(hostgroup) in self._senders or hostgroup in self._queried

    @cached_property
    def _queried(self) -> set[int]:
        return {row.hostgroup for row in self.pool if row.used or row.queries}

    def routed_to(self, hostgroup: int | None) -> list[str]:
        """The runtime users and rules that send traffic to a hostgroup, by name."""
        return list(self._senders.get(str(hostgroup), ()))

    @cached_property
    def _senders(self) -> Mapping[str | None, Collection[str]]:
        sources = (
            ("mysql_users", "default_hostgroup", "user {}", "username"),
            ("mysql_query_rules", "destination_hostgroup", "rule {}", "rule_id"),
            ("mysql_query_rules_fast_routing", "destination_hostgroup", "fast routing for {}", "username"),
        )
        names: dict[str | None, dict[str, None]] = {}
        for table, column, label, key in sources:
            rows = self.table(table, Layer.RUNTIME).parse(_routes).records()
            for row in (row for row in rows if row.get("active") != "0"):
                names.setdefault(row.get(column), {})[label.format(row.get(key))] = None
        return names


def _routes(table: Table) -> Table:
    return table.distinct("rule_id", "username", "active", "default_hostgroup", "destination_hostgroup")


def _by_hostgroup(table: Table) -> dict[int | None, list[Server]]:
    index: dict[int | None, list[Server]] = {}
    for server in table.parse(read_servers):
        index.setdefault(server.hostgroup, []).append(server)
    return index


def _variable_modules(table: Table) -> set[Module]:
    words = {name.partition("-")[0] for name in table.parse(_variables) if "-" in name}
    return {catalog.module_of("global_variables", word) for word in words if schema.NAME.fullmatch(word)}


def _variables(table: Table) -> dict[str, str]:
    return {row.get("variable_name") or "": row.get("variable_value") or "" for row in table.records()}
