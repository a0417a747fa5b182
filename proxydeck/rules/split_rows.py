"""Making a read/write split correct, for `setup --split` and `doctor --fix stale-reads`: its edits and its guard."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count

from proxydeck.clients.connection_state import counting_earlier_rows
from proxydeck.errors import InputError
from proxydeck.model.config import Definition
from proxydeck.model.digests import SeenStatement
from proxydeck.model.edits import Change, Edit, Guard, edited
from proxydeck.model.frame import Cell, Record
from proxydeck.model.node import NodeState
from proxydeck.model.normalise import stored_digest
from proxydeck.model.proxy import Proxy
from proxydeck.model.stored_programs import NodePrograms, Program, ProgramKind, reaching
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import FAST_ROUTING, RULES, USERS
from proxydeck.model.text import listing, number, some
from proxydeck.model.versions import release
from proxydeck.rules import driver_rules, recycling, set_rules, split, split_refusals
from proxydeck.rules.chain import CLIENT_COLUMNS, clients_of
from proxydeck.rules.split import writer_only_names
from proxydeck.rules.split_refusals import SplitEntries

# How many ids stay free between the split's rules and the others, for the rules that are later put first.
_ROOM = 1000
# More names than this could make a pattern too large for ProxySQL to compile.
_MOST_NAMES = 200
_MARKING_RULE: Record = {
    "match_digest": split.LEAVES_STATE,
    "next_query_flagIN": str(split.WRITER_ONLY),
    "comment": "proxydeck: a session that may have temporary tables, locks or variables stays on the writer",
}
_REJOINING_RULES: list[Record] = [
    {"flagIN": str(flag), "flagOUT": "0", "comment": "proxydeck: all later rules apply to such a session too"}
    for flag in (split.WRITER_ONLY, split.OWN_SETTINGS)
]
_REWRITING_RULE: Record = {
    "match_digest": split.SETS_CHARACTER_SET,
    "match_pattern": r"\bSET\s+(?:CHARACTER\s+SET|CHARSET)\b",
    "replace_pattern": "SET NAMES",
    "comment": "proxydeck: SET CHARACTER SET would stop a reader's connection from waiting for commits",
}
# A SET to which further assignments can be added.
_ASSIGNMENTS = re.compile(r"\s*SET\s+(?!(?:\w+\s+)?TRANSACTION\b|ROLE\b|STATEMENT\b)[^;#]*", re.IGNORECASE)

_GUARD = "split-unsafe"


@dataclass
class SplitRows:
    """One proxy's part in a split. `proxies` are all of them, and `nodes` the cluster's members that answered."""

    proxy: Proxy
    definition: Definition
    proxies: Sequence[Proxy]
    nodes: Sequence[NodeState]
    # What those nodes have stored.
    stored: Sequence[NodePrograms]
    edits: list[Edit] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # For each rule for the readers that is added, the columns that say whose statements it is for.
    clients: list[Record] = field(default_factory=list)
    # The users that had no split until now.
    new_users: list[str | None] = field(default_factory=list)

    def add(self, users: Iterable[str | None] = ()) -> None:
        """Make the proxy's present split correct, and split the reads of these users too. None is everybody."""
        loose = [rule for rule in split.loose_rules(self.proxy, self.definition, Layer.MEMORY) if rule["flagIN"] == "0"]
        present = self._entries.split_clients
        known = [*present, *map(clients_of, loose)]
        self.new_users = [user for user in users if {} not in known and clients_of({"username": user}) not in known]
        for clients in (*map(clients_of, loose), *(clients_of({"username": user}) for user in self.new_users)):
            if {} not in present and clients not in present:
                present.append(clients)
                self.clients.append(clients)
        if obstacle := next(split.obstacles(self.proxy), None):
            raise InputError(obstacle)
        checking = [*(self._checking_rules() if present else ()), *self._entry_rules(present)]
        readers = map(self._reader_rule, self.clients)
        self._add_rules([_REWRITING_RULE, set_rules.PINS, *_REJOINING_RULES, _MARKING_RULE, *checking, *readers])
        self._keep_on_the_writer()
        self._disarm(loose)
        others = [rule for rule in self._to_readers() if rule not in loose and not split.is_reader_rule(rule)]
        self._make_reads_wait(read_only=not others and not self._has_other_senders())

    def follow_users(self) -> None:
        """Make the checks of the proxy's present split apply to the right users."""
        if self._entries.problem:
            self._add_rules(self._entry_rules(self._entries.split_clients))

    @property
    def guards(self) -> list[Guard]:
        """Signs that an application does something that no split can make right."""
        users = [clients.get("username") for clients in self.clients]
        statements = [seen for seen in self.proxy.seen_statements if None in users or seen.user in users]
        programs = dict.fromkeys(program for node in self.stored for program in node.programs)
        messages = [
            *_locking_sets(self.proxy, users, self.new_users),
            *(_asking_the_reader(self.proxy, statements, programs) if users else ()),
            *_recycling_sessions(self.proxy),
            *(_hidden_temporary_tables(programs) if self.new_users else ()),
            *(_new_engines(statements, self.stored, self._writer_only) if users else ()),
        ]
        return [Guard(_GUARD, message) for message in messages]

    @property
    def later(self) -> list[Edit]:
        """The edit that fails FOUND_ROWS(), if a session may be counting rows now. No rule has marked that one yet."""
        is_counting = any("SQL_CALC_FOUND_ROWS" in seen.text.upper() for seen in self.proxy.seen_statements)
        return self._adding(split_refusals.COUNT_FAILS) if is_counting and self._adding(_MARKING_RULE) else []

    def _adding(self, rule: Record) -> list[Edit]:
        return [edit for edit in self.edits if not edit.before and rule.items() <= (edit.after or {}).items()]

    @cached_property
    def _writer_only(self) -> list[str]:
        names = writer_only_names(self.stored)
        if len(names) > _MOST_NAMES:
            raise InputError(
                f"A split can keep {_MOST_NAMES} tables and views on the writer, and {len(names)} need that, such as "
                f"{some(names)}. Convert the tables with ALTER TABLE ... ENGINE=InnoDB, so that Galera copies them."
            )
        return names

    def _to_readers(self) -> list[Record]:
        rules = (rule for rule in self.proxy.records(RULES) if rule["active"] == "1")
        return [rule for rule in rules if rule["destination_hostgroup"] == str(self.definition.reader)]

    def _has_other_senders(self) -> bool:
        columns = ((USERS, "default_hostgroup"), (FAST_ROUTING, "destination_hostgroup"))
        reader = str(self.definition.reader)
        return any(row[column] == reader for table, column in columns for row in self.proxy.records(table))

    def _checking_rules(self) -> list[Record]:
        """The rules that change, pin or fail a statement. Last first."""
        checks = [
            {"flagOUT": "0", "comment": "proxydeck: all later rules apply to such a statement too"},
            split_refusals.KEEPS_TEMPORARY_TABLE,
            set_rules.DISGUISES,
            set_rules.FAILS,
            set_rules.DROPS_COMMENTS,
            split_refusals.WARNING_COUNT_FAILS,
            split_refusals.COUNT_FAILS,
            *split_refusals.failing_definitions(self._writer_only),
            split_refusals.BECOMES_INNODB,
        ]
        return [{"flagIN": split_refusals.flag_of(self.definition.writer), **rule} for rule in checks]

    def _entry_rules(self, split_clients: Sequence[Record]) -> list[Record]:
        """The rules that should lead to those checks. Any other is removed, and so are the strays."""
        wanted = self._entries.wanted(split_clients) if split_clients else []
        kept = set(map(_entry_key, wanted))
        surplus = (rule for rule in self._entries.present if _entry_key(rule) not in kept)
        self.edits += (Edit.of(self.proxy.address, RULES, rule, None) for rule in (*surplus, *self._entries.strays))
        missing = kept.difference(map(_entry_key, self._entries.present))
        return [rule for rule in wanted if _entry_key(rule) in missing]

    @cached_property
    def _entries(self) -> SplitEntries:
        return SplitEntries(self.proxy, self.definition)

    def _add_rules(self, rules: Iterable[Record]) -> None:
        """Add each rule ahead of all others. None has apply=1, so a later rule can still choose another hostgroup."""
        own = self.proxy.records(RULES)
        everywhere = [rule for proxy in self.proxies for rule in proxy.records(RULES)]
        lowest = min([0, *(number(rule["rule_id"]) for rule in everywhere)])
        new_ids = count(lowest - (1 if any(map(split.ends_split, everywhere)) else _ROOM), -1)
        taken = {rule["rule_id"] for rule in own}
        for wanted in rules:
            if not any(_alike(own, wanted)):
                # A rule that another proxy has gets the same id here.
                known = (rule["rule_id"] for rule in _alike(everywhere, wanted) if rule["rule_id"] not in taken)
                rule_id = next(known, None) or str(next(new_ids))
                row = {"rule_id": rule_id, "active": "1", "apply": "0", **wanted}
                self.edits.append(Edit.of(self.proxy.address, RULES, None, row))
        if self._adding(split_refusals.BECOMES_INNODB):
            self.notes.append(
                "From now on, a table that a client creates as MyISAM, Aria or MEMORY BECOMES InnoDB, because the "
                "readers would not get its rows otherwise. Any other way to make a table, view or function that needs "
                "the writer FAILS with error 1148, and so do @@warning_count and FOUND_ROWS() without "
                "SQL_CALC_FOUND_ROWS."
            )
        if self.clients:
            whose = listing(dict.fromkeys(clients.get("username") or "every user" for clients in self.clients))
            self.notes.append(
                f"A SELECT of {whose} goes to the readers if it is outside a transaction and uses only tables and "
                "common functions. Everything else stays on the writer."
            )

    def _reader_rule(self, clients: Record) -> Record:
        return {
            **clients,
            "match_digest": split.HARMLESS_DIGEST,
            "destination_hostgroup": str(self.definition.reader),
            **split.reader_cells(self._writer_only),
        }

    def _keep_on_the_writer(self) -> None:
        """Give the names of new tables and views to the rules that the proxy has already."""
        own = (rule for rule in self._to_readers() if split.is_reader_rule(rule))
        outdated = [rule for rule in own if split.is_outdated(rule, self.stored)]
        pattern = split.reader_cells(self._writer_only)
        self.edits += (Edit.of(self.proxy.address, RULES, rule, {**rule, **pattern}) for rule in outdated)
        for wanted in split_refusals.failing_definitions(self._writer_only) if outdated else ():
            flag = {"flagIN": split_refusals.flag_of(self.definition.writer)}
            for rule in _alike(self.proxy.records(RULES), {**wanted, **flag}):
                if not wanted.items() <= rule.items():
                    self.edits.append(Edit.of(self.proxy.address, RULES, rule, {**rule, **wanted}))
        if self._writer_only and (outdated or self.clients):
            self.notes.append(
                f"Reads of {some(self._writer_only)} stay on the writer. Galera copies only InnoDB's rows, and a view "
                "may write, take a lock or depend on the session."
            )
        if self.clients and all(node.problem for node in self.stored):
            problem = next((node.problem for node in self.stored), "")
            self.notes.append(f"NOT CHECKED for tables and views that a reader would answer wrongly. {problem}")

    def _disarm(self, rules: Sequence[Record]) -> None:
        """Take away the rules' destination. They stay, since they may also cache, or keep a statement from others."""
        self.edits += (Edit.of(self.proxy.address, RULES, r, {**r, "destination_hostgroup": None}) for r in rules)
        if rules:
            ids = listing(rule["rule_id"] for rule in rules)
            self.notes.append(f"Rule {ids} sent every kind of SELECT to the readers. It keeps all but its destination.")

    def _make_reads_wait(self, *, read_only: bool) -> None:
        proxy = self.proxy
        if not proxy.table(split.ATTRIBUTES).columns:
            raise InputError(
                f"{proxy.address} lacks {split.ATTRIBUTES}, which a split needs. Use ProxySQL 2.5 or later."
            )
        for hostgroup in split.waiting_hostgroups(self.definition):
            if split.WAIT not in split.init_connect(proxy, hostgroup, Layer.MEMORY):
                self._set_init_connect(hostgroup, read_only=read_only and hostgroup == self.definition.reader)
        if edits := recycling.stopping(proxy):
            self.edits += edits
            self.notes.append(recycling.NOTE)

    def _set_init_connect(self, hostgroup: int, *, read_only: bool) -> None:
        proxy = self.proxy
        present = split.init_connect(proxy, hostgroup, Layer.MEMORY).rstrip("; \n")
        if present and not _ASSIGNMENTS.fullmatch(present):
            raise InputError(
                f"The init_connect of hostgroup {hostgroup} on {proxy.address} is not one SET of variables, so the "
                "wait for earlier commits cannot be added to it. Write it as one, and repeat this."
            )
        added = [split.WAIT, *([f"SESSION {_read_only_variable(self.nodes)} = 1"] if read_only else [])]
        before = split.attributes(proxy, hostgroup, Layer.MEMORY)
        after = {
            **(before or _like_no_attributes(proxy, hostgroup)),
            "init_connect": f"{f'{present},' if present else 'SET'} {', '.join(added)}",
        }
        self.edits.append(Edit.of(proxy.address, split.ATTRIBUTES, before, after))
        self.notes.append(
            f"A read in hostgroup {hostgroup} waits until its node has applied all earlier commits."
            + " A write there fails with error 1792." * read_only
        )


