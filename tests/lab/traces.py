"""Records placement traces: `python -m tests.lab.traces [galera] [replication] [group] [checker]`.

It needs PROXYSQL_BIN, and MYSQLD_BIN for the group. tests/samples/traces/README.md describes the files.
"""

import json
import os
import sys
import time
from contextlib import closing
from functools import partial

from tests.lab import config, topologies
from tests.lab.config import READER, WRITER
from tests.lab.galera import Galera
from tests.lab.host import ROOT, Site
from tests.lab.proxy import proxysql_binary, version_of
from tests.lab.replication import Group, Replicas
from tests.lab.waiting import wait_until

TRACES = ROOT / "tests" / "samples" / "traces"
LOAD = "LOAD MYSQL SERVERS TO RUNTIME"
ROWS = "SELECT hostgroup_id, hostname, port, status, weight FROM {} WHERE status <> 'OFFLINE_HARD' ORDER BY 1, 2, 3"
WRITER_READS = "mysql-monitor_writer_is_also_reader"
# A layout counts as settled once it has not changed for this many seconds, which is several rounds of checks.
STILL = 4
# A shun after failed pings comes and goes, and would keep the rows from standing still.
NO_SHUNS = {"mysql-monitor_ping_max_failures": 1000}


def read_table(lab, sql):
    with lab.proxy.connect() as client:
        rows = client.sql(sql)
        folder = str(lab.galera.site.folder)
        return {"columns": client.columns, "rows": [[c and c.replace(folder, "") for c in row] for row in rows]}


def still_rows(lab):
    seen, since = None, time.monotonic()

    def stands_still():
        nonlocal seen, since
        if (rows := read_table(lab, ROWS.format("runtime_mysql_servers"))) != seen:
            seen, since = rows, time.monotonic()
        return time.monotonic() - since > STILL

    wait_until(stands_still, 90, "the rows to stand still")
    return seen


def latest_checks(lab, log):
    latest = f"SELECT MAX(time_start_us) FROM {log} WHERE (hostname, port) = (own.hostname, own.port)"
    return read_table(lab, f"SELECT * FROM {log} own WHERE time_start_us = ({latest})")


class Trace:
    def __init__(self, lab, name, definitions, log):
        self._lab, self._log = lab, log
        version = version_of(proxysql_binary()).partition("-")[0]
        self._path = TRACES / version / "topologies" / f"{name}.jsonl"
        variables = f"SELECT * FROM runtime_global_variables WHERE variable_name = '{WRITER_READS}'"
        self._lines = [
            {
                "proxysql": version,
                "backend": lab.nodes[0].sql("SELECT @@version")[0][0],
                f"runtime_{definitions}": read_table(self._lab, f"SELECT * FROM runtime_{definitions}"),
                "runtime_global_variables": read_table(self._lab, variables),
            }
        ]
        self.step("start")

    def step(self, what, *actions):
        for action in actions:
            action()
        # The script writes this file at the start of each run, and a run can be slow.
        for path in [*self._lab.galera.site.folder.glob("*.reload")] * 4:
            stamp = path.stat().st_mtime
            wait_until(lambda path=path, stamp=stamp: path.stat().st_mtime > stamp, 90, "the script's next run")
        seen = still_rows(self._lab)
        line = {
            "do": what,
            "runtime_mysql_servers": seen,
            "mysql_servers": read_table(self._lab, ROWS.format("mysql_servers")),
        }
        if self._log:
            line[self._log] = latest_checks(self._lab, self._log)
        else:
            line["synced"] = [str(node) for node in self._lab.nodes if node.synced()]
        self._lines.append(line)

    def load(self, what, node, assignment, where="1"):
        update = f"UPDATE mysql_servers SET {assignment} WHERE (hostname, port) = {tuple(node.address)} AND {where}"
        self.step(f"load: {what}", partial(self._lab.sql, update, LOAD))

    def save(self):
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.write_text("".join(json.dumps(line) + "\n" for line in self._lines))


def galera(lab):
    """Take the steps of each Galera trace of 2.7.1 again, on this ProxySQL."""
    version = version_of(proxysql_binary())
    for path in sorted(TRACES.glob("2.7.1/*.jsonl")):
        text = path.read_text().replace("3306", str(lab.nodes[0].port))
        for number, node in enumerate(lab.nodes, 11):
            text = text.replace(f"127.0.1.{number}", node.host)
        header, *steps = map(json.loads, text.splitlines())
        lab.reset()
        lab.proxy.kill()
        lab.proxy.clear()
        tables = {
            "mysql_galera_hostgroups": header["mysql_galera_hostgroups"],
            "mysql_servers": steps[0]["mysql_servers"],
        }
        lab.sql(*config.set_variables(config.monitoring(500, "8.0.36") | NO_SHUNS), "LOAD MYSQL VARIABLES TO RUNTIME")
        for name, table in tables.items():
            lab.sql(*(f"INSERT INTO {name} ({', '.join(table['columns'])}) VALUES {tuple(r)}" for r in table["rows"]))
        lines = [header | {"proxysql": version, "backend": lab.nodes[0].sql("SELECT @@version")[0][0]}]
        for step in steps:
            _take(lab, {"admin": [LOAD]} if step["do"] == "start" else step["do"])
            lines.append(
                {
                    "do": step["do"],
                    "runtime_mysql_servers": still_rows(lab),
                    "mysql_servers": read_table(lab, ROWS.format("mysql_servers")),
                    "latest_checks": latest_checks(lab, "mysql_server_galera_log"),
                }
            )
        (TRACES / version.partition("-")[0] / path.name).write_text("".join(json.dumps(each) + "\n" for each in lines))


