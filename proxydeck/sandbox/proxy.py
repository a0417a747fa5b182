"""One simulated ProxySQL: its state, and how time and restarts change it."""

from collections.abc import Callable, Mapping

from proxydeck.errors import LinkCause
from proxydeck.model.address import Address, address_in
from proxydeck.model.frame import Cell, ProxyFrame, Row, Table
from proxydeck.model.tables import catalog, schema
from proxydeck.model.tables.catalog import Layer, Module
from proxydeck.model.text import number
from proxydeck.sandbox import admin
from proxydeck.sandbox.layers import Layers, checksum
from proxydeck.sandbox.monitor import RING, Probe, SimMonitor
from proxydeck.sandbox.other_monitors import Ask
from proxydeck.sandbox.pool import Pool
from proxydeck.sandbox.schema import MONITOR, STATS
from proxydeck.sandbox.sessions import Sessions
from proxydeck.sandbox.store import Store, Values
from proxydeck.sandbox.variables import DEFAULTS


class SimProxy:
    def __init__(
        self,
        frame: ProxyFrame,
        clock: Callable[[], float],
        probe: Probe,
        shift: float = 0.0,
        disk: str = ":memory:",
        serve: Callable[[Address, float], bool] = lambda node, writes: True,
        ask: Ask = lambda node, kind: None,
    ) -> None:
        """`shift` seconds are added to every recorded moment. A frame with no tables gives a new installation."""
        self.address = frame.address
        self.version = frame.version
        # While this is set the proxy does not answer, for this reason.
        self.error, self.cause = frame.error, frame.cause or LinkCause.UNREACHABLE
        self.skew = frame.skew
        # What LOGENTRY has written.
        self.log: list[str] = []
        self.peers: Mapping[Address, SimProxy] = {}
        self._clock = clock
        self._probe = probe
        self._serve, self._ask = serve, ask
        self.store = Store(disk)
        for each in frame.tables.get(catalog.SCHEMA, Table()).parse(schema.discovered).values():
            self.store.add(each)
        for name in self.store.names:
            if name in frame.tables:
                self.store.adopt(name, _shifted(frame.tables[name], shift))
            elif name in frame.unavailable:
                self.store.drop(name)
        self._begin()
        self.sessions.adopt(frame, self._started)
        if not frame.tables:
            self.layers.install({**DEFAULTS, "admin-version": self.version})
            self.restart()
            self.error = frame.error

    def _begin(self) -> None:
        self._started = self.now()
        self.layers = Layers(self.store, self.now)
        self.read_only = self.layers.variables.get("admin-read_only") == "true"
        self.monitor = SimMonitor(self.store, self.layers, self._probe, self._ask, self._started)
        self.sessions = Sessions(self.store, self.layers)
        self.pool = Pool(self.store, self.layers, self.sessions, self._started, self._serve)

    def now(self) -> float:
        """The proxy's own clock."""
        return self._clock() + self.skew

    def sql(self, *statements: str) -> list[Row]:
        """Run statements as another administrator would, and return the rows of the last."""
        rows: tuple[Row, ...] = ()
        for statement in statements:
            self.catch_up()
            rows = admin.answer(self, statement).table.rows
        return list(rows)

    def catch_up(self) -> None:
        """Run the rounds of checks that are due. Rounds that are too old to stay in the log are skipped."""
        now, monitor = self.now(), self.monitor
        if monitor.due < now:
            monitor.due += max(0, (now - monitor.due) // monitor.interval - RING) * monitor.interval
        while monitor.due <= now:
            self.check(monitor.due)
        monitor.others.catch_up(now)
        self.pool.advance(now)

    def check(self, at: float | None = None) -> None:
        """One round of checks, by default now."""
        at = self.now() if at is None else at
        self.pool.advance(at)
        self.monitor.round(at)

    def kill(self) -> None:
        self.error = f"Cannot connect to {self.address}: connection refused."

    def restart(self) -> None:
        """Start again with nothing but what is on disk."""
        self.error = None
        self.store.drop_clients_tables()
        for name in (*MONITOR, *STATS, "runtime_mysql_servers", "runtime_mysql_galera_hostgroups"):
            self.store.delete(name)
        names = (name for module in self.layers.modules.values() for name in module.checksums)
        self.store.fill(catalog.CHECKSUMS, ({"name": name, "version": 0, "checksum": checksum([])} for name in names))
        self._begin()
        for module in self.layers.modules.values():
            self.copy(module, Layer.DISK, Layer.MEMORY)
            self.copy(module, Layer.MEMORY, Layer.RUNTIME)

    def copy(self, module: Module, source: Layer, target: Layer) -> None:
        self.pool.advance(self.now())
        if module is catalog.SERVERS and source is Layer.RUNTIME:
            self.pool.purge()
        self.layers.copy(module, source, target)
        if target is Layer.RUNTIME and module is catalog.VARIABLES:
            self.monitor.wake(self.now())
        if target is Layer.RUNTIME and module is catalog.ADMIN_VARIABLES:
            self.read_only = self.layers.variables.get("admin-read_only") == "true"

    def refresh(self, sql: str) -> None:
        """Like ProxySQL, bring a table up to date when its name is anywhere in the statement."""
        self.pool.advance(self.now())
        if "runtime_mysql_servers" in sql or "runtime_mysql_galera_hostgroups" in sql:
            self.pool.purge()
            self.layers.write_servers()
        if catalog.POOL in sql:
            self.pool.write_pool(self.monitor.latency_us)
        if "processlist" in sql.lower():
            self.sessions.write(self.now())
        if "stats_mysql_global" in sql:
            totals = {"ProxySQL_Uptime": int(self.now() - self._started), **self.pool.totals()}
            self.store.put("stats_mysql_global", ({"Variable_Name": k, "Variable_Value": v} for k, v in totals.items()))
        if catalog.MEMBER_CHECKSUMS in sql and self.layers.variables.get("admin-cluster_username"):
            self.store.fill(catalog.MEMBER_CHECKSUMS, self._member_checksums())

    def _member_checksums(self) -> list[Values]:
        """The rows of the members' checksum table.

        The sandbox does not sync proxies. A member that it does not simulate is shown as if it had synced with this
        one.
        """
        own = {row["name"]: row["checksum"] for row in self.store.read(catalog.CHECKSUMS).records()}
        rows: list[Values] = []
        for member in self.store.read(catalog.MEMBERS).records():
            peer = self.peers.get(address_in(member), self)
            for row in peer.store.read(catalog.CHECKSUMS).records():
                times = {"changed_at": row["epoch"], "updated_at": row["epoch"] if peer.error else int(self.now())}
                rows.append({**member, **row, **times, "diff_check": int(row["checksum"] != own.get(row["name"]))})
        return rows


def _shifted(table: Table, seconds: float) -> Table:
    steps = [round(seconds * catalog.MOMENTS.get(column, 0)) for column in table.columns]
    if not any(steps):
        return table

    def later(cell: Cell, step: int) -> Cell:
        return str(number(cell) + step) if step and number(cell) else cell

    return Table(table.columns, tuple(tuple(map(later, row, steps)) for row in table.rows))
