"""What a Galera node says of itself and answers to a check, and what ProxySQL concludes from that."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from proxydeck.model.monitor import Health, Verdict
from proxydeck.model.node import Detail, NodeState
from proxydeck.topology.server import COMMON_VARIABLES

DONOR, SYNCED = 2, 4
_STATES = {0: "Initialized", 1: "Joining", DONOR: "Donor", 3: "Joined", SYNCED: "Synced"}

# Only these values are read, because others, such as wsrep_sst_auth, contain passwords.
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
_OWN_VARIABLES = (
    "pxc_maint_mode",
    "read_only",
    "wsrep_cluster_name",
    "wsrep_desync",
    "wsrep_node_address",
    "wsrep_node_name",
    "wsrep_on",
    "wsrep_osu_method",
    "wsrep_provider_pc_bootstrap",
    "wsrep_reject_queries",
    "wsrep_sst_donor_rejects_queries",
    "wsrep_sync_wait",
)
VARIABLES = tuple(sorted((*COMMON_VARIABLES, *_OWN_VARIABLES)))
# The variables that take a node out of service, each with its label.
_SWITCHES = {
    "read_only": "read_only",
    "wsrep_desync": "desync",
    "wsrep_reject_queries": "reject",
    "pxc_maint_mode": "pxc_maint_mode",
}


class GaleraFacts(NamedTuple):
    """The values that a Galera check reads from a node. `model.health.Facts` says what the properties mean."""

    primary: bool = True
    read_only: bool = False
    queue: int = 0
    state: int = SYNCED
    desync: bool = False
    rejects: bool = False
    donor_rejects: bool = False
    maintenance: bool = False

    @property
    def state_name(self) -> str:
        return _STATES.get(self.state, f"state {self.state}")

    @property
    def may_be_read_only(self) -> bool:
        return False

    @property
    def has_quorum(self) -> bool:
        return self.primary

    @property
    def in_sync(self) -> bool:
        return self.primary and self.state == SYNCED

    @property
    def takes_writes(self) -> bool:
        return self.primary and not self.rejects and not self.read_only

    @property
    def membership(self) -> str:
        return self.state_name if self.primary else "non-Primary"

    @property
    def summary(self) -> str:
        flags = ((self.rejects, "rejecting"), (self.desync, "desynced"), (self.maintenance, "maintenance"))
        return next((word for raised, word in flags if raised and self.primary), self.membership)

    @property
    def values(self) -> Mapping[str, object]:
        return self._asdict()

    @property
    def in_words(self) -> Mapping[str, str]:
        words = {name: "yes" if value else "no" for name, value in self.values.items()}
        return {**words, "queue": str(self.queue), "state": self.state_name}

    def verdict(self, max_behind: int) -> Verdict:
        usable = not (self.rejects or self.read_only or self.donor_rejects)
        if not self.primary:
            return Verdict(Health.OFFLINE, "not in the Primary component", usable)
        if self.desync:
            return Verdict(Health.OFFLINE, "wsrep_desync is on", usable)
        if self.state != SYNCED and (self.state != DONOR or self.donor_rejects):
            return Verdict(Health.OFFLINE, f"{self.state_name}, not Synced", usable)
        if self.rejects:
            return Verdict(Health.OFFLINE, "rejects queries")
        if self.maintenance:
            return Verdict(Health.MAINTENANCE, "pxc_maint_mode is on", usable)
        if self.read_only and self.queue > max_behind:
            return Verdict(Health.OFFLINE, f"read-only and {self.queue} transactions behind (limit {max_behind})")
        if self.read_only:
            return Verdict(Health.READ_ONLY, "read_only is on")
        return Verdict(Health.WRITABLE, self.state_name)

    def why_not_writer(self, *, ignore_read_only: bool = False) -> str | None:
        """This is stricter than ProxySQL, which would elect a donor."""
        verdict = self._replace(queue=0, read_only=self.read_only and not ignore_read_only).verdict(0)
        if verdict.health is not Health.WRITABLE:
            return verdict.reason
        return None if self.state == SYNCED else f"{self.state_name}, not Synced"


class GaleraNode(NodeState):
    not_a_member = "not Galera"
    has_flow_counters = True

    @cached_property
    def facts(self) -> GaleraFacts | None:
        if "wsrep_local_state" not in self.values:
            return None
        return GaleraFacts(
            self.values.get("wsrep_cluster_status") == "Primary",
            self.flag("read_only"),
            self.count("wsrep_local_recv_queue"),
            self.count("wsrep_local_state"),
            self.flag("wsrep_desync"),
            self.flag("wsrep_reject_queries"),
            self.flag("wsrep_sst_donor_rejects_queries"),
            self.flag("pxc_maint_mode"),
        )

    @property
    def name(self) -> str | None:
        return self.values.get("wsrep_node_name") or None

    @property
    def uuid(self) -> str | None:
        return self.values.get("wsrep_cluster_state_uuid") or None

    @property
    def identity(self) -> Hashable:
        return self.name, self.values.get("wsrep_node_address"), self.values.get("port")

    @property
    def cluster_size(self) -> int:
        return self.count("wsrep_cluster_size")

    @property
    def cluster_votes(self) -> int:
        return self.count("wsrep_cluster_weight") or self.cluster_size

    @property
    def transfer(self) -> str | None:
        facts = self.facts
        if facts is None or not facts.primary:
            return None
        if facts.desync:
            return "has wsrep_desync on, as it has during a backup"
        if facts.state == DONOR:
            return "is Donor/Desynced, so it is giving a state transfer or a backup"
        return None if facts.state == SYNCED else f"is {facts.state_name}, so it is still catching up"

    @property
    def shares_schema_changes(self) -> bool:
        return self.is_member

    @property
    def admitting_variable(self) -> str | None:
        turns_clients_away = self.flag("wsrep_reject_queries") or self.values.get("wsrep_ready") == "OFF"
        return "wsrep_dirty_reads" if turns_clients_away else None

    @property
    def position(self) -> int:
        return self.count("wsrep_last_committed")

    @property
    def send_queue(self) -> int:
        return self.count("wsrep_local_send_queue")

    @property
    def paused_ns(self) -> int:
        return self.count("wsrep_flow_control_paused_ns")

    @property
    def pauses_asked(self) -> int:
        return self.count("wsrep_flow_control_sent")

    @property
    def conflicts(self) -> int:
        return self.count("wsrep_local_cert_failures")

    @property
    def details(self) -> Sequence[Detail]:
        word, status = self.values.get("wsrep_local_state_comment", "?"), self.values.get("wsrep_cluster_status", "?")
        switches = ((name, label) for name, label in _SWITCHES.items() if name in self.values)
        return [
            Detail("state", word, word != "Synced"),
            Detail("cluster", f"{status}, size {self.values.get('wsrep_cluster_size', '?')}", status != "Primary"),
            *(Detail(label, self.values[name], self.flag(name)) for name, label in switches),
        ]