def _take(lab, step):
    nodes = {str(node): node for node in lab.nodes}
    if "admin" in step:
        lab.sql(*step["admin"])
    elif "sql" in step:
        nodes[step["node"]].sql(step["sql"])
    elif "killed" in step:
        nodes[step["killed"]].kill()
    else:
        nodes[step["restarted"]].start()


def replication(lab):
    db1, db2, db3 = lab.nodes

    def read_only(node, value):
        return partial(node.sql, f"SET GLOBAL read_only = {value}")

    for writer_reads in ("true", "false"):
        weights = [f"UPDATE mysql_servers SET weight = 7 WHERE hostgroup_id = {READER}"]
        lab.arrange([*topologies.replication(lab.nodes), *weights], variables={WRITER_READS: writer_reads, **NO_SHUNS})
        name = f"replication-writer-reads-{writer_reads}"
        trace = Trace(lab, name, "mysql_replication_hostgroups", "mysql_server_read_only_log")
        trace.step("db1 becomes read-only", read_only(db1, 1))
        trace.step("db2 becomes writable", read_only(db2, 0))
        trace.step("db3 becomes writable too", read_only(db3, 0))
        trace.step("db3 becomes read-only", read_only(db3, 1))
        trace.load("db3 is OFFLINE_SOFT", db3, "status = 'OFFLINE_SOFT'")
        trace.step("db3 becomes writable while it is OFFLINE_SOFT", read_only(db3, 0))
        trace.step("db2 crashes", db2.kill)
        trace.save()


def group(lab):
    db1, db2, db3 = lab.nodes
    for mode in (0, 1, 2):
        # In mode 2, ProxySQL would lose the secondaries while it sorts out three writers.
        secondaries = [f"UPDATE mysql_servers SET hostgroup_id = {READER} WHERE port <> {db1.port}"] * (mode == 2)
        lab.arrange([*topologies.group(lab.nodes, mode), *secondaries], variables=NO_SHUNS)
        name = f"group-reader-mode-{mode}"
        trace = Trace(lab, name, "mysql_group_replication_hostgroups", "mysql_server_group_replication_log")
        trace.step("db2 becomes the primary", partial(lab.galera.set_primary, db2))
        trace.load("db3 is OFFLINE_SOFT", db3, "status = 'OFFLINE_SOFT'")
        trace.step("db3 leaves the group", partial(db3.sql, "STOP GROUP_REPLICATION"))
        trace.step("db3 joins again", partial(lab.galera.join, db3), partial(wait_until, lab.galera.is_whole, 90))
        trace.step("db1 becomes the primary", partial(lab.galera.set_primary, db1))
        trace.save()


def checker(lab):
    db1, db2, db3 = lab.nodes
    for writer_reads in (1, 0):
        lab.arrange(topologies.checker(lab.nodes, lab.install_checker(), writer_reads), variables=NO_SHUNS)
        trace = Trace(lab, f"checker-writer-reads-{writer_reads}", "scheduler", None)
        trace.load("db1 is OFFLINE_SOFT", db1, "status = 'OFFLINE_SOFT'")
        trace.load("db3 gets the highest weight", db3, "weight = 5", f"hostgroup_id = {WRITER}")
        trace.load("db3 gets weight 0", db3, "weight = 0")
        trace.step("db1 is desynced", partial(db1.sql, "SET GLOBAL wsrep_desync = ON"))
        trace.step("db1 is synced again", partial(db1.sql, "SET GLOBAL wsrep_desync = OFF"))
        trace.step("db2 stops", db2.stop)
        trace.save()


def main(names):
    servers = {
        galera: Galera,
        replication: Replicas,
        group: lambda site: Group(site, os.environ["MYSQLD_BIN"]),
        checker: Galera,
    }
    for record in (each for each in servers if each.__name__ in names or not names):
        with (
            closing(Site()) as site,
            closing(servers[record](site)) as nodes,
            closing(topologies.TopologyLab(nodes, proxysql_binary())) as lab,
        ):
            record(lab)


if __name__ == "__main__":
    main(sys.argv[1:])
