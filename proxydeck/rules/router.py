"""Where a proxy sends a statement: by its rules, then fast routing, the statement's comment and the user's default."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from proxydeck.model.frame import Record, Table
from proxydeck.model.normalise import keyed
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.names import FAST_ROUTING, RULES, USERS
from proxydeck.model.text import number
from proxydeck.rules.chain import Chain, ClientQuery, Walk
from proxydeck.rules.digest_text import hostgroup_in_comment

MOST_WAYS = 32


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
