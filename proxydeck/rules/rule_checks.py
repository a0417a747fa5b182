"""Judging an edit of users or rules: where the statements would go then, and whether a rule does what it appears to."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from proxydeck.clients.query_counts import QueryCounts, QueryTotal
from proxydeck.errors import InputError
from proxydeck.model import drift, rule_addresses
from proxydeck.model.address import Address
from proxydeck.model.edits import Guard
from proxydeck.model.frame import Cell, Record
from proxydeck.model.normalise import stored_digest, why_rule_is_dropped
from proxydeck.model.proxy import Proxy
from proxydeck.model.stored_programs import any_of
from proxydeck.model.tables import catalog
from proxydeck.model.text import number, plural, some
from proxydeck.rules import patterns
from proxydeck.rules.chain import Chain, ClientQuery, Fate, Route, Router, Walk
from proxydeck.rules.dead_rules import PATTERNS, dead_rules
from proxydeck.rules.driver_rules import is_driver_rule, is_general

# A digest as it is, and with a number and a text that no rule is likely to name.
_SAMPLE_VALUES = "?", "8675", "'sample'"
_MOST_SOUGHT = 20
_READS = re.compile(r"[\s(]*(SELECT|SHOW)\b", re.IGNORECASE)
_LOCKS = re.compile(r"\b(FOR\s+(UPDATE|SHARE)|LOCK\s+IN\s+SHARE\s+MODE)\b", re.IGNORECASE)
_NO_WRITE = re.compile(
    r"\s*(SET|USE|COMMIT|ROLLBACK|DESC|DESCRIBE|EXPLAIN)\b|\s*WITH\b(?!.*\b(UPDATE|DELETE|INSERT|SHARE)\b)",
    re.IGNORECASE | re.DOTALL,
)
# These stand in for the writes that the digests may not show.
_SAMPLE_WRITES = (
    "INSERT INTO t VALUES (?)",
    "UPDATE t SET a = ?",
    "DELETE FROM t WHERE a = ?",
    "SELECT a FROM t WHERE a = ? FOR UPDATE",
    "BEGIN",
)
_MOST_SAMPLE_USERS = 20
# The parts of a pattern that are not literal text: a gap, white space, an escaped character, or an anchor.
_NOT_LITERAL = re.compile(r"(?P<gap>\.[*+]\??)|(?P<space>\\s[*+]?)|\\(?P<escaped>\W)|\\b|[$^]")
_LISTED, _TEXT_SHOWN = 8, 100
_BEGINS_WITH_A_WRITE = re.compile(r"(\^|\\s[*+]?|\(\?:|[( ])*(INSERT|UPDATE|DELETE|REPLACE)\b", re.IGNORECASE)
_DRIVER_QUERY = "SELECT @@sql_mode"


def only_reads(text: str) -> bool:
    return bool(_READS.match(text)) and not _LOCKS.search(text)


def call_in(text: str, functions: Collection[str]) -> re.Match[str] | None:
    return re.search(rf"{any_of(functions)}`? ?\(", text, re.IGNORECASE) if functions else None


def wrong_hostgroup(proxy: Proxy, what: str, writes: bool, used: Collection[int], target: int) -> Iterator[Guard]:
    """Refuse to send a statement to `target` that now goes to the `used` hostgroups. `what` begins the message."""
    names = {definition.writer: definition.name for definition in proxy.definitions()}
    for group in drift.monitored_groups(proxy):
        name = names.get(group[0], f"cluster {group[0]}")
        if target in group[1:] and writes:
            yield Guard(
                "wrong-hostgroup",
                f"{what} may write or lock rows, and hostgroup {target} is not the writer of {name}. "
                "A read-only node would refuse it, and on any other it could conflict with the writer's transactions.",
            )
        elif target not in group and not set(used).isdisjoint(group):
            yield Guard(
                "wrong-hostgroup",
                f"{what} runs on {name} now, and hostgroup {target} is not part of that cluster. "
                "It may have other data.",
            )


class Detour(NamedTuple):
    """One statement's ways before the edits and after them. `proxy` is as the edits leave it."""

    before_proxy: Proxy
    proxy: Proxy
    query: ClientQuery
    before: Sequence[Route]
    after: Sequence[Route]
    # What has been counted of it, in the hostgroup where it is slowest. A sample has none.
    total: QueryTotal | None = None

    @property
    def fates(self) -> tuple[list[Fate], list[Fate]]:
        return _fates(self.before), _fates(self.after)

    @property
    def differs(self) -> bool:
        return self.fates[0] != self.fates[1]

    @property
    def new_fates(self) -> list[Fate]:
        """The fates that it could not have before, and the usual one if that has changed."""
        old, new = self.fates
        return [fate for place, fate in enumerate(new) if fate not in (old if place else old[:1])]

    @property
    def text(self) -> str:
        text = self.query.digest_text
        return text if len(text) <= _TEXT_SHOWN else f"{text[:_TEXT_SHOWN]}..."

    def __str__(self) -> str:
        old, new = (" or ".join(map(str, fates)) for fates in self.fates)
        return f"{old} -> {new}, for {self.query.user}: {self.text}"


