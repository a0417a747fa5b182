"""A sound simulated cluster to damage, and the registry of cases."""

from dataclasses import replace
from typing import NamedTuple

from proxydeck.model.frame import Table
from proxydeck.observe import readings
from proxydeck.observe.observer import Observer
from proxydeck.topology import interpret
from proxydeck.topology.galera.monitor import CHECKS
from tests.lab import Clock, config, simulate

TIMEOUT = "timeout check"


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
        observer.wanted = readings.TRAFFIC
        frame = (await observer.read()).frame
        first, *others = frame.proxies
        tables = dict(first.tables)
        for name, where, cells in self._patches:
            records = tables[name].records()
            assert any(where.items() <= row.items() for row in records), f"no row of {name} has {where}"
            rows = (row | cells if where.items() <= row.items() else row for row in records)
            tables[name] = Table(tables[name].columns, tuple(tuple(row.values()) for row in rows))
        return interpret(replace(frame, proxies=(replace(first, tables=tables), *others)))
