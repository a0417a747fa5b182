"""`kill`: ending a client's session on a proxy or, with --node, a session or its statement on a node."""

import contextlib
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from proxydeck.actions.execution.steps import carry_out
from proxydeck.actions.halt import Halt
from proxydeck.actions.intent import MOVES_NO_CLIENT, Intent, NodeIntent
from proxydeck.actions.planning.finishing import finish
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.plan import Context, Plan, Step
from proxydeck.actions.run import Run
from proxydeck.actions.switch.node_variables import send_once
from proxydeck.clients import locks
from proxydeck.clients.locks import NodeSession
from proxydeck.connect.link import Link
from proxydeck.errors import DeckError, InputError, LinkError, Refused, StatementError
from proxydeck.frozen import frozen
from proxydeck.model.address import Address, split_address
from proxydeck.model.edits import Guard, Statement
from proxydeck.model.frame import NodeFrame
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.session_reasons import SessionReasons
from proxydeck.model.sessions import Session
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.text import age, listing, plural
from proxydeck.model.versions import release
from proxydeck.observe import readings
from proxydeck.observe.node import read_session
from proxydeck.observe.observer import Observer

_LARGEST_ID = 2**32 - 1
_UNKNOWN_SESSION, _DENIED, _NOT_READY = 1094, 1095, 1047
# InnoDB renews its list of transactions only if nobody has read it for a tenth of a second.
_POLL_SECONDS = 0.15
_QUERY_SHOWN = 200
_CUTS_OFF = "The client loses its connection. An open transaction is rolled back, and this cannot be undone."
SCHEMA_CHANGE = "A schema change cannot be ended once Galera runs it on every node. Wait until it is over."


def parse_id(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 10 and int(text) <= _LARGEST_ID):
        raise InputError(f"{text!r} is not a session id. Take one from `proxydeck sessions`, or for a node `locks`.")
    return int(text)


@frozen
class Kill(Intent):
    """End one client's session. Each proxy numbers its own sessions, and starts again from 1 when it restarts."""

    unused_options = MOVES_NO_CLIENT | {"save", "cluster"}

    id: int
    proxy: str | None = None
    # The client's host:port as it was listed. If the id belongs to another client by then, the session is left alone.
    client: str | None = None

    async def look(self, observer: Observer) -> tuple[Snapshot, Intent]:
        with observer.wanting([readings.sessions(session=self.id), readings.SEEN_STATEMENTS]):
            return await observer.read_proxies(), self

    def plan(self, context: Context) -> Plan:
        proxy = self._proxy(context.snapshot)
        if proxy.error:
            raise LinkError(proxy.error)
        if reason := proxy.why_not(catalog.SESSIONS):
            raise Refused(f"The sessions of {proxy.address} cannot be read: {reason}.")
        title = f"kill {self.id} --proxy {proxy.address}"
        session = next((session for session in proxy.sessions if session.id == self.id), None)
        if session is None:
            if not any(entry.title == title for entry in context.entries):
                raise InputError(
                    f"{proxy.address} has no session {self.id}: it may have ended. See `proxydeck sessions`."
                )
            return finish(context, Plan(title, notes=(f"Session {self.id} has already been ended.",)))
        if self.client not in (None, str(session.client)):
            raise Refused(f"Session {self.id} is {_who(session)}, not {self.client}. Nothing was changed.")
        notes = [_CUTS_OFF]
        if session.node:
            where = f"{session.node} in hostgroup {session.hostgroup}"
            notes.append(f"It keeps a connection to {where}: {session.why_in_full}.")
        if session.query:
            notes.append(f"For {session.age:.1f} s it has been running: {session.query[:_QUERY_SHOWN]}")
        change = f"session {self.id} ends: {_who(session)}"
        plan = Plan(title, (_EndOnProxy(proxy.address, session),), notes=tuple(notes), changes=(change,))
        return finish(context, plan)

    def _proxy(self, snapshot: Snapshot) -> Proxy:
        found = list(snapshot.proxies)
        if self.proxy is not None:
            host, port = split_address(self.proxy)
            found = [proxy for proxy in found if proxy.address.host == host and port in (None, proxy.address.port)]
        if len(found) != 1:
            choices = listing(proxy.address for proxy in snapshot.proxies)
            raise InputError(f"Each proxy numbers its own sessions. Give --proxy one of: {choices}.")
        return found[0]


@frozen
class _EndOnProxy(Step):
    resumes = True
    proxy: Address
    session: Session

    @property
    def title(self) -> str:
        return f"End session {self.session.id}, and verify that it has gone"

    @property
    def statements(self) -> Sequence[Statement]:
        return [Statement.plain(self.proxy, f"KILL CONNECTION {self.session.id}")]