def checks_for_users(proxies: Sequence[Proxy], edits: Sequence[Edit]) -> Change:
    """What the splits on those proxies need, once the edits have added or moved users."""
    wanted = [edited(proxy, edits) for proxy in proxies]
    more: list[Edit] = []
    for place, proxy in enumerate(wanted):
        for definition in proxy.definitions(Layer.MEMORY) if split_refusals.has_checks(proxy, Layer.MEMORY) else ():
            rows = SplitRows(wanted[place], definition, wanted, (), ())
            rows.follow_users()
            more += rows.edits
            wanted[place] = edited(wanted[place], rows.edits) if rows.edits else wanted[place]
    note = "The rules of the read/write split change too, so that they apply to its cluster's users, and to no others."
    return Change(edits=more, notes=[note] * bool(more))


def _entry_key(rule: Record) -> tuple[Cell, ...]:
    return tuple(rule.get(column) or None for column in ("flagIN", "match_digest", *CLIENT_COLUMNS))


def _alike(rules: Iterable[Record], wanted: Record) -> Iterator[Record]:
    """The rules that are the wanted one, though perhaps for other names of tables and views."""
    ignored = ("match_digest" if split_refusals.is_refusal(wanted) else "comment", "match_pattern")
    cells = {name: cell for name, cell in wanted.items() if name not in ignored} | {"active": "1"}
    return (rule for rule in rules if cells.items() <= rule.items() and clients_of(rule) == clients_of(wanted))


