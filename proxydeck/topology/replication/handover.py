"""A change of primary: which server takes over from which, and what each server is told.

It is stored as ordinary edits of the servers' values, so the journal, `undo` and `recover` need nothing new. But the
edits are made in an order of their own:

1. Close: the former primary becomes read-only.
2. Open: once the new primary has its last transaction, it becomes writable. It still replicates at that point.
3. Repoint: after the release, the others and the former primary follow it, and it forgets its own channel.

Each part sends only what a fresh reading shows to be missing, so it can be repeated after any interruption.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from proxydeck.errors import LinkCause
from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.edits import NodeEdit, Statement
from proxydeck.model.monitor import Verdict
from proxydeck.model.node import SOURCE, NodeState
from proxydeck.model.tables.secrets import HIDDEN
from proxydeck.topology.replication.channel import OWN_FILES, ReplicationServer
from proxydeck.topology.replication.dialect import Dialect, MariaDialect, Setting, dialect_of
from proxydeck.topology.server import SEMI_SYNC_SOURCE, ServerFacts, source_of

States = Mapping[Address, NodeState]
_BARRIERS = ("read_only", "super_read_only")
# This lock on a server belongs to the one connection that may change its role. Whoever takes over an action first ends
# the connection that has the lock. So a statement that was delayed, or whose console was suspended, can do nothing.
LOCK = "'proxydeck:handover'"
HAS_LOCK = f"IS_USED_LOCK({LOCK}) = CONNECTION_ID()"


@frozen
class Handover:
    edits: tuple[NodeEdit, ...]
    primary: Address
    # None if there is nobody whose last transaction the primary has to wait for.
    former: Address | None
    # Whether the site's own command makes the edits. They are then only what is expected of it.
    by_command: bool = False

    @classmethod
    def of(cls, edits: Sequence[NodeEdit], *, by_command: bool = False) -> "Handover | None":
        """The handover that those edits of replicating servers amount to, if they make one of them the primary."""
        leading = (
            e.node for sign in ((SOURCE, ""), ("read_only", "OFF")) for e in edits if (e.variable, e.after) == sign
        )
        if (primary := next(leading, None)) is None:
            return None
        former = next((e.node for e in edits if (e.variable, e.before) == (SOURCE, "") and e.after), None)
        return cls(tuple(edits), primary, former, by_command)

    def reversed(self) -> "Handover | None":
        """None if it only opens a server, and so has nobody to go back to."""
        return Handover.of([edit.reversed() for edit in self.edits], by_command=self.by_command)

    @property
    def nodes(self) -> list[Address]:
        return list(dict.fromkeys([self.primary, *(edit.node for edit in self.edits)]))

    @property
    def parties(self) -> list[Address]:
        """The servers that exchange their roles."""
        return [*filter(None, [self.former]), self.primary]

    @property
    def sources(self) -> dict[Address, str]:
        """The address of the primary, as each of the others is to be told it. The former primary comes last."""
        found = [edit for edit in self.edits if edit.variable == SOURCE and edit.after]
        return {edit.node: edit.after for edit in sorted(found, key=lambda edit: not edit.before)}

    @property
    def closing(self) -> list[NodeEdit]:
        own = [edit for edit in self.edits if edit.variable in _BARRIERS and edit.node != self.primary]
        return [edit for edit in own if edit.after == "ON"]

    @property
    def opening(self) -> list[NodeEdit]:
        """The primary waits for semi-synchronous replicas from its first commit. read_only=OFF ends both barriers."""
        own = (edit for edit in self.edits if edit.node == self.primary and edit.variable in SEMI_SYNC_SOURCE)
        return [*own, NodeEdit(self.primary, "read_only", "ON", "OFF")]

    def writable(self, states: States) -> list[Address]:
        return [node for node in self.nodes if _answers(states, node) and not states[node].flag("read_only")]

    def verdicts(self, states: States) -> dict[Address, Verdict]:
        """What ProxySQL's monitor would conclude about the servers that answer. Nothing, if several are writable."""
        writable, answering = self.writable(states), (node for node in self.nodes if _answers(states, node))
        return {node: ServerFacts(node not in writable).verdict(0) for node in answering if len(writable) < 2}

    def follows(self, node: Address, states: States) -> bool:
        """Whether the server is replicating from the primary, by whatever address."""
        state = states[node]
        is_pointed = state.source == self.sources.get(node) or source_of(state, states) == self.primary
        return is_pointed and state.has_working_source

    # What is left of one that was cut off

    def silent(self, states: States) -> list[Address]:
        return [node for node in self.nodes if not _answers(states, node)]

    def as_of(self, states: States) -> "Handover":
        """The handover among the servers that answer, with every one but the primary to be read-only."""
        answering = [node for node in self.nodes if _answers(states, node)]
        edits = [e for e in self.edits if e.node in answering and e.variable != "read_only"]
        for node in answering:
            now, wanted = states[node].values.get("read_only", ""), "OFF" if node == self.primary else "ON"
            edits[:0] = [NodeEdit(node, "read_only", now, wanted)] * (now != wanted)
        return replace(self, edits=tuple(edits), former=self.former if self.former in answering else None)

    def outstanding(self, states: States) -> list[NodeEdit]:
        """The edits that are not in place. A source counts only while the server is replicating from it."""

        def is_in_place(edit: NodeEdit, state: NodeState) -> bool:
            if edit.variable != SOURCE:
                return state.values.get(edit.variable, edit.after) == edit.after
            return self.follows(edit.node, states) if edit.after else not state.source

        return [edit for edit in self.as_of(states).edits if not is_in_place(edit, states[edit.node])]

    def is_astray(self, states: States) -> bool:
        """Whether a server has a setting or a source other than is wanted, however its replication is doing."""
        return any(
            e.variable != SOURCE or states[e.node].source != e.after for e in self.outstanding(states) if e.after
        )

    def changed_by_others(self, states: States) -> list[NodeEdit]:
        """The edits of the servers that now follow a third one."""
        known = {address for edit in self.edits if edit.variable == SOURCE for address in (edit.before, edit.after)}
        own = (edit for edit in self.as_of(states).edits if edit.variable == SOURCE and states[edit.node].source)
        return [
            e
            for e in own
            if states[e.node].source not in known and source_of(states[e.node], states) not in self.parties
        ]

    def has_happened(self, states: States, *, may_be_released: bool) -> bool:
        """Whether the primary has been opened, so that it may have writes which nobody else has."""
        if not _answers(states, self.primary):
            is_as_before = self.former and _answers(states, self.former) and not states[self.former].flag("read_only")
            return may_be_released and not is_as_before
        state = states[self.primary]
        if not state.source:
            # It has forgotten its channel. If it never had one, all there was to do was to open it.
            return bool(self.former) or not state.flag("read_only")
        if self.former is None or not _answers(states, self.former):
            return not state.flag("read_only")
        former = states[self.former]
        if former.flag("read_only"):
            return not state.flag("read_only") or state.position > former.position
        # A server that has restarted may be writable only because its option file does not say otherwise.
        return not state.flag("read_only") and may_be_released and state.position > former.position

    def why_blocked(self, states: States, *, may_be_released: bool) -> str | None:
        """Why the primary cannot be opened without a guess."""
        if not _answers(states, self.primary):
            return f"{self.primary} does not answer, so it cannot be made the primary."
        if self.former is None or _answers(states, self.former) or not states[self.primary].flag("read_only"):
            return None
        is_down = self.former in states and states[self.former].frame.cause is LinkCause.PORT_CLOSED
        if is_down and not may_be_released and not states[self.primary].source:
            # It was never given a client, and it is not running.
            return None
        return f"{self.former} does not answer. It may be writable, or have writes that {self.primary} lacks."

    # The statements

    def repointing(
        self, node: Address, servers: Mapping[Address, ReplicationServer], login: tuple[str, str] | None
    ) -> Iterator[Statement]:
        """What one server still has to be told after the release, given the present readings.

        Without the replication login, a former primary gets its channel, but that is not started.
        """
        server, wanted = servers[node], self.sources.get(node)
        dialect, channel = server.dialect, server.channel
        variables = [
            locked(edit).sql
            for edit in self.edits
            if edit.node == node and server.state.values.get(edit.variable, edit.after) != edit.after
            if edit.variable != SOURCE and (edit.variable != "read_only" or node != self.primary)
        ]
        is_former = any((e.node, e.variable, e.before) == (node, SOURCE, "") for e in self.edits)
        states = {address: each.state for address, each in servers.items()}
        follows = channel is not None and (channel.source == wanted or source_of(server.state, states) == self.primary)
        sql = []
        if channel and (not wanted or (is_former and not follows)) and (is_former or node == self.primary):
            sql += [dialect.stop(channel.name), dialect.forget(channel.name)]
        elif channel and wanted and (variables or not follows or not channel.is_running):
            sql += [dialect.stop(channel.name)]
        yield from (Statement.plain(node, each) for each in (*sql, *variables))
        if not wanted or (channel and follows and channel.is_running and not variables):
            return
        if channel and not (is_former and not follows):
            name, settings = channel.name, {**_address(wanted), **channel.reset_by_a_new_source}
        else:
            name, settings = self._new_channel(server, servers, wanted)
            yield from (Statement.plain(node, each) for each in dialect.before_following(server.position))
        needs_login = is_former or channel is None
        yield _change(node, dialect, name, settings, login if needs_login else None)
        if login or not needs_login:
            yield Statement.plain(node, dialect.start(name))

    def _new_channel(
        self, server: ReplicationServer, servers: Mapping[Address, ReplicationServer], source: str
    ) -> tuple[str, dict[str, Setting]]:
        """The name and the settings of a former primary's channel. They are those that the new primary had."""
        settings = {**_address(source), **_by_gtids(server.dialect)}
        if (model := self.model_among(servers, server.state.address)) is None or model.channel is None:
            return "", {**settings, "SOURCE_SSL": 1}
        copied = model.channel.settings
        for name, variable in OWN_FILES.items():
            if name in copied and copied[name] == model.files.get(variable) and server.files.get(variable):
                copied[name] = server.files[variable]
        return model.channel.name, {**settings, **copied}

    def model_among(self, servers: Mapping[Address, ReplicationServer], node: Address) -> ReplicationServer | None:
        """The server whose channel a former primary gets a copy of: the new primary, or else any other."""
        return next((servers[n] for n in self.nodes if n != node and n in servers and servers[n].channel), None)

    @property
    def up_to_release(self) -> list[Statement]:
        """For a plan: what is sent in the pause."""
        return [] if self.by_command else [edit.statement() for edit in (*self.closing, *self.opening)]

    def after_release(self, states: States) -> list[Statement]:
        """For a plan: what is sent after it, but for the channel's settings, which are read then."""
        later = []
        for node in () if self.by_command else (*self.sources, self.primary):
            dialect, wanted, has_channel = dialect_of(states[node].values), self.sources.get(node), node != self.former
            own = [e for e in self.edits if e.node == node and e.variable not in (SOURCE, *_BARRIERS)]
            later += [Statement.plain(node, dialect.stop(""))] * (has_channel and bool(wanted or self.former))
            later += [Statement.plain(node, dialect.forget(""))] * (not wanted and bool(self.former))
            later += (edit.statement() for edit in own if edit not in self.opening)
            if wanted:
                settings = _address(wanted) | ({} if has_channel else _by_gtids(dialect))
                later += [_change(node, dialect, "", settings, None if has_channel else (HIDDEN, HIDDEN))]
                later += [Statement.plain(node, dialect.start(""))]
        return later


def locked(edit: NodeEdit) -> Statement:
    """The edit's statement, which fails unless its connection has the lock."""
    plain = edit.statement()
    name, _, value = plain.sql.rpartition("=")
    return replace(plain, sql=f"{name}=IF({HAS_LOCK}, '{value}', 'no lock')")


def _answers(states: States, node: Address) -> bool:
    return node in states and not states[node].error


def _address(source: str) -> dict[str, Setting]:
    host, _, port = source.rpartition(":")
    return {"SOURCE_HOST": host, "SOURCE_PORT": int(port) if port.isdecimal() else 0}


def _by_gtids(dialect: Dialect) -> dict[str, Setting]:
    return {"SOURCE_USE_GTID": "slave_pos"} if isinstance(dialect, MariaDialect) else {"SOURCE_AUTO_POSITION": 1}


def _change(
    node: Address, dialect: Dialect, channel: str, settings: Mapping[str, Setting], login: tuple[str, str] | None
) -> Statement:
    def sql(user: str, password: str) -> str:
        return dialect.change(
            channel, {**settings, **({"SOURCE_USER": user, "SOURCE_PASSWORD": password} if login else {})}
        )

    return Statement(node, sql(*login or ("", "")), sql(HIDDEN, HIDDEN))
