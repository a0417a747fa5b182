"""The checks of a read/write split, which change or fail a statement because a reader would give a wrong answer.

The rule for the readers knows only the tables and views that existed when it was written. So a client must not be able
to make another one for which only the writer can answer.
"""

import re
from collections.abc import Collection, Sequence
from functools import cached_property

from proxydeck.frozen import frozen
from proxydeck.model.config import Definition
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import RULES, USERS
from proxydeck.model.text import number, some
from proxydeck.rules import keeping_rules, patterns, set_rules
from proxydeck.rules.chain import ClientQuery, Router, clients_of
from proxydeck.rules.split import (
    ASKS_THE_SESSION,
    EMPTY_COMMENT,
    OWN_SETTINGS,
    READS_NODES_OWN,
    WRITER_ONLY,
    WRITES,
    is_reader_rule,
)

# The digests of the statements that are sent to the rules below. All others pass them by. The digest of a statement
# that is wholly inside one of MariaDB's own comments is empty, and it may also lack only its first words.
DEFINES = r"\b(?:CREATE|ALTER|RENAME|EXECUTE IMMEDIATE)\b|storage_engine|^ ?(?:TEMPORARY |TABLE |$)"
_COUNTS_EARLIER_ROWS = r"^(?!CREATE|ALTER|.*SQL_CALC_FOUND_ROWS)[^;]*\bFOUND_ROWS ?\( ?\)"
COUNTS_WARNINGS = r"^(?!CREATE|ALTER).*@@(?:\w+\.)?(?:warning|error)_count\b"
_MAY_NEED_CHECKS = rf"{DEFINES}|{_COUNTS_EARLIER_ROWS}|{COUNTS_WARNINGS}|{set_rules.HAS_A_SET}"
_MAY_CHANGE_SESSION = f"{DEFINES}|{set_rules.HAS_A_SET}"
# This plus a cluster's writer hostgroup is the flagIN of that cluster's rules.
_FIRST_FLAG = 1_000_000

# An engine is replaced only where it stands between the closing bracket and the end of the statement, among options
# that InnoDB has too. Such text cannot be a part of a string or of an expression.
_OPTIONS = (
    r"(?:\s+(?:DEFAULT\s+)?(?:CHARSET|CHARACTER\s+SET|COLLATE|AUTO_INCREMENT|PAGE_CHECKSUM)(?:\s*=\s*|\s+)\w+){0,5}"
)
_COMMENT = r"(?:\s+COMMENT\s*=?\s*\x27[^\x27\\]*\x27)?"
BECOMES_INNODB: Record = {
    "match_digest": r"^CREATE +(?:OR REPLACE +)?TABLE ",
    "match_pattern": (
        rf"(\){_OPTIONS})\s*\bENGINE(?:\s*=\s*|\s+)(?:MyISAM|Aria|MEMORY|HEAP)(?={_OPTIONS}{_COMMENT}[\s;]*$)"
    ),
    "replace_pattern": r"\1 ENGINE=InnoDB",
    "comment": "proxydeck: the readers would not get the rows of a new table that is not InnoDB",
}
KEEPS_TEMPORARY_TABLE: Record = {
    "match_pattern": keeping_rules.ANY_SPELLING,
    "multiplex": "0",
    "next_query_flagIN": str(WRITER_ONLY),
    "comment": "proxydeck: a session keeps the connection that has its temporary table",
}
COUNT_FAILS: Record = {
    "match_digest": _COUNTS_EARLIER_ROWS,
    "error_msg": "FOUND_ROWS() would not count the rows that a reader found. Put SQL_CALC_FOUND_ROWS in the SELECT.",
    "comment": "proxydeck: FOUND_ROWS() needs the connection of the SELECT before it",
}
WARNING_COUNT_FAILS: Record = {
    "match_digest": COUNTS_WARNINGS,
    "error_msg": "This would not count the warnings that a reader raised. Use SHOW WARNINGS, or the driver's count.",
    "comment": "proxydeck: @@warning_count needs the connection of the statement before it",
}
_WHY_WRITER = "for the session, a variable, a lock, a system schema, or a name that proxydeck rules lists"
_ON_A_NODE = "do this on a node, and run: proxydeck doctor --fix stale-reads. That also forgets former names."
_CHANGES_TABLE = r"\b(?:CREATE(?: OR REPLACE)?|ALTER(?: ONLINE| IGNORE)*|RENAME) TABLES?\b|\bSET\b.*storage_engine|^ ?$"
_ENTRY_COMMENT = "proxydeck: this may do something that the readers cannot follow"
_FAILS_TABLE = "proxydeck: no other new table may have such an engine"
_FAILS_VIEW = "proxydeck: no new view or function may need the writer"

