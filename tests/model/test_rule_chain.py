"""What `rules --explain` says where it cannot decide. tests/commands/test_editing.py compares it with ProxySQL."""

import pytest

from proxydeck.errors import InputError
from proxydeck.model import rule_addresses
from proxydeck.model.address import Address
from proxydeck.model.frame import Frame, ProxyFrame, Table
from proxydeck.model.normalise import why_rule_is_dropped
from proxydeck.model.tables import catalog
from proxydeck.model.tables.columns import COLUMNS, defaults
from proxydeck.rules import patterns
from proxydeck.rules.chain import ClientQuery
from proxydeck.rules.explanation import explain
from proxydeck.topology import interpret


def table(rows, name=None):
    rows = [{**(defaults(name) if name else {}), **{k: str(v) for k, v in row.items()}} for row in rows]
    columns = tuple(COLUMNS[name] if name else rows[0] if rows else ())
    return Table(columns, tuple(tuple(map(row.get, columns)) for row in rows))


def explained(sql, *rules, fast=(), variables=None, user=None, counted=(), **client):
    rows = {
        "mysql_query_rules": [{"rule_id": n, "active": 1, **rule} for n, rule in enumerate(rules, 1)],
        "mysql_users": [{"username": "app", "default_hostgroup": 1, **(user or {})}],
        "mysql_query_rules_fast_routing": fast,
        "global_variables": [{"variable_name": k, "variable_value": v} for k, v in (variables or {}).items()],
    }
    tables = {f"runtime_{name}": table(own, name) for name, own in rows.items()}
    tables |= {catalog.QUERY_COUNTS: table(counted), catalog.QUERY_COUNTS_READ: table([{"read_at": 0}])}
    proxy = interpret(Frame(1, (ProxyFrame(Address("proxy", 6032), 1, tables=tables),))).proxy
    return explain(proxy, ClientQuery(sql, "", **client))


def answers(found):
    return [found.hostgroup, *(each.hostgroup for each in found.alternatives)], found.certain


def test_what_is_not_known_of_the_client_gives_alternatives_until_it_is_given():
    rules = {"schemaname": "shop", "flagOUT": 1}, {"flagIN": 1, "client_addr": "10.%", "destination_hostgroup": 2}
    found = explained("SELECT 1", *rules)
    assert answers(found) == ([1, 2], False)
    assert "If rule 1 matches (it is for schema shop) and rule 2 matches (it is for client 10.%)" in "".join(
        found.lines()
    )
    assert answers(explained("SELECT 1", *rules, schema="shop", client_addr="10.0.0.1")) == ([2], True)
    assert answers(explained("SELECT 1", *rules, schema="other")) == ([1], True)


def test_an_undecided_rule_that_changes_nothing_leaves_the_answer_certain():
    assert answers(explained("SELECT 1", {"match_pattern": r"\p{L}", "cache_ttl": 5})) == ([1], True)
    assert answers(explained("SELECT 1", {"match_pattern": r"\p{L}", "destination_hostgroup": 2})) == ([1, 2], False)


def test_a_digest_is_decided_only_from_proxysqls_own_counts():
    rule = {"digest": "0x00000000000000AB", "destination_hostgroup": 2}
    counted = [{"digest": rule["digest"], "digest_text": "SELECT ?"}]
    assert answers(explained("SELECT 5", rule)) == ([1, 2], False)
    assert answers(explained("SELECT 5", rule, counted=counted)) == ([2], True)
    assert answers(explained("SELECT a", rule, counted=counted)) == ([1], True)


def test_fast_routing_a_drawn_flag_restarts_and_fast_forward():
    fast = [{"username": "app", "schemaname": "shop", "destination_hostgroup": 3}]
    assert answers(explained("SELECT 1", fast=fast)) == ([1, 3], False)
    drawn = {"attributes": '{"flagOUTs": [{"id": 1, "weight": 1}, {"id": 2, "weight": 1}]}'}
    assert answers(explained("SELECT 1", drawn, {"flagIN": 2, "destination_hostgroup": 2})) == ([1, 2], False)
    backwards = {"flagIN": 1, "destination_hostgroup": 2}, {"flagOUT": 1}
    assert explained("SELECT 1", *backwards).hostgroup == 1
    assert explained("SELECT 1", *backwards, variables={"mysql-query_processor_iterations": 1}).hostgroup == 2
    assert explained("SELECT 1", {"error_msg": "no"}, user={"fast_forward": 1}).hostgroup == 1


def test_very_many_undecided_rules_end_the_search_and_say_so():
    found = explained("SELECT 1", *({"schemaname": f"s{n}", "timeout": 1} for n in range(60)))
    assert not found.certain and "Only the first" in found.notes[0]


def test_an_empty_statement_is_refused():
    with pytest.raises(InputError, match="Give the statement"):
        explained(" ")


@pytest.mark.parametrize(
    ("pattern", "re2", "found"),
    [
        ("a(?!x)", False, True),
        ("a(?!x)", True, False),
        (r"[*+]+|\(?=|a", True, True),
        ("[[:punct:]]", False, False),
        (r"^(?i)\QA\E\h*+b\Z", False, True),
        ("a{,2}b", False, None),
        (r"[\w-.]", False, None),
        (r"\p{L}", False, None),
        ("(?<name>a)", False, True),
        ("a[", False, False),
    ],
)
def test_a_pattern_is_judged_only_where_every_proxysql_agrees(pattern, re2, found):
    assert patterns.finds(pattern, "ab", caseless=False, re2=re2) is found


def test_a_pattern_that_reaches_the_match_limit_is_undecided():
    rule = {"match_digest": r"^SELECT ((\w+),? ?)+ FROM orders", "error_msg": "no"}
    found = explained("SELECT customer_id, first_name, last_name, created_at, email_address FROM customers", rule)
    assert not found.certain and found.steps[0][1:] == ("undecided", "its match_digest takes too long to test")
    assert explained("SELECT id, total FROM orders", rule).outcome == "the error 'no'"


@pytest.mark.parametrize(
    ("wanted", "version", "found"),
    [
        ("10.0.128.5/20", "3.0.3-12-gabc", False),
        ("10.0.128.5/20", "3.0.11", None),
        ("10.0.144.0/20", "3.0.11", False),
        ("2001:db8:1111:2222::/64,2001:db8:3333:4444::/64,10.0.0.0/8", "3.1.0", None),
        ("10.0.13_.%", "3.1.0", None),
        ("10.0.%", "2.7.1", True),
    ],
)
def test_a_network_is_not_judged_where_the_version_may_understand_it(wanted, version, found):
    assert rule_addresses.matches("client_addr", wanted, "10.0.130.1", {"admin-version": version}) is found
    assert why_rule_is_dropped({"client_addr": wanted}) is None


def test_a_long_statement_with_an_unclosed_quote_is_explained():
    assert explained("SELECT " + "'\\" * 60_000).digest_text.startswith("SELECT ?")
