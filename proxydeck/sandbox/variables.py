"""ProxySQL's variables: the defaults of those that matter to a Galera set-up, and which values a LOAD takes."""

import re
from collections.abc import Mapping

from proxydeck.model.normalise import is_ignored, needs_restart

_WEEK_MS = 7 * 24 * 3600 * 1000

# The default, the lowest and the highest value.
_NUMBERS = {
    "admin-cluster_check_interval_ms": (1000, 10, 300_000),
    "admin-cluster_mysql_servers_diffs_before_sync": (3, 0, 1000),
    "admin-cluster_mysql_servers_sync_algorithm": (1, 1, 3),
    "admin-refresh_interval": (2000, 101, 99_999),
    "mysql-auto_increment_delay_multiplex": (5, 0, 1_000_000),
    "mysql-auto_increment_delay_multiplex_timeout_ms": (10_000, 0, 3_600_000),
    "mysql-connect_retries_on_failure": (10, 0, 1000),
    "mysql-connect_timeout_server": (1000, 10, 120_000),
    "mysql-connect_timeout_server_max": (10_000, 10, 3_600_000),
    "mysql-connection_delay_multiplex_ms": (0, 0, 300_000),
    "mysql-connpoll_reset_queue_length": (50, 0, 10_000),
    "mysql-default_query_delay": (0, 0, 3_600_000),
    "mysql-default_query_timeout": (86_400_000, 1000, 1_728_000_000),
    "mysql-free_connections_pct": (10, 0, 100),
    "mysql-max_allowed_packet": (67_108_864, 8192, 1_073_741_824),
    "mysql-max_connections": (10_000, 1, 1_000_000),
    "mysql-max_transaction_idle_time": (14_400_000, 1000, 1_728_000_000),
    "mysql-max_transaction_time": (14_400_000, 1000, 1_728_000_000),
    "mysql-monitor_connect_interval": (120_000, 100, _WEEK_MS),
    "mysql-monitor_connect_timeout": (600, 100, 600_000),
    "mysql-monitor_galera_healthcheck_interval": (5000, 50, _WEEK_MS),
    "mysql-monitor_galera_healthcheck_max_timeout_count": (3, 1, 10),
    "mysql-monitor_galera_healthcheck_timeout": (800, 50, 600_000),
    "mysql-monitor_groupreplication_healthcheck_interval": (5000, 100, _WEEK_MS),
    "mysql-monitor_history": (7_200_000, 1000, _WEEK_MS),
    "mysql-monitor_ping_interval": (8000, 100, _WEEK_MS),
    "mysql-monitor_ping_max_failures": (3, 1, 1_000_000),
    "mysql-monitor_ping_timeout": (1000, 100, 600_000),
    "mysql-monitor_read_only_interval": (1000, 100, _WEEK_MS),
    "mysql-monitor_replication_lag_count": (1, 1, 10),
    "mysql-poll_timeout": (2000, 10, 20_000),
    "mysql-query_digests_max_digest_length": (2048, 16, 1_048_576),
    "mysql-query_retries_on_failure": (1, 0, 1000),
    "mysql-reset_connection_algorithm": (2, 1, 2),
    "mysql-show_processlist_extended": (0, 0, 2),
    "mysql-shun_on_failures": (5, 0, 10_000_000),
    "mysql-shun_recovery_time_sec": (10, 0, 31_536_000),
    "mysql-throttle_max_bytes_per_second_to_client": (0, 0, 2_147_483_647),
    "mysql-wait_timeout": (28_800_000, 0, 1_728_000_000),
}
DEFAULTS = {
    **{name: str(default) for name, (default, _, _) in _NUMBERS.items()},
    "admin-admin_credentials": "admin:admin",
    "admin-checksum_mysql_servers": "true",
    "admin-cluster_mysql_servers_save_to_disk": "true",
    "admin-cluster_password": "",
    "admin-cluster_username": "",
    "admin-mysql_ifaces": "0.0.0.0:6032",
    "admin-read_only": "false",
    "admin-stats_credentials": "stats:stats",
    "mysql-default_charset": "utf8",
    "mysql-default_collation_connection": "utf8_general_ci",
    "mysql-have_ssl": "true",
    "mysql-init_connect": "",
    "mysql-monitor_enabled": "true",
    "mysql-monitor_password": "monitor",
    "mysql-monitor_username": "monitor",
    "mysql-monitor_writer_is_also_reader": "true",
    "mysql-multiplexing": "true",
    "mysql-query_digests": "true",
    "mysql-server_version": "8.0.11",
}
_BOOLEANS = {"true": "true", "1": "true", "false": "false", "0": "false"}
_TEXT = re.compile(r"(username|password|credentials|version)$")


def loaded(name: str, value: str, current: str) -> str | None:
    """What runtime holds after a LOAD of `value`, or None if it is refused. `current` tells the variable's type."""
    if name == "admin-version" or needs_restart(name, value) or is_ignored(name, value):
        return None
    if _TEXT.search(name):
        return value
    if current in ("true", "false"):
        return _BOOLEANS.get(value.lower())
    if name in _NUMBERS:
        # Like C's atoi: "12abc" is 12 and "abc" is 0.
        digits = re.match(r"\s*[-+]?[0-9]{1,18}", value)
        wanted = int(digits[0]) if digits else 0
        _, low, high = _NUMBERS[name]
        return str(wanted) if low <= wanted <= high else None
    if re.fullmatch(r"[0-9]+", current):
        return str(int(value)) if re.fullmatch(r"[0-9]{1,18}", value) else None
    return value


def setting(variables: Mapping[str, str], name: str) -> int:
    """A numeric variable. It gives the default if a recording lacks the variable or has an invalid value."""
    return int(loaded(name, variables.get(name, DEFAULTS[name]), DEFAULTS[name]) or DEFAULTS[name])
