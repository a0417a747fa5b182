"""Three servers that replicate without Galera: MariaDB with two replicas, or a MySQL 8 group."""

import shutil
import uuid

from proxydeck.model.address import Address
from proxydeck.settings.values import Login
from tests.lab.accounts import DBA
from tests.lab.client import Client, SqlError
from tests.lab.galera import PORT, SCHEMA, STORAGE, mariadb_command
from tests.lab.host import Child, Server
from tests.lab.waiting import wait_until

_WHOAMI = "CREATE FUNCTION app.whoami() RETURNS VARCHAR(20) DETERMINISTIC NO SQL RETURN CONCAT('db', @@server_id)"
_SCHEMA = [*SCHEMA[:-1], _WHOAMI]


class Node(Server):
    def __init__(self, address, folder, number):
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
        identity = ["--user=root", f"--server-id={self.number}", "--log-bin=binlog", "--sync-binlog=0"]
        self._child = Child([*server, *where, *identity, *STORAGE, *options], self.log)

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
        self.nodes = [Node(self._address(number), self.folder, number) for number in (1, 2, 3)]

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

    def close(self):
        for node in self.nodes:
            node.kill()


class Replicas(_Servers):
    """db1 is the primary. db2 and db3 replicate from it, and are read-only."""

    def __init__(self, site):
        super().__init__(site, "replicas")

    def reset(self):
        if not all(node.running for node in self.nodes):
            self._start()
        for node in self.nodes:
            node.sql(f"SET GLOBAL read_only = {int(node.number > 1)}", *["START SLAVE"] * (node.number > 1))
        [(position,)] = self[0].sql("SELECT @@gtid_binlog_pos")
        assert all(node.sql(f"SELECT MASTER_GTID_WAIT('{position}', 30)") == [("0",)] for node in self[1:])

    def _start(self):
        self._install(
            mariadb_command("mariadb-install-db"), "--skip-test-db", "--auth-root-authentication-method=normal"
        )
        for node in self.nodes:
            node.launch(mariadb_command("mariadbd"), f"--report-host={node.name}", "--binlog-format=ROW")
        for node in self.nodes:
            node.wait()
        self[0].sql(*_SCHEMA, "GRANT REPLICA MONITOR ON *.* TO monitor")
        source = f"MASTER_HOST='{self[0].host}', MASTER_PORT={PORT}, MASTER_USE_GTID=slave_pos"
        for node in self[1:]:
            node.sql(f"CHANGE MASTER TO {source}, MASTER_USER='{DBA.user}', MASTER_PASSWORD='{DBA.password}'")


class Group(_Servers):
    """A single-primary group with db1 as its primary."""

    def __init__(self, site, binary):
        super().__init__(site, "group")
        self._server = [binary, "--no-defaults"]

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
        name = uuid.uuid4()
        for node in self.nodes:
            # With the MySQL stack the group talks over the client port, which is bound to loopback. XCom's own port
            # would listen on every interface.
            group = {
                "group-name": name,
                "communication-stack": "MYSQL",
                "local-address": node.address,
                "group-seeds": ",".join(map(str, self.nodes)),
                "start-on-boot": "OFF",
                "member-expel-timeout": 0,
            }
            node.launch(
                self._server,
                *("--mysqlx=OFF", "--gtid-mode=ON", "--enforce-gtid-consistency=ON", f"--report-host={node.host}"),
                *("--plugin-load-add=group_replication.so", "--mysql-native-password=ON"),
                "--authentication-policy=mysql_native_password",
                *(f"--group-replication-{option}={value}" for option, value in group.items()),
            )
        for node in self.nodes:
            node.wait()
            node.sql("SET sql_log_bin = 0", *_SCHEMA, "GRANT SELECT ON performance_schema.* TO monitor")
        self[0].sql("SET GLOBAL group_replication_bootstrap_group = ON")
        self.join(self[0])
        self[0].sql("SET GLOBAL group_replication_bootstrap_group = OFF")
        for node in self[1:]:
            self.join(node)
        wait_until(self.is_whole, 120, "three ONLINE members")
