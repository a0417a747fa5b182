"""Where a proxy sends a statement: by its rules, then fast routing, the statement's comment and the user's default.

The doctor, the plans and `rules --explain` all use this.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from proxydeck.model import rule_addresses
from proxydeck.model.frame import Record, Table
from proxydeck.model.normalise import keyed, stored_digest
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import FAST_ROUTING, RULES, USERS
from proxydeck.model.text import number
from proxydeck.rules import patterns
from proxydeck.rules.digest_text import hostgroup_in_comment

# The error_msg of a rule that `rule block` has made.
BLOCKED = "This statement is blocked by a query rule"
# The start of the comment of a rule that `rule block` or another emergency rule has made for one digest.
DIGEST_MARK = "proxydeck: digest"
# The columns of a rule that say whose statements it is for.
CLIENT_COLUMNS = ("username", "schemaname", "client_addr", "proxy_addr", "proxy_port")

MOST_WAYS = 32


def clients_of(rule: Record) -> Record:
    """The cells that say whose statements a rule is for. There are none if it is for everybody."""
    return {column: rule[column] for column in CLIENT_COLUMNS if rule.get(column)}


class ClientQuery(NamedTuple):
    """A statement, and who sends it. None stands for what is not known."""

    sql: str | None
    digest_text: str
    digest: str | None = None
    user: str | None = None
    schema: str | None = None
    client_addr: str | None = None
    proxy_addr: str | None = None
    proxy_port: int | None = None
    # While its digest is not known: the digests that are known to be those of other statements.
    other_digests: frozenset[str] = frozenset()


class Visit(NamedTuple):
    """What happened at one rule."""

    rule: Record
    matches: bool
    # Why it does not match. With `is_assumed`, why that cannot be told.
    why: str = ""
    is_assumed: bool = False


class Walk(NamedTuple):
    """One way that a statement may take through the rules."""

    # The statement as it has been rewritten so far. None if that is not known.
    sql: str | None
    visits: tuple[Visit, ...] = ()
    flag: int = 0
    # The index of the next rule to try, and how often the search has begun again at the first rule.
    place: int = 0
    restarts: int = 0
    is_applied: bool = False

    @property
    def matched(self) -> list[Record]:
        return [visit.rule for visit in self.visits if visit.matches]

    @property
    def assumed(self) -> list[Visit]:
        return [visit for visit in self.visits if visit.is_assumed]

    def last_to_set(self, column: str) -> Record | None:
        """The rule that decides a setting. A later rule overrules an earlier one, and -1 sets nothing."""
        setting = (rule for rule in reversed(self.matched) if rule.get(column) is not None)
        return next((rule for rule in setting if column.endswith("_msg") or number(rule[column]) >= 0), None)


@dataclass
class Chain:
    """Active rules, with the variables that change how ProxySQL tries them."""

    rules: list[Record]
    variables: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, rules: Iterable[Record], variables: Mapping[str, str] | None = None) -> "Chain":
        active = (rule for rule in rules if rule.get("active") != "0")
        return cls(sorted(active, key=lambda rule: number(rule.get("rule_id"))), variables or {})

    def for_user(self, user: str | None) -> "Chain":
        """Without the rules for other users. The last rule stays, because it decides about fast routing."""
        if user is None:
            return self
        places = sorted({*self._places.get("", ()), *self._places.get(user, ())})
        return Chain([*(self.rules[place] for place in places), *self.rules[-1:]], self.variables)

    @cached_property
    def _places(self) -> Mapping[str, Sequence[int]]:
        """Where each user's rules are, except the last rule. Those for every user are under the empty name."""
        places: dict[str, list[int]] = {}
        for place, rule in enumerate(self.rules[:-1]):
            places.setdefault(rule.get("username") or "", []).append(place)
        return places

    def walks(self, query: ClientQuery) -> Iterator[Walk]:
        """Every way that the statement may take. In the first, each rule that cannot be decided does not match.

        Their number can double with each such rule, so take only as many as you need.
        """
        waiting = [Walk(_with_values(query))]
        while waiting:
            walk = waiting.pop(0)
            visits = list(walk.visits)
            place = walk.place
            while place < len(self.rules) and not walk.is_applied:
                visit = self._visit(self.rules[place], query, walk)
                place += 1
                if visit.matches or visit.is_assumed:
                    ways = self._after_match(walk._replace(visits=tuple(visits), place=place), visit)
                    if visit.matches:
                        walk = next(ways)
                        visits, place = list(walk.visits), walk.place
                    waiting += ways
                if not visit.matches:
                    visits.append(visit)
            yield walk._replace(visits=tuple(visits), place=place)

    def tries_fast_routing(self, walk: Walk) -> bool:
        """ProxySQL asks whether the last rule that it looked at has apply=1, even if that rule did not match."""
        return not (walk.visits and walk.visits[-1].rule.get("apply") == "1")

    def _after_match(self, walk: Walk, visit: Visit) -> Iterator[Walk]:
        rule = visit.rule
        flag_out = number(rule.get("flagOUT"), -1)
        flags = [flag_out] if flag_out >= 0 else drawn_flags(rule)
        restarts = bool(flags) and walk.restarts < number(self.variables.get("mysql-query_processor_iterations"))
        for flag in flags or [walk.flag]:
            drawn = visit._replace(why=f"it draws flag {flag} by chance", is_assumed=True) if len(flags) > 1 else visit
            yield Walk(
                _rewritten(rule, walk.sql),
                (*walk.visits, drawn._replace(matches=True)),
                flag,
                0 if restarts else walk.place,
                walk.restarts + restarts,
                rule.get("apply") == "1",
            )

    def _visit(self, rule: Record, query: ClientQuery, walk: Walk) -> Visit:
        if (flag := number(rule.get("flagIN"))) != walk.flag:
            return Visit(rule, False, f"it is for flag {flag}, and the flag is {walk.flag}")
        doubt = ""
        for holds, why in self._conditions(rule, query, walk.sql):
            if holds is False:
                return Visit(rule, False, why)
            doubt = doubt or ("" if holds else why)
        return Visit(rule, not doubt, doubt, bool(doubt))

    def _conditions(self, rule: Record, query: ClientQuery, sql: str | None) -> Iterator[tuple[bool | None, str]]:
        """Whether each of a rule's conditions holds, with what to say if it does not or cannot be told."""
        port = None if query.proxy_port is None else str(query.proxy_port)
        for column, label, value in (
            ("username", "user", query.user),
            ("schemaname", "schema", query.schema),
            ("client_addr", "client", query.client_addr),
            ("proxy_addr", "proxy address", query.proxy_addr),
            ("proxy_port", "proxy port", port),
        ):
            if (wanted := rule.get(column)) and (column, wanted) != ("client_addr", "%"):
                why = f"it is for {label} {wanted}"
                if value is None or column not in rule_addresses.COLUMNS:
                    yield None if value is None else value == wanted, why
                else:
                    holds = rule_addresses.matches(column, wanted, value, self.variables)
                    yield holds, why + ", a form that only some versions after 3.0.3 understand" * (holds is None)
        # Without digests, ProxySQL leaves out the two conditions that need one.
        if self.variables.get("mysql-query_digests") != "false":
            if digest := stored_digest(rule.get("digest") or ""):
                is_known = query.digest is not None or digest in query.other_digests
                yield digest == query.digest if is_known else None, f"it is for digest {digest}"
            yield from self._pattern(rule, "match_digest", query.digest_text)
        yield from self._pattern(rule, "match_pattern", sql)

    def _pattern(self, rule: Record, column: str, text: str | None) -> Iterator[tuple[bool | None, str]]:
        if (pattern := rule.get(column)) is None:
            return
        if text is None:
            yield None, "the text that an earlier rule rewrote is not known"
            return
        re2 = self.variables.get("mysql-query_processor_regex") == "2"
        found = patterns.finds(pattern, text, caseless=_has_modifier(rule, "CASELESS"), re2=re2)
        if found is None:
            is_slow = patterns.compiled(pattern, False) is not None
            yield None, f"its {column} {'takes too long to test' if is_slow else 'cannot be tested outside ProxySQL'}"
        elif rule.get("negate_match_pattern") == "1":
            yield not found, f"its {column} is found, and the rule is negated"
        else:
            yield found, f"its {column} is not found"