# The engines that MariaDB and Percona ship, and that keep rows which Galera does not copy.
_ENGINES = "MyISAM|Aria|Maria|MEMORY|HEAP|MERGE|MRG_MyISAM|CSV|ARCHIVE|RocksDB|TokuDB|Mroonga|CONNECT|S3|ColumnStore"
_OTHER_ENGINE = rf"\b(?:(?:default_|enforce_)?storage_)?ENGINE\b(?:[\s:=`\x22\x27]++|/\*.*?\*/)*+(?:{_ENGINES})\b"
# Strings, quoted names, comments, tests of a column that is called engine, temporary tables and queries.
_HARMLESS_PARTS = (
    r"\x27(?:[^\x27\\]++|\\.)*+\x27|\x22(?:[^\x22\\]++|\\.)*+\x22|`[^`]*`|/\*(?!M?!).*?\*/|(?:#|--(?=\s))[^\n]*"
    r"|(?:\(|\b(?:AND|OR))\s*ENGINE\b|\b(?:TEMPORARY\s+TABLE|SELECT)\b[^;]*"
)
# What may stand between a keyword and the name of its table or view.
_UP_TO_NAME = r"[\s(]*(?:IF\s+(?:NOT\s+)?EXISTS\s+)?(?:[`\w]+\.)?`?"
# Short words for each of these rules, by its match_digest or else by its comment.
KINDS = {
    DEFINES: "a definition",
    _MAY_NEED_CHECKS: "a definition, a count or a SET",
    _MAY_CHANGE_SESSION: "a definition or a SET",
    _ENTRY_COMMENT: "an empty comment",
    **set_rules.KINDS,
    BECOMES_INNODB["match_digest"]: "a new MyISAM, Aria or MEMORY table",
    _COUNTS_EARLIER_ROWS: "FOUND_ROWS()",
    COUNTS_WARNINGS: "@@warning_count",
    KEEPS_TEMPORARY_TABLE["comment"]: "a temporary table",
    _FAILS_TABLE: "a table that is not InnoDB",
    _FAILS_VIEW: "a view or function that needs the writer",
}

_WRITE = "UPDATE t SET a = ?"


def flag_of(writer_hostgroup: int) -> str:
    return str(_FIRST_FLAG + writer_hostgroup)


