"""A proxy in the lab: a real ProxySQL, or the sandbox served over the wire. Both are driven by the same SQL."""

import json
import os
import re
import shutil
import subprocess
import sys
from functools import cache

from proxydeck.model.address import Address
from proxydeck.sandbox.schema import CONFIGURATION
from tests.lab import config
from tests.lab.accounts import ADMIN, DBA
from tests.lab.client import Client, SqlError, listens
from tests.lab.config import BACKUP, MODULES, READER, WRITER, default_weights, load_and_save, set_variables
from tests.lab.host import ROOT, Child, Server, find_program
from tests.lab.waiting import wait_until

ADMIN_PORT, CLIENT_PORT = 16032, 16033
PGSQL_ADMIN_PORT, PGSQL_CLIENT_PORT = 16132, 16133
TABLES = [table for table in CONFIGURATION if table != "global_variables"]
VARIABLES = "SELECT * FROM global_variables UNION SELECT * FROM runtime_global_variables"
SCHEMA = """SELECT sql FROM sqlite_master WHERE tbl_name NOT LIKE 'proxydeck%'
    UNION SELECT 'disk: ' || sql FROM disk.sqlite_master"""
# A switch under traffic waits for this twice over. ProxySQL's own default is ten times as long.
QUICK_INSERT_IDS = {"mysql-auto_increment_delay_multiplex_timeout_ms": 1000}
BAD_CHECKS = """SELECT 1 FROM mysql_server_galera_log WHERE error IS NOT NULL OR wsrep_local_state <> 4
    OR primary_partition = 'NO' OR 'YES' IN (read_only, wsrep_desync, wsrep_reject_queries) LIMIT 1"""
FOLLOWERS = "SELECT 1 FROM stats_proxysql_servers_clients_status"


def proxysql_binary():
    """The real ProxySQL, or None. A PROXYSQL_BIN that names nothing is an error, lest tests be skipped unnoticed."""
    named = os.environ.get("PROXYSQL_BIN")
    if named and not find_program(named):
        raise RuntimeError(f"PROXYSQL_BIN is {named}, which is not a program.")
    found = find_program(named or "proxysql")
    return found and os.path.abspath(found)


@cache
def version_of(binary):
    printed = subprocess.run([binary, "--version"], capture_output=True, text=True, check=True).stdout
    return re.search(r"version (\S+?),", printed)[1]