def _with_values(query: ClientQuery) -> str | None:
    """The text to test. A SET that is known only by its digest gets plain values, since rules look at those."""
    is_digest_of_set = query.sql == query.digest_text and query.digest_text[:4].upper() == "SET "
    return query.digest_text.replace("?", "'1'") if is_digest_of_set else query.sql


def _has_modifier(rule: Record, word: str) -> bool:
    return word in (rule.get("re_modifiers") or "").upper().split(",")


def _rewritten(rule: Record, sql: str | None) -> str | None:
    pattern, replacement = rule.get("match_pattern"), rule.get("replace_pattern")
    if sql is None or pattern is None or replacement is None:
        return sql
    caseless, everywhere = _has_modifier(rule, "CASELESS"), _has_modifier(rule, "GLOBAL")
    return patterns.rewritten(pattern, replacement, sql, caseless=caseless, everywhere=everywhere)


def drawn_flags(rule: Record) -> list[int]:
    """The flags that a rule's attributes list, one of which is drawn by weight."""
    try:
        listed = json.loads(rule.get("attributes") or "{}")["flagOUTs"]
        return [int(each["id"]) for each in listed if each["weight"] > 0]
    except (ValueError, LookupError, TypeError, RecursionError, OverflowError):
        return []


class Fate(NamedTuple):
    """What becomes of a statement. It has no hostgroup if ProxySQL answers it, or if its user is not known."""

    hostgroup: int | None
    error: str | None = None
    answer: str | None = None

    def __str__(self) -> str:
        if self.error is not None:
            return f"the error {self.error!r}"
        if self.answer is not None:
            return "an OK from ProxySQL itself"
        return "no hostgroup" if self.hostgroup is None else f"hostgroup {self.hostgroup}"


