"""The Galera implementation of `model/topology.py`."""

from collections.abc import Mapping

from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster
from proxydeck.model.config import Definition
from proxydeck.model.frame import NodeFrame
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.topology import Members, NodeControls, NodeSetting, Topology
from proxydeck.topology import jobs
from proxydeck.topology.galera import peers, roles
from proxydeck.topology.galera.monitor import GaleraMonitor
from proxydeck.topology.galera.node import STATUS, VARIABLES, GaleraNode


class Galera(Topology):
    name = "Galera"
    shows = ("next", "queue", "flow")
    state_title = "GALERA"
    monitor = GaleraMonitor()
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
    members: Members = Members(
        peers.LISTS,
        peers.reported_addresses,
        identity_sql="SHOW GLOBAL STATUS LIKE 'wsrep_gcomm_uuid'",
        bootstrap_sql="SET GLOBAL wsrep_provider_options='pc.bootstrap=YES'",
        # MariaDB's plugin wsrep_provider makes a variable of each option, and wsrep_provider_options read-only.
        bootstrap_setting=NodeSetting("wsrep_provider_pc_bootstrap", "ON"),
        configured_peers=peers.CONFIGURED,
        votes_sql="SHOW GLOBAL VARIABLES LIKE 'wsrep_provider_options'",
        votes_in=peers.votes,
    )
    cold_start_advice = (
        "If the servers have stopped, read seqno in grastate.dat on every host. Where it is -1, get the position with "
        "`galera_recovery` (Percona: `mysqld --wsrep-recover`). On the host with the highest, set safe_to_bootstrap: 1 "
        "in that file and run `galera_new_cluster` (Percona: `systemctl start mysql@bootstrap`). Then start the others."
    )

    def node(self, frame: NodeFrame) -> NodeState:
        return GaleraNode(frame)

    def read_cluster(self, proxy: Proxy, definition: Definition, nodes: Mapping[Address, NodeState]) -> Cluster:
        return roles.read_cluster(proxy, definition, nodes)

    def managers(self, proxy: Proxy, definition: Definition) -> list[str]:
        return jobs.managers(proxy, definition)