def _fates(routes: Sequence[Route]) -> list[Fate]:
    return list(dict.fromkeys(route.fate for route in routes))


class RouterPair(NamedTuple):
    """One proxy and its routing, before the edits and after them."""

    before: Proxy
    after: Proxy
    old: Router
    new: Router

    @classmethod
    def of(cls, before: Proxy, after: Proxy) -> "RouterPair":
        old, new = Router(before), Router(after)
        # A new user may well be meant for the readers, so only what new rules do to its statements counts.
        old.users = {**new.users, **old.users}
        return cls(before, after, old, new)

    @property
    def new_rules(self) -> list[Record]:
        """The rules that are added or changed."""
        return _others(self.new.chain.rules, self.old.chain.rules)

    @property
    def changed_rules(self) -> list[Record]:
        """Those, and the rules that are removed or changed as they were before."""
        return [*self.new_rules, *_others(self.old.chain.rules, self.new.chain.rules)]

    def detour(self, query: ClientQuery, total: QueryTotal | None = None) -> Detour:
        ways = (router.routes(query, briefly=total is None) for router in (self.old, self.new))
        return Detour(self.before, self.after, query, next(ways), next(ways), total)


def _with_sample_values(query: ClientQuery, sought: Iterable[str]) -> ClientQuery:
    """A digest has no values. It is given some if one of these patterns finds it only then."""
    for pattern in sought if "?" in query.digest_text else ():
        for text in (query.digest_text.replace("?", value) for value in _SAMPLE_VALUES):
            if patterns.finds(pattern, text, caseless=True):
                return query._replace(sql=text)
    return query


def _others(rules: Sequence[Record], known: Sequence[Record]) -> list[Record]:
    by_id = {rule["rule_id"]: rule for rule in known}
    return [rule for rule in rules if rule != by_id.get(rule["rule_id"])]


