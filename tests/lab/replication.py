"""Three servers that replicate without Galera: a primary with two replicas, or a MySQL 8 group."""

import re
import shutil
import signal
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from proxydeck.model.address import Address
from proxydeck.settings.values import Login
from tests.lab.accounts import DBA, REPLICATION
from tests.lab.client import Client, SqlError
from tests.lab.galera import PORT, SCHEMA, STORAGE, mariadb_command
from tests.lab.host import Child, Server
from tests.lab.waiting import wait_until

_WHOAMI = "CREATE FUNCTION app.whoami() RETURNS VARCHAR(20) DETERMINISTIC NO SQL RETURN CONCAT('db', @@server_id)"
_SCHEMA = [*SCHEMA[:-1], _WHOAMI]
_REPLICATION_ACCOUNT = [
    f"CREATE USER {REPLICATION.user} IDENTIFIED BY '{REPLICATION.password}'",
    f"GRANT REPLICATION SLAVE ON *.* TO {REPLICATION.user}",
]
_GROUP_ACCOUNTS = [
    *_REPLICATION_ACCOUNT,
    f"GRANT CONNECTION_ADMIN, BACKUP_ADMIN, GROUP_REPLICATION_STREAM ON *.* TO {REPLICATION.user}",
    "GRANT SELECT ON performance_schema.* TO monitor",
]
_MYSQL = [
    *("--mysqlx=OFF", "--gtid-mode=ON", "--enforce-gtid-consistency=ON"),
    *("--mysql-native-password=ON", "--authentication-policy=mysql_native_password"),
]
_SEMI_SYNC = ["--plugin-load-add=semisync_source.so", "--plugin-load-add=semisync_replica.so"]


class Node(Server):
    def __init__(self, address, folder, number, start):
        self._start = start
        self.name = f"db{number}"
        self.number = number
        self.address = address
        self.host, self.port = self.address
        self.data = folder / self.name
        self.log = folder / f"{self.name}.log"
        self._socket = Address(f"{self.data}.sock", 0)

    def __str__(self):
        return str(self.address)

    def sql(self, *statements):
        with Client(self._socket, Login("root"), timeout=90) as client:
            return client.sql(*statements)

    def launch(self, server, *options):
        where = [f"--datadir={self.data}", f"--socket={self._socket.host}", f"--tmpdir={self.data.parent}"]
        where += [f"--bind-address={self.host}", f"--port={self.port}", "--skip-name-resolve"]
        identity = ["--user=root", f"--server-id={self.number}", "--log-bin=binlog", "--sync-binlog=1"]
        # A server that is killed must keep what it has committed.
        durable = [*STORAGE, "--innodb-flush-log-at-trx-commit=1"]
        self._child = Child([*server, *where, *identity, *durable, *options], self.log)

    def start(self, wait=True):
        self._start(self)
        if wait:
            self.wait()

    @property
    def pid(self):
        return self._child.process.pid

    def stop(self):
        self._child.end(signal.SIGTERM)

    def wait(self):
        wait_until(lambda: not self.running or self._answers(), 120, f"{self.name} to start (see {self.log})")
        if not self.running:
            raise self._child.failure(f"{self.name} did not start")

    def _answers(self):
        try:
            return self.sql("SELECT 1")
        except SqlError:
            return False


class _Servers:
    def __init__(self, site, name):
        self.site = site
        self.folder = site.folder / name
        self.folder.mkdir()
        self.nodes = [Node(self._address(number), self.folder, number, self.launch) for number in (1, 2, 3)]

    def _address(self, number):
        return Address(self.site.host(20 + number), PORT)

    def __getitem__(self, index):
        return self.nodes[index]

    def _install(self, installer, *more):
        """Make one data folder, and give every node a copy of it."""
        self.close()
        template = self.folder / "template"
        if not template.exists():
            options = [f"--datadir={template}", f"--tmpdir={self.folder}", "--user=root", *STORAGE]
            install = Child([*installer, *options, *more], self.folder / "install.log")
            if install.process.wait(200):
                raise install.failure("The data folder could not be made")
        for node in self.nodes:
            shutil.rmtree(node.data, ignore_errors=True)
            shutil.copytree(template, node.data, ignore=shutil.ignore_patterns("auto.cnf"))

    def restart(self, node, *options):
        """Shut a node down in good order, if it runs, and start it again."""
        node.stop()
        self.launch(node, *options)
        node.wait()

    def close(self):
        for node in self.nodes:
            node.kill()


