"""Whether a query rule would do what it appears to, and leave the rules for drivers working."""

import re
from collections.abc import Iterator, Mapping

from proxydeck.errors import InputError
from proxydeck.model import rule_addresses
from proxydeck.model.change import Guard
from proxydeck.model.frame import Record
from proxydeck.model.normalise import stored_digest, why_rule_is_dropped
from proxydeck.model.text import number
from proxydeck.rules import patterns
from proxydeck.rules.chain import ClientQuery
from proxydeck.rules.dead_rules import PATTERNS, dead_rules
from proxydeck.rules.driver_rules import is_driver_rule, is_general
from proxydeck.rules.rerouting import Rerouting, RouterPair, wrong_hostgroup
from proxydeck.rules.router import Router

_BEGINS_WITH_A_WRITE = re.compile(r"(\^|\\s[*+]?|\(\?:|[( ])*(INSERT|UPDATE|DELETE|REPLACE)\b", re.IGNORECASE)
_DRIVER_QUERY = "SELECT @@sql_mode"


def refuse_useless(rule: Record, router: Router, *, was_dead: bool) -> None:
    """Raise InputError for an active rule that ProxySQL would drop, misread or never match. `router` has the rule.

    One that could not match before either may still be edited, so that it can be put right step by step.
    """
    if reason := why_rule_is_dropped(rule):
        raise InputError(f"ProxySQL would leave this rule out: {reason}. Correct it.")
    for _, mistake in mistakes(rule, router.chain.variables):
        raise InputError(mistake)
    dead = dead_rules(router.chain.rules).get(number(rule["rule_id"]))
    if dead and not dead.awaits_flag and not was_dead:
        raise InputError(f"The rule could never match: {dead.reason}. Correct it, or give it another place.")


def mistakes(rule: Record, variables: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each column that ProxySQL would load and then misread or ignore, with what to say about it."""
    re2 = variables.get("mysql-query_processor_regex") == "2"
    for column in PATTERNS:
        if reason := patterns.why_broken(rule.get(column) or "", re2=re2):
            yield column, f"{column} is not a valid regular expression: {reason}. Correct it."
    for column in rule_addresses.COLUMNS:
        if rule_addresses.names_networks(rule.get(column) or "") and rule_addresses.lacks_networks(variables):
            advice = "Give one address" + ", or a prefix such as 10.0.%" * (column == "client_addr")
            yield column, f"This ProxySQL does not understand a network in {column}, so it would never match. {advice}."
    if (digest := rule.get("digest")) and stored_digest(digest) is None:
        yield "digest", f"ProxySQL would ignore the digest {digest[:60]!r}. Take one from `proxydeck queries`."
    if variables.get("mysql-query_digests") == "false" and (digest or rule.get("match_digest")):
        yield (
            "digest" if digest else "match_digest",
            "mysql-query_digests is false, so ProxySQL would ignore digest and match_digest, and match far more. "
            "Use match_pattern, or run `proxydeck set mysql-query_digests true`.",
        )


def warnings_about(rule: Record, router: Router) -> Iterator[str]:
    if (user := rule.get("username")) and user not in router.users:
        yield f"There is no active user {user}, so the rule matches nothing until there is one."
    dead = dead_rules(router.chain.rules).get(number(rule["rule_id"]))
    if dead:
        yield f"The rule matches nothing for now: {dead.reason}."
    for column in PATTERNS:
        if (pattern := rule.get(column)) and patterns.compiled(pattern, False) is None:
            yield f"Its {column} cannot be tested outside ProxySQL. Look at its hits in `proxydeck rules` afterwards."
    if rule.get("error_msg") is not None:
        yield "The statements that it matches FAIL, with error 1148."
    if rule.get("cache_ttl"):
        yield f"Clients get answers that are up to {rule['cache_ttl']} ms old, also inside a transaction."


def named_writes(rerouting: Rerouting) -> Iterator[Guard]:
    """Refuse a new rule whose own pattern shows that it is for writes, even if no digest matches it now."""
    for proxy, rule in ((pair.after, rule) for pair in rerouting.pairs for rule in pair.new_rules):
        target = number(rule.get("destination_hostgroup"), -1)
        names_a_write = any(_BEGINS_WITH_A_WRITE.match(rule.get(column) or "") for column in PATTERNS)
        if names_a_write and rule.get("negate_match_pattern") != "1":
            yield from wrong_hostgroup(proxy, f"What rule {rule['rule_id']} matches", True, (), target)


def driver_guards(pair: RouterPair) -> Iterator[Guard]:
    """Refuse to take away a rule that stops drivers from pinning sessions, or to end the search in front of it."""

    def effect(rule: Record) -> Record:
        return {column: cell for column, cell in rule.items() if column not in ("rule_id", "comment")}

    old, new = pair.old, pair.new
    cost = "Their sessions would then be pinned, and block every switch."
    staying = [effect(rule) for rule in new.chain.rules]
    for rule in filter(is_driver_rule, old.chain.rules):
        if effect(rule) not in staying:
            yield Guard(
                "pinned-sessions", f"Rule {rule['rule_id']} is there for the start-up queries of drivers. {cost}"
            )
            return
    named = dict.fromkeys(rule.get("username") or "" for rule in pair.new_rules)
    for user in ("", *named):
        query = ClientQuery(_DRIVER_QUERY, _DRIVER_QUERY, "", user, "")
        before, after = (next(router.chain.for_user(user).walks(query)).matched for router in (old, new))
        if any(map(is_general, before)) and not any(map(is_general, after)):
            yield Guard("pinned-sessions", f"`{_DRIVER_QUERY}` would no longer reach the rule for drivers. {cost}")
            return