def _like_no_attributes(proxy: Proxy, hostgroup: int) -> Record:
    """A row that changes nothing. Its columns overrule three of the variables, so it gets their values."""
    value = proxy.variables(Layer.MEMORY).get
    return {
        "hostgroup_id": str(hostgroup),
        "free_connections_pct": value("mysql-free_connections_pct", "10"),
        "connection_warming": str(int(value("mysql-connection_warming") == "true")),
        "throttle_connections_per_sec": value("mysql-throttle_connections_per_sec_to_hostgroup", "1000000"),
    }


def _read_only_variable(nodes: Iterable[NodeState]) -> str:
    """The name that every node knows. MariaDB added the new one in 11.1, and MySQL dropped the old one in 8.0."""
    versions = [node.handshake_version for node in nodes]
    is_old = any(release(each) < ((11, 1) if "MariaDB" in each else (5, 7, 20)) for each in versions)
    return "tx_read_only" if is_old else "transaction_read_only"


def _locking_sets(proxy: Proxy, users: Collection[str | None], new_users: Collection[str | None]) -> Iterator[str]:
    """Object if a SET would fail, or has locked sessions whose reads were not split yet. None stands for every user."""
    mended = {stored_digest(rule.get("digest") or "") for rule in proxy.records(RULES, Layer.RUNTIME)}
    sets = [seen for seen in proxy.session_reasons.effects if seen.is_set and stored_digest(seen.digest) not in mended]
    failing = (seen for seen in sets if not {None, seen.user}.isdisjoint(users) and set_rules.would_fail(seen))
    if seen := next(failing, None):
        yield f"{seen.user} runs {seen.short}, which would fail with error 1148. {set_rules.FAILS['error_msg']}"
    elif seen := next((seen for seen in sets if not {None, seen.user}.isdisjoint(new_users)), None):
        advice = (
            "First run `proxydeck doctor --fix driver-pins`."
            if driver_rules.rules_for(seen, proxy.session_reasons.effects[seen])
            else "The split prevents that for new sessions. Stop those clients, override this, and start them again."
        )
        yield (
            f"{seen.user} runs {seen.short} on {proxy.address}. ProxySQL then locks the session to the writer, so "
            f"with a split its reads fail with error 9006, and a prepared one can CRASH ProxySQL. {advice}"
        )


