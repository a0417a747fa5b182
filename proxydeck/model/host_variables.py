"""The variables that belong to one host, and so may differ between proxies that are otherwise alike."""

import re

# Where the proxy listens, what it has sized for its machine, what it is, and whether its admin port is locked for now.
_OF_ONE_HOST = re.compile(
    r"mysql-(interfaces|threads|stacksize)|admin-(\w+_ifaces|web_port|restapi_port|version|read_only)"
)


def is_host_variable(name: str) -> bool:
    return _OF_ONE_HOST.fullmatch(name) is not None