def failing_definitions(writer_only: Collection[str]) -> list[Record]:
    """The rules that fail a new table, view or function which needs the writer.

    One of those that the split knows may be made again, as a dump does.
    """
    # A definition that is sent in another character set than UTF-8 is not worth failing all others for.
    known = rf"(?:{'|'.join(map(re.escape, sorted(writer_only))) or '(*FAIL)'})(?![\w$]|`?\.|[^\x01-\x7f])"
    named = _UP_TO_NAME + known
    renamed = rf"\bRENAME\s+TABLES?\b(?:[^;]*?,)?{named}`?\s+TO\b|\bTABLE\b{named}`?\s+RENAME\s+(?!COLUMN|INDEX|KEY)"
    copied = rf"\bLIKE\b(?:{named}|[\s(`]*{READS_NODES_OWN})"
    passed_over = rf"(?:{_HARMLESS_PARTS}|\bTABLE\b{named}[^;]*)(*SKIP)(*FAIL)"
    # A digest has no strings or comments. A function that writes fails anyway in a reader's read-only sessions.
    header = rf"\b(?:CREATE|ALTER)(?: (?!TABLE\b)[^ ]+){{0,9}}? (?:VIEW|FUNCTION)\b(*COMMIT)(?!{named}|.*?(?:{WRITES}))"
    uses = rf"(?:JOIN\b|\bFROM\b(?:.*?,)??){named}|(?<![\w$]){known}`? ?\(|\bCALL [`\w.]+ ?[(;]"
    return [
        {
            "match_digest": _CHANGES_TABLE,
            "match_pattern": rf"(?s){copied}|{renamed}|{passed_over}|{_OTHER_ENGINE}",
            "error_msg": f"The readers would get no rows of a table that is not InnoDB. Use InnoDB. Or {_ON_A_NODE}",
            "comment": _FAILS_TABLE,
        },
        {
            "match_digest": rf"(?s){header}(?:.*?(?:{ASKS_THE_SESSION}|{uses})|(?<=VIEW).*?{READS_NODES_OWN})",
            "error_msg": f"This needs the writer: {_WHY_WRITER}. So {_ON_A_NODE}",
            "comment": _FAILS_VIEW,
        },
    ]


def is_refusal(rule: Record) -> bool:
    return rule.get("comment") in (_FAILS_TABLE, _FAILS_VIEW)


def has_checks(proxy: Proxy, layer: Layer) -> bool:
    return any(map(is_refusal, proxy.records(RULES, layer)))


def would_fail(statement: str, writer_only: Collection[str]) -> bool:
    """Whether the rules fail a definition that is written as a digest is."""
    if not patterns.finds(DEFINES, statement, caseless=True) or _matches(BECOMES_INNODB, statement):
        return False
    return any(_matches(rule, statement) for rule in failing_definitions(writer_only))


def makes_table(body: str, writer_only: Collection[str]) -> bool:
    """Whether a stored program gives a table another engine than InnoDB, perhaps by dynamic SQL. No rule sees that."""
    statements = re.findall(r"\b(?:CREATE|ALTER|RENAME)\s[^;]*", re.sub(r"[\s'\"]+", " ", body), re.IGNORECASE)
    return any(_matches(failing_definitions(writer_only)[0], statement) for statement in statements)


def _matches(rule: Record, text: str) -> bool:
    return all(
        patterns.finds(rule.get(column) or "", text, caseless=True) for column in ("match_digest", "match_pattern")
    )


@frozen
class SplitEntries:
    """The rules that lead to one cluster's checks, in one layer of a proxy.

    Whatever one user of the cluster makes, the others may read. On a proxy that serves nothing else, the rules apply to
    everybody, and so also to a user who is added later by hand.
    """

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
            *((each, 0, _MAY_NEED_CHECKS) for each in split_clients),
            *((each, 0, DEFINES) for each in unsplit),
            *((each, WRITER_ONLY, DEFINES) for each in checked),
        ]
        sending = {"flagOUT": self._flag, "comment": _ENTRY_COMMENT}
        by_digest = [{**each, "flagIN": str(flag), "match_digest": digest} for each, flag, digest in entries]
        by_text = ({**rule, "match_digest": None, "match_pattern": EMPTY_COMMENT} for rule in by_digest)
        own_settings = (
            {**each, "flagIN": str(OWN_SETTINGS), **cells}
            for each in checked
            for cells in set_rules.locking(_MAY_CHANGE_SESSION)
        )
        return [{**rule, **sending} for rule in (*by_digest, *by_text, *own_settings)]

    @property
    def problem(self) -> str | None:
        """Who escapes the checks, or meets the split's rules although it uses another cluster."""
        if self.strays:
            return self.about_strays
        checked = [clients_of(rule) for rule in self.present if rule.get("flagIN") == str(WRITER_ONLY)]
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
        return flag_of(self.definition.writer)

    @cached_property
    def _reader_rules(self) -> list[Record]:
        reading = (rule for rule in self._active if rule.get("destination_hostgroup") == str(self.definition.reader))
        return [rule for rule in reading if is_reader_rule(rule)]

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
