"""Where a proxy's users and query rules send a statement."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from proxydeck.model.digests import SeenStatement
from proxydeck.model.frame import Cell, Record, Table
from proxydeck.model.normalise import stored_digest
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import FAST_ROUTING, RULES, USERS
from proxydeck.model.text import number
from proxydeck.rules.chain import Chain, ClientQuery, Walk
from proxydeck.rules.temporary_settings import is_temporary

LOCKING_PATTERN = "^SELECT.*FOR UPDATE"
_WRITE = "UPDATE t SET a = ?"
_LOCKING_READ = "SELECT a FROM t WHERE id = ? FOR UPDATE"
# A rule with one of these columns is for particular clients or statements, so the sample statements skip it.
_NARROWING = ("client_addr", "proxy_addr", "proxy_port", "digest")


class Destination(NamedTuple):
    """The rules that decide the hostgroup of two sample statements. None leaves it to the user's default."""

    write: Record | None
    locking_read: Record | None
    # The ids of the rules on their way that cannot be decided here. A sample that meets one counts as not routed.
    undecided: tuple[Cell, ...] = ()


def destination(rule: Record | None) -> int | None:
    return number(rule["destination_hostgroup"]) if rule else None


def rules_to(proxy: Proxy) -> Mapping[int, Sequence[Record]]:
    """The runtime rules, fast routing included, by the hostgroup that they send to."""
    plain, fast = _by_destinations(proxy)
    return {group: [*plain.get(group, ()), *fast.get(group, ())] for group in (*plain, *fast)} if fast else plain


def targets_of_rules(proxy: Proxy) -> set[int]:
    return {group for rules in _by_destinations(proxy) for group in rules}


def _by_destinations(proxy: Proxy) -> list[dict[int, list[Record]]]:
    plain, fast = (proxy.table(name, Layer.RUNTIME) for name in (RULES, FAST_ROUTING))
    return [plain.parse(_by_destination), fast.parse(_users_by_destination)]


def users_of(proxy: Proxy) -> Mapping[int, Sequence[Record]]:
    """The runtime users that clients log in as, by default hostgroup."""
    return proxy.table(USERS, Layer.RUNTIME).parse(_by_default)


def senders(proxy: Proxy, hostgroup: int) -> list[str]:
    users = (f"user {user.get('username')}" for user in users_of(proxy).get(hostgroup, ()))
    rules = (rule for own in _by_destinations(proxy) for rule in own.get(hostgroup, ()))
    return [*users, *dict.fromkeys(map(rule_name, rules))]


def rule_name(rule: Record) -> str:
    return f"rule {rule['rule_id']}" if "rule_id" in rule else f"fast routing for {rule.get('username')}"


def outcomes(proxy: Proxy) -> Mapping[tuple[Cell, Cell], Destination]:
    """The destinations for each user and schema that the rules name. None stands for all the others."""
    return proxy.table(RULES, Layer.RUNTIME).parse(_outcomes)


def _by_destination(table: Table) -> dict[int, list[Record]]:
    # A rule with a message answers the client itself.
    routing = (row for row in table.records() if row.get("error_msg") is None and row.get("OK_msg") is None)
    return _grouped((row for row in routing if not is_temporary(row)), "destination_hostgroup")


def _users_by_destination(fast_routing: Table) -> dict[int, list[Record]]:
    return _by_destination(fast_routing.distinct("username", "destination_hostgroup"))


def _by_default(table: Table) -> dict[int, list[Record]]:
    return _grouped((row for row in table.records() if row.get("frontend") != "0"), "default_hostgroup")


def _grouped(rows: Iterable[Record], column: str) -> dict[int, list[Record]]:
    groups: dict[int, list[Record]] = {}
    for row in rows:
        if row.get("active") != "0" and (group := number(row.get(column), -1)) >= 0:
            groups.setdefault(group, []).append(row)
    return groups


def _outcomes(table: Table) -> dict[tuple[Cell, Cell], Destination]:
    general = (row for row in table.records() if row.get("active") != "0" and not any(map(row.get, _NARROWING)))
    index: dict[tuple[Cell, Cell], list[Record]] = {(None, None): []}
    for rule in general:
        index.setdefault((rule.get("username") or None, rule.get("schemaname") or None), []).append(rule)
    found = {}
    for user, schema in index:
        keys = {(user, schema), (user, None), (None, schema), (None, None)}
        rules = [rule for key in keys for rule in index.get(key, ())]
        samples = (ClientQuery(text, text, user=user, schema=schema) for text in (_WRITE, _LOCKING_READ))
        write, read = (_walk(rules, sample) for sample in samples)
        undecided = tuple(visit.rule.get("rule_id") for visit in (*write.assumed, *read.assumed))
        found[user, schema] = Destination(_decider(write), _decider(read), undecided)
    return found


def _decider(walk: Walk) -> Record | None:
    return None if walk.assumed else walk.last_to_set("destination_hostgroup")


def rules_met(proxy: Proxy, seen: SeenStatement) -> list[Record]:
    """The runtime rules that a statement of the digests is sure to match, whatever its schema and client."""
    narrowing = ("schemaname", "client_addr", "proxy_addr", "proxy_port")
    general = (rule for rule in proxy.records(RULES, Layer.RUNTIME) if not any(map(rule.get, narrowing)))
    # A digest has no values to test match_pattern on. A rule that names the digest is taken to match anyway.
    rules = ({**rule, "match_pattern": None} if rule.get("digest") else rule for rule in general)
    walk = _walk(rules, ClientQuery(seen.text, seen.text, stored_digest(seen.digest), seen.user))
    return [] if walk.assumed else walk.matched


def _walk(rules: Iterable[Record], query: ClientQuery) -> Walk:
    """The statement's way through the lasting rules, if none of those that cannot be decided here matches."""
    return next(Chain.of(rule for rule in rules if not is_temporary(rule)).walks(query))