def _asking_the_reader(proxy: Proxy, statements: Sequence[SeenStatement], programs: Iterable[Program]) -> Iterator[str]:
    """Object to what needs a SELECT to run on the connection of another statement, since a reader would run it."""
    for seen in counting_earlier_rows(statements)[:1]:
        yield (
            f"{seen.user} runs {seen.short} on {proxy.address}. With a split it fails with error 1148, since the "
            "SELECT before it runs on another node. Put SQL_CALC_FOUND_ROWS in that SELECT, and then override this."
        )
    counting = (seen for seen in statements if re.search(split_refusals.COUNTS_WARNINGS, seen.text, re.IGNORECASE))
    views = (each for each in programs if each.kind is ProgramKind.VIEW)
    uses = [
        *(f"{seen.user} runs {seen.short}" for seen in counting),
        *(f"The {view} has FOUND_ROWS()" for view in views if "found_rows(" in view.code.lower()),
    ]
    if uses:
        yield (
            f"{uses[0]}. That relies on the connection of the statement before it, and with a split a SELECT runs on "
            "another node. Change that, and then override this."
        )


def _recycling_sessions(proxy: Proxy) -> Iterator[str]:
    """Object if a session may have sent SET CHARACTER SET already. The split's rule comes too late for it."""
    setting = (seen for seen in proxy.seen_statements if re.match(split.SETS_CHARACTER_SET, seen.text, re.IGNORECASE))
    if not split.rewrites_character_set(proxy) and (seen := next(setting, None)):
        yield (
            f"{seen.user} runs {seen.short} on {proxy.address}. A session that sends it before this action has ended "
            "stops the readers' connections from waiting for commits. Stop those clients, override this, and then "
            "start them again."
        )


