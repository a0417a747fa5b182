"""What a Galera node says of itself."""

from collections.abc import Mapping
from dataclasses import dataclass

from proxydeck.model.address import Address
from proxydeck.model.frame import NodeFrame
from proxydeck.model.health import Facts
from proxydeck.model.text import number
from proxydeck.model.versions import as_announced

# The only values that are kept. A whitelist, because wsrep_sst_auth and its like hold passwords.
STATUS = (
    "threads_connected",
    "wsrep_cert_deps_distance",
    "wsrep_cluster_size",
    "wsrep_cluster_state_uuid",
    "wsrep_cluster_status",
    "wsrep_cluster_weight",
    "wsrep_flow_control_active",
    "wsrep_flow_control_paused",
    "wsrep_flow_control_paused_ns",
    "wsrep_flow_control_sent",
    "wsrep_gcomm_uuid",
    "wsrep_incoming_addresses",
    "wsrep_last_committed",
    "wsrep_local_bf_aborts",
    "wsrep_local_cert_failures",
    "wsrep_local_recv_queue",
    "wsrep_local_send_queue",
    "wsrep_local_state",
    "wsrep_local_state_comment",
    "wsrep_provider_version",
    "wsrep_ready",
)
VARIABLES = (
    "character_set_server",
    "collation_server",
    "innodb_doublewrite",
    "innodb_flush_log_at_trx_commit",
    "lower_case_table_names",
    "max_allowed_packet",
    "max_connections",
    "port",
    "pxc_maint_mode",
    "read_only",
    "require_secure_transport",
    "sql_mode",
    "sync_binlog",
    "system_time_zone",
    "time_zone",
    "version",
    "wait_timeout",
    "wsrep_cluster_name",
    "wsrep_desync",
    "wsrep_node_address",
    "wsrep_node_name",
    "wsrep_on",
    "wsrep_osu_method",
    "wsrep_reject_queries",
    "wsrep_sst_donor_rejects_queries",
    "wsrep_sync_wait",
)
# Kept beside those: the version in the handshake, by which drivers choose their SQL.
HANDSHAKE_VERSION = "handshake_version"


@dataclass(frozen=True)
class NodeState:
    """Ask `error` first: a node that did not answer has no values."""

    frame: NodeFrame

    @property
    def address(self) -> Address:
        return self.frame.address

    @property
    def error(self) -> str | None:
        return self.frame.error

    @property
    def values(self) -> Mapping[str, str]:
        return self.frame.values

    def count(self, name: str) -> int:
        return number(self.values.get(name))

    def flag(self, name: str) -> bool:
        return self.values.get(name, "OFF").upper() not in ("OFF", "0", "NONE", "DISABLED")

    @property
    def name(self) -> str | None:
        return self.values.get("wsrep_node_name") or None

    @property
    def uuid(self) -> str | None:
        return self.values.get("wsrep_cluster_state_uuid") or None

    @property
    def handshake_version(self) -> str:
        """Older recordings lack it, and then it is what a server of that version announces."""
        return self.values.get(HANDSHAKE_VERSION) or as_announced(self.values.get("version", ""))

    @property
    def is_galera(self) -> bool:
        return "wsrep_local_state" in self.values

    @property
    def is_full(self) -> bool:
        """Whether it has as many connections as it allows. An administrator can still make one more."""
        return 0 < self.count("max_connections") <= self.count("threads_connected")

    @property
    def unfit_to_write(self) -> str | None:
        """Why it should not be made the writer now. None also if it does not answer."""
        full = f"it has all {self.count('max_connections')} connections that it allows" if self.is_full else None
        return (self.facts and self.facts.unfit_to_write) or full

    @property
    def facts(self) -> Facts | None:
        """What ProxySQL's next check will find."""
        if not self.is_galera:
            return None
        return Facts(
            self.values.get("wsrep_cluster_status") == "Primary",
            self.flag("read_only"),
            self.count("wsrep_local_recv_queue"),
            self.count("wsrep_local_state"),
            self.flag("wsrep_desync"),
            self.flag("wsrep_reject_queries"),
            self.flag("wsrep_sst_donor_rejects_queries"),
            self.flag("pxc_maint_mode"),
        )
