"""The settings that an action changes only while it runs, as edits. `switch/temporary.py` makes and undoes them."""

import re
from collections.abc import Collection, Iterable, Sequence

from proxydeck.model.address import Address
from proxydeck.model.edits import Edit, Statement
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.session_reasons import INSERT_TIMEOUT
from proxydeck.model.sessions import DETAILS_VARIABLE
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import RULES, VARIABLES_TABLE
from proxydeck.model.text import number
from proxydeck.rules.first_rules import insert_first

POLL_TIMEOUT = "mysql-poll_timeout"
LAG_COUNT = "mysql-monitor_replication_lag_count"
_LAG_CHECKS_IN_A_ROW = 3
# The temporary variables that change nothing for a client. All others are delays.
HARMLESS = (DETAILS_VARIABLE, POLL_TIMEOUT, LAG_COUNT)
# The comment of a temporary rule. It lists the values to put back, so that any console can.
_MARK = re.compile(r"\[proxydeck:temporary((?: mysql-\w+=\w+/\w+)*)\]")
# The rules of a lead-in go with no variable.
LEAD_IN_MARK = "[proxydeck:temporary]"
_USUAL_TIMEOUT, _LONGEST_TIMEOUT = 10.0, 60.0


def variable(proxy: Proxy, name: str, value: str) -> list[Edit]:
    """The edit that gives a variable that value at runtime.

    The list is empty if it already has the value, or if this ProxySQL has no such variable.
    """
    now = proxy.variables().get(name)
    return [] if now in (None, value) else [variable_edit(proxy.address, name, now, value)]


def patience_with_lag(proxy: Proxy, nodes: Collection[Address]) -> list[Edit]:
    """The edit with which one check that finds a server's replication stopped does not shun it.

    A handover stops each for a moment, and ProxySQL fails the running transactions of a server that it shuns for lag.
    """
    is_limited = any(number(row.record().get("max_replication_lag")) for row in proxy.servers() if row.address in nodes)
    is_hasty = number(proxy.variables().get(LAG_COUNT)) < _LAG_CHECKS_IN_A_ROW
    return variable(proxy, LAG_COUNT, str(_LAG_CHECKS_IN_A_ROW)) if is_limited and is_hasty else []


def variable_edit(proxy: Address, name: str, before: str | None, after: str) -> Edit:
    key = {"variable_name": name}
    return Edit(proxy, VARIABLES_TABLE, key, {**key, "variable_value": before}, {**key, "variable_value": after})


def name_of(edit: Edit) -> str:
    return edit.key.get("variable_name") or ""


def value_of(row: Record | None) -> str:
    return (row or {}).get("variable_value") or ""


def entry_flags(proxies: Iterable[Proxy]) -> list[int]:
    """Each flagIN at which a statement can start. A rule can make a session's later statements start at another."""
    rules = (rule for proxy in proxies for rule in proxy.records(RULES, Layer.RUNTIME))
    return sorted({0, *(number(rule.get("next_query_flagIN")) for rule in rules)})


def is_temporary(rule: Record) -> bool:
    return _MARK.fullmatch(rule.get("comment") or "") is not None


def is_lead_in(edit: Edit) -> bool:
    return edit.table == RULES and (edit.after or {}).get("comment") == LEAD_IN_MARK


def left_on(proxy: Proxy, journalled: Iterable[Edit] = ()) -> list[Edit]:
    """The temporary settings in force on a proxy, as its temporary rules and the `journalled` edits show them."""
    layers = (Layer.MEMORY, Layer.RUNTIME)
    rules = {row["rule_id"]: row for layer in layers for row in proxy.records(RULES, layer) if is_temporary(row)}
    words = (word for row in rules.values() for word in (row.get("comment") or "").strip("[]").split()[1:])
    marked = [variable_edit(proxy.address, *re.split("[=/]", word)) for word in words]
    own = (edit for edit in (*marked, *journalled) if edit.proxy == proxy.address and edit.table == VARIABLES_TABLE)
    in_force = {name_of(edit): edit for edit in own if is_ours(edit, proxy)}
    return [*in_force.values(), *(Edit.of(proxy.address, RULES, None, row) for row in rules.values())]


def delays_of(edits: Iterable[Edit]) -> list[Edit]:
    return [edit for edit in edits if edit.table == VARIABLES_TABLE and name_of(edit) not in HARMLESS]


def as_running(proxy: Proxy, edits: Iterable[Edit]) -> dict[str, str]:
    """The proxy's variables while those edits are in force."""
    own = (edit for edit in edits if edit.proxy == proxy.address and edit.table == VARIABLES_TABLE)
    return {**proxy.variables(), **{name_of(edit): value_of(edit.after) for edit in own}}


def describe(edit: Edit) -> str:
    if edit.table == RULES:
        return f"rule {edit.key['rule_id']}"
    return f"{name_of(edit)}={value_of(edit.after)} (usually {value_of(edit.before)})"


def rule_wait(proxies: Iterable[Proxy], edits: Iterable[Edit]) -> float:
    """How many seconds the protecting rules must stay after the auto-increment delay is restored."""
    former = [number(value_of(edit.before)) / 1000 for edit in edits if name_of(edit) == INSERT_TIMEOUT]
    timeout = max(former or [proxy.session_reasons.insert_timeout for proxy in proxies])
    return min(timeout or _USUAL_TIMEOUT, _LONGEST_TIMEOUT)


def statements(edits: Sequence[Edit], *, undo: bool = False) -> list[Statement]:
    """What `make` or `put_back` sends when nobody has unloaded edits."""
    found: list[Statement] = []
    for module in (catalog.RULES, catalog.VARIABLES):
        for proxy in dict.fromkeys(edit.proxy for edit in edits):
            own = [edit for edit in edits if edit.module is module and edit.proxy == proxy]
            if not own:
                continue
            found += ((edit.reversed() if undo else edit).statement() for edit in own)
            found.append(Statement.plain(proxy, f"LOAD {module.keyword} TO RUNTIME"))
            if module is catalog.VARIABLES and not undo:
                found += (edit.reversed().statement() for edit in own)
    return found


def is_ours(edit: Edit, proxy: Proxy) -> bool:
    """Whether the setting is still as the edit left it. If not, somebody else has changed it since."""
    replaced = edit.table == RULES and not is_temporary(edit.current(proxy) or edit.after or {})
    return not replaced and any(is_in(edit, proxy, layer) for layer in (Layer.RUNTIME, Layer.MEMORY))


def is_in(edit: Edit, proxy: Proxy, layer: Layer) -> bool:
    """Whether a layer is as the edit would leave it."""
    if edit.table == VARIABLES_TABLE:
        return proxy.variables(layer).get(name_of(edit)) == value_of(edit.after)
    rows = [row for row in proxy.records(RULES, layer) if edit.matches(row)]
    return any(map(is_temporary, rows)) if edit.after else not rows


def protecting_rules(proxies: Sequence[Proxy], rules: Sequence[Record], delays: Sequence[Edit]) -> list[Edit]:
    """The edits that add the rules. Their comment lists the `delays`, from which `left_on` reads."""
    values = {name_of(edit): f"{value_of(edit.before)}/{value_of(edit.after)}" for edit in delays}
    mark = f"[proxydeck:temporary{''.join(f' {name}={pair}' for name, pair in values.items())}]"
    rows = [{"flagIN": str(flag), **rule, "comment": mark} for flag in entry_flags(proxies) for rule in rules]
    return insert_first(proxies, rows)
