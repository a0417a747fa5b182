"""Where a proxy's users and query rules send a statement."""

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from proxydeck.actions.planning.driver_rules import READS_SYSTEM_VARIABLES
from proxydeck.actions.planning.temporary_settings import is_temporary
from proxydeck.model.catalog import Layer
from proxydeck.model.digests import SeenStatement
from proxydeck.model.frame import Cell, Record, Table
from proxydeck.model.proxy import Proxy
from proxydeck.model.text import number

RULES, USERS = "mysql_query_rules", "mysql_users"
LOCKING_PATTERN = "^SELECT.*FOR UPDATE"
_WRITE = "UPDATE t SET a = ?"
_LOCKING_READ = "SELECT a FROM t WHERE id = ? FOR UPDATE"
# A rule with one of these columns is for particular clients or statements, so the sample statements skip it.
_NARROWING = ("client_addr", "proxy_addr", "proxy_port", "digest")
# A repeated group that itself repeats or branches can take exponential time, and Python's matcher has no limit.
_RUNAWAY = re.compile(r"\([^()]*[*+}|?][^()]*\)+[*+{]")


class Destination(NamedTuple):
    """The rules that decide the hostgroup of two sample statements. None leaves it to the user's default."""

    user: Cell
    schema: Cell
    write: Record | None
    locking_read: Record | None


def destination(rule: Record | None) -> int | None:
    return number(rule["destination_hostgroup"]) if rule else None


def rules_to(proxy: Proxy) -> Mapping[int, Sequence[Record]]:
    """The runtime rules, fast routing included, by the hostgroup that they send to."""
    plain, fast = (proxy.table(name, Layer.RUNTIME).parse(_by_destination) for name in (RULES, f"{RULES}_fast_routing"))
    return {group: [*plain.get(group, ()), *fast.get(group, ())] for group in (*plain, *fast)} if fast else plain


def users_of(proxy: Proxy) -> Mapping[int, Sequence[Record]]:
    """The runtime users that clients log in as, by default hostgroup."""
    return proxy.table(USERS, Layer.RUNTIME).parse(_by_default)


def senders(proxy: Proxy, hostgroup: int) -> list[str]:
    users = (f"user {user.get('username')}" for user in users_of(proxy).get(hostgroup, ()))
    return [*users, *dict.fromkeys(map(rule_name, rules_to(proxy).get(hostgroup, ())))]


def rule_name(rule: Record) -> str:
    return f"rule {rule['rule_id']}" if "rule_id" in rule else f"fast routing for {rule.get('username')}"


def outcomes(proxy: Proxy) -> Mapping[tuple[Cell, Cell], Destination]:
    """The destinations for each user and schema that the rules name. None stands for all the others."""
    return proxy.table(RULES, Layer.RUNTIME).parse(_outcomes)


def _by_destination(table: Table) -> dict[int, list[Record]]:
    # A rule with a message answers the client itself.
    routing = (row for row in table.records() if row.get("error_msg") is None and row.get("OK_msg") is None)
    return _grouped((row for row in routing if not is_temporary(row)), "destination_hostgroup")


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
        rules = sorted((rule for key in keys for rule in index.get(key, ())), key=lambda r: number(r.get("rule_id")))
        found[user, schema] = Destination(user, schema, _decider(rules, _WRITE), _decider(rules, _LOCKING_READ))
    return found


def _decider(rules: Sequence[Record], statement: str) -> Record | None:
    routing = (
        rule
        for rule in reversed(_matching_rules(rules, statement))
        if number(rule.get("destination_hostgroup"), -1) >= 0
    )
    return next(routing, None)


def rules_met(proxy: Proxy, seen: SeenStatement) -> list[Record]:
    """The runtime rules that a statement of the digests is sure to match, whatever its schema and client."""

    def is_for(rule: Record) -> bool:
        narrowed = any(rule.get(column) for column in ("schemaname", "client_addr", "proxy_addr", "proxy_port"))
        same = (rule.get("digest") or seen.digest).upper() == seen.digest.upper()
        return same and not narrowed and (rule.get("username") or seen.user) == seen.user

    rules = sorted(filter(is_for, proxy.records(RULES, Layer.RUNTIME)), key=lambda rule: number(rule.get("rule_id")))
    # A digest has no values to test match_pattern on. A rule that names the digest is taken to match anyway.
    return _matching_rules(
        [{**rule, "match_pattern": None} if rule.get("digest") else rule for rule in rules], seen.text
    )


def _matching_rules(rules: Sequence[Record], statement: str) -> list[Record]:
    """The rules that match, in order. Empty if one of the patterns on the way cannot be evaluated here."""
    flag, met = 0, []
    for rule in rules:
        if number(rule.get("flagIN")) != flag or is_temporary(rule):
            continue
        caseless = "CASELESS" in (rule.get("re_modifiers") or "").upper()
        patterns = filter(None, (rule.get("match_digest"), rule.get("match_pattern")))
        results = [_matches(pattern, caseless, statement) for pattern in patterns]
        if None in results:
            return []
        if any(result == (rule.get("negate_match_pattern") == "1") for result in results):
            continue
        met.append(rule)
        if rule.get("apply") == "1":
            break
        flag = number(rule.get("flagOUT"), flag)
    return met


@lru_cache(maxsize=4096)
def _matches(pattern: str, caseless: bool, statement: str) -> bool | None:
    if _RUNAWAY.search(pattern) and pattern != READS_SYSTEM_VARIABLES:
        return None
    try:
        # Python only warns of some syntax that it reads differently from PCRE, such as [[:space:]].
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            return re.search(pattern, statement, re.IGNORECASE if caseless else 0) is not None
    except (re.error, Warning, OverflowError, RecursionError):
        return None