@carry_out.register
async def _end_on_proxy(step: _EndOnProxy, run: Run) -> None:
    proxy, sent = run.claimed[step.proxy], False
    deadline = time.monotonic() + run.options.timeout
    try:
        if await _is_there(step, proxy):
            await proxy.ensure_fresh(looked=proxy.last_seen)
            sent = True
            run.commit()
            await proxy.kill(step.session.id)
        elif not run.committed:
            raise Halt.stale_plan(f"session {step.session.id} has ended.")
        while await _is_there(step, proxy):
            if time.monotonic() >= deadline:
                raise Halt(Status.DIVERGED, f"ProxySQL still lists session {step.session.id}. Repeat the action.")
            await run.sleep(0.1)
    except DeckError as error:
        if sent:
            raise Halt(Status.DIVERGED, f"{error} See `proxydeck sessions` for whether it has ended.") from None
        run.drop(step.proxy, error)
        run.check_proxies()
    run.report.ended.append(step.session)


async def _is_there(step: _EndOnProxy, link: Link) -> bool:
    table = await link.query(readings.sessions(session=step.session.id).selects[0][1])
    return any(_who(own[0]) == _who(step.session) for own in SessionReasons(table, {}, (), ()).by_session)


def _who(session: Session) -> str:
    return f"{session.user} from {session.client}"


@frozen
class KillOnNode(NodeIntent):
    """End a session or its statement on a node, whether or not it came through a proxy."""

    unused_options = MOVES_NO_CLIENT | {"save"}

    id: int
    # Whether to end only the running statement, and leave the session and its transaction.
    only_query: bool = False
    # The client's host:port as `locks` listed it. A node reuses ids after a restart.
    client: str | None = None
    # The session as it was when the operator was shown the plan.
    shown: NodeSession | None = None

    async def look(self, observer: Observer) -> tuple[Snapshot, Intent]:
        with observer.wanting([readings.KEEPERS], locks=True):
            snapshot, _ = await super().look(observer)
        named = (state for state in snapshot.nodes.values() if snapshot.is_called(state.address, self.node))
        own = (locks.sessions_of(state.frame).get(self.id) for state in named)
        return snapshot, replace(self, shown=self.shown or next(own, None))

    def plan(self, context: Context) -> Plan:
        cluster, member = context.snapshot.find_everywhere(self.node, context.options.cluster)[0]
        if member.state is None:
            raise InputError(f"This ends a session on {member.address} itself. Give a node login with --node-user.")
        if member.state.error:
            raise LinkError(member.state.error)
        node = member.state.frame
        if reason := locks.why_no_locks(node):
            raise Refused(f"The sessions of {node.address} cannot be read: {reason.rstrip('.')}.")
        title = f"kill {self.id} --node {node.address}{' --query' * self.only_query}"
        plan = Plan(title, cluster=cluster.definition.writer)
        session = locks.sessions_of(node).get(self.id)
        if session is None:
            if self.shown or not any(entry.title == title for entry in context.entries):
                raise InputError(f"{node.address} has no session {self.id}: it may have ended. See `proxydeck locks`.")
            return finish(context, replace(plan, notes=(f"Session {self.id} has already been ended.",)))
        self._refuse_another(session)
        if self.only_query and session.is_idle and not session.is_system:
            raise InputError(
                f"Session {self.id} is idle, so it has no statement to end. Only ending the session frees its locks."
            )
        what = f"the statement of session {self.id}" if self.only_query else f"session {self.id}"
        plan = replace(
            plan,
            steps=(_EndOnNode(node.address, session, self.only_query, member.state.admitting_variable),),
            guards=tuple(_system_guard(session)),
            notes=tuple(self._notes(context.snapshot, node, session)),
            changes=(f"{what} ends on {member.called}: {session.who}",),
        )
        return finish(context, plan)

    def _refuse_another(self, session: NodeSession) -> None:
        if self.client not in (None, str(session.client), session.client.host):
            raise Refused(f"Session {self.id} is from {session.client}, not {self.client}. Nothing was changed.")
        if self.shown and _has_moved_on(self.shown, session, self.only_query):
            raise Refused(f"Session {self.id} has finished what it was doing, and may serve another client now.")

    def _notes(self, snapshot: Snapshot, node: NodeFrame, session: NodeSession) -> Iterator[str]:
        if self.only_query:
            yield "The client gets an error. Its session stays, with any open transaction and that transaction's locks."
        else:
            yield _CUTS_OFF
        opened = session.transaction_seconds
        transaction = "" if opened is None else f" Its transaction is {age(opened)} old."
        yield f"Now: {session.doing}.{transaction}"
        if session.query:
            yield f"Its statement: {session.query[:_QUERY_SHOWN]}"
        if is_replicated_schema_change(snapshot.nodes[node.address], session):
            yield f"THE NODE MAY REFUSE. {SCHEMA_CHANGE}"
        if client := locks.proxy_clients(snapshot, node.address).get(session.client.port):
            yield f"It serves session {client.session} of {client.proxy}, from {client.address}."
        row = next((row for row in locks.lock_rows(snapshot, node) if row.session.id == self.id), None)
        if row and row.is_guess:
            yield f"CHECK THIS FIRST: it is only a guess that this session blocks {plural(row.blocks, 'other')}."
        elif row and row.blocks:
            yield f"It has {locks.LOCK_KINDS[row.holds]}, and blocks {plural(row.blocks, 'session')}."
        if row and row.blocked_by is not None:
            yield f"It waits for session {row.blocked_by}, which this does not end."