class Replicas(_Servers):
    """db1 is the primary, and db2 and db3 replicate from it. They are MariaDB, or MySQL if its binary is given.

    Every server starts read-only, unless `starts_read_only` is turned off.
    """

    def __init__(self, site, mysqld=None):
        super().__init__(site, "replicas")
        self.is_mysql = mysqld is not None
        self.starts_read_only = True
        self._server = [mysqld, "--no-defaults"] if mysqld else mariadb_command("mariadbd")
        self._first_state = None
        # Whether they report their addresses in place of their names, so that each can be found from another.
        self.report_addresses = False

    def launch(self, node, *options):
        own = [*_MYSQL, *_SEMI_SYNC] if self.is_mysql else ["--binlog-format=ROW", "--gtid-strict-mode"]
        own += ["--read-only"] * self.starts_read_only
        own += [f"--report-host={node.host if self.report_addresses else node.name}", "--log-slave-updates"]
        node.launch(self._server, *own, *options)

    def channel(self, node):
        """Its row of SHOW REPLICA STATUS in MySQL's words, or None."""
        with Client(node.address, DBA) as client:
            rows = client.sql("SHOW REPLICA STATUS")
        names = [name.replace("Slave", "Replica").replace("Master", "Source") for name in client.columns]
        return dict(zip(names, rows[0], strict=True)) if rows else None

    def writable(self):
        return [node for node in self.nodes if node.running and node.sql("SELECT @@read_only") == [("0",)]]

    def tree(self):
        """For each node's name, that of the node from which it is replicating, or None."""
        names = {node.host: node.name for node in self.nodes}
        channels = {node.name: self.channel(node) for node in self.nodes}
        return {
            name: names[row["Source_Host"]]
            if row and row["Replica_IO_Running"] == row["Replica_SQL_Running"] == "Yes"
            else None
            for name, row in channels.items()
        }

    def change_source(self, node, settings):
        """`settings` are in MySQL's words."""
        sql = f"CHANGE REPLICATION SOURCE TO {settings}"
        old_words = sql.replace("REPLICATION SOURCE", "MASTER").replace("SOURCE_", "MASTER_")
        node.sql("STOP REPLICA", sql if self.is_mysql else old_words, "START REPLICA")

    def follow(self, node, source):
        gtids = "SOURCE_AUTO_POSITION=1, GET_SOURCE_PUBLIC_KEY=1" if self.is_mysql else "SOURCE_USE_GTID=slave_pos"
        login = f"SOURCE_USER='{REPLICATION.user}', SOURCE_PASSWORD='{REPLICATION.password}'"
        self.change_source(
            node, f"SOURCE_HOST='{source.host}', SOURCE_PORT={PORT}, {gtids}, {login}, SOURCE_CONNECT_RETRY=1"
        )

    def catch_up(self, primary=None):
        [primary] = [primary] if primary else self.writable()
        [(position,)] = primary.sql(f"SELECT @@global.{'gtid_executed' if self.is_mysql else 'gtid_binlog_pos'}")
        wait = f"SELECT {'WAIT_FOR_EXECUTED_GTID_SET' if self.is_mysql else 'MASTER_GTID_WAIT'}('{position}', 30)"
        assert all(node.sql(wait) == [("0",)] for node in self.nodes if node is not primary)

    def ledgers(self):
        """The ids of the writes that each node has, once all have caught up."""
        self.catch_up()
        return [{int(key) for (key,) in node.sql("SELECT id FROM app.ledger")} for node in self.nodes]

    def reset(self):
        """Servers that a test has changed in any way are replaced."""
        if not all(node.running for node in self.nodes) or self._state() != self._first_state or not self._agree():
            self._start()
            self._first_state = self._state()
        self.catch_up()

    def _agree(self):
        """Whether no replica has a transaction of its own."""
        self.catch_up()
        variable = "gtid_executed" if self.is_mysql else "gtid_binlog_state"
        return (
            len({frozenset(re.split(r",\s*", node.sql(f"SELECT @@global.{variable}")[0][0])) for node in self.nodes})
            == 1
        )

    @contextmanager
    def watching_for_two_writable(self, every=0.003):
        """Gives a list, which gets each two nodes that were seen to be writable at one moment."""
        found, stop, clients = [], threading.Event(), {}

        def is_writable(node):
            try:
                clients[node] = clients.get(node) or Client(node.address, DBA)
                return clients[node].sql("SELECT @@global.read_only") == [("0",)]
            except (SqlError, OSError):
                clients.pop(node, None)
                return False

        def watch():
            while not stop.wait(every):
                # The first is asked again, because it may have been closed while the second was being asked.
                first, *others = [node for node in self.nodes if is_writable(node)] or [None]
                found.extend((first.name, other.name) for other in others if is_writable(first))
            for client in clients.values():
                client.close()

        with ThreadPoolExecutor(1) as pool:
            watching = pool.submit(watch)
            try:
                yield found
            finally:
                stop.set()
            watching.result()

    def _state(self):
        names = "read_only$|semi_sync.*enabled|event_scheduler|log_slave_updates|report_host"
        variables = [node.sql(f"SHOW GLOBAL VARIABLES WHERE Variable_name REGEXP '{names}'") for node in self.nodes]
        accounts = [node.sql("SELECT * FROM information_schema.USER_PRIVILEGES") for node in self.nodes]
        accounts += [self[0].sql(sql) for sql in ("SHOW GRANTS FOR app", "SHOW EVENTS FROM app")]
        settings = ("SQL_Delay", "Source_SSL_Allowed", "Connect_Retry", "Replicate_Wild_Ignore_Table")
        channels = [row and [row[name] for name in settings] for row in map(self.channel, self.nodes)]
        return self.starts_read_only, variables, accounts, channels, self.tree()

    def _start(self):
        if self.is_mysql:
            self._install(self._server, "--initialize-insecure")
        else:
            normal_root = "--auth-root-authentication-method=normal"
            self._install(mariadb_command("mariadb-install-db"), "--skip-test-db", normal_root)
        self.starts_read_only = True
        for node in self.nodes:
            self.launch(node)
        for node in self.nodes:
            node.wait()
        lag = [] if self.is_mysql else ["GRANT REPLICA MONITOR ON *.* TO monitor"]
        self[0].sql("SET GLOBAL read_only = 0", *_SCHEMA, *lag, *_REPLICATION_ACCOUNT)
        for node in self[1:]:
            self.follow(node, self[0])
            node.sql(*["SET GLOBAL super_read_only = 1"] * self.is_mysql)
        self.catch_up()


