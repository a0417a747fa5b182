"""One node: all that it says of itself, and the proxies' sessions on it."""

from functools import partial
from typing import ClassVar

from textual.app import ComposeResult

from proxydeck.model.address import Address
from proxydeck.tui.screens import bindings
from proxydeck.tui.screens.sessions import SessionsView
from proxydeck.tui.widgets.node import node_lines, node_title
from proxydeck.tui.widgets.pane import Pane


class NodeView(SessionsView):
    """Enter on a node of the Cluster view opens it."""

    TAB = "cluster"
    SHOWS_LOCKS = True
    OWN_BINDINGS: ClassVar = [bindings.KILL]

    def __init__(self, node: Address) -> None:
        super().__init__(node)
        self._about = Pane("about")
        self.panes.append(self._about)

    def compose_above(self) -> ComposeResult:
        yield self._about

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
        else:
            self._about.clear()

    def go_back(self) -> None:
        self.dismiss()