class Rerouting:
    """Follows the digests of `readings.query_counts` through each proxy as it runs now, and as it would run then."""

    def __init__(self, pairs: Iterable[RouterPair], functions: Collection[str] = ()) -> None:
        """`functions` are the stored functions that write or use the session. A call of one is no plain read."""
        self.pairs, self.functions = list(pairs), functions
        self._counted = [pair.before for pair in self.pairs]

    def _may_write(self, text: str) -> bool:
        return bool(call_in(text, self.functions)) or not (only_reads(text) or _NO_WRITE.match(text))

    @cached_property
    def seen(self) -> list[Detour]:
        return self.following(lambda _: True)

    def following(self, is_wanted: Callable[[str], bool]) -> list[Detour]:
        """The ways of the counted statements whose text is wanted."""
        found: list[Detour] = []
        for pair in self.pairs:
            sought = [pattern for rule in pair.new_rules if (pattern := rule.get("match_pattern"))][:_MOST_SOUGHT]
            counts, slowest = QueryCounts.of(pair.before), dict[ClientQuery, QueryTotal]()
            for key, total in counts.totals.items() if counts else ():
                query = ClientQuery(total.text, total.text, key.digest, key.user, key.schema)
                if key.user in pair.new.users and is_wanted(total.text):
                    slowest[query] = max(total, slowest.get(query, total), key=attrgetter("mean_seconds"))
            found += (pair.detour(_with_sample_values(query, sought), total) for query, total in slowest.items())
        return found

    @cached_property
    def _samples(self) -> list[Detour]:
        found: list[Detour] = []
        for pair in self.pairs:
            rules = pair.changed_rules
            schemas = dict.fromkeys(["", *(rule.get("schemaname") or "" for rule in rules)])
            for user in sample_users(rules, pair):
                found += (
                    pair.detour(ClientQuery(t, t, "", user, schema)) for schema in schemas for t in _SAMPLE_WRITES
                )
        return found

    def _is_of_reading_user(self, sample: Detour) -> bool:
        """Whether the rules stay, and the digests are full enough to show that this user does not write."""
        pair = next(pair for pair in self.pairs if pair.after is sample.proxy)
        writing = self._writing_users[pair.before.address]
        return writing is not None and pair.new.chain.rules == pair.old.chain.rules and sample.query.user not in writing

    @cached_property
    def _writing_users(self) -> dict[Address, set[str] | None]:
        """By proxy. None if its digests are too few or too many to tell."""
        counted = ((pair.before.address, QueryCounts.complete(pair.before)) for pair in self.pairs)
        return {
            address: {key.user for key, total in counts.totals.items() if self._may_write(total.text)}
            if counts
            else None
            for address, counts in counted
        }

    @property
    def makes_statements_fail(self) -> bool:
        return any(fate.error is not None for each in (*self.seen, *self._samples) for fate in each.new_fates)

    def guards(self) -> list[Guard]:
        """For each hostgroup, the objections that its first statement meets."""
        found: dict[tuple[str, int], Guard] = {}
        for detour in (each for each in (*self.seen, *self._samples) if each.new_fates):
            writes = self._may_write(detour.query.digest_text) and detour not in self._unlikely_writes
            for target, guard in _objections(detour, writes=writes):
                found.setdefault((guard.name, target), guard)
        return list(found.values())

    def mirrored_writes(self) -> Iterator[Guard | str]:
        """A mirror is for another cluster. In the statement's own, a write takes effect twice."""
        for detour in (each for each in (*self.seen, *self._samples) if self._may_write(each.query.digest_text)):
            old, new = (_mirror(routes[0]) for routes in (detour.before, detour.after))
            target, home = new[0], detour.after[0].fate.hostgroup
            if new in (old, (None, None)) or home is None:
                continue
            what = f"A statement of {detour.query.user} such as `{detour.text}`"
            if target is None:
                yield f"WARNING: {what} is mirrored by a flag. If that ends in its own cluster, it is written TWICE."
            elif _cluster_nodes(detour.proxy, home) & _cluster_nodes(detour.proxy, number(target)):
                effect = f"Hostgroup {target} is of the same cluster, so it would be written TWICE."
                yield Guard("wrong-hostgroup", f"{what} would be mirrored. {effect}")

    @cached_property
    def _unlikely_writes(self) -> list[Detour]:
        return [sample for sample in self._samples if sample.new_fates and self._is_of_reading_user(sample)]

    def warnings(self) -> Iterator[str]:
        """The objections that a write would meet, for each user of which the digests show none."""
        for user, sample in {each.query.user: each for each in reversed(self._unlikely_writes)}.items():
            for _, guard in set(_objections(sample, writes=True)) - set(_objections(sample, writes=False)):
                yield f"WARNING: {guard.message} The digests show no write of {user}."

    def notes(self) -> Iterator[str]:
        for proxy in self._counted:
            if reason := proxy.why_not(catalog.QUERY_COUNTS):
                yield f"Which statements of {proxy.address} go somewhere else is NOT known: {reason}."
        if not self.seen:
            if not all(proxy.why_not(catalog.QUERY_COUNTS) for proxy in self._counted):
                yield "ProxySQL has counted no statement on which this could be tried."
            return
        moved = [detour for detour in self.seen if detour.differs]
        tried = plural(_count(self.seen), "recent statement")
        if not moved:
            yield f"Of {tried}, none goes somewhere else."
        else:
            lines = list(dict.fromkeys(map(str, moved)))
            yield f"Of {tried}, {_count(moved)} would go somewhere else, except in an open transaction:"
            yield from (f"  {line}" for line in lines[:_LISTED])
            yield from [f"  and {len(lines) - _LISTED} more"] * (len(lines) > _LISTED)
        if any(len(fates) > 1 for detour in moved for fates in detour.fates):
            yield "Where a line says 'or', it depends on a rule that cannot be decided from a digest."
        if any(rule.get("match_pattern") for pair in self.pairs for rule in pair.new.chain.rules):
            yield "Digests have no values or comments, so a match_pattern may find more or less in the real statements."
        if left_out := sum(each.left_out for each in filter(None, map(QueryCounts.of, self._counted))):
            yield f"{plural(left_out, 'more recent statement')} could not be read within the limit."

    def note_on(self, rule_id: str) -> Iterator[str]:
        """How many of the statements a rule would match, and which earlier rule keeps others from it."""
        matched = [d for d in self.seen if any(r["rule_id"] == rule_id for way in d.after for r in way.walk.matched)]
        doubts = [(d, v.why) for d in matched for v in d.after[0].walk.assumed if v.rule["rule_id"] == rule_id]
        if doubts:
            unknown = _count([detour for detour, _ in doubts])
            yield f"Rule {rule_id} may match {_count(matched)} of them. For {unknown} it is NOT known: {doubts[0][1]}."
        elif self.seen:
            yield f"Rule {rule_id} matches {_count(matched) or 'none'} of them."
        stoppers: dict[str, list[Detour]] = {}
        for _, proxy, _, new in self.pairs:
            for detour in (each for each in self.seen if each.proxy is proxy):
                if stopper := _stopper(new.chain, rule_id, detour.query, detour.after[0].walk):
                    stoppers.setdefault(stopper, []).append(detour)
        for stopper, detours in stoppers.items():
            yield (
                f"It would match {_count(detours)}{' more' * bool(matched)}, but rule {stopper} ends their "
                f"search first. To change that, place it with --before {stopper}."
            )
        if not stoppers:
            yield from self._note_on_example(rule_id)

    def _note_on_example(self, rule_id: str) -> Iterator[str]:
        """Which earlier rule takes a statement that is made up from the rule's own pattern."""
        users: dict[tuple[str, str], dict[str, None]] = {}
        for *_, new in self.pairs:
            for rule in (rule for rule in new.chain.rules if rule["rule_id"] == rule_id):
                text = _example(rule.get("match_digest") or rule.get("match_pattern") or "")
                named = [*(each.get("username") for each in (rule, *new.chain.rules)), *new.users]
                known = [name for name in dict.fromkeys(named) if name in new.users]
                for user in known[:_MOST_SAMPLE_USERS] if text else ():
                    query = ClientQuery(text, text, "", user, rule.get("schemaname") or "")
                    if stopper := _stopper(new.chain, rule_id, query, new.routes(query)[0].walk):
                        users.setdefault((stopper, text), {})[user] = None
        for (stopper, text), names in users.items():
            yield (
                f"A statement of {some(names)} such as `{text[:_TEXT_SHOWN]}` would NOT reach rule {rule_id}, as rule "
                f"{stopper} ends its search first. To change that, place it with --before {stopper}."
            )


