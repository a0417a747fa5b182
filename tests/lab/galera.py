"""Three MariaDB Galera nodes on loopback."""

import os
import pwd
import re
import shutil
import signal
from pathlib import Path

from proxydeck.model.address import Address
from proxydeck.settings.values import Login
from tests.lab.accounts import APP, DBA, MONITOR
from tests.lab.client import Client, SqlError
from tests.lab.host import Child, Server, find_program
from tests.lab.waiting import wait_until

PORT, GROUP_PORT, IST_PORT, SST_PORT = 13306, 14567, 14568, 14444
PROVIDERS = ("lib/galera", "lib64/galera-4", "lib64/galera", "lib")
STORAGE = ["--innodb-buffer-pool-size=32M", "--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0"]
SCHEMA = [
    "CREATE DATABASE app",
    *(f"CREATE USER {login.user} IDENTIFIED BY '{login.password}'" for login in (MONITOR, APP, DBA)),
    "GRANT USAGE, REPLICATION CLIENT ON *.* TO monitor",
    "GRANT ALL ON app.* TO app",
    "GRANT ALL ON *.* TO dba",
    "CREATE TABLE app.ledger (id BIGINT AUTO_INCREMENT PRIMARY KEY, node VARCHAR(20))",
    "CREATE TABLE app.hot (id INT PRIMARY KEY, n BIGINT)",
    "INSERT INTO app.hot VALUES (1, 0)",
    # ProxySQL stops multiplexing a connection that mentions a @variable, and this hides the mention.
    "CREATE FUNCTION app.whoami() RETURNS VARCHAR(20) NO SQL RETURN @@wsrep_node_name",
]
SETTABLE = """SELECT LOWER(variable_name), global_value FROM information_schema.system_variables
    WHERE read_only = 'NO' AND global_value IS NOT NULL AND variable_name NOT LIKE '%gtid%'
    AND variable_name NOT LIKE 'wsrep_provider%' AND variable_name <> 'wsrep_start_position' ORDER BY 1 DESC"""


def _installation():
    """The folder with `sbin`, `bin` and `lib` of the MariaDB that MARIADBD_BIN names. None for the machine's own."""
    named = os.environ.get("MARIADBD_BIN")
    return Path(named).absolute().parents[1] if named else None


def mariadb_command(program):
    """How to start `mariadbd` or `mariadb-install-db`, without the machine's option files."""
    if home := _installation():
        return [home / ("sbin" if program == "mariadbd" else "bin") / program, "--no-defaults", f"--basedir={home}"]
    return [find_program(program), "--no-defaults"]


def _provider():
    places = (Path(_installation() or "/usr", folder, "libgalera_smm.so") for folder in PROVIDERS)
    return next((path for path in places if path.exists()), None)


def missing():
    """What must be installed before Galera can run here, or None."""
    servers = (str(mariadb_command(name)[0] or name) for name in ("mariadbd", "mariadb-install-db"))
    absent = [name for name in (*servers, "rsync", "setpriv") if not find_program(name)]
    absent += [] if _provider() else ["libgalera_smm.so"]
    return f"Galera cannot run without {', '.join(absent)}: install mariadb-server and galera-4" if absent else None


class Node(Server):
    def __init__(self, cluster, number):
        self.name = f"db{number}"
        self.address = Address(cluster.site.host(10 + number), PORT)
        self.host, self.port = self.address
        self.data = cluster.folder / self.name
        self._cluster = cluster
        self._socket = Address(f"{self.data}.sock", 0)
        self._log = Path(f"{self.data}.log")
        self._variables = {}

    def __str__(self):
        return str(self.address)

    def sql(self, *statements):
        """Run statements as root, and return the rows of the last."""
        with Client(self._socket, Login("root")) as client:
            return client.sql(*statements)

    def status(self):
        """The wsrep status, or nothing if the node does not answer."""
        try:
            return dict(self.sql("SHOW GLOBAL STATUS LIKE 'wsrep%'"))
        except SqlError:
            return {}

    def synced(self):
        status = self.status()
        return status.get("wsrep_local_state") == "4" and status.get("wsrep_ready") == "ON"

    def stop(self):
        """A clean shutdown."""
        if self._child:
            self._child.end(signal.SIGTERM)

    def start(self, wait=True, full_transfer=False):
        """Rejoin the cluster: from the write-set cache, or with `full_transfer` by rsync from a donor."""
        if self.running:
            raise RuntimeError(f"{self.name} is already running.")
        state = self.data / "grastate.dat"
        if full_transfer:
            state.unlink(missing_ok=True)
        crashed = state.exists() and re.search(r"seqno:\s+-1", state.read_text())
        self.launch(*(self._recover() if crashed else ()))
        if wait:
            self.wait_synced()

    def _recover(self):
        self.launch("--wsrep-recover")
        self._child.process.wait(60)
        positions = re.findall(r"Recovered position: (\S+)", self._log.read_text(errors="replace"))
        return [f"--wsrep-start-position={position}" for position in positions[-1:]]

    def launch(self, *options):
        provider_options = (
            f"gcache.size=32M;gmcast.listen_addr=tcp://{self.host}:{GROUP_PORT};base_port={GROUP_PORT};"
            f"ist.recv_addr={self.host}:{IST_PORT};ist.recv_bind={self.host};pc.recovery=false;"
            "evs.keepalive_period=PT0.5S;evs.join_retrans_period=PT0.25S;evs.suspect_timeout=PT3S"
        )
        command = [
            *(*mariadb_command("mariadbd"), f"--datadir={self.data}", f"--socket={self._socket.host}"),
            *(f"--bind-address={self.host}", f"--port={PORT}", "--skip-name-resolve", f"--tmpdir={self.data.parent}"),
            *STORAGE,
            *("--binlog-format=ROW", "--innodb-autoinc-lock-mode=2", "--wsrep-on=ON"),
            f"--wsrep-provider={_provider()}",
            f"--wsrep-provider-options={provider_options}",
            f"--wsrep-cluster-name=lab{self._cluster.site.net}",
            "--wsrep-cluster-address=gcomm://" + ",".join(f"{n.host}:{GROUP_PORT}" for n in self._cluster),
            *(f"--wsrep-node-name={self.name}", f"--wsrep-node-address={self.host}:{GROUP_PORT}"),
            *("--wsrep-sst-method=rsync", f"--wsrep-sst-receive-address={self.host}:{SST_PORT}"),
            # Later versions of MariaDB load a plugin that has no setting for `isolate`, so one node does without it.
            *(["--loose-plugin-wsrep-provider=OFF"] if self.name == "db3" else []),
            *self._cluster.options,
            *options,
        ]
        self._child = Child(command, self._log, self._cluster.user, cwd=self.data)

    def wait_synced(self):
        wait_until(lambda: not self.running or self.synced(), 120, f"{self.name} to sync (see {self._log})")
        if not self.running:
            raise self._child.failure(f"{self.name} did not start")
        self._variables = self._variables or dict(self.sql(SETTABLE))

    def isolate(self, isolated=True):
        """Cut the node off from the others, so that it goes non-Primary while it still answers clients."""
        self.sql(f"SET GLOBAL wsrep_provider_options='gmcast.isolate={int(isolated)}'")

    def set_votes(self, votes):
        if self.sql("SHOW VARIABLES LIKE 'wsrep_provider_pc_weight'"):
            self.sql(f"SET GLOBAL wsrep_provider_pc_weight = {votes}")
        else:
            self.sql(f"SET GLOBAL wsrep_provider_options = 'pc.weight={votes}'")

    def restore_variables(self):
        for name, value in self.sql(SETTABLE):
            if value != (usual := self._variables.get(name, value)):
                self.sql(f"SET GLOBAL {name}={usual if re.fullmatch(r'[0-9.]+', usual) else repr(usual)}")