def _system_guard(session: NodeSession) -> Iterator[Guard]:
    if session.is_system:
        yield Guard(
            "system-thread",
            f"Session {session.id} is a replication thread, or another of the server's own. "
            "If it is waiting, end the session that blocks it.",
        )


def _has_moved_on(before: NodeSession, now: NodeSession, only_query: bool) -> bool:
    """Whether the statement or the transaction that was seen is over. ProxySQL then gives the session to others."""
    if now.client != before.client:
        return True
    if only_query:
        return now.query != before.query or now.seconds < before.seconds
    if before.transaction_seconds is None:
        return False
    return now.transaction_seconds is None or now.transaction_seconds < before.transaction_seconds


@frozen
class _EndOnNode(Step):
    node: Address
    session: NodeSession
    only_query: bool
    # The session variable that must be on for the node to take KILL now, if any.
    admitting: str | None

    @property
    def title(self) -> str:
        return f"End {'the statement of ' * self.only_query}session {self.session.id}, and verify that it has gone"

    @property
    def statements(self) -> Sequence[Statement]:
        return [*self.setting("ON"), self.kill, *self.setting("DEFAULT")]

    def setting(self, value: str) -> list[Statement]:
        return [Statement.plain(self.node, f"SET SESSION {self.admitting}={value}")] if self.admitting else []

    @property
    def kill(self) -> Statement:
        return Statement.plain(self.node, f"KILL {'QUERY' if self.only_query else 'CONNECTION'} {self.session.id}")

    def is_done(self, now: NodeSession | None) -> bool:
        return now is None or (self.only_query and _has_moved_on(self.session, now, only_query=True))


def is_replicated_schema_change(node: NodeState, session: NodeSession) -> bool:
    return node.shares_schema_changes and session.names_schema_change


def why_denied(node: NodeState, session: NodeSession, grants: str) -> Iterator[str]:
    """The causes of error 1095 that fit. `grants` is what SHOW GRANTS gives for the node login."""
    version = node.values.get("version", "")
    is_mariadb = "MariaDB" in version
    has_dynamic_privileges = not is_mariadb and release(version) >= (8, 0, 0)
    held = {name.strip() for names in re.findall(r"(?m)^GRANT (.*) ON \*\.\* TO ", grants) for name in names.split(",")}
    may_end_others = not held.isdisjoint({"ALL PRIVILEGES", "SUPER", "CONNECTION ADMIN", "CONNECTION_ADMIN"})
    if not may_end_others:
        needed = "CONNECTION ADMIN" if is_mariadb else "CONNECTION_ADMIN" if has_dynamic_privileges else "SUPER"
        yield f"Grant the node login {needed}."
    if is_replicated_schema_change(node, session):
        yield SCHEMA_CHANGE
    elif has_dynamic_privileges and "SYSTEM_USER" not in held:
        subject = f"{session.user} has" if may_end_others else f"If {session.user} has"
        yield f"{subject} SYSTEM_USER{'. So' if may_end_others else ','} the node login needs that privilege too."
    elif may_end_others:
        yield "The node protects this session for now, as Galera does while it commits. Try again."


async def _advice(step: _EndOnNode, run: Run, link: Link) -> dict[int, str]:
    advice = {
        _UNKNOWN_SESSION: "The session has ended by itself.",
        _NOT_READY: "It rejects queries, or has no quorum. After `proxydeck accept`, or with quorum, it takes KILL.",
    }
    with contextlib.suppress(LinkError, StatementError):
        grants = "\n".join(row[0] or "" for row in (await link.query("SHOW GRANTS")).rows)
        advice[_DENIED] = " ".join(why_denied(run.snapshot.nodes[step.node], step.session, grants))
    return advice


async def _try(link: Link, statements: Sequence[Statement]) -> None:
    """If this fails, the node's answer to KILL says what is wrong."""
    for statement in statements:
        with contextlib.suppress(LinkError, StatementError):
            await link.execute(statement.sql)


@carry_out.register
async def _end_on_node(step: _EndOnNode, run: Run) -> None:
    link, session = run.network.node(step.node), step.session.id
    assert link
    advice = await _advice(step, run, link)
    await _try(link, step.setting("ON"))
    try:
        await send_once(run, step.kill, advice)
    finally:
        await _try(link, step.setting("DEFAULT"))
    deadline = time.monotonic() + run.options.timeout
    try:
        while not step.is_done(await read_session(link, session)):
            if time.monotonic() >= deadline:
                raise Halt(Status.DIVERGED, f"{step.node} still lists session {session}. It may be rolling back.")
            await run.sleep(_POLL_SECONDS)
    except (LinkError, StatementError) as error:
        raise Halt(Status.DIVERGED, f"{error} See `proxydeck locks` for whether it has ended.") from None
