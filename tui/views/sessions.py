"""ProxySQL's clients. The process list is costly, so only its top is read, and at every refresh only while shown."""

from collections.abc import Collection, Hashable, Sequence
from typing import TYPE_CHECKING

from proxydeck.errors import InputError
from proxydeck.model import catalog, routing
from proxydeck.model.address import Address
from proxydeck.model.holds import MORE_DETAILS
from proxydeck.model.routing import Listed
from proxydeck.model.sessions import Until
from proxydeck.model.text import age
from proxydeck.observe import readings
from proxydeck.observe.readings import Reading

from ..dialogs.prompt import Prompt
from ..keys import Key
from ..text import Text, styled
from ..widgets.table import Column
from .base import View
from .requested import is_pending, role_style, why_absent

if TYPE_CHECKING:
    from ..app import App


def _age(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 10 else age(seconds)


def _doing(row: Listed) -> str:
    session = row.session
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
        "DOING", _doing, style=lambda r: "warning" if r.session.pinned else "" if r.session.node else "muted", shrink=20
    ),
)


class SessionsView(View[Listed]):
    name, title = "sessions", "Sessions"
    keys = (
        Key("kill", "K", "End the selected session", "kill", changes=True),
        Key("by_node", "n", "Only the sessions that hold one node, each in turn", "node"),
        Key("by_user", "u", "Only the sessions of one user", "user"),
    )
    detail_height = 5

    def __init__(self, app: "App") -> None:
        super().__init__(app)
        # The proxy applies these, so they reach sessions that are not among the top ones.
        self._node: Address | None = None
        self._user: str | None = None

    def wanted(self) -> Collection[Reading]:
        return [readings.sessions(self._node, self._user)]

    def unavailable(self) -> str | None:
        return why_absent(self.app, catalog.SESSIONS)

    def heading(self) -> Text:
        shown = self.table.total
        total = routing.session_total(self.app.snapshot.answering, shown)
        scope = f"{f' of {self._user}' if self._user else ''}{f' on {self._node}' if self._node else ''}"
        return [(f"Sessions{scope}", "heading"), (f"  {shown} of {total}", "warning" if shown < total else "")]

    def empty(self) -> str:
        if is_pending(self.app, catalog.SESSIONS):
            return "Reading the process list."
        if self._node or self._user:
            return f"No session matches. {self.app.keymap.first('back')} shows all."
        return "No client is connected."

    def columns(self) -> Sequence[Column[Listed]]:
        several = len(self.app.snapshot.proxies) > 1
        return [Column("PROXY", lambda r: r.proxy, shrink=12), *_COLUMNS] if several else _COLUMNS

    def rows(self) -> Sequence[Listed]:
        return routing.sessions(self.app.snapshot.answering, self._node, self._user)

    def identity(self, row: Listed) -> Hashable:
        return row.proxy, row.session.id

    def detail_title(self, row: Listed) -> str:
        return f"Session {row.session.id} on {row.proxy}"

    def detail(self, row: Listed) -> Sequence[Text]:
        session = row.session
        holds = f"Holds {session.node} in hostgroup {session.hostgroup}: {session.why_in_full}." if session.node else ""
        using = f", schema {session.schema}" if session.schema else ""
        who = f"{session.user} from {session.client}{using}. {holds or 'Holds no node.'}"
        doing: Text = [(f"{session.command} for {_age(session.age)}  ", "muted"), (session.query, "")]
        return [who, doing, *([styled(MORE_DETAILS, "muted")] if session.until is Until.UNSURE else [])]

    def offers(self, key: Key) -> bool:
        return key.action != "kill" or self.selected is not None

    def action_kill(self) -> None:
        from proxydeck.actions.verbs.kill import Kill

        if (row := self.selected) is None:
            raise InputError("Select a session to end.")
        self.app.propose(Kill(row.session.id, str(row.proxy), str(row.session.client)), title=f"kill {row.session.id}")

    def action_by_node(self) -> None:
        nodes = [None, *sorted({row.address for proxy in self.app.snapshot.answering for row in proxy.pool})]
        self._node = nodes[(nodes.index(self._node) + 1) % len(nodes)] if self._node in nodes else None

    def action_by_user(self) -> None:
        def take(text: str) -> None:
            self._user = text.strip() or None
            self.expire()

        self.app.open(
            Prompt(self.app, "User", self._user or (row.session.user if (row := self.selected) else ""), take)
        )

    def action_back(self) -> None:
        if not self.table.filter:
            self._node = self._user = None
        super().action_back()
