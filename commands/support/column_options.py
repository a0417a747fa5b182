"""An option for each column of a configuration table, as a group of options for `shared.py`."""

import inspect
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from proxydeck.commands.support.options import Shared, keyword, with_parameters
from proxydeck.errors import InputError
from proxydeck.model.tables import columns
from proxydeck.model.tables.columns import ColumnKind

_PANEL = "Columns"
# The options of other groups have parameters with names such as `timeout` too.
_PREFIX = "column_"


def column_options(table: str, meanings: Mapping[str, str]) -> Shared:
    """The group builds the values as they were typed, by column, with None for those named in --null.

    `meanings` has the help of each column that gets an option.
    """

    def typed(**given: Any) -> dict[str, str | None]:
        values = {name: given[_PREFIX + name] for name in meanings if given[_PREFIX + name] is not None}
        by_option = {columns.option_name(name)[2:]: name for name in meanings}
        for word in (word.strip() for listed in given["null"] or () for word in listed.split(",")):
            name = by_option.get(word) or columns.column(table, word).name
            if values.setdefault(name, None) is not None:
                raise InputError(f"{name} is given both a value and --null. Leave one out.")
        return values

    def option(name: str) -> inspect.Parameter:
        column = columns.COLUMNS[table][name]
        metavar = "0/1" if column.is_switch else "N" if column.kind is ColumnKind.NUMBER else column.kind.name
        info = typer.Option(columns.option_name(name), metavar=metavar, help=meanings[name], rich_help_panel=_PANEL)
        return keyword(_PREFIX + name, Annotated[str | None, info])

    null = typer.Option(
        "--null", metavar="COLUMN", help="Set a column to NULL. May be repeated.", rich_help_panel=_PANEL
    )
    parameters = [*map(option, meanings), keyword("null", Annotated[list[str] | None, null])]
    return Shared(with_parameters(typed, parameters))
