"""The variables of a file: whether a proxy would take them."""

import difflib

from proxydeck.actions.verbs.export.exported import FileRow
from proxydeck.errors import InputError
from proxydeck.model import variables
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.host_variables import is_ignored
from proxydeck.model.tables.secrets import HIDDEN, is_secret_variable, variable_token
from proxydeck.model.tables.variable_ranges import RANGES
from proxydeck.model.text import some


def checked_values(proxy: Proxy, given: FileRow) -> dict[str, str]:
    """The file's values as ProxySQL spells them. Raises InputError with the line of a mistake."""
    running = proxy.variables()
    ignored = {*not_emptied(proxy, given), *without_pgsql(proxy, given)}
    if unknown := [name for name in given.cells if name not in running and name not in ignored]:
        close = difflib.get_close_matches(unknown[0], running, 1, cutoff=0.85)
        advice = f"Did you mean {close[0]}?" if close else "Correct the name, or delete the line."
        more = f" It also lacks {some(unknown[1:], 30)}." if unknown[1:] else ""
        cause = f"{proxy.address} (ProxySQL {proxy.version}) has no variable {unknown[0]!r}. {advice}{more}"
        raise given.mistake(unknown[0], cause)
    values = {}
    for name, text in given.cells.items():
        try:
            if text is not None and name not in ignored:
                values[name] = _checked(proxy, name, text)
        except InputError as error:
            raise given.mistake(name, error) from None
    return values


def not_emptied(proxy: Proxy, given: FileRow) -> list[str]:
    """The variables that are empty in the file, and that a running ProxySQL does not let go of."""
    running = proxy.variables()
    return [name for name, text in given.cells.items() if text == "" and is_ignored(name, "") and running.get(name)]


def without_pgsql(proxy: Proxy, given: FileRow) -> list[str]:
    """The file's PostgreSQL variables if the proxy has none. Every export of ProxySQL 3 has them, used or not."""
    return [] if "pgsql-variables" in proxy.modules else [name for name in given.cells if name.startswith("pgsql-")]


def _checked(proxy: Proxy, name: str, text: str) -> str:
    current = proxy.variables()[name]
    if _stored(name, text) == current:
        return text
    if is_secret_variable(name) and text == HIDDEN:
        raise InputError(f"{name} is only the stars that hide a secret. Give the real one, or delete the line.")
    # A later ProxySQL may have wider ranges. There, a value that it refuses is found when the result is read back.
    if name in RANGES and not proxy.at_least(3, 1):
        variables.parse_number(name, text, *RANGES[name])
    return variables.checked(name, text, current)


def _stored(name: str, value: str) -> str:
    return variable_token(name, value) if is_secret_variable(name) else value
