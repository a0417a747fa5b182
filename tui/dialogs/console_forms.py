"""The forms that ask for a file or an address: to record, export, apply, or connect to more proxies."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from proxydeck.actions.verbs.export.apply import ApplyFile
from proxydeck.errors import InputError
from proxydeck.model.address import Address
from proxydeck.model.text import listing
from proxydeck.settings import parsing
from proxydeck.tui.dialogs.form import Form
from proxydeck.tui.messages import Propose
from proxydeck.tui.state import State
from proxydeck.tui.widgets.controls import TextField, TickBox


def start_recording(start: Callable[[Path, bool], None]) -> Form:
    name = TextField("File", time.strftime("proxydeck-%Y%m%d-%H%M%S.rec"))
    redact = TickBox("Redact hosts, users, schemas, comments and query text")
    texts = [
        "Every refresh goes into a file, for `proxydeck replay`. It never holds a password.",
        "The same key stops it.",
    ]
    return Form("Record", texts, "Record", lambda: start(_path(name), redact.value), [name, redact])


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


USUAL_NAME = "proxysql.toml"


def export_form(proxy: Address, export: Callable[[Path, bool], object]) -> Form:
    name = TextField("File", USUAL_NAME)
    no_secrets, overwrite = TickBox("Leave out passwords and other secrets"), TickBox("Replace the file if it exists")

    def submit() -> None:
        path = _path(name)
        if os.path.lexists(path) and not overwrite.value:
            raise InputError(f"{path} already exists. Choose another name, or tick the box to replace it.")
        export(path, not no_secrets.value)

    texts = [
        f"The configuration in the memory of {proxy} goes into a TOML file on this machine.",
        "While it has passwords in it, only you can read it.",
    ]
    return Form("Export", texts, "Export", submit, [name, no_secrets, overwrite])


def apply_form() -> Form:
    name, prune = TextField("File", USUAL_NAME), TickBox("Delete the rows that the file does not have", risky=True)
    host_tables = TickBox("Also apply the tables of one host or one ProxySQL Cluster", risky=True)

    def submit() -> Propose:
        intent = ApplyFile.read(_path(name), prune=prune.value, host_tables=host_tables.value)
        return Propose.of(f"apply {intent.name}", intent)

    texts = [
        "The proxies get the configuration in a file that `export` wrote. You see the plan before anything changes."
    ]
    return Form("Apply a file", texts, "Plan", submit, [name, prune, host_tables])


def _path(field: TextField) -> Path:
    return Path(parsing.checked("File", parsing.path, field.value))
