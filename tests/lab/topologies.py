"""Set-ups without a Galera definition, as admin SQL, and a lab that runs them on a real ProxySQL."""

import os
import re
from dataclasses import replace
from pathlib import Path

from proxydeck.settings.values import ReplicationLogin
from tests.lab import config
from tests.lab.accounts import ADMIN, REPLICATION
from tests.lab.config import BACKUP, OFFLINE, READER, WRITER
from tests.lab.lab import Lab
from tests.lab.proxy import QUICK_INSERT_IDS, announced_version
from tests.lab.waiting import wait_until

PLAIN = 200


def rows(hostgroup, nodes, **cells):
    values = ", ".join(repr((hostgroup, *node.address, *cells.values())) for node in nodes)
    return f"INSERT INTO mysql_servers ({', '.join(['hostgroup_id', 'hostname', 'port', *cells])}) VALUES {values}"


def plain(nodes):
    return [rows(WRITER, nodes[:1]), rows(READER, nodes[1:])]


def replication(nodes, check_type="read_only", **cells):
    """The primary is in both hostgroups, and so reads too."""
    definition = f"INSERT INTO mysql_replication_hostgroups VALUES ({WRITER}, {READER}, '{check_type}', '')"
    return [rows(WRITER, nodes[:1], **cells), rows(READER, nodes, **cells), definition]


def group(nodes, reader_mode=0):
    """Every member is listed as a writer, and the monitor sorts them out."""
    definition = f"({WRITER}, {BACKUP}, {READER}, {OFFLINE}, 1, 1, {reader_mode}, 1000, '')"
    return [rows(WRITER, nodes), f"INSERT INTO mysql_group_replication_hostgroups VALUES {definition}"]


def checker(nodes, script="/usr/share/proxysql/tools/proxysql_galera_checker.sh", writer_reads=1):
    columns = "id, interval_ms, filename, arg1, arg2, arg3, arg4"
    job = f"INSERT INTO scheduler ({columns}) VALUES (1, 1000, '{script}', {WRITER}, {READER}, 1, {writer_reads})"
    return [rows(WRITER, nodes[:1]), rows(WRITER, nodes[1:], status="OFFLINE_SOFT"), rows(READER, nodes), job]


def handler(nodes):
    job = f"(1, 1000, '/usr/bin/pxc_scheduler_handler', '--configfile=config.toml', '{{ hgW:{WRITER}, hgR:{READER} }}')"
    return [
        rows(WRITER, nodes[:1], weight=1000),
        rows(READER, nodes),
        *(rows(8000 + WRITER, [node], weight=1000 - place) for place, node in enumerate(nodes)),
        rows(8000 + READER, nodes),
        f"INSERT INTO scheduler (id, interval_ms, filename, arg1, comment) VALUES {job}",
    ]


def checker_script():
    """ProxySQL's own script: from PROXYSQL_GALERA_CHECKER, or from the source tree that has the binary. Or None."""
    beside = Path(os.environ.get("PROXYSQL_BIN", "")).parent.parent / "tools" / "proxysql_galera_checker.sh"
    path = Path(os.environ.get("PROXYSQL_GALERA_CHECKER") or beside)
    return path if path.is_file() else None


class TopologyLab(Lab):
    """A real proxy in front of any three nodes. `arrange` takes the place of `configure`."""

    @property
    def settings(self):
        return replace(super().settings, replication_login=ReplicationLogin(REPLICATION.user, REPLICATION.password))

    @property
    def env(self):
        login = {"PROXYDECK_REPLICATION_USER": REPLICATION.user, "PROXYDECK_REPLICATION_PASSWORD": REPLICATION.password}
        return {**super().env, **login}

    def arrange(self, statements, interval_ms=500, variables=None, proxies=1):
        self.release()
        self.galera.reset()
        self.proxies = [self.proxy, self._second][:proxies]
        names = ("read_only", "groupreplication_healthcheck", "replication_lag")
        intervals = {f"mysql-monitor_{name}_interval": interval_ms for name in names}
        monitoring = config.monitoring(interval_ms, announced_version(self.nodes)) | QUICK_INSERT_IDS | intervals
        for proxy in self.proxies:
            proxy.kill()
            proxy.clear()
            proxy.sql(
                *config.set_variables(monitoring | (variables or {})),
                "LOAD MYSQL VARIABLES TO RUNTIME",
                *statements,
                *config.routing(),
                config.driver_rule(),
                *config.load_and_save(config.MODULES),
            )
        wait_until(lambda: self.run("status", "--check").returncode == 0, 60, "the monitor to place the nodes")

    def install_checker(self):
        """A copy of the script that has this proxy's login and address, and keeps its state in the lab's folder."""
        path = self.galera.site.folder / f"galera_{self.galera.site.net}.sh"
        text = checker_script().read_text()
        settings = {"USERNAME": ADMIN.user, "PASSWORD": ADMIN.password, "HOSTNAME": self.proxy.host}
        for name, value in {**settings, "PORT": self.proxy.port}.items():
            text, count = re.subn(rf"(?m)^PROXYSQL_{name}=.*", f"PROXYSQL_{name}={value}", text)
            assert count == 1
        path.write_text(re.sub(r"(?m)^RELOAD_CHECK_FILE=.*", f"RELOAD_CHECK_FILE={path}.reload", text))
        path.chmod(0o755)
        return path


def as_replicas(sim):
    """Turn simulated Galera nodes into a primary and its replicas."""
    first, *others = sim.nodes
    channel = {"replica_io": "Yes", "replica_sql": "Yes", "replica_lag": "0", "replica_source": str(first)}
    _without_galera(sim)
    sim.replication_login = ReplicationLogin(REPLICATION.user, REPLICATION.password)
    for number, node in enumerate(sim.nodes, start=1):
        node.set(server_id=number, log_bin="ON", log_slave_updates="ON")
        node.accounts[REPLICATION.user] = REPLICATION.password
    for node in others:
        node.set(read_only="ON", **channel)


def as_group(sim):
    """Turn simulated Galera nodes into a single-primary group."""
    _without_galera(sim)
    for node in sim.nodes:
        node.set(
            server_uuid=f"uuid-{node.host}", member_state="ONLINE", group_size=3, group_reachable=3, version="8.4.0"
        )
        node.set(group_replication_group_name="group-1", group_replication_single_primary_mode="ON")
    sim.nodes[0].set_primary(f"uuid-{sim.nodes[0].host}")


def _without_galera(sim):
    for node in sim.nodes:
        node.set(**dict.fromkeys(name for name in node.values if name.startswith("wsrep_")))


def rearrange(sim, topology, **options):
    """Give a simulated proxy one of the set-ups above in place of its Galera cluster, with nodes to match."""
    {plain: as_replicas, replication: as_replicas, group: as_group}.get(topology, lambda _: None)(sim)
    emptied = ("DELETE FROM mysql_servers", "DELETE FROM mysql_galera_hostgroups")
    sim.sql(*emptied, *topology(sim.nodes, **options), *config.load_and_save(config.MODULES))
    sim.catch_up()
    return sim
