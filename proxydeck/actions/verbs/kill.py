"""`kill`: end one client's session."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from proxydeck.actions.execution.steps import carry_out
from proxydeck.actions.halt import Halt
from proxydeck.actions.intent import MOVES_NO_CLIENT, Intent
from proxydeck.actions.planning.finishing import finish
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.plan import Context, Plan, Step
from proxydeck.actions.run import Run
from proxydeck.connect.link import Link
from proxydeck.errors import DeckError, InputError, LinkError, Refused
from proxydeck.model.address import Address, split_address
from proxydeck.model.edits import Statement
from proxydeck.model.proxy import Proxy
from proxydeck.model.session_reasons import SessionReasons
from proxydeck.model.sessions import Session
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.text import listing
from proxydeck.observe import readings
from proxydeck.observe.observer import Observer

_LARGEST_ID = 2**32 - 1


def parse_id(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 10 and int(text) <= _LARGEST_ID):
        raise InputError(f"{text!r} is not a session id. Take one from `proxydeck sessions`, or for a node `locks`.")
    return int(text)


@dataclass(frozen=True)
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
        notes = ["The client loses its connection. An open transaction is rolled back, and this cannot be undone."]
        if session.node:
            where = f"{session.node} in hostgroup {session.hostgroup}"
            notes.append(f"It keeps a connection to {where}: {session.why_in_full}.")
        if session.query:
            notes.append(f"For {session.age:.1f} s it has been running: {session.query[:200]}")
        change = f"session {self.id} ends: {_who(session)}"
        plan = Plan(title, (_EndSession(proxy.address, session),), notes=tuple(notes), changes=(change,))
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


@dataclass(frozen=True)
class _EndSession(Step):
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
async def _end(step: _EndSession, run: Run) -> None:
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


async def _is_there(step: _EndSession, link: Link) -> bool:
    table = await link.query(readings.sessions(session=step.session.id).selects[0][1])
    return any(_who(own[0]) == _who(step.session) for own in SessionReasons(table, {}, (), ()).by_session)


def _who(session: Session) -> str:
    return f"{session.user} from {session.client}"
