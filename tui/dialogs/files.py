"""The forms that ask for the file to export to, or to apply."""

import os
from collections.abc import Callable
from pathlib import Path

from proxydeck.actions.verbs.apply import ApplyFile
from proxydeck.errors import InputError
from proxydeck.model.address import Address
from proxydeck.settings import parsing
from proxydeck.tui.dialogs.form import Form
from proxydeck.tui.messages import Propose
from proxydeck.tui.widgets.controls import TextField, TickBox

USUAL_NAME = "proxysql.toml"


def export_form(proxy: Address, export: Callable[[Path, bool], None]) -> Form:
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
        return Propose(f"apply {intent.name}", lambda: intent)

    texts = [
        "The proxies get the configuration in a file that `export` wrote. You see the plan before anything changes."
    ]
    return Form("Apply a file", texts, "Plan", submit, [name, prune, host_tables])


def _path(field: TextField) -> Path:
    return Path(parsing.checked("File", parsing.path, field.value))