class Route(NamedTuple):
    fate: Fate
    # What decides the fate, such as "rule 5".
    decided_by: str
    walk: Walk
    # The schema that is assumed, if the session's is not known and fast routing depends on it.
    if_schema: str | None = None


class Router:
    """A proxy's users and rules at runtime or, with Layer.MEMORY, as they would be after a LOAD."""

    def __init__(self, proxy: Proxy, layer: Layer = Layer.RUNTIME) -> None:
        def loaded(table: str) -> list[Record]:
            return list(keyed(table, proxy.table(table, layer), "", True).values())

        self.chain = Chain.of(loaded(RULES), proxy.variables())
        self.users = {row.get("username") or "": row for row in loaded(USERS) if row.get("frontend") == "1"}
        self._fast = proxy.table(FAST_ROUTING, layer)

    def routes(self, query: ClientQuery, *, briefly: bool = False) -> list[Route]:
        """The ways that the statement may take, MOST_WAYS at most. There is one if everything can be decided.

        With `briefly`, the walks do not list the rules for other users, of which there may be thousands.
        """
        user = self.users.get(query.user or "")
        default = Fate(number(user.get("default_hostgroup")) if user else None)
        if user and user.get("fast_forward") == "1":
            return [Route(default, "fast_forward=1 of the user, which skips all rules", Walk(query.sql))]
        chain = self.chain.for_user(query.user) if briefly else self.chain
        found = (route for walk in chain.walks(query) for route in self._ends(walk, query, default))
        return list(islice(found, MOST_WAYS))

    def _ends(self, walk: Walk, query: ClientQuery, default: Fate) -> Iterator[Route]:
        if rule := walk.last_to_set("OK_msg"):
            yield Route(Fate(None, answer=rule["OK_msg"]), f"rule {rule['rule_id']}", walk)
        elif rule := walk.last_to_set("error_msg"):
            yield Route(Fate(None, error=rule["error_msg"]), f"rule {rule['rule_id']}", walk)
        elif (asked := self._asked_for(query)) is not None:
            yield Route(Fate(asked), "the statement's comment", walk)
        else:
            fast = self._fast_routes(query.user, walk.flag) if self.chain.tries_fast_routing(walk) else {}
            if query.schema in fast:
                yield Route(Fate(fast[query.schema]), "fast routing", walk)
            elif rule := walk.last_to_set("destination_hostgroup"):
                yield Route(Fate(number(rule["destination_hostgroup"])), f"rule {rule['rule_id']}", walk)
            else:
                yield Route(default, "the user's default hostgroup", walk)
            if query.schema is None:
                yield from (Route(Fate(group), "fast routing", walk, schema) for schema, group in fast.items())

    def _asked_for(self, query: ClientQuery) -> int | None:
        # ProxySQL reads the comment while it makes the digest.
        reads_comments = self.chain.variables.get("mysql-query_digests") != "false"
        return hostgroup_in_comment(query.sql or "") if reads_comments else None

    def _fast_routes(self, user: str | None, flag: int) -> dict[str, int]:
        """The hostgroup of each schema. A row with an empty user name is for every user."""
        routes = self._fast.parse(_fast_routes)
        return {**routes.get(("", flag), {}), **routes.get((user, flag), {})}

    def fast_routes_skipped(self, query: ClientQuery, walk: Walk) -> bool:
        """Whether fast routing has a row for the statement, which only the apply=1 of an unmatched rule hides."""
        fast = self._fast_routes(query.user, walk.flag)
        has_row = bool(fast) if query.schema is None else query.schema in fast
        return has_row and not walk.is_applied and not self.chain.tries_fast_routing(walk)


def _fast_routes(table: Table) -> dict[tuple[str | None, int], dict[str, int]]:
    """For each user and flag, the hostgroup of each schema."""
    found: dict[tuple[str | None, int], dict[str, int]] = {}
    for user, flag, schema, hostgroup in table.cells("username", "flagIN", "schemaname", "destination_hostgroup"):
        found.setdefault((user, number(flag)), {})[schema or ""] = number(hostgroup)
    return found
