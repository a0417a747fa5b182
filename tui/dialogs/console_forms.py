"""The forms that change the console and not a server: recording, and connecting to more proxies."""

import time
from collections.abc import Callable
from pathlib import Path

from proxydeck.errors import InputError
from proxydeck.model.text import listing
from proxydeck.settings import parsing
from proxydeck.tui.dialogs.form import Form
from proxydeck.tui.state import State
from proxydeck.tui.widgets.controls import TextField, TickBox


def start_recording(start: Callable[[Path, bool], None]) -> Form:
    name = TextField("File", time.strftime("proxydeck-%Y%m%d-%H%M%S.rec"))
    redact = TickBox("Redact hosts, users, schemas, comments and query text")

    def submit() -> None:
        start(Path(parsing.checked("File", parsing.path, name.value)), redact.value)

    texts = [
        "Every refresh goes into a file, for `proxydeck replay`. It never holds a password.",
        "The same key stops it.",
    ]
    return Form("Record", texts, "Record", submit, [name, redact])


def stop_recording(path: Path, stop: Callable[[], None]) -> Form:
    return Form("Stop recording", [f"Recording to {path}."], "Stop", stop)


def add_members(state: State, add: Callable[[], None]) -> Form:
    members = state.snapshot.unlisted_members
    if not members:
        raise InputError("The proxies list no other member in proxysql_servers.")
    if state.recording_to:
        raise InputError(f"Stop the recording first, with {state.keys.first('record')}.")
    texts = [
        f"This ProxySQL Cluster also has {listing(members)}.",
        "A switch of writer is safe only on all members together. They get the same login.",
    ]
    return Form("Add the other proxies", texts, "Connect", add)
