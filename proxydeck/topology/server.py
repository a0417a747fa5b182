"""What a MySQL or MariaDB server says of itself and of its asynchronous replication."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.monitor import Health, Verdict
from proxydeck.model.node import SOURCE, Detail, NodeState
from proxydeck.model.text import number

STATUS = ("threads_connected",)
# The GTIDs are not kept. They are turned into a count of transactions.
_GTIDS = ("gtid_current_pos", "gtid_executed")
GROUP = "group_replication_group_name"
# These show that a server gets changes by other means than a replication channel.
OTHER_MEANS = ("wsrep_on", GROUP)
# Any one of these makes a server refuse the application's writes.
_READ_ONLY = ("read_only", "innodb_read_only", "super_read_only")
# These are read from every kind of node.
COMMON_VARIABLES = (
    "character_set_server",
    "collation_server",
    "innodb_doublewrite",
    "innodb_flush_log_at_trx_commit",
    "lower_case_table_names",
    "max_allowed_packet",
    "max_connections",
    "max_user_connections",
    "port",
    "require_secure_transport",
    "sql_mode",
    "sync_binlog",
    "system_time_zone",
    "time_zone",
    "version",
    "wait_timeout",
)
VARIABLES = (*sorted((*COMMON_VARIABLES, "hostname", "report_host")), *_READ_ONLY, *_GTIDS)
# Each of these has a name in MariaDB and in MySQL's older plugin, and another in the newer one.
SEMI_SYNC_SOURCE = ("rpl_semi_sync_master_enabled", "rpl_semi_sync_source_enabled")
SEMI_SYNC_REPLICA = ("rpl_semi_sync_slave_enabled", "rpl_semi_sync_replica_enabled")
SEMI_SYNC_COUNT = ("rpl_semi_sync_master_wait_for_slave_count", "rpl_semi_sync_source_wait_for_replica_count")
LOGS_REPLICATED = ("log_slave_updates", "log_replica_updates")
# What decides whether a server can be the source of others.
AS_A_SOURCE = (
    *("server_id", "log_bin", "gtid_mode", *LOGS_REPLICATED),
    *(*SEMI_SYNC_SOURCE, *SEMI_SYNC_REPLICA, *SEMI_SYNC_COUNT),
)
TRANSACTIONS = "gtid_transactions"
_CHANNEL = (
    *("replica_io", "replica_sql", "replica_lag", "replica_errno"),
    *(SOURCE, "replica_source_id", "replica_delay", "replica_filtered"),
)
FURTHER = (TRANSACTIONS, *_CHANNEL, "replica_unread")
REPLICATING = "replicating"


@frozen
class ServerFacts:
    """A server's read_only and its replication. `model.health.Facts` says what the properties mean."""

    read_only: bool = False
    # The state of its replication in a word or two. Empty if it has none, or if that is not known.
    replication: str = ""
    # Seconds behind its source.
    lag: int | None = None

    rejects = maintenance = False
    has_quorum = may_be_read_only = True
    queue = 0

    @property
    def in_sync(self) -> bool:
        """A server that takes writes may have a stopped channel left from the time when it was a replica."""
        return not self.read_only or self.replication in ("", REPLICATING)

    @property
    def takes_writes(self) -> bool:
        return not self.read_only

    @property
    def membership(self) -> str:
        return (self.replication or "read-only") if self.read_only else "writable"

    @property
    def summary(self) -> str:
        return self.membership

    @property
    def values(self) -> Mapping[str, object]:
        return {"read_only": self.read_only, "lag": self.lag}

    @property
    def in_words(self) -> Mapping[str, str]:
        return {"read_only": "yes" if self.read_only else "no", "lag": "" if self.lag is None else f"{self.lag} s"}

    def verdict(self, max_behind: int) -> Verdict:
        return Verdict(Health.READ_ONLY, "read_only is on") if self.read_only else Verdict(Health.WRITABLE, "writable")

    def why_not_writer(self, *, ignore_read_only: bool = False) -> str | None:
        return "read_only is on" if self.read_only and not ignore_read_only else None


class AnyServer(NodeState):
    """What every server has, however it replicates."""

    @property
    def name(self) -> str | None:
        names = (self.values.get(variable) for variable in ("report_host", "hostname"))
        return next((name for name in names if name and name != self.address.host), None)

    @property
    def position(self) -> int:
        return self.count(TRANSACTIONS)

    @property
    def has_position(self) -> bool:
        return self.position > 0


