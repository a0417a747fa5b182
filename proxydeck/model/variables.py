"""ProxySQL's variables: which values are safe to send, and what some of them do."""

import re
from collections.abc import Iterator

from proxydeck.errors import InputError
from proxydeck.model.change import Guard
from proxydeck.model.edits import Edit
from proxydeck.model.normalise import STATS_INTERVALS, is_stats_interval, is_text_variable, variable_value
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.catalog import Layer, module_of
from proxydeck.model.tables.columns import LARGEST, SWITCH_WORDS
from proxydeck.model.tables.host_variables import is_ignored, is_read_at_start
from proxydeck.model.tables.names import VARIABLES_TABLE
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
