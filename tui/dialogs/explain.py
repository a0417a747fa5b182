"""One statement's way through the rules, shown as it is typed. Nothing is sent to any server."""

import asyncio
from functools import partial
from typing import ClassVar

from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalGroup
from textual.widgets import Input, Select

from proxydeck.errors import DeckError, InputError
from proxydeck.model.proxy import Proxy
from proxydeck.rules.chain import ClientQuery, Router
from proxydeck.rules.explanation import explain
from proxydeck.tui.dialogs.form import ControlsDialog
from proxydeck.tui.dialogs.pager import ScrollingDialog
from proxydeck.tui.text import Paragraph, paragraphs, styled
from proxydeck.tui.widgets.controls import ChoiceField, TextField, align_labels

_INVITATION = "Type a statement. It is not run."
_TYPING_GAP = 0.1
_STYLES = {"Result, NOT": "warning", "Result": "accent"}


class ExplainDialog(ControlsDialog, ScrollingDialog):
    AUTO_FOCUS = "Input"
    BINDINGS: ClassVar = [
        Binding("down", "move(1)", "scroll", key_display="Up/Down", priority=True),
        Binding("up", "move(-1)", show=False, priority=True),
    ]

    def __init__(self, proxy: Proxy) -> None:
        users = sorted(Router(proxy).users)
        if not users:
            raise InputError(f"{proxy.address} has no active user, so no statement reaches its rules.")
        super().__init__()
        self._proxy = proxy
        self._sql, self._user = TextField("Statement"), ChoiceField("User", users)
        self._schema, self._client = TextField("Schema", hint="(not known)"), TextField("Client IP", hint="(not known)")
        self._fields = [self._sql, self._user, self._schema, self._client]
        align_labels(self._fields)

    def compose_body(self) -> ComposeResult:
        yield self.pane
        with VerticalGroup(*self._fields, id="controls") as controls:
            controls.border_title = "─ Statement and client "

    def on_mount(self) -> None:
        self._show_text([_INVITATION])

    @on(Input.Changed)
    @on(Select.Changed)
    def _edited(self) -> None:
        if self._sql.value.strip():
            schema, client = (field.value.strip() or None for field in (self._schema, self._client))
            self._explain(ClientQuery(self._sql.value, "", None, self._user.value, schema, client))
        else:
            self.workers.cancel_node(self)
            self._show_text([_INVITATION])

    @work(exclusive=True)
    async def _explain(self, query: ClientQuery) -> None:
        """A proxy may have thousands of rules, so this waits for a gap in the typing, and then uses a thread."""
        await asyncio.sleep(_TYPING_GAP)
        try:
            found = await asyncio.to_thread(explain, self._proxy, query)
        except DeckError as error:
            self._show_text([styled(str(error), "critical")])
        else:
            self._show_text([_styled(line) for line in found.lines()])

    def _show_text(self, texts: list[Paragraph]) -> None:
        self.pane.show(partial(paragraphs, texts, hang=4), f"Explain, on {self._proxy.address}")


def _styled(line: str) -> Paragraph:
    return styled(line, next((style for start, style in _STYLES.items() if line.startswith(start)), ""))
