"""ProxySQL's clients: all of them, or those on one node together with that node's own threads.

The process list is costly, so only its top is read, and at every refresh only while it is shown.
"""

from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import partial
from typing import ClassVar

from textual.app import ComposeResult

from proxydeck.clients.locks import LOCK_KINDS, NodeSession, busy_threads, lock_rows, why_no_locks
from proxydeck.model.address import Address
from proxydeck.model.node import NodeState
from proxydeck.model.session_reasons import MORE_DETAILS
from proxydeck.model.sessions import Until
from proxydeck.model.tables import catalog
from proxydeck.model.text import age, plural
from proxydeck.observe import readings
from proxydeck.observe.causes import holding
from proxydeck.observe.readings import Reading
from proxydeck.rules import routing
from proxydeck.rules.routing import Listed
from proxydeck.tui import keys
from proxydeck.tui.messages import NeedsChanged, Propose
from proxydeck.tui.screens.view import View
from proxydeck.tui.text import Line, Paragraph, role_style, styled
from proxydeck.tui.widgets.cluster_panes import node_lines, node_title
from proxydeck.tui.widgets.lines import Pane
from proxydeck.tui.widgets.table import Column, grid, next_in_turn


def _age(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 10 else age(seconds)


def _doing(row: Listed) -> str:
    session = row.session
    if session.command == "Connect":
        return "waiting for a connection"
    return session.why if session.outlasts_its_work else session.query or session.why or "idle"


_COLUMNS: Sequence[Column[Listed]] = (
    Column("ID", lambda r: r.session.id, number=True),
    Column("USER", lambda r: r.session.user, shrink=10),
    Column("CLIENT", lambda r: str(r.session.client), spare=2, shrink=21),
    Column("SCHEMA", lambda r: r.session.schema or None, spare=4, shrink=10),
    Column("NODE", lambda r: r.session.node, shrink=21),
    Column("GROUP", lambda r: r.role, style=lambda r: role_style(r.role), spare=1),
    Column("COMMAND", lambda r: r.session.command, spare=3),
    Column("AGE", lambda r: r.session.age, _age, number=True, measured=True),
    Column(
        "DOING", _doing, style=lambda r: "warning" if r.session.pinned else "" if r.session.node else "muted", shrink=30
    ),
)


class SessionsView(View[Listed]):
    TAB = "sessions"
    OWN_BINDINGS = keys.SESSIONS_VIEW

    def __init__(self, node: Address | None = None) -> None:
        super().__init__()
        # The proxy applies these, so they reach sessions that are not among the top ones.
        self.node = node
        self._user: str | None = None

    def readings(self) -> Collection[Reading]:
        return [readings.sessions(self.node, self._user)]

    def unavailable(self) -> str | None:
        return self.state.why_absent(catalog.SESSIONS)

    def heading(self) -> Paragraph:
        shown = len(self.table.all_rows)
        total = routing.session_total(self.state.snapshot.answering, shown)
        scope = f"{f' of {self._user}' if self._user else ''}{f' on {self.node}' if self.node else ''}"
        return [(f"Sessions{scope}", "heading"), (f"  {shown} of {total}", "warning" if shown < total else "")]

    def empty(self) -> str:
        if self.state.is_pending(catalog.SESSIONS):
            return "Reading the process list."
        if self.node or self._user:
            return f"No session matches. {self.key('back')} shows all."
        return "No client is connected."

    def columns(self) -> Sequence[Column[Listed]]:
        several = len(self.state.snapshot.proxies) > 1
        return [Column("PROXY", lambda r: r.proxy, shrink=12), *_COLUMNS] if several else _COLUMNS

    def rows(self) -> Sequence[Listed]:
        return routing.sessions(self.state.snapshot.answering, self.node, self._user)

    def identity(self, row: Listed) -> Hashable:
        return row.proxy, row.session.id

    def detail_title(self, row: Listed) -> str:
        return f"Session {row.session.id} on {row.proxy}"

    def detail(self, row: Listed) -> Sequence[Paragraph]:
        session = row.session
        holds = "It has no connection to a node."
        if session.node:
            holds = f"It has a connection to {session.node} in hostgroup {session.hostgroup}: {session.why_in_full}."
        using = f", schema {session.schema}" if session.schema else ""
        doing: Paragraph = [(f"{session.command} for {_age(session.age)}  ", "muted"), (session.query, "")]
        hints = [styled(MORE_DETAILS, "muted")] if session.until is Until.UNSURE else []
        return [f"{session.user} from {session.client}{using}. {holds}", *self._waits(row), doing, *hints]

    def _waits(self, row: Listed) -> Iterator[Paragraph]:
        """What the session waits for on its node, and whom it blocks there, if the node's locks have been read."""
        state = self.state.snapshot.nodes.get(row.session.node) if row.session.node else None
        rows = lock_rows(self.state.snapshot, state.frame) if state else []
        own = next((r for r in rows if r.proxy_client and r.proxy_client[:2] == (row.proxy, row.session.id)), None)
        if own and own.session.waits_for:
            blocker = next((each for each in rows if each.session.id == own.blocked_by), None)
            behind = f": {holding(blocker)}" if blocker and blocker.holds else ""
            yield styled(f"It {own.session.doing}{behind}.", "warning")
        if own and own.blocks:
            yield styled(f"It has {LOCK_KINDS[own.holds]}, and blocks {plural(own.blocks, 'session')}.", "critical")

    def action_kill(self) -> None:
        from proxydeck.actions.verbs.kill import Kill

        row = self.require_row("Select a session to end.")
        kill = Kill(row.session.id, str(row.proxy), str(row.session.client))
        self.post_message(Propose.of(f"kill {row.session.id}", kill))

    def action_by_node(self) -> None:
        nodes = sorted({row.address for proxy in self.state.snapshot.answering for row in proxy.pool})
        self._narrow(next_in_turn(nodes, self.node), self._user)

    async def action_by_user(self) -> None:
        likely = self._user or (row.session.user if (row := self.table.selected) else "")
        await self.prompt("User", likely, lambda text: self._narrow(self.node, text.strip() or None))

    def go_back(self) -> None:
        self._narrow(None, None)

    def _narrow(self, node: Address | None, user: str | None) -> None:
        self.node, self._user = node, user
        self.reload()
        self.post_message(NeedsChanged())


_THREADS_SHOWN = 50
_THREAD_COLUMNS: Sequence[Column[NodeSession]] = (
    Column("THREAD", lambda t: t.id, number=True),
    Column("WHO", lambda t: t.who, spare=1, shrink=14),
    Column("TIME", lambda t: t.seconds, age, number=True, measured=True),
    Column("STATE", lambda t: t.state or t.doing, style=lambda t: "warning" if t.is_held else "", shrink=32),
    Column("QUERY", lambda t: t.query, shrink=16),
)


def _thread_lines(threads: Sequence[NodeSession], width: int) -> list[Line]:
    return grid(_THREAD_COLUMNS, threads[:_THREADS_SHOWN], width) if threads else []


class NodeView(SessionsView):
    """Enter on a node of the Cluster view opens it. What the node says of itself stands above its sessions."""

    TAB = "cluster"
    SHOWS_LOCKS = True
    OWN_BINDINGS: ClassVar = [keys.KILL]

    def __init__(self, node: Address) -> None:
        super().__init__(node)
        self._about, self._threads = Pane(), Pane("threads")
        self.panes += [self._about, self._threads]

    def compose_above(self) -> ComposeResult:
        yield self._about
        yield self._threads

    def empty(self) -> str:
        return (
            f"No session has a connection to it just now. {self.key('locks')} also shows those that bypass the proxy."
        )

    def show_panes(self) -> None:
        super().show_panes()
        cluster = self.state.cluster
        if cluster and self.node and (member := cluster.by_address.get(self.node)):
            title = [(node_title(member), "heading"), self.back_hint]
            self._about.show(partial(node_lines, self.state, member), title)
            self._show_threads(member.state)
        else:
            self._about.clear()
            self._threads.clear()

    def _show_threads(self, state: NodeState | None) -> None:
        if state is None or why_no_locks(state.frame):
            return self._threads.clear()
        threads = busy_threads(state.frame)
        title = [("Its own threads", "heading"), (f"  {len(threads)} at work", "muted")]
        self._threads.show(partial(_thread_lines, threads), title, "more than fit")

    def go_back(self) -> None:
        self.dismiss()
