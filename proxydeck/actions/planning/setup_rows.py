"""The rows of a correct set-up. Each function adds what a proxy lacks, and notes what it left alone."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from proxydeck.clients.insert_ids import DIGESTS_ON, LONG_ENOUGH, LONGEST_DIGEST
from proxydeck.errors import InputError
from proxydeck.model import drift
from proxydeck.model.address import Address
from proxydeck.model.config import Definition, Server, read_server
from proxydeck.model.edits import SERVERS_TABLE, Edit, Guard, edited, server_edits
from proxydeck.model.frame import Record
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.stored_programs import NodePrograms, Program
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import RULES, USERS
from proxydeck.model.tables.secrets import token
from proxydeck.model.text import listing, number, some
from proxydeck.model.variables import variable_edit
from proxydeck.model.versions import as_announced, release
from proxydeck.rules import driver_rules, keeping_rules, new_programs, recycling
from proxydeck.rules.split import takes_plain_reads
from proxydeck.rules.split_rows import SplitRows
from proxydeck.rules.temporary_settings import is_temporary
from proxydeck.topology import blueprint_for
from proxydeck.topology.operations import STOCK_POOL, new_row, row_tls
from proxydeck.topology.ranking import weight_below

VERSION = "mysql-server_version"

_STOCK_MONITOR = "monitor"
_STOCK_VERSIONS = ("5.5.30", "8.0.11")
# By default a node is given up after three checks, and a client after 10 s.
_STOCK_INTERVAL, _QUICK_INTERVAL = "5000", "2300"


@dataclass
class SetupRows:
    """One proxy's part in a set-up. `members` are in the order in which new ones are to rank."""

    proxy: Proxy
    members: Mapping[Address, NodeState]
    edits: list[Edit] = field(default_factory=list)
    # Those of them that are loaded a moment after the others.
    later: list[Edit] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    guards: list[Guard] = field(default_factory=list)
    # Another proxy that has the cluster already. What this one lacks is copied from it, so that the two agree.
    model: "SetupRows | None" = None

    def __post_init__(self) -> None:
        self.topology, self.blueprint = blueprint_for(next(iter(self.members.values())))

    def definitions(self, layer: Layer = Layer.MEMORY) -> list[Definition]:
        """The proxy's definitions of this cluster's topology."""
        return [each for each in self.proxy.definitions(layer) if each.kind is self.topology.kind]

    @property
    def shared(self) -> bool:
        """Whether the proxy also serves other databases, which its variables affect too."""
        own = self.existing()
        rows = (row for layer in (Layer.MEMORY, Layer.RUNTIME) for row in self.proxy.servers(layer))
        return any(row.address not in self.members and not (own and row.hostgroup in own.hostgroups) for row in rows)

    def existing(self) -> Definition | None:
        for definition in self.definitions():
            if any(row.address in self.members for row in self.proxy.servers_in(definition.hostgroups, Layer.MEMORY)):
                return definition
        return None

    def definition(self, given: Mapping[str, int], name: str) -> Definition:
        """Find the cluster's definition, or add one. `given` has the fields of a Definition that were asked for."""
        vacant = (
            each
            for each in self.definitions()
            if not self.proxy.servers_in(each.hostgroups, Layer.MEMORY) and given.get("writer") in (None, each.writer)
        )
        if found := self.existing() or next(vacant, None):
            for key, value in given.items():
                if (present := getattr(found, key)) != value:
                    self.notes.append(
                        f"Left alone: the definition's {self.blueprint.columns[key]} is {present}, not {value}."
                    )
            return found
        states, blank = (
            list(self.members.values()),
            Definition(0, None, None, None, comment=name, kind=self.topology.kind),
        )
        new = self.blueprint.complete(blank._replace(**self._hostgroups(given)), given, states, self.proxy)
        self._insert(self.topology.monitor.definitions_table, self.blueprint.record(new))
        self.notes += self.blueprint.describe(new, states, self.proxy)
        return new

    def _model_rows(self, definition: Definition) -> Mapping[Address, Sequence[Server]]:
        """Each node's rows on the model, if that has the cluster in the same hostgroups."""
        known = self.model and self.model.existing()
        if not (self.model and known and known.hostgroups == definition.hostgroups):
            return {}
        return self.model.proxy.nodes_in(known, Layer.MEMORY)

    def _copy_servers(self, definition: Definition, present: Collection[Address]) -> dict[Address, list[Server]]:
        """Add the model's rows of the nodes that are not `present`, and return them.

        A proxy that is new to the cluster also gets the nodes that were not found, which may be down for a while.
        """
        copied = {
            address: [self._with_own_columns(row) for row in rows]
            for address, rows in self._model_rows(definition).items()
            if address not in present and (address in self.members or not present)
        }
        self.edits += server_edits(self.proxy.address, [], (row for rows in copied.values() for row in rows))
        if self.model and copied:
            self.notes.append(f"The weights and limits of {listing(copied)} are those on {self.model.proxy.address}.")
        return copied

    def _with_own_columns(self, row: Server) -> Server:
        """Another proxy's row, which may be of another version of ProxySQL."""
        cells = row.record()
        return read_server({column: cells.get(column, "0") for column in self.proxy.table(SERVERS_TABLE).columns})

    def note_what_the_model_has(self) -> None:
        """Name the users and rules that the model has and this proxy will still lack."""
        if self.model is None:
            return
        lacking = []
        for table, column, noun in ((USERS, "username", "user"), (RULES, "rule_id", "rule")):
            own = {row[column] for row in self._rows(table)}
            rows = (row for row in self.model.proxy.records(table) if not is_temporary(row))
            if names := list(dict.fromkeys(row[column] for row in rows if row[column] not in own)):
                lacking.append(f"the {noun}{'s' * (len(names) > 1)} {some(names, 10)}")
        if lacking:
            self.notes.append(
                f"NOT COPIED from {self.model.proxy.address}: {' and '.join(lacking)}. "
                "`proxydeck export` there and `proxydeck apply` here copies them."
            )

    def _hostgroups(self, given: Mapping[str, int]) -> dict[str, Any]:
        """The hostgroups of a new definition, by its fields."""
        proxy = self.proxy
        taken = {hostgroup for group in drift.monitored_groups(proxy) for hostgroup in group}
        for layer in (Layer.MEMORY, Layer.RUNTIME):
            taken.update(hostgroup for each in proxy.elections(layer) for hostgroup in each.hostgroups)
            taken.update(r.hostgroup for r in proxy.servers(layer) if r.address not in self.members and not r.removed)

        def around(writer: int) -> dict[str, int]:
            usual = {"writer": writer, "backup": writer + 2, "reader": writer + 1, "offline": writer + 9001}
            return {key: given.get(key, group) for key, group in usual.items() if key in self.blueprint.columns}

        bases = [given["writer"]] if "writer" in given else range(100, 100 * (len(taken) + 6), 100)
        candidates = [around(base) for base in bases]
        if free := next((each for each in candidates if len({*each.values()} - taken) == len(each)), None):
            return free
        if clash := taken.intersection(candidates[-1].values()):
            raise InputError(f"Hostgroup {listing(sorted(clash))} is in use on {proxy.address}. Choose another.")
        raise InputError(f"The hostgroups must differ, and would be {listing(candidates[0].values())}. Choose others.")

    def tls(self) -> dict[Address, bool | None]:
        """Each member's `row_tls` on this proxy."""
        found = self.existing()
        rows = self.proxy.nodes_in(found, Layer.MEMORY) if found else {}
        return {node: row_tls(rows, node, state) for node, state in self.members.items()}

    def servers(self, definition: Definition, proxies: int, needs_tls: Collection[Address]) -> None:
        """Add a row for each member that has none. `needs_tls` has the nodes on which a login worked only over TLS."""
        secured = {*needs_tls, *(node for node, tls in self.tls().items() if tls)}
        with_tls = []
        nodes = self.proxy.nodes_in(definition, Layer.MEMORY)
        nodes |= self._copy_servers(definition, nodes)
        leads = [rows[0] for rows in nodes.values()]
        new = [address for address in self.members if address not in nodes]
        weights = [row.weight for row in leads]
        for address in new:
            if why := self.blueprint.why_left_out(self.members[address]):
                self.notes.append(f"Left out: {address}, as {why}.")
                continue
            following = weight_below(weights) if self.blueprint.is_ranked else min(filter(None, weights), default=1)
            weight = following if weights else max(1000, 100 * len(new))
            if weight is None:
                self.notes.append(f"Left out: {address}, as no weight is free below the others. Use `proxydeck add`.")
                continue
            weights.append(weight)
            # The writer has two pools when it reads too, and a tenth of the node is left to others.
            pools = proxies * (2 if definition.reader_mode == 1 else 1)
            limit = min(max(1, self.members[address].count("max_connections") * 9 // 10 // pools), STOCK_POOL)
            row = new_row(self.proxy, definition, address, weight, leads, limit, tls=address in secured)
            is_first, state = len(weights) <= definition.max_writers, self.members[address]
            rows = self.blueprint.rows(definition, row, state, self.proxy, nodes, ranks_first=is_first)
            self.edits += server_edits(self.proxy.address, [], rows)
            with_tls += [address] if row.uses_tls else []
        if with_tls:
            self.notes.append(tls_note(with_tls))

    def replaces_monitor(self, user: str | None) -> bool:
        """Whether the monitor's login may be replaced: it is ProxySQL's default, and no other database uses it."""
        present = self.proxy.variables(Layer.MEMORY)
        stock_user = present.get(catalog.MONITOR_USER) in (_STOCK_MONITOR, user) or user is None
        return stock_user and present.get(catalog.MONITOR_PASSWORD) == token(_STOCK_MONITOR) and not self.shared

    def monitor(self, user: str | None, password: str | None) -> None:
        wanted = {catalog.MONITOR_USER: user, catalog.MONITOR_PASSWORD: password}
        edits = [e for name, new in wanted.items() if new is not None for e in variable_edit(self.proxy, name, new)]
        if self.replaces_monitor(user):
            self.edits += edits
        elif edits:
            self.notes.append("Left alone: the monitor's login, which is in use. `proxydeck set` changes it.")

    def server_version(self) -> None:
        """Announce the version of the oldest node, so that no driver relies on a feature that one of them lacks."""
        version = min((node.handshake_version for node in self.members.values()), key=release)
        present = self.proxy.variables(Layer.MEMORY).get(VERSION) or ""
        if version and present in _STOCK_VERSIONS and not self.shared:
            self.edits += variable_edit(self.proxy, VERSION, version)
        elif version and (release(version) != release(present) or as_announced(present) != present):
            advice = "`proxydeck doctor` says whether that matters."
            self.notes.append(f"Left alone: {VERSION} is {present}, and the nodes announce {version}. {advice}")

    def check_interval(self) -> None:
        """Check often enough that a dead writer is replaced before the clients that wait for it give up."""
        name = self.topology.monitor.interval_variable
        if self.proxy.variables(Layer.MEMORY).get(name) == _STOCK_INTERVAL and not self.definitions():
            self.edits += variable_edit(self.proxy, name, _QUICK_INTERVAL)

    def digests(self) -> None:
        """Have ProxySQL keep whole digests, in which a switch looks for how the application gets its insert ids."""
        present, rules = self.proxy.variables(Layer.MEMORY), self.proxy.records(RULES)
        edits = []
        # Each of the two changes what a rule with such a condition matches.
        if present.get(DIGESTS_ON) == "false" and not any(rule["digest"] or rule["match_digest"] for rule in rules):
            edits += variable_edit(self.proxy, DIGESTS_ON, "true")
        if number(present.get(LONGEST_DIGEST), LONG_ENOUGH) < LONG_ENOUGH and not any(r["digest"] for r in rules):
            edits += variable_edit(self.proxy, LONGEST_DIGEST, str(LONG_ENOUGH))
        if edits:
            self.edits += edits
            self.notes.append("ProxySQL will keep longer query digests, so that a switch can see how ids are read.")

    def stop_recycling(self) -> None:
        if recycling.may_keep_roles(self.members.values()) and (edits := recycling.stopping(self.proxy)):
            self.edits += edits
            self.notes.append(recycling.NOTE)

    def driver_rule(self, definition: Definition, proxies: Sequence[Proxy], leaving: Mapping[Program, str]) -> None:
        """Add the rules that stop drivers from pinning their sessions, and those that keep a session's state apart.

        On a proxy that serves other databases too, they apply only to this cluster's users.
        """
        users = dict.fromkeys([row["username"] for row in self._users_of(definition)] if self.shared else [None])
        freed = {rule["username"] for rule in self.proxy.records(RULES) if driver_rules.is_general(rule)}
        unfreed = (user for user in users if freed.isdisjoint((None, user)))
        rules: list[Record] = [{**driver_rules.GENERAL_RULE, "username": user} for user in unfreed]
        # These come second, because the last rule that sets multiplex decides.
        for part in keeping_rules.of_users(self.proxy, Layer.MEMORY, users):
            rules += part.missing(leaving)
        placed = self._as_on_the_model(rules) or keeping_rules.placed(proxies, rules)
        edits = [edit for edit in placed if edit.proxy == self.proxy.address]
        self.edits += [*edits, *new_programs.renewals([self.proxy] if leaving else [], leaving)]
        if ids := [edit.key["rule_id"] for edit in edits if driver_rules.is_general(edit.after or {})]:
            self.notes.append(f"Rule {listing(ids)} {driver_rules.WHY}")
        self.notes += keeping_rules.notes(edits, leaving)
        if edits and self.existing():
            self.notes.append(keeping_rules.ALREADY_SHARED)

    def _as_on_the_model(self, rules: Sequence[Record]) -> list[Edit]:
        """The edits that add the model's own rules for drivers, if it has them all and this proxy has no rule yet."""
        known = self.model.proxy.records(RULES) if self.model and not self.proxy.records(RULES) else ()
        active = {_purpose(rule): rule for rule in known if rule["active"] == "1"}
        if not all(_purpose(rule) in active for rule in rules):
            return []
        columns = self.proxy.table(RULES).columns
        rows = ({name: cell for name, cell in active[_purpose(rule)].items() if name in columns} for rule in rules)
        given = ({name: cell for name, cell in row.items() if cell is not None} for row in rows)
        return [Edit.of(self.proxy.address, RULES, None, row) for row in given]

    def has_user(self, name: str) -> bool:
        return any(row["username"] == name for row in self.proxy.records(USERS))

    def user(self, name: str, password: str | None, definition: Definition) -> None:
        if rows := [row for row in self.proxy.records(USERS) if row["username"] == name]:
            routed = all(row["default_hostgroup"] == str(definition.writer) and row["active"] == "1" for row in rows)
            if not routed or (password is not None and any((row["password"] or "") != token(password) for row in rows)):
                self.notes.append(f"Left alone: the user {name}, which exists with other settings.")
            return
        if password is None:
            raise InputError(f"Give the password of {name} with --app-password or PROXYDECK_APP_PASSWORD.")
        row = {"username": name, "password": token(password), "default_hostgroup": str(definition.writer)}
        # Without transaction_persistent, a SELECT inside a transaction would go to a reader.
        flags = dict.fromkeys(("active", "frontend", "backend", "transaction_persistent"), "1")
        self._insert(USERS, {**row, **flags}, {"password": password})

    def split(self, definition: Definition, proxies: Sequence[Proxy], stored: Sequence[NodePrograms]) -> None:
        """Add the read/write split.

        Each of the cluster's users gets a rule, so that no rule matches another cluster's users.
        """
        # The rules depend on the new servers and users.
        planned = edited(self.proxy, (edit for edit in self.edits if edit.table in (SERVERS_TABLE, USERS)))
        rows = SplitRows(planned, definition, proxies, list(self.members.values()), stored)
        rows.add(self._split_users(definition))
        self.edits += rows.edits
        self.later += rows.later
        self.notes += rows.notes
        self.guards += rows.guards

    def _split_users(self, definition: Definition) -> Sequence[str | None]:
        if own := self._users_of(definition):
            if loose := {row["username"] for row in own if row["transaction_persistent"] != "1"}:
                self.notes.append(f"Not split: {listing(loose)}, as transaction_persistent=0 would split transactions.")
            return [name for name in dict.fromkeys(row["username"] for row in own) if name not in loose]
        if self._rows(USERS) or self.shared:
            raise InputError(f"--split needs a user of hostgroup {definition.writer} to apply to. Give --app-user.")
        return [None]

    def note_routing_problems(self, definition: Definition) -> None:
        has_user = bool(self._users_of(definition))
        if not has_user:
            self.notes.append(f"No user has hostgroup {definition.writer} as its default. --app-user adds one.")
        if strays := list(self._catch_all_rules(definition)):
            ids = listing(rule["rule_id"] for rule in strays)
            problem = f"Rule {ids} applies to every user, and sends queries to ANOTHER hostgroup."
            if has_user and self.edits and any(map(takes_plain_reads, strays)):
                advice = "This cluster's reads would go there. First give it a user, with `proxydeck rule set`."
                self.guards.append(Guard("wrong-hostgroup", f"{problem} {advice}"))
            else:
                self.notes.append(problem)

    def _catch_all_rules(self, definition: Definition) -> Iterator[Record]:
        for rule in self.proxy.records(RULES):
            scoped = any(rule.get(column) for column in ("username", "schemaname", "client_addr", "proxy_port"))
            elsewhere = number(rule["destination_hostgroup"], definition.writer) not in definition.hostgroups
            if rule["active"] == "1" and rule["flagIN"] == "0" and elsewhere and not scoped:
                yield rule

    def _rows(self, table: str) -> list[Record]:
        """The rows in memory, and those that the edits so far add."""
        return [*self.proxy.records(table), *(edit.after for edit in self.edits if edit.table == table and edit.after)]

    def _users_of(self, definition: Definition) -> list[Record]:
        return [row for row in self._rows(USERS) if row["default_hostgroup"] == str(definition.writer)]

    def _insert(self, table: str, row: Record, secrets: Mapping[str, str] | None = None) -> None:
        self.edits.append(Edit.of(self.proxy.address, table, None, row, secrets))


def tls_note(nodes: Iterable[Address]) -> str:
    return f"ProxySQL will connect to {listing(nodes)} over TLS (use_ssl=1)."


def _purpose(rule: Record) -> tuple[str | None, ...]:
    """What tells one of the rules for drivers from another."""
    return rule.get("match_digest"), rule.get("match_pattern"), rule.get("username")
