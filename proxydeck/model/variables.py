"""ProxySQL's variables: which values are safe to send, and what some of them do."""

import re
from collections.abc import Iterator

from proxydeck.errors import InputError
from proxydeck.model.edits import Edit, Guard
from proxydeck.model.normalise import (
    STATS_INTERVALS,
    is_ignored,
    is_read_at_start,
    is_stats_interval,
    is_text_variable,
    variable_value,
)
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.catalog import Layer, module_of
from proxydeck.model.tables.columns import LARGEST, SWITCH_WORDS, VARIABLES_TABLE
from proxydeck.model.tables.secrets import is_secret_variable, variable_token
from proxydeck.model.text import listing, number
from proxydeck.model.versions import is_readable

ADMINS = "admin-admin_credentials"
NO_UNDO = "`undo` cannot bring the old value back: the journal keeps no passwords."

_UNSIGNED = {"mysql-server_capabilities": 2**32 - 1}
_ENDS_IN_MS = {
    "mysql-wait_timeout": "Idle clients are dropped",
    "mysql-max_transaction_time": "Transactions are killed",
    "mysql-max_transaction_idle_time": "Idle transactions are killed",
    "mysql-default_query_timeout": "Queries are killed",
}
_LOCKS_OUT = {
    "admin-read_only": "Nothing can be changed afterwards, this variable included, until `PROXYSQL READWRITE` is sent.",
    "admin-mysql_ifaces": "The admin port moves at once. With a wrong address, nobody can reach it to move it back.",
}


def parse_switch(name: str, text: str) -> bool:
    if text.strip().lower() not in SWITCH_WORDS:
        raise InputError(f"{text!r} is not a value of {name}. Give on or off.")
    return SWITCH_WORDS[text.strip().lower()] == "1"


def parse_number(name: str, text: str, lowest: int = 0, highest: int = LARGEST) -> int:
    if not (re.fullmatch(r"-?[0-9]{1,18}", text.strip()) and lowest <= int(text) <= highest):
        span = f"from {lowest} to {highest}" if lowest >= 0 else f"up to {highest}"
        raise InputError(f"{text!r} is not a value of {name}. Give a whole number {span}, with no unit.")
    return int(text)


def checked(name: str, text: str, current: str) -> str:
    """The value as ProxySQL spells it.

    The type is checked here, because ProxySQL would read "5s" as 5 and "abc" as 0.
    """
    if name == "admin-version":
        raise InputError("admin-version is ProxySQL's own version, and cannot be set.")
    if name.endswith("_credentials") and not re.fullmatch(r"[^:;]+:[^;]*(;[^:;]+:[^;]*)*", text):
        raise InputError(f"{name} is a list of logins. Write user:password, with a ; before each further one.")
    if name == "mysql-server_version" and not is_readable(text):
        raise InputError(
            f"{text!r} as {name} would lock out proxydeck and other clients, whose drivers cannot read it. "
            "Give the nodes' version with three numbers, such as 8.0.36 or 5.5.5-10.11.6-MariaDB."
        )
    value = text
    if not is_text_variable(name) and current in ("true", "false"):
        value = str(parse_switch(name, text)).lower()
    elif _is_number(name, current):
        value = str(parse_number(name, text, -LARGEST, _UNSIGNED.get(name, LARGEST)))
    if is_stats_interval(name) and variable_value(value, name) != value:
        raise InputError(f"ProxySQL would round {name}. Give one of: {listing(STATS_INTERVALS)}.")
    if is_read_at_start(name) and value != current:
        module = module_of(VARIABLES_TABLE, name)
        raise InputError(
            f"ProxySQL reads {name} only when it starts, so a new value takes effect at the next restart. "
            f"SET it on the admin port of that one proxy, and run `proxydeck save {module.name}`."
        )
    if is_ignored(name, value) and current:
        raise InputError(f"ProxySQL ignores an empty {name} while it runs. Give a value.")
    return value


