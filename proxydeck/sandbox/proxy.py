"""One simulated ProxySQL: its state, and how time, restarts and the statements on its admin port change it."""

import re
import sqlite3
from collections.abc import Callable, Mapping

from proxydeck.errors import LinkCause
from proxydeck.model.address import Address, address_in
from proxydeck.model.frame import Cell, ProxyFrame, Row, Table
from proxydeck.model.tables import catalog, schema
from proxydeck.model.tables.catalog import Layer, Module
from proxydeck.model.text import number
from proxydeck.sandbox.layers import Layers, checksum
from proxydeck.sandbox.monitor import RING, Ask, Probe, SimMonitor
from proxydeck.sandbox.pool import Pool
from proxydeck.sandbox.schema import MONITOR, STATS
from proxydeck.sandbox.sessions import Sessions
from proxydeck.sandbox.store import Answer, Store, Values, refusal
from proxydeck.sandbox.variables import DEFAULTS

_MODULE = r"(\w+(?: \w+){0,4})"
_DIRECTIONS = {
    **dict.fromkeys(("LOAD TO RUNTIME", "LOAD TO RUN", "LOAD FROM MEMORY"), (Layer.MEMORY, Layer.RUNTIME)),
    **dict.fromkeys(("LOAD FROM DISK", "LOAD TO MEMORY"), (Layer.DISK, Layer.MEMORY)),
    **dict.fromkeys(("SAVE TO DISK", "SAVE FROM MEMORY"), (Layer.MEMORY, Layer.DISK)),
    **dict.fromkeys(("SAVE FROM RUNTIME", "SAVE FROM RUN", "SAVE TO MEMORY"), (Layer.RUNTIME, Layer.MEMORY)),
}
_NOW = re.compile(r"(\b(?:julianday|strftime|datetime|unixepoch)\((?:'[^']*', *)?)'now'", re.IGNORECASE)
_UNIX_EPOCH_JULIAN = 2440587.5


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
            rows = answer(self, statement).table.rows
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


def answer(proxy: SimProxy, sql: str, *, stats_user: bool = False) -> Answer:
    """Run a statement on the admin port. Those that ProxySQL does not handle itself go to SQLite."""
    sql = _first_statement(sql)
    proxy.refresh(sql)
    for pattern, handler in _FOR_ALL if stats_user else _FOR_ADMINS:
        if found := pattern.fullmatch(sql):
            result = handler(proxy, found)
            if isinstance(result, Answer):
                return result
            sql = result
            break
    sql = _NOW.sub(lambda found: f"{found[1]}{proxy.now() / 86400 + _UNIX_EPOCH_JULIAN!r}", sql)
    return proxy.store.run(sql, read_only=proxy.read_only, stats_user=stats_user)


def _first_statement(sql: str) -> str:
    """The first statement. ProxySQL ignores whatever follows it, or follows a NUL."""
    sql = sql.partition("\0")[0]
    plain = sql.encode("ascii", "replace").decode()
    ends = (found.start() for found in re.finditer(";", sql))
    end = next((end for end in ends if sqlite3.complete_statement(plain[: end + 1])), None)
    return sql[:end].strip()


def _value(column: str, value: str) -> Answer:
    return Answer(Table((column,), ((value,),)))


def _variable(proxy: SimProxy, found: re.Match[str]) -> str:
    proxy.refresh("stats_mysql_global")
    return (
        f"SELECT variable_value AS '@@{found[1]}' FROM global_variables WHERE variable_name = '{found[1]}' "
        f"UNION SELECT Variable_Value FROM stats.stats_mysql_global WHERE Variable_Name = '{found[1]}'"
    )


def _set(proxy: SimProxy, found: re.Match[str]) -> Answer | str:
    """Handle SET. As in ProxySQL 2.x, an unknown name is answered with OK."""
    name = found[1].lower()
    if name not in proxy.layers.variables:
        return Answer()
    return f"UPDATE global_variables SET variable_value = {found[2]} WHERE variable_name = '{name}'"


def _copy(proxy: SimProxy, found: re.Match[str]) -> Answer | str:
    direction = _DIRECTIONS.get(" ".join(f"{found[1]} {found[3]}".upper().split()))
    module = proxy.layers.modules.get(" ".join(found[2].upper().split()))
    if direction is None or module is None:
        return found[0]
    proxy.copy(module, *direction)
    return Answer()


def _checksum(proxy: SimProxy, found: re.Match[str]) -> Answer | str:
    """Handle CHECKSUM. Only the module's first table is included."""
    module = proxy.layers.modules.get(" ".join(found[2].upper().split()))
    if module is None:
        return found[0]
    rows = proxy.store.read(Layer[found[1].upper()].value + proxy.layers.tables_of(module)[0]).rows
    own = [row for row in rows if (row[0] or "").startswith(module.prefix)]
    return Answer(Table(("table", "checksum"), ((module.keyword, checksum(own) if own else "0x00"),)))


def _kill(proxy: SimProxy, found: re.Match[str]) -> Answer:
    if not proxy.sessions.end(int(found[1])):
        raise refusal(f"Unknown thread id: {found[1]}")
    return Answer()


def _log(proxy: SimProxy, found: re.Match[str]) -> Answer:
    proxy.log.append(found[1])
    return Answer()


def _switch(proxy: SimProxy, found: re.Match[str]) -> Answer:
    proxy.read_only = found[1].upper() == "ONLY"
    return Answer()


# A handler answers, or gives the SQL that stands for the statement.
Handler = Callable[[SimProxy, re.Match[str]], Answer | str]


def _compile(handlers: dict[str, Handler]) -> list[tuple[re.Pattern[str], Handler]]:
    flags = re.IGNORECASE | re.DOTALL | re.ASCII
    return [(re.compile(pattern.replace(" ", r"\s+"), flags), handler) for pattern, handler in handlers.items()]


_FOR_ALL = _compile(
    {
        # There are no transactions: ROLLBACK undoes nothing.
        r"(BEGIN|START TRANSACTION|COMMIT|ROLLBACK|USE|LOCK TABLES|UNLOCK TABLES|SET NAMES)\b.*": lambda *_: Answer(),
        r"SELECT @@version_comment LIMIT 1": lambda *_: _value("'(ProxySQL Admin Module)'", "(ProxySQL Admin Module)"),
        r"SELECT (@@version|version\(\)).*": lambda proxy, found: _value(found[1], proxy.version),
        r"SELECT (@@global\.read_only)": lambda proxy, found: _value(found[1], str(int(proxy.read_only))),
        r"SELECT @@([\w-]+)": _variable,
        r"SET ([\w@.-]+)\s*=\s*(.*)": _set,
    }
)
_FOR_ADMINS = _FOR_ALL + _compile(
    {
        rf"(LOAD|SAVE) {_MODULE} (\w+ \w+)": _copy,
        rf"CHECKSUM (MEMORY|DISK) {_MODULE}": _checksum,
        r"KILL CONNECTION (\d{1,18})": _kill,
        r"LOGENTRY (.*)": _log,
        r"PROXYSQL READ(ONLY|WRITE)": _switch,
        r"SHOW TABLES(?: FROM (\w+))?": lambda _, found: (
            f"SELECT name AS tables FROM {found[1] or 'main'}.sqlite_master "
            "WHERE type = 'table' AND name NOT LIKE 'sqlite%' ORDER BY name"
        ),
    }
)
