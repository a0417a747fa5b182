"""A field for each column of a configuration row, for the forms of rules, users and servers."""

from collections.abc import Mapping

from proxydeck.errors import InputError
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.columns import COLUMNS
from proxydeck.model.tables.secrets import HIDDEN, has_token, hide
from proxydeck.tui.widgets.controls import TextField

HOW_TO_FILL = "Tab moves on, and Enter goes to the buttons."
_UNSHOWN = "Not shown: it has control characters"


def _field(name: str, text: str, meaning: str) -> TextField:
    """The brackets tell the hint from a value on a terminal that has no colour."""
    return TextField(name, text, hint=f"({(meaning if text.isprintable() else _UNSHOWN).rstrip('.')})")


class RowFields:
    def __init__(self, proxy: Proxy, table: str, meanings: Mapping[str, str], row: Record) -> None:
        """`meanings` names the columns to show, of which those that the proxy lacks are left out."""
        self._table, self._row = table, row
        self._fields = {
            name: _field(name, hide(row.get(name) or ""), meaning)
            for name, meaning in meanings.items()
            if name in proxy.table(table).columns
        }
        self._at_first = {name: field.value for name, field in self._fields.items()}
        self.fields = list(self._fields.values())

    def edited(self) -> dict[str, str | None]:
        """The fields that were edited. An emptied one is NULL, if its column can be."""
        typed = {name: field.value for name, field in self._fields.items() if field.value != self._at_first[name]}
        for name, text in typed.items():
            if has_token(self._row.get(name)) and HIDDEN in text:
                raise InputError(f"{name} has a secret, which is shown as stars. Type the secret in their place.")
        return {name: text or (None if COLUMNS[self._table][name].nullable else "") for name, text in typed.items()}

    def require_edited(self) -> dict[str, str | None]:
        if typed := self.edited():
            return typed
        raise InputError("No field has been changed. Change one, or cancel.")