def _is_number(name: str, current: str) -> bool:
    return not is_text_variable(name) and bool(re.fullmatch(r"-?[0-9]+", current))


def misread_numbers(proxy: Proxy, prefix: str) -> Iterator[str]:
    """A sentence for each unloaded value that should be a number and is none. ProxySQL would load it all the same."""
    running = proxy.variables()
    for name, text in proxy.variables(Layer.MEMORY).items():
        is_number = _is_number(name, running.get(name, ""))
        is_new = name.startswith(prefix) and variable_value(text, name) != variable_value(running.get(name, ""), name)
        if is_number and is_new and not re.fullmatch(r"[-+]?[0-9]+|true|false", text.strip().lower()):
            digits = re.match(r"\s*[-+]?[0-9]{1,18}", text)
            yield (
                f"{name} is {text!r} in the memory of {proxy.address}, and ProxySQL would read that as "
                f"{int(digits[0]) if digits else 0}. Give it a whole number with `proxydeck set {name} NUMBER`."
            )


def variable_edit(proxy: Proxy, name: str, value: str) -> list[Edit]:
    """The edit that gives a variable that value in memory. The list is empty if it already has the value."""
    secret = is_secret_variable(name)
    stored = variable_token(name, value) if secret else value
    old = proxy.variables(Layer.MEMORY).get(name)
    if old is not None and variable_value(old, name) == variable_value(stored, name):
        return []
    before = None if old is None else {"variable_name": name, "variable_value": old}
    after = {"variable_name": name, "variable_value": stored}
    return [Edit.of(proxy.address, VARIABLES_TABLE, before, after, {"variable_value": value} if secret else None)]


def logins(credentials: str) -> set[str]:
    return {pair.partition(":")[0] for pair in credentials.split(";") if pair}


def objections(name: str, value: str) -> Iterator[Guard]:
    if name in _LOCKS_OUT and value != "false":
        yield Guard("lock-out", _LOCKS_OUT[name])
    if name == "mysql-server_version" and not is_readable(value):
        advice = "Drivers cannot read that, so it would lock out proxydeck and other clients."
        yield Guard("lock-out", f"{name} would be {value!r}. {advice} Give it three numbers, such as 8.0.36.")
    if name == "mysql-have_ssl" and value == "false":
        yield Guard("lock-out", "mysql-have_ssl goes off, so administrators and clients that require TLS are refused.")
    if name == "mysql-monitor_enabled" and value == "false":
        yield Guard("unmonitored", "No node is checked afterwards, so a writer that fails is never replaced.")


def effects(name: str, value: str) -> Iterator[str]:
    if name in _ENDS_IN_MS:
        seconds = number(value) / 1000
        yield f"{_ENDS_IN_MS[name]} after {seconds:g} s, open ones too: ProxySQL counts this in milliseconds."
    if name in ("mysql-default_charset", "mysql-default_collation_connection"):
        yield "If the character set and the collation do not match, ProxySQL changes the other one to fit."
    if name == "mysql-server_version":
        yield "Clients are told this version when they next connect."
    if name == ADMINS:
        yield "Consoles, scripts and ProxySQL Cluster members need the new passwords when they next connect."


