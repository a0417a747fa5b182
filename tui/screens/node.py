"""One node: all that it says of itself, its own threads, and the proxies' sessions on it."""

from functools import partial
from typing import ClassVar

from textual.app import ComposeResult

from proxydeck.clients.locks import busy_threads, why_no_locks
from proxydeck.model.address import Address
from proxydeck.model.node import NodeState
from proxydeck.tui.screens import bindings
from proxydeck.tui.screens.sessions import SessionsView
from proxydeck.tui.widgets.node import node_lines, node_title
from proxydeck.tui.widgets.pane import Pane
from proxydeck.tui.widgets.threads import thread_lines


class NodeView(SessionsView):
    """Enter on a node of the Cluster view opens it."""

    TAB = "cluster"
    SHOWS_LOCKS = True
    OWN_BINDINGS: ClassVar = [bindings.KILL]

    def __init__(self, node: Address) -> None:
        super().__init__(node)
        self._about, self._threads = Pane("about"), Pane("threads")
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
        self._threads.show(partial(thread_lines, threads), title, "more than fit")

    def go_back(self) -> None:
        self.dismiss()
