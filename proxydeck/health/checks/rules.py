"""Query rules and users that do not do what they appear to."""

from collections.abc import Iterator

from proxydeck.health.finding import Severity
from proxydeck.health.registry import ROUTES, VARIABLES, Evidence, ProxyScope, proxy_check
from proxydeck.model import rule_addresses
from proxydeck.model.frame import Table
from proxydeck.model.normalise import stored_digest, why_rule_is_dropped
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.names import RULES, USERS
from proxydeck.model.text import number, some
from proxydeck.rules.chain import BLOCKED
from proxydeck.rules.dead_rules import dead_rules

_RELOAD = "then run `proxydeck load rules`."


@proxy_check(
    "rule-not-loadable", Severity.WARNING, "LOAD answers OK and leaves the rule out, so it has no effect.", RULES
)
def rule_not_loadable(scope: ProxyScope) -> Iterator[Evidence]:
    for rule in scope.proxy.records(RULES):
        if rule.get("active") == "1" and (reason := why_rule_is_dropped(rule)):
            yield Evidence(f"Rule {rule.get('rule_id')} cannot be loaded: {reason}.", f"Correct it, {_RELOAD}")


@proxy_check(
    "rule-digest-ignored",
    Severity.WARNING,
    "ProxySQL loads the rule without that condition, so it matches far more statements than it appears to.",
    RULES,
)
def rule_digest_ignored(scope: ProxyScope) -> Iterator[Evidence]:
    for rule in scope.proxy.records(RULES):
        if rule.get("active") == "1" and (digest := rule.get("digest")) and stored_digest(digest) is None:
            yield Evidence(
                f"The digest of rule {rule.get('rule_id')} is not a number: {digest[:60]!r}.",
                f"Write it with 0x, as `proxydeck queries` shows it, or move a pattern to match_digest; {_RELOAD}",
            )
    rules = scope.proxy.records(RULES, Layer.RUNTIME)
    ids = [rule.get("rule_id") for rule in rules if rule.get("digest") or rule.get("match_digest")]
    if ids and scope.proxy.variables().get("mysql-query_digests") == "false":
        yield Evidence(
            f"Rule {some(ids)} has a digest or a match_digest, and mysql-query_digests is false.",
            "Run `proxydeck set mysql-query_digests true`, or use match_pattern.",
        )


@proxy_check("rule-never-matches", Severity.WARNING, "The rule has no effect.", *ROUTES)
def rule_never_matches(scope: ProxyScope) -> Iterator[Evidence]:
    proxy = scope.proxy
    reasons = dict(proxy.table(RULES, Layer.RUNTIME).parse(_dead_rules))
    users = {row.get("username") for row in proxy.records(USERS, Layer.RUNTIME)}
    for rule in proxy.records(RULES, Layer.RUNTIME):
        if (user := rule.get("username")) and user not in users:
            reasons.setdefault(number(rule.get("rule_id")), f"there is no user {user} at runtime")
        has_network = any(rule_addresses.names_networks(rule.get(column) or "") for column in rule_addresses.COLUMNS)
        if has_network and rule_addresses.lacks_networks(proxy.variables()):
            reasons.setdefault(number(rule.get("rule_id")), "this ProxySQL does not understand a network as an address")
    by_reason: dict[str, list[int]] = {}
    for rule_id, reason in sorted(reasons.items()):
        by_reason.setdefault(reason, []).append(rule_id)
    for reason, ids in by_reason.items():
        yield Evidence(f"Rule {some(ids)} cannot match: {reason}.", f"Correct or delete it, {_RELOAD}")


def _dead_rules(table: Table) -> dict[int, str]:
    return {rule_id: dead.reason for rule_id, dead in dead_rules(table.records()).items()}


@proxy_check("query-blocked", Severity.WARNING, "The application gets an error each time that it sends it.", *ROUTES)
def query_blocked(scope: ProxyScope) -> Iterator[Evidence]:
    for rule in scope.proxy.records(RULES, Layer.RUNTIME):
        if rule.get("error_msg") == BLOCKED:
            yield Evidence(
                f"Rule {rule.get('rule_id')}, made by `proxydeck rule block`, fails the digest {rule.get('digest')}.",
                "When it is no longer needed, find it in `proxydeck history`, and `undo` that entry.",
            )


@proxy_check(
    "rules-bypassed",
    Severity.WARNING,
    "All of that user's statements go to its default hostgroup, and none is blocked, cached or counted.",
    *ROUTES,
)
def rules_bypassed(scope: ProxyScope) -> Iterator[Evidence]:
    proxy = scope.proxy
    users = (row for row in proxy.records(USERS, Layer.RUNTIME) if row.get("fast_forward") == "1")
    bypassed: dict[str | None, list[str | None]] = {row.get("username"): [] for row in users}
    for rule in proxy.records(RULES, Layer.RUNTIME):
        bypassed.get(rule.get("username"), []).append(rule.get("rule_id"))
    for name, own in bypassed.items():
        if own:
            yield Evidence(
                f"User {name} has fast_forward=1, so rule {some(own)} is never tried for it.",
                "Set fast_forward=0 and run `proxydeck load users`, or delete the rule.",
            )


@proxy_check(
    "user-locked-out", Severity.WARNING, "It looks active, and none of its clients can log in.", USERS, VARIABLES
)
def user_locked_out(scope: ProxyScope) -> Iterator[Evidence]:
    has_tls = scope.proxy.variables().get("mysql-have_ssl") != "false"
    for user in (row for row in scope.proxy.records(USERS) if row.get("active") == row.get("frontend") == "1"):
        name = user.get("username")
        if number(user.get("default_hostgroup")) < 0:
            message = f"User {name} has a negative default_hostgroup, so LOAD leaves it out."
            yield Evidence(message, "Give it a hostgroup, then run `proxydeck load users`.")
        elif user.get("use_ssl") == "1" and not has_tls:
            message = f"User {name} has use_ssl=1, and ProxySQL offers no TLS because mysql-have_ssl is false."
            yield Evidence(message, "Run `proxydeck set mysql-have_ssl true`.")