class Proxy(Server):
    def __init__(self, site, number, binary=None, simulate_traffic=False):
        """Without `binary` this is the sandbox, which has no client port."""
        self.real = binary is not None
        host = site.host(number)
        self.address = Address(host, ADMIN_PORT)
        self.client_address = Address(host, CLIENT_PORT)
        self.host, self.port = self.address
        self.folder = site.folder / f"proxy{number}"
        self.socket = str(self.folder / "admin.sock")
        self.ca = str(self.folder / "proxysql-ca.pem")
        self.log = site.folder / f"proxy{number}.log"
        self._binary = binary
        self._simulate_traffic = simulate_traffic
        self._usual = {}
        self._configured = None

    def __str__(self):
        return str(self.address)

    def connect(self, login=ADMIN):
        return Client(self.address, login)

    def sql(self, *statements):
        """Run admin statements, and return the rows of the last."""
        with self.connect() as client:
            return client.sql(*statements)

    def layout(self):
        """The runtime rows as (hostgroup, "host:port", status, weight), in order."""
        return config.layout(self)

    def online(self, hostgroup):
        return config.online(self, hostgroup)

    def writers(self):
        return self.online(WRITER)

    def _command(self):
        admin = {
            **{name.removeprefix("admin-"): value for name, value in config.CREDENTIALS.items()},
            "cluster_username": ADMIN.user,
            "cluster_password": ADMIN.password,
            "mysql_ifaces": f"{self.address};{self.socket}",
        }
        mysql = {"threads": 2, "interfaces": str(self.client_address), "have_ssl": True}
        if not self.real:
            variables = {f"admin-{name}": value for name, value in admin.items()}
            traffic = ["--traffic"] if self._simulate_traffic else []
            return [sys.executable, "-m", "tests.lab.wire", self.folder, json.dumps(variables), *traffic]
        path = self.folder / "proxysql.cnf"
        # The monitor's connections would otherwise expire by a ping interval that a later test has raised.
        mysql["monitor_wait_timeout"] = False
        sections = {"admin_variables": admin, "mysql_variables": mysql}
        if not version_of(self._binary).startswith("2."):
            # From 3.0 on there are two PostgreSQL ports, which listen on every interface unless they are bound.
            admin["pgsql_ifaces"] = f"{self.host}:{PGSQL_ADMIN_PORT}"
            sections["pgsql_variables"] = {"threads": 1, "interfaces": f"{self.host}:{PGSQL_CLIENT_PORT}"}
        path.write_text(
            "".join(
                f"{section}={{ {' '.join(f'{name}={json.dumps(value)}' for name, value in values.items())} }}\n"
                for section, values in sections.items()
            )
        )
        return [self._binary, "--foreground", "--no-version-check", "-c", path, "-D", self.folder]

    @property
    def pid(self):
        return self._child.process.pid

    def start(self):
        """Start from what is saved on the proxy's disk."""
        if self.running:
            raise RuntimeError(f"The proxy {self} is already running.")
        self.folder.mkdir(exist_ok=True)
        self._child = Child(self._command(), self.log, cwd=ROOT)
        ports = [self.address, self.client_address] if self.real else [self.address]
        wait_until(lambda: not self.running or all(map(listens, ports)), 60, f"the proxy to listen (see {self.log})")
        if not self.running:
            raise self._child.failure("The proxy did not start")

    def restart(self):
        self.kill()
        self.start()

    def _fingerprint(self):
        return [self.sql(query) for query in (VARIABLES, SCHEMA, "SELECT @@global.read_only")]

    def _unharmed(self):
        """Whether SQL can undo all that happened. Nothing but a restart clears the Galera log, or the followers."""
        try:
            unchanged = self.running and self._configured == self._fingerprint()
            return unchanged and not self.sql(BAD_CHECKS) and not (self.real and self.sql(FOLLOWERS))
        except SqlError:
            return False

    def clear(self):
        """A running proxy as just installed: no server, user or rule, and its first variables."""
        self.thaw()
        if not self._unharmed() or any(name.startswith("admin-") for name in self._changed()):
            self.kill()
            for database in self.folder.glob("*.db*"):
                database.unlink()
            self.start()
            self._usual = dict(self.sql(VARIABLES))
        # Older versions lack some of the tables.
        present = {name for (name,) in self.sql("SELECT name FROM sqlite_master")}
        self.sql(
            "DROP TABLE IF EXISTS proxydeck_claim",
            "DROP TABLE IF EXISTS proxydeck_journal",
            "DROP TABLE IF EXISTS disk.proxydeck_history",
            *(f"DELETE FROM {table}" for table in TABLES if table in present),
            *set_variables({name: self._usual[name] for name in self._changed()}),
            *load_and_save(MODULES),
            "SAVE ADMIN VARIABLES TO DISK",
            # Reading this table purges the removed rows, whose old weights could otherwise come back.
            "SELECT 1 FROM runtime_mysql_servers",
        )
        if self.real:
            self.sql("SELECT 1 FROM stats_mysql_errors_reset", "SELECT 1 FROM stats_mysql_query_digest_reset")
        self._configured = self._fingerprint()

    def _changed(self):
        return [name for name, value in self.sql(VARIABLES) if value != self._usual[name]]

    def configure(
        self, nodes, weights=None, reader_mode=2, max_writers=1, interval_ms=500, variables=None, driver_rule=True
    ):
        """A sound set-up with every node in the writer hostgroup, loaded, saved and settled."""
        self.clear()
        weights = weights or default_weights(len(nodes))
        variables = config.monitoring(interval_ms, announced_version(nodes)) | QUICK_INSERT_IDS | (variables or {})
        admin = ["ADMIN VARIABLES"] if any(name.startswith("admin-") for name in variables) else []
        self.sql(
            *set_variables(variables),
            "LOAD MYSQL VARIABLES TO RUNTIME",
            *config.cluster(nodes, 0, weights, reader_mode, max_writers),
            *[config.driver_rule()] * driver_rule,
            *load_and_save([*MODULES, *admin]),
        )
        self._configured = self._fingerprint()
        self._settle(nodes, weights, reader_mode, max_writers)

    def _settle(self, nodes, weights, reader_mode, max_writers):
        """Wait for the layout of healthy nodes or, if some are not, for enough checks to have placed them."""
        ranked = [node for _, node in sorted(zip(weights, map(str, nodes), strict=True), reverse=True)]
        writers, standbys = ranked[:max_writers], ranked[max_writers:]
        groups = {WRITER: writers, BACKUP: standbys, READER: ([], ranked, standbys)[reader_mode]}
        expected = {(group, node) for group, members in groups.items() for node in members}
        with self.connect() as client:
            [(since,)] = client.sql("SELECT CAST((julianday('now') - 2440587.5) * 86400e6 AS INT)")

            def settled():
                log = f"mysql_server_galera_log WHERE time_start_us > {int(since) - 100_000}"
                checks = [int(count) for (count,) in client.sql(f"SELECT COUNT(*) FROM {log} GROUP BY hostname")]
                rows = client.sql(
                    "SELECT hostgroup_id, hostname, port FROM runtime_mysql_servers WHERE status='ONLINE'"
                )
                placed = {(int(group), f"{host}:{port}") for group, host, port in rows}
                return (len(checks) == len(nodes) and placed == expected) or max(checks, default=0) > 4

            wait_until(settled, 60, "the monitor to place the nodes")

    def close(self):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)


def announced_version(nodes):
    answering = next(node for node in nodes if node.running)
    with Client(answering.address, DBA) as client:
        return client.handshake_version
