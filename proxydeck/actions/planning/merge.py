"""Telling other people's edits from an action's own, so that putting rows back never overwrites them."""

from collections.abc import Iterable, Mapping, Sequence

from proxydeck.actions.planning.staging import Layout, record
from proxydeck.model.config import ONLINE, Server, read_server
from proxydeck.model.frame import Cell, Record
from proxydeck.topology.move import RowKey

# Every form that a row had before the action, or that the action may have given it. None means that there is no row.
Forms = Sequence[Record | None]


def is_own(found: Record | None, forms: Forms) -> bool:
    return None in forms if found is None else any(forms) and not foreign_cells(found, forms)


def foreign_cells(found: Record, forms: Forms) -> dict[str, Cell]:
    """The cells of `found` whose value is in none of the forms, so that somebody else must have set it.

    A form may name only some columns, as that of a new row does. It then allows any value in the others.
    """
    known = [form for form in forms if form]
    return {column: cell for column, cell in found.items() if all(form.get(column, cell) != cell for form in known)}


def merged(goal: Record | None, forms: Forms, found: Record | None) -> Record | None:
    """The row that the action wants, plus any change that somebody else has made to it."""
    if is_own(found, forms):
        return goal
    return found and {**(goal or found), **foreign_cells(found, forms)}


def merged_servers(goal: Layout, forms: Mapping[RowKey, Forms], found: Layout) -> dict[RowKey, Server]:
    """Like `merged`, for all of mysql_servers. Rows that `forms` does not name stay as `goal` has them."""
    result = dict(goal)
    edited = [key for key in sorted(forms) if not is_own(record(found, key), forms[key])]
    for key in edited:
        result.pop(key, None)
        if row := merged(record(goal, key), forms[key], record(found, key)):
            result[key] = read_server(row)
    for key in (key for key in edited if key in result and key not in goal and any(forms[key])):
        # This row exists only because it was staged. If somebody edited all of a node's rows, the configured row has
        # the edit too, and this one can go.
        # If the node has no configured row, its first row keeps the edit.
        cells = foreign_cells(found[key].record(), forms[key])
        own = (row.record() for other, row in result.items() if (other in goal or other < key) and other[1] == key[1])
        if any(cells.items() <= row.items() for row in own):
            del result[key]
        elif "status" not in cells and not result[key].removed:
            result[key] = result[key]._replace(status=ONLINE)
    return result


def differing_forms(layouts: Iterable[Layout], found: Layout) -> dict[RowKey, Forms]:
    """For each row of `found` that differs from all of the layouts, the forms that it has in them."""
    layouts = list(layouts)
    keys = {*found, *(key for layout in layouts for key in layout)}
    strange = (key for key in sorted(keys) if all(layout.get(key) != found.get(key) for layout in layouts))
    return {key: [record(layout, key) for layout in layouts] for key in strange}