def _mirror(route: Route) -> tuple[Cell, Cell]:
    """The hostgroup and the flag to which a copy of the statement is sent."""
    hostgroup, flag = (route.walk.last_to_set(column) or {} for column in ("mirror_hostgroup", "mirror_flagOUT"))
    return hostgroup.get("mirror_hostgroup"), flag.get("mirror_flagOUT")


def _cluster_nodes(proxy: Proxy, hostgroup: int) -> set[Address]:
    group = next((group for group in drift.monitored_groups(proxy) if hostgroup in group), (hostgroup,))
    return {row.address for row in proxy.servers_in(group)}


def _objections(detour: Detour, *, writes: bool) -> Iterator[tuple[int, Guard]]:
    """Each with the hostgroup that it is about."""
    used = [fate.hostgroup for fate in detour.fates[0] if fate.hostgroup is not None]
    what = f"A statement of {detour.query.user} such as `{detour.text}`"
    for target in (fate.hostgroup for fate in detour.new_fates if fate.hostgroup is not None):
        yield from ((target, guard) for guard in wrong_hostgroup(detour.proxy, what, writes, used, target))
        if not any(row.serving for row in detour.proxy.servers_in([target])):
            message = f"Hostgroup {target} has no usable server, so queries sent there would fail."
            yield target, Guard("empty-hostgroup", message)


def sample_users(rules: Sequence[Record], pair: RouterPair) -> list[str]:
    """The users that those rules name, those that change, and one for each default hostgroup."""
    users = pair.new.users
    changed = [name for name, row in users.items() if row != pair.old.users[name]]
    by_default = {row.get("default_hostgroup"): name for name, row in users.items()}
    names = [*(rule.get("username") for rule in rules), *changed, *by_default.values()]
    return [name for name in dict.fromkeys(names) if name in users][:_MOST_SAMPLE_USERS]


def _example(pattern: str) -> str:
    """A text that a simple pattern matches. For any other pattern it is a guess, which the caller must test."""

    def literal(found: re.Match[str]) -> str:
        return " ... " if found["gap"] else " " if found["space"] else found["escaped"] or ""

    return " ".join(_NOT_LITERAL.sub(literal, pattern).split())


def _stopper(chain: Chain, rule_id: str, query: ClientQuery, walk: Walk) -> str | None:
    """The id of the rule that ends the walk before it comes to `rule_id`, if that rule would have matched."""
    if not walk.is_applied or any(visit.rule["rule_id"] == rule_id for visit in walk.visits):
        return None
    alone = Chain([rule for rule in chain.rules if rule["rule_id"] == rule_id], chain.variables)
    return walk.matched[-1]["rule_id"] if next(alone.walks(query)).matched else None


def _count(detours: Sequence[Detour]) -> int:
    return len({(detour.query.digest, detour.query.user) for detour in detours})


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
