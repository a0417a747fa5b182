"""The command line and the environment."""

from collections.abc import Mapping
from typing import Any

from proxydeck.errors import InputError
from proxydeck.settings.parsing import PARSERS, Source

VARIABLES = ("host", "port", "user", "password", "node_user", "node_password")


def flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def from_options(options: Mapping[str, Any]) -> Source:
    for one, other in (("password", "password_command"), ("defaults_file", "no_defaults")):
        if one in options and other in options:
            raise InputError(f"{flag(one)} and {flag(other)} contradict each other. Give one of them.")
    source = Source()
    for key, raw in options.items():
        if key in PARSERS:
            source.put(key, raw, flag(key))
    if "socket" in source and "host" in source and source.value("host") != (("localhost", None),):
        raise InputError("--host and --socket name different proxies. Give one, or both as --host HOST,/SOCKET.")
    return source


def from_environment(environ: Mapping[str, str]) -> Source:
    """The settings in the environment. An empty variable counts as not set."""
    source = Source()
    for key in VARIABLES:
        name = f"PROXYDECK_{key.upper()}"
        if environ.get(name):
            source.put(key, environ[name], name)
    return source
