"""Who blocks whom on the nodes, also among sessions that do not come through a proxy."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

from proxydeck.clients.locks import LOCK_KINDS, LockRow, all_lock_rows, why_no_locks
from proxydeck.model.text import age, plural
from proxydeck.observe import readings
from proxydeck.observe.readings import Reading
from proxydeck.tui import keys
from proxydeck.tui.screens.view import View
from proxydeck.tui.text import Paragraph, styled
from proxydeck.tui.widgets.table import Column


def _style(row: LockRow) -> str:
    return "warning" if row.session.waits_for else "critical" if row.blocks else ""


class LocksView(View[LockRow]):
    TAB = "sessions"
    FOLLOWS_TOP = True
    SHOWS_LOCKS = True
    IS_OVERLAY = True
    OWN_BINDINGS = (keys.KILL,)

    def readings(self) -> Collection[Reading]:
        return [replace(readings.KEEPERS, every=0)]

    def unavailable(self) -> str | None:
        if self.state.snapshot.nodes:
            return None
        if self.state.is_live and self.state.settings.node_login:
            return "no node is being read. Open a cluster first"
        return "locks are read from the nodes, which takes a node login (--node-user)"

    def heading(self) -> Paragraph:
        unread = sum(bool(why_no_locks(node)) for node in self.state.snapshot.frame.nodes)
        note = f"  {plural(unread, 'node')} not read" if unread else ""
        return [("Locks and transactions", "heading"), (note, "warning"), self.back_hint]

    def empty(self) -> str:
        nodes = self.state.snapshot.frame.nodes
        reasons = [f"{node.address}: {reason.rstrip('.')}." for node in nodes if (reason := why_no_locks(node))]
        return " ".join(reasons) or "No transaction is open, and no session waits for a lock."

    def columns(self) -> Sequence[Column[LockRow]]:
        nodes = self.state.snapshot.nodes
        return (
            Column("NODE", lambda r: nodes[r.node].name or str(r.node), shrink=12),
            Column("SESSION", lambda r: f"{'  ' * min(r.depth, 4)}{r.session.id}{'?' * r.is_guess}", style=_style),
            Column("WHO", lambda r: r.session.who, shrink=14),
            Column("BLOCKS", lambda r: r.blocks or None, number=True),
            Column("TRX", lambda r: r.session.transaction_seconds, age, number=True, measured=True),
            Column("DOING", lambda r: r.session.doing, style=_style, shrink=20, measured=True),
            Column("CLIENT", lambda r: r.proxy_client and str(r.proxy_client.address), spare=1),
            Column("QUERY", lambda r: r.session.query, spare=2, shrink=20),
        )

    def rows(self) -> Sequence[LockRow]:
        return all_lock_rows(self.state.snapshot, self.state.snapshot.frame.nodes)

    def identity(self, row: LockRow) -> Hashable:
        return row.node, row.session.id

    def detail_title(self, row: LockRow) -> str:
        return f"Session {row.session.id} on {row.node}"

    def detail(self, row: LockRow) -> Sequence[Paragraph]:
        session, client = row.session, row.proxy_client
        through = f" It is session {client.session} of {client.proxy}, from {client.address}." if client else ""
        texts: list[Paragraph] = [f"{session.who}: {session.doing}.{through}"]
        if row.blocks:
            texts.append(f"It has {LOCK_KINDS[row.holds]}, and blocks {plural(row.blocks, 'session')}.")
        if row.is_guess:
            guess = "This is a guess from the sessions' times. The node names the owner only with performance_schema."
            texts.append(styled(guess, "warning"))
        return [*texts, styled(session.query, "sql")]

    def action_kill(self) -> None:
        from proxydeck.tui.dialogs import verbs

        self.post_message(verbs.kill_on_node(self.require_row("Select a session to end.")))