@frozen
class ServerNode(AnyServer):
    not_a_member = "unknown"
    uuid = None
    # The server counts as read-only by these variables, as in `Definition.check_type`.
    check_type: str = "read_only"

    @cached_property
    def facts(self) -> ServerFacts | None:
        """None if the server lacks one of the variables, which fails ProxySQL's check too."""
        if any(name not in self.values for name in self._checked):
            return None
        read_only = (all if "&" in self.check_type else any)(map(self.flag, self._checked))
        lag = self.values.get("replica_lag")
        return ServerFacts(read_only, self._replication, None if lag is None else number(lag))

    @property
    def _checked(self) -> list[str]:
        return re.split("[|&]", self.check_type)

    @property
    def write_barrier(self) -> str | None:
        """A variable that makes it refuse writes, whether or not ProxySQL's check looks at that."""
        return next(filter(self.flag, _READ_ONLY), None)

    @property
    def _replication(self) -> str:
        io, sql = self.values.get("replica_io"), self.values.get("replica_sql")
        if io is None:
            return ""
        if sql != "Yes":
            return "stopped" if io == "No" else "SQL stopped"
        return {"Yes": REPLICATING, "No": "IO stopped"}.get(io, "connecting")

    @property
    def source(self) -> str:
        """The address from which it replicates, as it has been told it."""
        return self.values.get(SOURCE, "")

    def name_among(self, variables: Sequence[str]) -> str | None:
        """The name by which this server knows a variable that has several."""
        return next((name for name in variables if name in self.values), None)

    def has(self, variable: str, value: str) -> bool:
        """A source counts only while the server is replicating from it."""
        is_at_work = variable != SOURCE or not value or self._replication == REPLICATING
        return is_at_work and super().has(variable, value)

    def with_values(self, values: Mapping[str, str]) -> NodeState:
        if SOURCE not in values:
            return super().with_values(values)
        dropped = ("replica_source_id", "replica_errno") if values[SOURCE] else _CHANNEL
        channel = {"replica_lag": "0", **self.values, **values, "replica_io": "Yes", "replica_sql": "Yes"}
        return replace(self, frame=replace(self.frame, values={n: v for n, v in channel.items() if n not in dropped}))

    @property
    def is_clustered(self) -> bool:
        return self.flag("wsrep_on") or bool(self.values.get(GROUP))

    @property
    def stands_alone(self) -> bool:
        """Whether it is known to get nobody's changes: through no channel, cluster or shared storage."""
        has_other_means = self.is_clustered or self.flag("innodb_read_only")
        return bool(self.facts) and not (has_other_means or {"replica_io", "replica_unread"} & self.values.keys())

    @property
    def details(self) -> Sequence[Detail]:
        values = self.values
        details = [Detail(name, values.get(name, "?")) for name in dict.fromkeys(["read_only", *self._checked])]
        if "replica_unread" in values:
            details.append(Detail("replication", "this login may not see it"))
        if "replica_io" in values:
            is_needed = self.write_barrier is not None
            details += [
                Detail("source", values.get("replica_source", "?")),
                Detail("IO thread", values["replica_io"], is_needed and values["replica_io"] != "Yes"),
                Detail("SQL thread", values.get("replica_sql", "?"), is_needed and values.get("replica_sql") != "Yes"),
                Detail("lag", f"{values['replica_lag']} s" if "replica_lag" in values else "unknown"),
            ]
        if self.count("replica_delay"):
            details.append(Detail("delay", f"{values['replica_delay']} s"))
        if self.count("replica_errno"):
            details.append(Detail("last error", values["replica_errno"], True))
        return details


def spellings(state: NodeState) -> list[str]:
    """The addresses by which a replica may know this server. ProxySQL's comes first."""
    hosts = (state.address.host, state.values.get("report_host"), state.values.get("hostname"))
    return [f"{host}:{state.address.port}" for host in hosts if host]


def source_of(state: NodeState, states: Mapping[Address, NodeState]) -> Address | None:
    """Which of those servers is its source. Where no address matches, the id that the source has given it counts."""
    others = [each for each in states.values() if each.address != state.address and state.source]
    named = [each for each in others if state.source in spellings(each)]
    known = state.values.get("replica_source_id")
    found = named or [each for each in others if known and each.values.get("server_id") == known]
    return found[0].address if len(found) == 1 else None


def counted(values: Mapping[str, str]) -> dict[str, str]:
    """The values, with the number of transactions in place of the GTIDs."""
    # MariaDB writes domain-server-sequence. MySQL writes a UUID, and then ranges such as :1-5:7.
    total = sum(number(gtid.rpartition("-")[2]) for gtid in values.get("gtid_current_pos", "").split(","))
    ranges = re.findall(r":([0-9]+)(?:-([0-9]+))?", values.get("gtid_executed", ""))
    total += sum(int(last or first) - int(first) + 1 for first, last in ranges)
    return {**{name: value for name, value in values.items() if name not in _GTIDS}, TRANSACTIONS: str(total)}
