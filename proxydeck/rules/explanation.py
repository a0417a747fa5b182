"""`rules --explain`: one statement's way through a proxy, in words."""

from collections.abc import Iterator
from typing import NamedTuple

from proxydeck.clients.query_counts import QueryCounts
from proxydeck.errors import InputError, Refused
from proxydeck.frozen import frozen
from proxydeck.model import drift
from proxydeck.model.address import Address
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import RULES, USERS
from proxydeck.model.text import listing, number, some
from proxydeck.rules.chain import MOST_WAYS, ClientQuery, Route, Router, Visit
from proxydeck.rules.digest_text import NOT_IMITATED, digest_text
from proxydeck.rules.routing import rule_effects

_ASSUMES = (
    "This is for a session that has no open transaction and is not locked to a hostgroup. "
    "A transaction stays on the hostgroup where it began"
)


class RuleStep(NamedTuple):
    rule: int
    # "matches", "skipped" or "undecided".
    result: str
    why: str


class Alternative(NamedTuple):
    condition: str
    outcome: str
    hostgroup: int | None


@frozen
class Explanation:
    proxy: Address
    user: str
    digest_text: str
    # None unless ProxySQL has counted this statement lately.
    digest: str | None
    steps: tuple[RuleStep, ...]
    # The result if no undecided rule matches, and what decides it.
    outcome: str
    decided_by: str
    hostgroup: int | None
    role: str | None
    nodes: tuple[Address, ...]
    rewritten: str | None
    # The other results that the undecided rules allow.
    alternatives: tuple[Alternative, ...]
    certain: bool
    notes: tuple[str, ...]

    def lines(self) -> Iterator[str]:
        source = f"as ProxySQL counted it, {self.digest}" if self.digest else "as proxydeck works it out"
        yield f"User: {self.user}"
        yield f"Digest text, {source}: {self.digest_text}"
        width = max((len(str(step.rule)) for step in self.steps), default=0)
        for step in self.steps:
            result = step.result if step.result == "skipped" else step.result.upper()
            yield f"  rule {step.rule:>{width}}  {result:<9}  {step.why}".rstrip()
        if self.rewritten is not None:
            yield f"Rewritten: {self.rewritten}"
        where = ""
        if self.hostgroup is not None:
            where = f" ({self.role})" * bool(self.role) + f": {listing(self.nodes, 'NO USABLE SERVER, so it fails')}"
        result = "Result" if self.certain else "Result, NOT CERTAIN"
        yield f"{result}: {self.outcome}{where}. Decided by {self.decided_by}."
        yield from (f"  If {each.condition}: {each.outcome}." for each in self.alternatives)
        yield from self.notes


def explain(proxy: Proxy, asked: ClientQuery) -> Explanation:
    """`asked` has the statement and what is known of its client. The user may be left out if there is only one."""
    if reason := proxy.why_not(RULES, Layer.RUNTIME) or proxy.why_not(USERS, Layer.RUNTIME):
        raise Refused(f"The rules and users of {proxy.address} cannot be read: {reason}.")
    if not (asked.sql or "").strip():
        raise InputError("Give the statement to explain, in quotes.")
    router = Router(proxy)
    query = _with_digest(proxy, asked._replace(user=_user(proxy, router, asked.user)))
    main, *others = routes = router.routes(query)
    alternatives = {route.fate: route for route in reversed(others) if route.fate != main.fate}
    hostgroup = main.fate.hostgroup
    return Explanation(
        proxy.address,
        query.user or "",
        query.digest_text,
        query.digest,
        tuple(map(_step, main.walk.visits)),
        str(main.fate),
        main.decided_by,
        hostgroup,
        None if hostgroup is None else proxy.roles().get(hostgroup),
        tuple(row.address for row in proxy.servers_in([hostgroup]) if row.serving),
        None if main.walk.sql == query.sql else main.walk.sql,
        tuple(Alternative(_condition(r), str(r.fate), r.fate.hostgroup) for r in reversed(alternatives.values())),
        not alternatives and len(routes) < MOST_WAYS,
        tuple(_notes(proxy, router, query, routes)),
    )


def _user(proxy: Proxy, router: Router, name: str | None) -> str:
    if name is None and len(router.users) == 1:
        return next(iter(router.users))
    if name is None or name not in router.users:
        problem = "Say who sends it, with --client-user." if name is None else f"There is no active user {name!r}."
        raise InputError(f"{problem} The users of {proxy.address} are: {some(sorted(router.users), 20) or 'none'}.")
    return name


def _with_digest(proxy: Proxy, query: ClientQuery) -> ClientQuery:
    """The digest is a hash that proxydeck does not compute. ProxySQL's own counts show it, if the statement has run."""
    text, counts = digest_text(query.sql or "", proxy.variables()), QueryCounts.of(proxy)
    texts = {key.digest: total.text for key, total in (counts.totals.items() if counts else ())}
    counted = text[: number(proxy.variables().get("mysql-query_digests_max_digest_length"), 2048)]
    digest = next((digest for digest, other in texts.items() if other == counted), None)
    # A text that differs only in its spaces may be this statement's, worked out a little differently.
    others = frozenset(digest for digest, other in texts.items() if other.replace(" ", "") != counted.replace(" ", ""))
    return query._replace(digest_text=text, digest=digest, other_digests=others)


def _step(visit: Visit) -> RuleStep:
    rule_id = number(visit.rule.get("rule_id"))
    if not visit.matches:
        return RuleStep(rule_id, "undecided" if visit.is_assumed else "skipped", visit.why)
    return RuleStep(rule_id, "matches", "; ".join(filter(None, [visit.why, rule_effects(visit.rule)])))


def _condition(route: Route) -> str:
    matching = (f"rule {visit.rule['rule_id']} matches ({visit.why})" for visit in route.walk.assumed if visit.matches)
    return " and ".join([*matching, *([f"the schema is {route.if_schema}"] if route.if_schema is not None else [])])


def _notes(proxy: Proxy, router: Router, query: ClientQuery, routes: list[Route]) -> Iterator[str]:
    walk, variables = routes[0].walk, proxy.variables()
    if walk.sql is None:
        yield "A rule rewrites the statement, and the new text cannot be worked out here."
    if len(routes) >= MOST_WAYS:
        yield f"Only the first {MOST_WAYS} possible ways were followed. Say more about the client to narrow them."
    if router.fast_routes_skipped(query, walk):
        yield "Fast routing has a row for this, but ProxySQL skips it because the last of all rules has apply=1."
    if variables.get("mysql-query_digests") == "false":
        yield "mysql-query_digests is false, so ProxySQL ignores every rule's digest and match_digest."
    elif special := [name for name in NOT_IMITATED if variables.get(name) == "true"]:
        yield f"{listing(special)} is on, so ProxySQL's digest text may differ from this one."
    if any(number(rule.get("next_query_flagIN"), -1) > 0 for rule in router.chain.rules):
        yield "It starts at flag 0 here. After a rule with next_query_flagIN, a session starts at that flag."
    if variables.get("mysql-firewall_whitelist_enabled") == "true":
        yield "ProxySQL's firewall is on, and may still refuse the statement."
    if any(drift.compare(proxy, module, Layer.MEMORY, Layer.RUNTIME) for module in (catalog.RULES, catalog.USERS)):
        yield "Memory has edits of rules or users that are not loaded. They do not count here."
    is_persistent = router.users[query.user or ""].get("transaction_persistent") == "1"
    yield f"{_ASSUMES}." if is_persistent else f"{_ASSUMES} only with transaction_persistent=1, which this user lacks."