class Galera:
    """A sequence of nodes: `db1, db2, db3 = galera`."""

    def __init__(self, site, *options):
        """`options` go to every server."""
        self.site = site
        self.options = options
        self.folder = site.folder / "galera"
        self.folder.mkdir()
        # A state transfer by rsync fails as root.
        self.user = pwd.getpwnam("mysql") if os.getuid() == 0 else None
        self._own(self.folder)
        self.nodes = [Node(self, number) for number in (1, 2, 3)]

    def __getitem__(self, index):
        return self.nodes[index]

    def _own(self, *paths):
        for path in paths if self.user else ():
            os.chown(path, self.user.pw_uid, self.user.pw_gid)

    def _copy(self, source, target):
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("galera.cache"))
        self._own(target, *target.rglob("*"))

    def _make_template(self, template):
        first = self.nodes[0]
        options = [f"--datadir={first.data}", "--skip-test-db", "--skip-name-resolve", *STORAGE]
        command = [
            *mariadb_command("mariadb-install-db"),
            *options,
            f"--tmpdir={self.folder}",
            "--auth-root-authentication-method=normal",
        ]
        install = Child(command, self.folder / "install.log", self.user, cwd=self.folder)
        if install.process.wait(120):
            raise install.failure("mariadb-install-db failed")
        first.launch("--wsrep-new-cluster")
        first.wait_synced()
        first.sql(*SCHEMA)
        first.stop()
        self._copy(first.data, template)

    def start(self):
        """Start a new cluster. Every node gets a copy of one data folder, which spares the full state transfers."""
        self.close()
        template = self.folder / "template"
        if not template.exists():
            self._make_template(template)
        for node in self.nodes:
            self._copy(template, node.data)
        first, *others = self.nodes
        first.launch("--wsrep-new-cluster")
        first.wait_synced()
        for node in others:
            node.launch()
        self._wait_healthy()

    def start_alone(self, *options):
        """Start only the first node, as a cluster of one, with further options for the server."""
        self._make_template(self.folder / "template")
        self.nodes[0].launch("--wsrep-new-cluster", *options)
        self.nodes[0].wait_synced()

    def _wait_healthy(self):
        for node in self.nodes:
            node.wait_synced()
        wait_until(self.healthy, 60, "three Synced nodes")

    def healthy(self):
        return all(node.synced() and node.status().get("wsrep_cluster_size") == "3" for node in self.nodes)

    def catch_up(self):
        for node in self.nodes:
            node.sql("SET wsrep_sync_wait = 1", "SELECT 1 FROM app.hot")

    def reset(self):
        """Back to three Synced nodes with their usual variables. This takes milliseconds if none was harmed."""
        for node in self.nodes:
            node.thaw()
        # A lone survivor may still call itself Primary, but is about to lose its quorum.
        if sum(node.status().get("wsrep_cluster_status") == "Primary" for node in self.nodes) < 2:
            self.start()
            return
        try:
            self._repair()
        except (AssertionError, RuntimeError, SqlError):
            # The Primary component was about to go, or a node would not rejoin it.
            self.start()

    def _repair(self):
        for node in self.nodes:
            status = node.status()
            if status and status.get("wsrep_cluster_status") != "Primary":
                node.isolate(False)
                wait_until(lambda node=node: node.status().get("wsrep_cluster_status") == "Primary")
            if status:
                node.restore_variables()
        for node in self.nodes:
            if not node.running:
                node.start(wait=False)
        self._wait_healthy()

    def close(self):
        for node in self.nodes:
            node.kill()
