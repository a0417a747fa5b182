"""The form of a first run, when nothing is configured and nothing answers at the default address."""

from functools import partial

from textual.app import ComposeResult
from textual.containers import HorizontalGroup

from proxydeck.model.text import listing
from proxydeck.settings.values import Settings
from proxydeck.tui.dialogs.form import ControlsDialog
from proxydeck.tui.messages import Connect, OpenDemo
from proxydeck.tui.state import State
from proxydeck.tui.text import paragraphs, styled
from proxydeck.tui.widgets.controls import PushButton, TextField, align_labels
from proxydeck.tui.widgets.lines import Pane

_ABOVE = "Give ProxySQL's admin port as host:port. The node login is optional: it shows each node's own state."
_BELOW = (
    "The demo needs no server. "
    "Nothing typed here is saved: to keep it, put a profile in ~/.config/proxydeck/config.toml."
)


class ConnectDialog(ControlsDialog):
    """It closes itself once a proxy answers."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._fields = {
            "host": TextField("Proxy", listing(settings.proxies), width=40),
            "user": TextField("User", settings.login.user, width=40),
            "password": TextField("Password", width=40, secret=True),
            "node_user": TextField("Node user", width=40),
            "node_password": TextField("Node password", width=40, secret=True),
        }
        align_labels(list(self._fields.values()))
        self._above, self._below = Pane(), Pane()
        self._above.show(partial(paragraphs, [_ABOVE, ""]), "Connect")

    def compose_body(self) -> ComposeResult:
        yield self._above
        yield from self._fields.values()
        with HorizontalGroup(classes="buttons"):
            yield PushButton("Connect", "connect")
            yield PushButton("Open the demo", "demo")
            yield PushButton("Quit", "quit")
        yield self._below

    def show(self, state: State) -> None:
        super().show(state)
        if state.has_data and self.is_active:
            self.dismiss()
        error = state.problem or (state.latest and state.latest.snapshot.proxy.error)
        status = styled(error, "warning") if error else styled("Connecting...", "info")
        self._below.show(partial(paragraphs, ["", status, "", styled(_BELOW, "muted")]))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "cancel" and super().check_action(action, parameters)

    def action_connect(self) -> None:
        options = {name: field.value for name, field in self._fields.items()}
        if not options["node_user"].strip():
            del options["node_user"], options["node_password"]
        self.post_message(Connect(options))

    def action_demo(self) -> None:
        self.post_message(OpenDemo())

    async def action_quit(self) -> None:
        await self.app.action_quit()
