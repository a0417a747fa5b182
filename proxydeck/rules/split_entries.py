"""Whose statements meet the checks of a split. Whatever one user of the cluster makes, the others may read.

On a proxy that serves nothing else, the rules apply to everybody, and so also to a user who is added later by hand.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from proxydeck.model.config import Definition
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.names import RULES, USERS
from proxydeck.model.text import number, some
from proxydeck.rules import split, split_refusals
from proxydeck.rules.chain import ClientQuery, clients_of
from proxydeck.rules.router import Router

_WRITE = "UPDATE t SET a = ?"
_COMMENT = "proxydeck: this may do something that the readers cannot follow"


@dataclass(frozen=True)
class SplitEntries:
    """The rules that lead to one cluster's checks, in one layer of a proxy."""

    proxy: Proxy
    definition: Definition
    layer: Layer = Layer.MEMORY

    @cached_property
    def present(self) -> list[Record]:
        return [rule for rule in self._active if rule.get("flagOUT") == self._flag]

    @property
    def split_clients(self) -> list[Record]:
        """Whose reads are split, and rightly so."""
        return [clients_of(rule) for rule in self._reader_rules if rule not in self.strays]

    @cached_property
    def strays(self) -> list[Record]:
        """The rules that send a user's reads to this cluster's readers, although its writes go to other servers."""
        others = self._users(own=False) if self._other_hostgroups else set()
        suspects = [rule for rule in self._reader_rules if rule.get("username") in others]
        router = Router(self.proxy, self.layer) if suspects else None
        writes = (
            (rule, ClientQuery(_WRITE, _WRITE, "", rule["username"], rule.get("schemaname") or "")) for rule in suspects
        )
        return [
            rule
            for rule, write in writes
            if router
            and all(way.fate.hostgroup in self._other_hostgroups for way in router.routes(write, briefly=True))
        ]

    @property
    def about_strays(self) -> str | None:
        names = some(dict.fromkeys(rule["username"] for rule in self.strays))
        return f"Reads of user {names} go to this cluster, but its writes go to other servers." if self.strays else None

    def wanted(self, split_clients: Sequence[Record]) -> list[Record]:
        """The rules that there should be, if the reads of those clients are split."""
        checked: list[Record] = [{}]
        unsplit = [] if {} in split_clients else checked
        if self._other_hostgroups and unsplit:
            named = {each["username"] for each in split_clients if list(each) == ["username"]}
            unsplit = [{"username": user} for user in sorted(self._users(own=True) - named)]
            checked = [*split_clients, *unsplit]
        # A count is right where the reads are not split, and in a session that stays on the writer.
        entries = [
            *((each, 0, split_refusals.DEFINES_OR_COUNTS) for each in split_clients),
            *((each, 0, split_refusals.DEFINES) for each in unsplit),
            *((each, split.WRITER_ONLY, split_refusals.DEFINES) for each in checked),
        ]
        sending = {"flagOUT": self._flag, "comment": _COMMENT}
        by_digest = [{**each, "flagIN": str(flag), "match_digest": digest} for each, flag, digest in entries]
        by_text = ({**rule, "match_digest": None, "match_pattern": split.EMPTY_COMMENT} for rule in by_digest)
        return [{**rule, **sending} for rule in (*by_digest, *by_text)]

    @property
    def problem(self) -> str | None:
        """Who escapes the checks, or meets the split's rules although it uses another cluster."""
        if self.strays:
            return self.about_strays
        checked = [clients_of(rule) for rule in self.present if rule.get("flagIN") == str(split.WRITER_ONLY)]
        if not (checked and (split_clients := self.split_clients)):
            return None
        if {} not in checked:
            named = {each["username"] for each in checked if list(each) == ["username"]}
            unchecked = sorted(self._users(own=True) - named)
            return nothing_stops(some(unchecked)) if unchecked else None
        if {} not in split_clients and (others := sorted(self._users(own=False))):
            return f"The split's limits on new tables also apply to {some(others)}, of another cluster."
        return None

    @property
    def _flag(self) -> str:
        return split_refusals.flag_of(self.definition.writer)

    @cached_property
    def _reader_rules(self) -> list[Record]:
        reading = (rule for rule in self._active if rule.get("destination_hostgroup") == str(self.definition.reader))
        return [rule for rule in reading if split.is_reader_rule(rule)]

    @cached_property
    def _active(self) -> list[Record]:
        return [rule for rule in self.proxy.records(RULES, self.layer) if rule.get("active") == "1"]

    @cached_property
    def _other_hostgroups(self) -> set[int]:
        """The hostgroups that lead to other servers than this cluster's."""
        rows, own = self.proxy.servers(self.layer), self.definition.hostgroups
        nodes = {row.address for row in rows if row.hostgroup in own}
        others = {row.hostgroup for row in rows if row.address not in nodes}
        return others.union(*(d.hostgroups for d in self.proxy.definitions(self.layer) if others & set(d.hostgroups)))

    def _users(self, *, own: bool) -> set[str]:
        """A user counts as this cluster's unless its default hostgroup leads elsewhere."""
        homes = ((row, number(row.get("default_hostgroup"))) for row in self.proxy.records(USERS, self.layer))
        return {row.get("username") or "" for row, home in homes if (home not in self._other_hostgroups) == own}


def nothing_stops(who: str) -> str:
    return f"Nothing stops {who} from making a table or view that needs the writer."
