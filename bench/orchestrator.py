"""orchestrator (ORCHESTRATOR_BIN) as a service beside the lab's replicas, set up as its manual says for ProxySQL."""

import json
import os
import urllib.request
from contextlib import suppress

from tests.lab import DBA, Lab, wait_until
from tests.lab.accounts import REPLICATION
from tests.lab.client import listens
from tests.lab.host import Child
from tests.lab.replication import Node

PORT = 13000


class Orchestrator:
    """It has no hook, so ProxySQL learns of a takeover from read_only. It never fails over by itself here."""

    def __init__(self, lab: Lab) -> None:
        site, self._lab = lab.galera.site, lab
        self.url = f"http://{site.host(30)}:{PORT}/api"
        (database := site.folder / "orchestrator.db").unlink(missing_ok=True)
        settings = {
            "ListenAddress": f"{site.host(30)}:{PORT}",
            "BackendDB": "sqlite",
            "SQLite3DataFile": str(database),
            "MySQLTopologyUser": DBA.user,
            "MySQLTopologyPassword": DBA.password,
            "DefaultInstancePort": lab.nodes[0].port,
            "HostnameResolveMethod": "none",
            "MySQLHostnameResolveMethod": "none",
            "InstancePollSeconds": 1,
            "DiscoverByShowSlaveHosts": False,
            "DiscoveryIgnoreReplicaHostnameFilters": [".*"],
            "ApplyMySQLPromotionAfterMasterFailover": True,
            "RecoveryPeriodBlockSeconds": 1,
            "ReplicationCredentialsQuery": f"SELECT '{REPLICATION.user}', '{REPLICATION.password}'",
        }
        (file := site.folder / "orchestrator.json").write_text(json.dumps(settings))
        binary = os.environ["ORCHESTRATOR_BIN"]
        command = [binary, "-config", file, "http"]
        self._child = Child(command, site.folder / "orchestrator.log", cwd=os.path.dirname(binary))
        wait_until(lambda: listens((site.host(30), PORT)), 60, "orchestrator to start")

    def ask(self, path: str) -> dict:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"{self.url}/{path}", timeout=120
        ) as answer:
            return json.load(answer)

    def look(self, primary: Node) -> None:
        """Wait until it knows the servers as they are."""

        def knows() -> bool:
            with suppress(OSError):
                found = [self.ask(f"discover/{node.host}/{node.port}")["Details"] for node in self._lab.nodes]
                return {each["ClusterName"] for each in found} == {str(primary)}
            return False

        wait_until(knows, 60, "orchestrator to find the servers")

    def takeover(self, primary: Node, target: Node) -> str:
        """The path that asks for a graceful takeover."""
        return f"graceful-master-takeover-auto/{primary.host}/{primary.port}/{target.host}/{target.port}"

    def close(self) -> None:
        self._child.end()