class Group(_Servers):
    """A single-primary group with db1 as its primary."""

    def __init__(self, site, binary):
        super().__init__(site, "group")
        self._server = [binary, "--no-defaults"]
        self._name = uuid.uuid4()

    def launch(self, node, *options):
        # With the MySQL stack the group talks over the client port, which is bound to loopback. XCom's own port
        # would listen on every interface.
        group = {
            "group-name": self._name,
            "communication-stack": "MYSQL",
            "local-address": node.address,
            "group-seeds": ",".join(map(str, self.nodes)),
            "start-on-boot": "OFF",
            "member-expel-timeout": 0,
        }
        own = (f"--group-replication-{option}={value}" for option, value in group.items())
        plugin = "--plugin-load-add=group_replication.so"
        node.launch(self._server, *_MYSQL, f"--report-host={node.host}", plugin, *own, *options)

    def _address(self, number):
        """A member must have the address of a network interface, so the members differ by their ports."""
        return Address("127.0.0.1", 20000 + 10 * self.site.net + number)

    def members(self, node=0):
        """Each member's state and role, by its port, as one member sees them."""
        sql = "SELECT MEMBER_PORT, MEMBER_STATE, MEMBER_ROLE FROM performance_schema.replication_group_members"
        return {int(row[0]): row[1:] for row in self[node].sql(sql)}

    def is_whole(self):
        return [state for state, _ in self.members().values()] == ["ONLINE"] * 3

    def set_primary(self, node):
        [(member,)] = node.sql("SELECT @@server_uuid")
        node.sql(f"SELECT group_replication_set_as_primary('{member}')")

    def join(self, node):
        node.sql(f"START GROUP_REPLICATION USER='{DBA.user}', PASSWORD='{DBA.password}'")

    def reset(self):
        if not (all(node.running for node in self.nodes) and self.is_whole()):
            self._start()
        if self.members()[self[0].port][1] != "PRIMARY":
            self.set_primary(self[0])

    def _start(self):
        self._install(self._server, "--initialize-insecure")
        for node in self.nodes:
            self.launch(node)
        for node in self.nodes:
            node.wait()
            node.sql("SET sql_log_bin = 0", *_SCHEMA, *_GROUP_ACCOUNTS)
        self[0].sql("SET GLOBAL group_replication_bootstrap_group = ON")
        self.join(self[0])
        self[0].sql("SET GLOBAL group_replication_bootstrap_group = OFF")
        for node in self[1:]:
            self.join(node)
        wait_until(self.is_whole, 120, "three ONLINE members")
