"""Where traffic goes, as lists to show: sessions, query rules, digests and backend errors."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from proxydeck.model.address import Address, address_in
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.sessions import Session
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import number
from proxydeck.rules import keeping_rules, split_refusals
from proxydeck.rules.split import LEAVES_STATE, is_reader_rule

_MATCHES = {
    "username": "user",
    "schemaname": "schema",
    "client_addr": "client",
    "proxy_addr": "via",
    "proxy_port": "port",
    "digest": "digest",
}
_KINDS = {
    **split_refusals.KINDS,
    LEAVES_STATE: "a statement that leaves state on its connection",
}
_EFFECTS = {
    "error_msg": "error",
    "OK_msg": "answer",
    "replace_pattern": "rewrite",
    "cache_ttl": "cache ms",
    "timeout": "timeout ms",
    "delay": "delay ms",
    "mirror_hostgroup": "mirror",
    "multiplex": "multiplex",
    "flagOUT": "flag",
    "next_query_flagIN": "session's flag",
}


class Listed(NamedTuple):
    proxy: Address
    session: Session
    role: str | None


class Rule(NamedTuple):
    id: int
    hits: int | None
    hostgroup: int | None
    role: str | None
    # The nodes that take its queries now.
    nodes: tuple[Address, ...]
    # Whether a match ends the search through the rules.
    apply: bool
    match: str
    effects: str
    comment: str
    # An inactive rule is only in memory, and ProxySQL never tries it.
    active: bool = True


class Digest(NamedTuple):
    hostgroup: int
    role: str | None
    user: str
    schema: str
    times: int
    total_seconds: float
    mean_ms: float
    digest: str
    text: str


class BackendError(NamedTuple):
    hostgroup: int
    role: str | None
    node: Address
    user: str
    client: str
    schema: str
    errno: int
    times: int
    # In seconds since the epoch, on our clock.
    last_seen: float
    message: str


def sessions(proxies: Iterable[Proxy], node: Address | None = None, user: str | None = None) -> list[Listed]:
    """The matching sessions: first those that keep a backend connection, then the oldest."""
    found = []
    for proxy in proxies:
        role = proxy.roles()
        on_node = {session.id: session for session in reversed(proxy.keepers) if session.node == node}
        own = (s for s in (on_node.values() if node else proxy.sessions) if user in (None, s.user))
        found += [Listed(proxy.address, session, role.get(session.hostgroup)) for session in own]
    return sorted(found, key=lambda each: (each.session.node is None, -each.session.age, each.session.id))


def session_total(proxies: Sequence[Proxy], listed: int) -> int:
    """How many sessions match in total, when `listed` of them were read.

    The proxy's own count is used only if no row was filtered out here, since unread rows cannot be filtered.
    """
    rows_read = sum(len(proxy.table(catalog.SESSIONS).rows) for proxy in proxies)
    return sum(map(_matched, proxies)) if listed == rows_read else listed


def _matched(proxy: Proxy) -> int:
    table = proxy.table(catalog.SESSIONS)
    if table.rows and "total" in table.columns:
        return max(len(table.rows), number(table.rows[0][table.columns.index("total")]))
    return len(table.rows)


def rule_hits(proxy: Proxy) -> dict[str | None, int]:
    """By rule id."""
    return {row.get("rule_id"): number(row.get("hits")) for row in proxy.records(catalog.RULE_HITS)}


def rules(proxy: Proxy) -> list[Rule]:
    """The rules at runtime in the order in which they are tried, with memory's inactive rules in their places."""
    hits, role, found = rule_hits(proxy), proxy.roles(), []
    inactive = (row for row in proxy.records("mysql_query_rules") if row.get("active") == "0")
    # A rule that was switched off in memory still runs until the next LOAD.
    by_id = {row.get("rule_id"): row for row in (*inactive, *proxy.records("mysql_query_rules", Layer.RUNTIME))}
    for row in by_id.values():
        hostgroup = None if row.get("destination_hostgroup") is None else number(row["destination_hostgroup"])
        servers = [] if hostgroup is None else proxy.servers_in([hostgroup])
        found.append(
            Rule(
                number(row.get("rule_id")),
                hits.get(row.get("rule_id")),
                hostgroup,
                None if hostgroup is None else role.get(hostgroup),
                tuple(server.address for server in servers if server.serving),
                row.get("apply") == "1",
                _match(row),
                _effects(row),
                row.get("comment") or "",
                row.get("active") != "0",
            )
        )
    return sorted(found, key=lambda rule: rule.id)


def rule_summary(row: Record) -> str:
    """What a row of mysql_query_rules matches and does, in a few words."""
    return f"{'inactive; ' * (row.get('active') == '0')}matches {_match(row)}; {rule_effects(row)}"


def rule_effects(row: Record) -> str:
    hostgroup = row.get("destination_hostgroup")
    end = "ends the search" if row.get("apply") == "1" else "the search goes on"
    return "; ".join(filter(None, (hostgroup and f"to hostgroup {hostgroup}", _effects(row), end)))


def _effects(row: Record) -> str:
    return ", ".join(f"{label} {row[name]}" for name, label in _EFFECTS.items() if row.get(name) is not None)


def _match(row: Record) -> str:
    parts = [f"flag {row['flagIN']}"] if number(row.get("flagIN")) else []
    parts += (f"{label} {row[name]}" for name, label in _MATCHES.items() if row.get(name))
    negated = "not " if row.get("negate_match_pattern") == "1" else ""
    kind = _KINDS.get(row.get("match_digest")) or _KINDS.get(row.get("comment")) or keeping_rules.kind_of(row)
    if is_reader_rule(row) and not negated:
        # Its patterns would fill a screen. The Config view and `export` have them.
        parts.append("a harmless SELECT")
    elif kind and not negated:
        parts.append(kind)
    else:
        parts += (f"{negated}{row[name]}" for name in ("match_digest", "match_pattern") if row.get(name))
    return ", ".join(parts) or "everything"


def digests(proxy: Proxy) -> list[Digest]:
    """The query digests, sorted by hostgroup and then by total time, longest first."""
    role = proxy.roles()
    found = (
        Digest(
            hostgroup := number(row.get("hostgroup")),
            role.get(hostgroup),
            row.get("username") or "",
            row.get("schemaname") or "",
            count := number(row.get("count_star")),
            round(number(row.get("sum_time")) / 1e6, 3),
            round(number(row.get("sum_time")) / 1e3 / max(1, count), 2),
            row.get("digest") or "",
            row.get("digest_text") or "",
        )
        for row in proxy.records(catalog.DIGESTS)
    )
    return sorted(found, key=lambda each: (each.hostgroup, -each.total_seconds))


def errors(proxy: Proxy) -> list[BackendError]:
    """The backend errors, sorted by hostgroup and then by time, latest first."""
    role = proxy.roles()
    found = (
        BackendError(
            hostgroup := number(row.get("hostgroup")),
            role.get(hostgroup),
            address_in(row),
            row.get("username") or "",
            row.get("client_address") or "",
            row.get("schemaname") or "",
            number(row.get("errno")),
            number(row.get("count_star")),
            number(row.get("last_seen")) - proxy.frame.skew,
            row.get("last_error") or "",
        )
        for row in proxy.records(catalog.ERRORS)
    )
    return sorted(found, key=lambda each: (each.hostgroup, -each.last_seen))