# The lowest and highest value that ProxySQL 2.7 and 3.0 accept for their numeric variables. ProxySQL answers OK to a
# LOAD of any other value, ignores that value, and loads the rest.
RANGES = {
    "admin-cluster_admin_variables_diffs_before_sync": (0, 1_000),
    "admin-cluster_check_interval_ms": (10, 300_000),
    "admin-cluster_check_status_frequency": (0, 10_000),
    "admin-cluster_ldap_variables_diffs_before_sync": (0, 1_000),
    "admin-cluster_mysql_query_rules_diffs_before_sync": (0, 1_000),
    "admin-cluster_mysql_servers_diffs_before_sync": (0, 1_000),
    "admin-cluster_mysql_servers_sync_algorithm": (1, 3),
    "admin-cluster_mysql_users_diffs_before_sync": (0, 1_000),
    "admin-cluster_mysql_variables_diffs_before_sync": (0, 1_000),
    "admin-cluster_proxysql_servers_diffs_before_sync": (0, 1_000),
    "admin-coredump_generation_threshold": (1, 500),
    "admin-refresh_interval": (101, 99_999),
    "admin-stats_mysql_connection_pool": (0, 300),
    "admin-stats_mysql_connections": (0, 300),
    "admin-stats_mysql_query_cache": (0, 300),
    "admin-stats_mysql_query_digest_to_disk": (0, 86_400),
    "admin-stats_system_cpu": (0, 600),
    "admin-stats_system_memory": (0, 600),
    "admin-web_verbosity": (0, 10),
    "mysql-auditlog_filesize": (1_048_576, 1_073_741_824),
    "mysql-aurora_max_lag_ms_only_read_from_replicas": (0, 100),
    "mysql-auto_increment_delay_multiplex": (0, 1_000_000),
    "mysql-auto_increment_delay_multiplex_timeout_ms": (0, 3_600_000),
    "mysql-client_host_cache_size": (0, 1_048_576),
    "mysql-client_host_error_counts": (0, 1_048_576),
    "mysql-connect_retries_delay": (0, 10_000),
    "mysql-connect_retries_on_failure": (0, 1_000),
    "mysql-connect_timeout_client": (500, 3_600_000),
    "mysql-connect_timeout_server": (10, 120_000),
    "mysql-connect_timeout_server_max": (10, 3_600_000),
    "mysql-connection_delay_multiplex_ms": (0, 300_000),
    "mysql-connection_max_age_ms": (0, 86_400_000),
    "mysql-connpoll_reset_queue_length": (0, 10_000),
    "mysql-default_max_latency_ms": (0, 1_728_000_000),
    "mysql-default_query_delay": (0, 3_600_000),
    "mysql-default_query_timeout": (1_000, 1_728_000_000),
    "mysql-evaluate_replication_lag_on_servers_load": (0, 1),
    "mysql-eventslog_buffer_history_size": (0, 8_388_608),
    "mysql-eventslog_buffer_max_query_length": (128, 33_554_432),
    "mysql-eventslog_default_log": (0, 1),
    "mysql-eventslog_filesize": (1_048_576, 1_073_741_824),
    "mysql-eventslog_stmt_parameters": (0, 1),
    "mysql-eventslog_table_memory_size": (0, 8_388_608),
    "mysql-free_connections_pct": (0, 100),
    "mysql-handle_warnings": (0, 1),
    "mysql-hostgroup_manager_verbose": (0, 3),
    "mysql-long_query_time": (0, 1_728_000_000),
    "mysql-max_allowed_packet": (8_192, 1_073_741_824),
    "mysql-max_connections": (1, 1_000_000),
    "mysql-max_stmts_cache": (128, 1_048_576),
    "mysql-max_stmts_per_connection": (1, 1_024),
    "mysql-max_transaction_idle_time": (1_000, 1_728_000_000),
    "mysql-max_transaction_time": (1_000, 1_728_000_000),
    "mysql-min_num_servers_lantency_awareness": (0, 10_000),
    "mysql-mirror_max_concurrency": (1, 8_192),
    "mysql-mirror_max_queue_length": (0, 1_048_576),
    "mysql-monitor_aws_rds_topology_discovery_interval": (0, 100_000),
    "mysql-monitor_connect_interval": (100, 604_800_000),
    "mysql-monitor_connect_timeout": (100, 600_000),
    "mysql-monitor_galera_healthcheck_interval": (50, 604_800_000),
    "mysql-monitor_galera_healthcheck_max_timeout_count": (1, 10),
    "mysql-monitor_galera_healthcheck_timeout": (50, 600_000),
    "mysql-monitor_groupreplication_healthcheck_interval": (100, 604_800_000),
    "mysql-monitor_groupreplication_healthcheck_max_timeout_count": (1, 10),
    "mysql-monitor_groupreplication_healthcheck_timeout": (100, 600_000),
    "mysql-monitor_groupreplication_max_transactions_behind_count": (1, 10),
    "mysql-monitor_groupreplication_max_transactions_behind_for_read_only": (0, 2),
    "mysql-monitor_history": (1_000, 604_800_000),
    "mysql-monitor_local_dns_cache_refresh_interval": (0, 604_800_000),
    "mysql-monitor_local_dns_cache_ttl": (0, 604_800_000),
    "mysql-monitor_local_dns_resolver_queue_maxsize": (16, 1_024),
    "mysql-monitor_ping_interval": (100, 604_800_000),
    "mysql-monitor_ping_max_failures": (1, 1_000_000),
    "mysql-monitor_ping_timeout": (100, 600_000),
    "mysql-monitor_query_interval": (100, 604_800_000),
    "mysql-monitor_query_timeout": (100, 600_000),
    "mysql-monitor_read_only_interval": (100, 604_800_000),
    "mysql-monitor_read_only_max_timeout_count": (1, 1_000_000),
    "mysql-monitor_read_only_timeout": (100, 600_000),
    "mysql-monitor_replication_lag_count": (1, 10),
    "mysql-monitor_replication_lag_interval": (100, 604_800_000),
    "mysql-monitor_replication_lag_timeout": (100, 600_000),
    "mysql-monitor_slave_lag_when_null": (0, 604_800),
    "mysql-monitor_threads_max": (4, 1_024),
    "mysql-monitor_threads_min": (2, 256),
    "mysql-monitor_threads_queue_maxsize": (16, 1_024),
    "mysql-ping_interval_server_msec": (1_000, 604_800_000),
    "mysql-ping_timeout_server": (10, 600_000),
    "mysql-poll_timeout": (10, 20_000),
    "mysql-poll_timeout_on_failure": (10, 20_000),
    "mysql-protocol_compression_level": (-1, 9),
    "mysql-query_cache_handle_warnings": (0, 1),
    "mysql-query_cache_size_mb": (0, 10_485_760),
    "mysql-query_cache_soft_ttl_pct": (0, 100),
    "mysql-query_digests_grouping_limit": (1, 2_089),
    "mysql-query_digests_groups_grouping_limit": (0, 2_089),
    "mysql-query_digests_max_digest_length": (16, 1_048_576),
    "mysql-query_digests_max_query_length": (16, 1_048_576),
    "mysql-query_processor_iterations": (0, 1_000_000),
    "mysql-query_processor_regex": (1, 2),
    "mysql-query_retries_on_failure": (0, 1_000),
    "mysql-query_rules_fast_routing_algorithm": (1, 2),
    "mysql-reset_connection_algorithm": (1, 2),
    "mysql-session_idle_ms": (1, 3_600_000),
    "mysql-set_parser_algorithm": (1, 2),
    "mysql-set_query_lock_on_hostgroup": (0, 1),
    "mysql-show_processlist_extended": (0, 2),
    "mysql-shun_on_failures": (0, 10_000_000),
    "mysql-shun_recovery_time_sec": (0, 31_536_000),
    "mysql-tcp_keepalive_time": (0, 7_200),
    "mysql-threshold_query_length": (1_024, 1_073_741_824),
    "mysql-threshold_resultset_size": (1_024, 1_073_741_824),
    "mysql-throttle_connections_per_sec_to_hostgroup": (1, 100_000_000),
    "mysql-throttle_max_bytes_per_second_to_client": (0, 2_147_483_647),
    "mysql-throttle_ratio_server_to_client": (0, 100),
    "mysql-unshun_algorithm": (0, 1),
    "mysql-wait_timeout": (0, 1_728_000_000),
}
