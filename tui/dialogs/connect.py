"""For a first run: nothing is configured, and nothing answers at the default address."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from proxydeck.actions.journal import Journal
from proxydeck.connect.settings import Settings
from proxydeck.model.text import listing

from ..feeds.live import LiveFeed
from ..feeds.replay import ReplayFeed
from ..text import Line, Text, paragraphs, rule, styled
from ..widgets.fields import Button, Control, Input
from ..widgets.footer import Hint
from .base import Form

if TYPE_CHECKING:
    from ..app import App

# From connection options, named as on the command line, to the settings that they give.
Resolve = Callable[[Mapping[str, object]], Settings]
_AFTERWORD = (
    "The demo needs no server. "
    "Nothing typed here is saved: to keep it, put a profile in ~/.config/proxydeck/config.toml."
)


class ConnectForm(Form):
    def __init__(self, app: "App", resolve: Resolve) -> None:
        super().__init__(app)
        self._resolve = resolve
        self._fields = {
            "host": Input("Proxy        ", listing(app.settings.proxies), 40),
            "user": Input("User         ", app.settings.login.user, 40),
            "password": Input("Password     ", width=40, secret=True),
            "node_user": Input("Node user    ", width=40),
            "node_password": Input("Node password", width=40, secret=True),
        }
        self._buttons = [
            Button("Connect", self._connect),
            Button("Open the demo", self._demo),
            Button("Quit", app.action_quit),
        ]
        self.focus = self._fields["host"]

    def controls(self) -> Sequence[Sequence[Control]]:
        return [*([field] for field in self._fields.values()), self._buttons]

    def hints(self) -> Sequence[Hint]:
        return [*super().hints()[:-1], ("Ctrl+C", "quit")]

    def press(self, key: str) -> None:
        if key != "escape":
            super().press(key)

    def on_snapshot(self) -> None:
        if self.app.snapshot.answering:
            self.close()

    def draw(self, width: int, height: int) -> list[Line]:
        app = self.app
        state: Text = styled(app.snapshot.proxy.error, "warning") if app.has_snapshot else app.waiting("Connecting")
        above = [
            "Give ProxySQL's admin port as host:port. The node login is optional: it shows Galera's own state.",
            "",
        ]
        below = ["", state, "", styled(_AFTERWORD, "muted")]
        return [
            rule("Connect", width),
            *paragraphs(above, width),
            *self.draw_controls(width),
            *paragraphs(below, width),
        ]

    def _connect(self) -> None:
        options = {name: field.value for name, field in self._fields.items()}
        if not options["node_user"].strip():
            del options["node_user"], options["node_password"]
        self.app.settings = self._resolve(options)
        self.app.use_feed(LiveFeed(self.app.settings, Journal()))

    def _demo(self) -> None:
        from proxydeck.recording.demos import open_demo
        from proxydeck.recording.player import Player

        feed = ReplayFeed(Player(open_demo()), self.app.settings, demo=True)
        self.close()
        self.app.use_feed(feed)