def _hidden_temporary_tables(programs: Collection[Program]) -> Iterator[str]:
    """Object if a statement can make a temporary table without a CALL, since no rule can tell that it has."""
    making = reaching(programs, lambda program: re.search(r"\bTEMPORARY\s+TABLE\b", program.code, re.IGNORECASE))
    if hidden := [program for program in making if program.kind in (ProgramKind.FUNCTION, ProgramKind.TRIGGER)]:
        yield (
            f"ProxySQL cannot see that {some(hidden)} makes a temporary table, so a SELECT from that table would go to "
            "a reader and fail. Make it in a procedure instead. Override this if no client reads the table."
        )


def _new_engines(
    statements: Iterable[SeenStatement], nodes: Sequence[NodePrograms], writer_only: Collection[str]
) -> Iterator[str]:
    """Object if the application makes tables that are not InnoDB, in a way that the rules fail or cannot see."""
    lost = "The readers would not get the rows of such a table. Use InnoDB, and then override this."
    if seen := next((seen for seen in statements if split_refusals.would_fail(seen.text, writer_only)), None):
        why = lost if "ENGINE" in seen.text.upper() else "It needs the writer. Override this if it is not run again."
        yield f"{seen.user} has run {seen.short}, which would fail with error 1148. {why}"
    routines = (each for node in nodes for each in node.programs if each.kind is ProgramKind.PROCEDURE)
    if making := [each for each in dict.fromkeys(routines) if split_refusals.makes_table(each.body, writer_only)]:
        yield f"No rule can see that {some(making)} gives a table another engine than InnoDB. {lost}"
    if engines := sorted({node.default_engine for node in nodes} - {"InnoDB"}):
        yield f"A node's default_storage_engine is {some(engines)}. {lost}"


def stranded_sessions(proxy: Proxy, wanted: Proxy) -> Iterator[Guard]:
    """Object if connected sessions would skip all query rules, once the memory of `wanted` is loaded."""
    if rule := split.lost_way_back(proxy, wanted):
        yield Guard(
            _GUARD,
            f"Without rule {rule['rule_id']}, a session that the split keeps on the writer would skip ALL query rules "
            f"of {proxy.address} until it disconnects. Keep that rule, or override this once clients have reconnected.",
        )


def unchecked_users(proxy: Proxy, wanted: Proxy) -> Iterator[Guard]:
    """Object if the users in the memory of `wanted` do not fit the checks of a split as well as the present ones."""
    for definition in wanted.definitions(Layer.MEMORY) if split_refusals.has_checks(wanted, Layer.MEMORY) else ():
        problem = SplitEntries(wanted, definition).problem
        if problem and not SplitEntries(proxy, definition, Layer.RUNTIME).problem:
            advice = f"Override this, and then run `proxydeck doctor --fix stale-reads --cluster {definition.writer}`."
            yield Guard(_GUARD, f"{problem} {advice}")
