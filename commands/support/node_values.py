"""The type of each of a node's status values and variables. It goes by the name, so that it never changes."""

import re

_NUMBERS = frozenset((
    "applier_queue", "group_reachable", "group_size", "gtid_transactions", "innodb_flush_log_at_trx_commit",
    "lower_case_table_names", "max_allowed_packet", "max_connections", "max_user_connections", "port", "replica_errno",
    "replica_lag", "sync_binlog", "threads_connected", "wait_timeout", "wsrep_cert_deps_distance",
    "wsrep_cluster_size", "wsrep_cluster_weight", "wsrep_flow_control_paused", "wsrep_flow_control_paused_ns",
    "wsrep_flow_control_sent", "wsrep_last_committed", "wsrep_local_bf_aborts", "wsrep_local_cert_failures",
    "wsrep_local_recv_queue", "wsrep_local_send_queue", "wsrep_local_state", "wsrep_sync_wait",
))  # fmt: skip


def typed(name: str, text: str) -> str | float | None:
    """A number that the server does not know, and shows as empty or as nan, is None."""
    if name not in _NUMBERS:
        return text
    if re.fullmatch(r"-?[0-9]{1,20}", text):
        return int(text)
    return float(text) if re.fullmatch(r"-?[0-9]{1,20}(\.[0-9]*)?(e[-+]?[0-9]{1,2})?", text) else None
