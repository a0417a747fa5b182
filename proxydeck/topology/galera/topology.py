"""The Galera implementation of `model/topology.py`."""

import contextlib
import re
from collections.abc import Mapping

from proxydeck.errors import InputError
from proxydeck.model.address import Address, split_address
from proxydeck.model.cluster import Cluster
from proxydeck.model.config import Definition
from proxydeck.model.frame import NodeFrame
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.topology import Members, NodeControls, NodeSetting, PeerList, Topology
from proxydeck.topology import jobs
from proxydeck.topology.galera import roles
from proxydeck.topology.galera.monitor import GaleraMonitor
from proxydeck.topology.galera.node import STATUS, VARIABLES, GaleraNode

CONFIGURED = PeerList("SHOW GLOBAL VARIABLES LIKE 'wsrep_cluster_address'", False)
LISTS = (
    PeerList("SHOW GLOBAL STATUS LIKE 'wsrep_incoming_addresses'", True),
    PeerList("SELECT node_incoming_address FROM mysql.wsrep_cluster_members", True),
    CONFIGURED,
    PeerList("SELECT node_name FROM mysql.wsrep_cluster_members", False),
)
_UNKNOWN = ("auto", "unspecified", "0.0.0.0", "::")


def reported_addresses(text: str, port: int, client_ports: bool) -> list[Address]:
    """The addresses in a list as Galera writes it.

    `port` is used where the list has no port, port 0, or a replication port.
    """
    found = []
    for item in text.partition("?")[0].removeprefix("gcomm://").split(","):
        with contextlib.suppress(InputError):
            host, own = split_address(item.strip().removesuffix(":0"))
            if host.lower() not in _UNKNOWN and own != 0:
                found.append(Address(host, own if own and client_ports else port))
    return found


def votes(provider_options: str) -> int:
    """A node's pc.weight, which is 1 unless it has been set."""
    found = re.search(r"(?:^|;)\s*pc\.weight\s*=\s*([0-9]{1,3})\b", provider_options)
    return int(found[1]) if found else 1


class GaleraNodes(Topology):
    """What is the same whoever places the nodes."""

    shows = ("next", "queue", "flow")
    state_title = "GALERA"
    controls: NodeControls = NodeControls(
        reject=NodeSetting("wsrep_reject_queries", "ALL"),
        reject_and_kill=NodeSetting("wsrep_reject_queries", "ALL_KILL"),
        accept=NodeSetting("wsrep_reject_queries", "NONE"),
        enter_maintenance=NodeSetting("pxc_maint_mode", "MAINTENANCE"),
        leave_maintenance=NodeSetting("pxc_maint_mode", "DISABLED"),
        switches=("read_only", "wsrep_desync"),
        # A read-only node goes on serving reads.
        switches_that_empty=("wsrep_desync",),
    )
    node_status = STATUS
    node_variables = VARIABLES
    position_counter = "wsrep_last_committed"
    commit_counter = "wsrep_replicated"
    name_variable = "wsrep_node_name"
    read_without_waiting = ("SET SESSION wsrep_sync_wait = 0",)
    schema_change_stops_commits = True
    members: Members = Members(
        LISTS,
        reported_addresses,
        identity_sql="SHOW GLOBAL STATUS LIKE 'wsrep_gcomm_uuid'",
        bootstrap_sql="SET GLOBAL wsrep_provider_options='pc.bootstrap=YES'",
        # MariaDB's plugin wsrep_provider makes a variable of each option, and wsrep_provider_options read-only.
        bootstrap_setting=NodeSetting("wsrep_provider_pc_bootstrap", "ON"),
        configured_peers=CONFIGURED,
        votes_sql="SHOW GLOBAL VARIABLES LIKE 'wsrep_provider_options'",
        votes_in=votes,
    )
    cold_start_advice = (
        "If the servers have stopped, read seqno in grastate.dat on every host. Where it is -1, get the position with "
        "`galera_recovery` (Percona: `mysqld --wsrep-recover`). On the host with the highest, set safe_to_bootstrap: 1 "
        "in that file and run `galera_new_cluster` (Percona: `systemctl start mysql@bootstrap`). Then start the others."
    )

    def node(self, frame: NodeFrame) -> NodeState:
        return GaleraNode(frame)


class Galera(GaleraNodes):
    name = "Galera"
    monitor = GaleraMonitor()

    def read_cluster(self, proxy: Proxy, definition: Definition, nodes: Mapping[Address, NodeState]) -> Cluster:
        return roles.read_cluster(proxy, definition, nodes)

    def managers(self, proxy: Proxy, definition: Definition) -> list[str]:
        return jobs.managers(proxy, definition)
