"""Query rules and users that do not do what they appear to."""

import re
import warnings
from collections.abc import Iterator

from proxydeck.actions.verbs.digest_rule import BLOCKED
from proxydeck.doctor import routes
from proxydeck.doctor.finding import Severity
from proxydeck.doctor.registry import ROUTES, VARIABLES, Evidence, ProxyScope, proxy_check
from proxydeck.model.catalog import Layer
from proxydeck.model.frame import Record, Table
from proxydeck.model.normalise import stored_digest, why_rule_is_dropped
from proxydeck.model.text import number, some

_RELOAD = "then run `proxydeck load rules`."
_CONDITIONS = (
    "username", "schemaname", "client_addr", "proxy_addr", "proxy_port", "digest", "match_digest", "match_pattern",
)  # fmt: skip
_SETS_A_FLAG = ("flagOUT", "mirror_flagOUT", "next_query_flagIN")
# Python and PCRE agree that these are mistakes. On others they differ.
_BROKEN = ("missing ), unterminated subpattern", "unbalanced parenthesis", "unterminated character set")
# A comparison with a quoted text or a number, where a digest has only ?.
_HAS_VALUE = re.compile(r"(=|\bLIKE) ?('[\w %-]+'|[0-9]+\b)", re.IGNORECASE)


@proxy_check(
    "rule-not-loadable", Severity.WARNING, "LOAD answers OK and leaves the rule out, so it has no effect.", routes.RULES
)
def rule_not_loadable(scope: ProxyScope) -> Iterator[Evidence]:
    for rule in scope.proxy.records(routes.RULES):
        if rule.get("active") == "1" and (reason := why_rule_is_dropped(rule)):
            yield Evidence(f"Rule {rule.get('rule_id')} cannot be loaded: {reason}.", f"Correct it, {_RELOAD}")


@proxy_check(
    "rule-digest-ignored",
    Severity.WARNING,
    "ProxySQL loads the rule without that condition, so it matches far more statements than it appears to.",
    routes.RULES,
)
def rule_digest_ignored(scope: ProxyScope) -> Iterator[Evidence]:
    for rule in scope.proxy.records(routes.RULES):
        if rule.get("active") == "1" and (digest := rule.get("digest")) and stored_digest(digest) is None:
            yield Evidence(
                f"The digest of rule {rule.get('rule_id')} is not a number: {digest[:60]!r}.",
                f"Write it with 0x, as `proxydeck queries` shows it, or move a pattern to match_digest; {_RELOAD}",
            )


@proxy_check("rule-never-matches", Severity.WARNING, "The rule has no effect.", *ROUTES, VARIABLES)
def rule_never_matches(scope: ProxyScope) -> Iterator[Evidence]:
    proxy = scope.proxy
    reasons = dict(proxy.table(routes.RULES, Layer.RUNTIME).parse(_dead_rules))
    users = {row.get("username") for row in proxy.records(routes.USERS, Layer.RUNTIME)}
    has_digests = proxy.variables().get("mysql-query_digests") != "false"
    for rule in proxy.records(routes.RULES, Layer.RUNTIME):
        if (user := rule.get("username")) and user not in users:
            reasons.setdefault(number(rule.get("rule_id")), f"there is no user {user} at runtime")
        if not has_digests and (rule.get("digest") or rule.get("match_digest")):
            reasons.setdefault(number(rule.get("rule_id")), "it needs a digest, and mysql-query_digests is false")
    by_reason: dict[str, list[int]] = {}
    for rule_id, reason in sorted(reasons.items()):
        by_reason.setdefault(reason, []).append(rule_id)
    for reason, ids in by_reason.items():
        yield Evidence(f"Rule {some(ids)} cannot match: {reason}.", f"Correct or delete it, {_RELOAD}")


def _dead_rules(table: Table) -> dict[int, str]:
    """The rules that the rules alone show to be dead, each with the reason."""
    rules = sorted(table.records(), key=lambda rule: number(rule.get("rule_id")))
    flags = {0, *(number(rule.get(column)) for rule in rules for column in _SETS_A_FLAG)}
    # The rules that end the search, by their flag and their conditions.
    final: dict[object, int] = {}
    dead = {}
    for rule in rules:
        rule_id, flag = number(rule.get("rule_id")), number(rule.get("flagIN"))
        conditions = tuple((name, rule[name]) for name in _CONDITIONS if rule.get(name))
        key = flag, conditions, conditions and (rule.get("negate_match_pattern"), rule.get("re_modifiers"))
        if flag not in flags:
            dead[rule_id] = f"no rule sets its flagIN, {flag}"
        elif (earlier := final.get((flag, (), ()), final.get(key))) is not None:
            dead[rule_id] = f"rule {earlier} comes first, matches the same statements and has apply=1"
        elif reason := _why_pattern_fails(rule):
            dead[rule_id] = reason
        elif rule.get("apply") == "1":
            final[key] = rule_id
    return dead


def _why_pattern_fails(rule: Record) -> str | None:
    if rule.get("negate_match_pattern") == "1":
        return None
    for column in ("match_digest", "match_pattern"):
        if _is_broken(rule.get(column) or ""):
            return f"its {column} is not a valid regular expression"
    pattern = rule.get("match_digest") or ""
    if _HAS_VALUE.search(pattern) and "|" not in pattern and ")?" not in pattern:
        return "its match_digest has a value in it, where a digest has only ?. Values are matched by match_pattern"
    return None


def _is_broken(pattern: str) -> bool:
    # Python does not know PCRE's quoting with \Q, or its named classes such as [[:space:]].
    if "\\Q" in pattern or "[:" in pattern:
        return False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        return str(error).startswith(_BROKEN)
    return False


@proxy_check("query-blocked", Severity.WARNING, "The application gets an error each time that it sends it.", *ROUTES)
def query_blocked(scope: ProxyScope) -> Iterator[Evidence]:
    for rule in scope.proxy.records(routes.RULES, Layer.RUNTIME):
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
    users = (row for row in proxy.records(routes.USERS, Layer.RUNTIME) if row.get("fast_forward") == "1")
    for name in dict.fromkeys(row.get("username") for row in users):
        if own := [
            rule.get("rule_id") for rule in proxy.records(routes.RULES, Layer.RUNTIME) if rule.get("username") == name
        ]:
            yield Evidence(
                f"User {name} has fast_forward=1, so rule {some(own)} is never tried for it.",
                "Set fast_forward=0 and run `proxydeck load users`, or delete the rule.",
            )


@proxy_check(
    "user-locked-out", Severity.WARNING, "It looks active, and none of its clients can log in.", routes.USERS, VARIABLES
)
def user_locked_out(scope: ProxyScope) -> Iterator[Evidence]:
    has_tls = scope.proxy.variables().get("mysql-have_ssl") != "false"
    for user in (row for row in scope.proxy.records(routes.USERS) if row.get("active") == row.get("frontend") == "1"):
        name = user.get("username")
        if number(user.get("default_hostgroup")) < 0:
            message = f"User {name} has a negative default_hostgroup, so LOAD leaves it out."
            yield Evidence(message, "Give it a hostgroup, then run `proxydeck load users`.")
        elif user.get("use_ssl") == "1" and not has_tls:
            message = f"User {name} has use_ssl=1, and ProxySQL offers no TLS because mysql-have_ssl is false."
            yield Evidence(message, "Run `proxydeck set mysql-have_ssl true`.")
