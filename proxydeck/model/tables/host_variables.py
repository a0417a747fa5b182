"""The variables that belong to one host, and the values that a running ProxySQL does not take."""

import re

# Where the proxy listens, what it has sized for its machine, what it is, and whether its admin port is locked for now.
_OF_ONE_HOST = re.compile(
    r"\w+-(interfaces|threads|stacksize|\w+_ifaces|port)|admin-(web_port|restapi_port|version|read_only)"
)
_READ_AT_START = re.compile(r"(mysql|pgsql)-(interfaces|threads|stacksize)")
_EMPTY_AT_START = ("admin-cluster_username", "admin-cluster_password")
_NEVER_EMPTIED = re.compile(
    r"admin-(\w+_(credentials|ifaces)|cluster_(username|password))"
    r"|(mysql|pgsql)-(monitor_username|default_schema|server_version|keep_multiplexing_variables)"
)


def is_host_variable(name: str) -> bool:
    return _OF_ONE_HOST.fullmatch(name) is not None


def is_read_at_start(name: str) -> bool:
    return _READ_AT_START.fullmatch(name) is not None


def is_ignored(name: str, value: str) -> bool:
    """Whether this is an empty value that a LOAD ignores."""
    return not value and _NEVER_EMPTIED.fullmatch(name) is not None


def needs_restart(name: str, value: str) -> bool:
    """Whether only a restart gives a variable this new value. A LOAD puts the running value back in memory."""
    # A LOAD does take a new stack size, although only the threads of the next start use it.
    return (is_read_at_start(name) and not name.endswith("stacksize")) or (name in _EMPTY_AT_START and not value)
