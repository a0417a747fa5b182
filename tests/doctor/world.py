"""A sound simulated cluster to damage, and the registry of cases."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from proxydeck.health.assessment import Assessment
from proxydeck.model.frame import Frame, Table
from proxydeck.model.tables import catalog
from proxydeck.observe import readings
from proxydeck.observe.observer import Observer
from proxydeck.observe.service import ServiceWatch
from proxydeck.observe.stored_programs import programs_of
from proxydeck.topology import interpret
from proxydeck.topology.galera.monitor import CHECKS
from tests.lab import Clock, config, simulate

TIMEOUT = "timeout check"


def with_more_queries(pool, more, hostgroup):
    def sent(row):
        return int(row["Queries"]) + more * (hostgroup in (None, int(row["hostgroup"])))

    rows = ({**row, "Queries": sent(row)}.values() for row in pool.records())
    return table_of(pool.columns, rows)


class Case(NamedTuple):
    code: str
    severity: str
    # Part of the evidence.
    says: str
    # Called with a World and True to make the finding fire, or with False for a state that only comes close.
    arrange: object
    options: dict

    def __str__(self):
        return f"{self.code}-{self.arrange.__name__}"

    def world(self, bad=True, clock=None):
        world = World(clock, **self.options)
        self.arrange(world, bad)
        return world


CASES = []


def case(code, severity, says, **options):
    def register(arrange):
        CASES.append(Case(code, severity, says, arrange, options))

    return register


class World:
    def __init__(self, clock=None, **options):
        self.clock = clock or Clock()
        self.sim = simulate(clock=self.clock, **options)
        self.nodes = self.sim.nodes
        self.db1, self.db2, self.db3 = [*self.nodes, None, None][:3]
        self._patches = []
        # What the second of two readings finds: counters by their rise, and tables that the sandbox does not simulate.
        self.rises, self.node_rises, self.tables = {}, {}, {}
        # How many statements each row of the pool gets between the two, or each row of one hostgroup.
        self.sent, self.sent_to = 0, None
        self.version = "3.0.9"

    def check(self):
        self.sim.check(3)

    def load(self, *statements, save=True, on=None):
        """Edit memory, load it, and let the monitor settle."""
        modules = [*config.MODULES, "ADMIN VARIABLES"]
        copies = [sql for sql in config.load_and_save(modules) if save or sql.startswith("LOAD")]
        (on or self.sim).sql(*statements, *copies)
        self.check()

    def variables(self, **values):
        self.load(*config.set_variables({f"mysql-{name}": value for name, value in values.items()}))

    def define(self, assignment, **options):
        self.load(f"UPDATE mysql_galera_hostgroups SET {assignment} WHERE writer_hostgroup = 100", **options)

    def weigh(self, node, weight, **options):
        self.load(f"UPDATE mysql_servers SET weight = {weight} WHERE hostname = '{node.host}'", **options)

    def add_row(self, hostgroup, node, weight):
        columns = "hostgroup_id, hostname, weight"
        self.load(f"INSERT INTO mysql_servers ({columns}) VALUES ({hostgroup}, '{node.host}', {weight})")

    def set(self, nodes, **values):
        for node in nodes if isinstance(nodes, list) else [nodes]:
            node.set(**values)
        self.check()

    def kill(self, *nodes):
        for node in nodes:
            node.kill()
        self.check()

    def history(self, node, pattern):
        """One check for each character: `.` passes and `t` times out."""
        for mark in pattern:
            self.sim.admin.monitor.cut_off = {node.address: TIMEOUT} if mark == "t" else {}
            self.sim.check()

    def patch(self, table, where, **cells):
        """Change cells of the first proxy's table in the snapshot, for states that the sandbox does not simulate."""
        self._patches.append((table, where, {name: str(value) for name, value in cells.items()}))

    def patch_checks(self, node, **cells):
        self.patch(CHECKS, {"hostname": node.host}, **cells)

    async def snapshot(self):
        observer = Observer(self.sim, self.clock)
        observer.wanted, observer.counts_clients = (*readings.TRAFFIC, readings.RULE_HITS), True
        observer.reads_locks = True
        frame = (await observer.read()).frame
        first, *others = frame.proxies
        tables = dict(first.tables)
        for name, where, cells in self._patches:
            records = tables[name].records()
            assert any(where.items() <= row.items() for row in records), f"no row of {name} has {where}"
            rows = (row | cells if where.items() <= row.items() else row for row in records)
            tables[name] = Table(tables[name].columns, tuple(tuple(row.values()) for row in rows))
        proxies = tuple(replace(each, version=self.version) for each in (replace(first, tables=tables), *others))
        snapshot = interpret(replace(frame, proxies=proxies))
        return replace(snapshot, programs=await programs_of(self.sim, snapshot))

    def waiting(self, what, clients, hostgroup=config.WRITER):
        columns = "hostgroup", "srv_host", "waits_for", "total", "long_waiting", "time_ms"
        node = None if what in ("connection", "delay") else "db1"
        self.tables[catalog.WAITING_CLIENTS] = table_of(columns, [(hostgroup, node, what, clients, clients, 3000)])

    def block(self, node, *, statement=None, victims=2):
        """Session 7 has a row lock on the node, and sessions from 20 on wait for it."""
        columns = "id", "user", "cli_host", "cli_port", "command", "time_ms", "info", "waits_for", "transaction_ms"
        blocker = 7, "backup", "10.0.0.9", 4000, "Query" if statement else "Sleep", 9000, statement, None, 9000
        waiters = [(20 + n, "app", "proxy1", 5000 + n, "Query", 3000, "UPDATE t", "row", 3000) for n in range(victims)]
        node.sessions.tables[catalog.NODE_SESSIONS] = table_of(columns, [blocker, *waiters])
        node.sessions.tables[catalog.ROW_WAITS] = table_of(("waiter", "blocker"), [(each[0], 7) for each in waiters])

    async def report(self, silence=frozenset()):
        return replace(await self.assessment(), silence=silence).report()

    async def assessment(self):
        """Of two readings, 2 s apart."""
        first = await self.snapshot()
        frame, at = first.frame, first.at + 2
        counters = Counter(first.proxy.counters) + Counter(self.rises)
        tables = {**self.tables, catalog.CLIENT_COUNTERS: table_of(("counter", "total"), counters.items())}
        if self.sent:
            tables[catalog.POOL] = with_more_queries(first.proxy.table(catalog.POOL), self.sent, self.sent_to)
        proxies = [
            replace(p, at=at, tables={**p.tables, **tables}) if p is first.proxy.frame else p for p in frame.proxies
        ]
        nodes = [replace(n, at=at, values={**n.values, **self.node_rises.get(n.address, {})}) for n in frame.nodes]
        second, watch = interpret(Frame(at, tuple(proxies), tuple(nodes))), ServiceWatch()
        watch.update(first)
        watch.update(second)
        return Assessment(replace(second, programs=first.programs), watch)


def table_of(columns, rows):
    return Table(columns, tuple(tuple(None if cell is None else str(cell) for cell in row) for row in rows))
