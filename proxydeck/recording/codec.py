"""A frame as JSON: only what differs from the frame before it. Decoding validates everything."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import starmap
from typing import Any, TypeVar

from proxydeck.errors import LinkCause
from proxydeck.model.address import Address
from proxydeck.model.frame import Cell, Frame, NodeFrame, ProxyFrame, Row, Table
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import number
from proxydeck.recording.format import TIME_LIMIT, Malformed, expect, moment, text

T = TypeVar("T")
ServerFrame = TypeVar("ServerFrame", ProxyFrame, NodeFrame)
Json = dict[str, Any]

NOTHING = Frame(0.0, ())
_COLUMN_LIMIT = 500


def encode(frame: Frame, before: Frame) -> Json:
    """The frame as JSON, with only what differs from `before`. Times are kept to the millisecond."""
    at = round(frame.at, 3)
    return {
        "at": at,
        "proxies": [_encode_server(*pair, at) for pair in _paired(frame.proxies, before.proxies)],
        "nodes": [_encode_server(*pair, at) for pair in _paired(frame.nodes, before.nodes)],
    }


def decode(document: Json, before: Frame) -> Frame:
    at = moment(document.get("at"))
    proxies = _decode_servers(document.get("proxies"), before.proxies, ProxyFrame, at)
    if not proxies:
        raise Malformed("a frame has no proxy")
    return Frame(at, proxies, _decode_servers(document.get("nodes"), before.nodes, NodeFrame, at))


def decoded_overhead(frame: Frame, before: Frame) -> int:
    """The bytes of memory that the decoded frame needs for references. Even a short line can need many."""
    count = sum(len(node.values) for node in frame.nodes) + 8 * (len(frame.nodes) + len(frame.proxies))
    count += sum(starmap(_table_references, _paired(frame.proxies, before.proxies)))
    count += sum(starmap(_table_references, _paired(frame.nodes, before.nodes)))
    return 8 * count


def _table_references(server: ProxyFrame | NodeFrame, old: ProxyFrame | NodeFrame | None) -> int:
    known = old.tables if old else {}
    changed = (table for name, table in server.tables.items() if table is not known.get(name))
    return len(server.tables) + len(server.unavailable) + sum(len(table.rows) for table in changed)


def reuse_tables(frame: Frame, before: Frame) -> Frame:
    """`frame`, using the table objects of `before` where they are equal, so that they need not be parsed again."""

    def shared(proxy: ProxyFrame, old: ProxyFrame | None) -> ProxyFrame:
        known = old.tables if old else {}
        return replace(proxy, tables={n: known[n] if known.get(n) == t else t for n, t in proxy.tables.items()})

    return replace(frame, proxies=tuple(shared(*pair) for pair in _paired(frame.proxies, before.proxies)))


def _paired(
    servers: Sequence[ServerFrame], before: Sequence[ServerFrame]
) -> Iterator[tuple[ServerFrame, ServerFrame | None]]:
    for index, server in enumerate(servers):
        yield server, before[index] if index < len(before) and before[index].address == server.address else None


def _encode_server(server: ServerFrame, old: ServerFrame | None, at: float) -> Json:
    entry: Json = {} if old else {"address": list(server.address)}
    old = old or type(server)(server.address)
    if server.at != old.at:
        entry["age_ms"] = round((at - round(server.at, 3)) * 1000)
    if (server.error, server.cause) != (old.error, old.cause):
        entry |= {"error": server.error, "cause": server.cause} if server.cause else {"error": server.error}
    if isinstance(server, ProxyFrame):
        entry |= {key: getattr(server, key) for key in ("version", "skew") if getattr(server, key) != getattr(old, key)}
    elif values := _differences(server.values, old.values):
        entry["values"] = values
    tables = {
        name: None if table is None else _encode_table(table, old.tables.get(name))
        for name, table in _differences(server.tables, old.tables).items()
    }
    maps = {"tables": tables, "unavailable": _differences(server.unavailable, old.unavailable)}
    return entry | {key: changes for key, changes in maps.items() if changes}


def _differences(new: Mapping[str, T], old: Mapping[str, T]) -> dict[str, T | None]:
    changed = {name: value for name, value in new.items() if value is not old.get(name) and value != old.get(name)}
    return {**{name: None for name in old if name not in new}, **changed}


def _encode_table(table: Table, old: Table | None) -> Json:
    if old is None or old.columns != table.columns:
        return {"columns": table.columns, "rows": table.rows}
    places = {row: index for index, row in enumerate(old.rows)}
    items: list[Any] = []
    used = 0
    for row in table.rows:
        place = places.get(row, -1)
        if place < used:
            items.append(row)
            continue
        if place == used and items and isinstance(items[-1], dict):
            items[-1]["keep"][1] += 1
        else:
            items.append({"keep": [place, place + 1]})
        used = place + 1
    return {"rows": items}


def _decode_servers(
    entries: object, before: Sequence[ServerFrame], blank: Callable[[Address], ServerFrame], at: float
) -> tuple[ServerFrame, ...]:
    servers = []
    for index, item in enumerate(expect(entries, list, "a list of servers")):
        entry = expect(item, dict, "a server")
        old = blank(_address(entry.get("address"))) if "address" in entry or index >= len(before) else before[index]
        servers.append(_decode_server(entry, old, at))
    if len({server.address for server in servers}) < len(servers):
        raise Malformed("a frame has a server twice")
    return tuple(servers)


def _decode_server(entry: Json, old: ServerFrame, at: float) -> ServerFrame:
    fields: Json = {}
    if "age_ms" in entry:
        age = expect(entry["age_ms"], int, "an age")
        fields["at"] = moment(round(at - age / 1000, 3) if abs(age) <= TIME_LIMIT * 1000 else None)
    if "error" in entry:
        error = fields["error"] = None if entry["error"] is None else text(entry["error"]) or "No answer."
        fields["cause"] = _cause(entry.get("cause"), error) if error else None
    if isinstance(old, ProxyFrame):
        fields["version"] = text(entry.get("version", old.version))
        fields["skew"] = moment(entry.get("skew", old.skew), -TIME_LIMIT)
    else:
        fields["values"] = _patched(old.values, entry.get("values", {}), lambda value, _: text(value))
    tables = _patched(old.tables, entry.get("tables", {}), _decode_table)
    unavailable = _patched(old.unavailable, entry.get("unavailable", {}), lambda value, _: text(value))
    if isinstance(old, ProxyFrame) and any(table and "columns" in table for table in entry.get("tables", {}).values()):
        _check_columns(tables)
    return replace(old, tables=tables, unavailable=unavailable, **fields)


def _cause(stored: object, error: str) -> LinkCause:
    """A recording from before causes were stored has only the sentences that those releases wrote."""
    if stored in list(LinkCause):
        return LinkCause(stored)
    if error.startswith("Cannot connect to ") or " did not answer" in error or error.endswith(" was lost."):
        return LinkCause.UNREACHABLE
    return LinkCause.LOGIN_REFUSED if "refused the login" in error else LinkCause.OTHER


def _address(value: object) -> Address:
    match value:
        case [str(host), int(port)] if type(port) is int and abs(port) < 2**63:
            return Address(text(host), port)
    raise Malformed("a server has no address")


def _check_columns(tables: Mapping[str, Table]) -> None:
    """Raise Malformed unless the tables have the columns that plans expect of every ProxySQL."""
    for name, keys in catalog.KEYS.items():
        layers = {layer: set(t.columns) for layer in Layer if (t := tables.get(layer.value + name)) and t.columns}
        if not all(columns.issuperset(keys) for columns in layers.values()):
            raise Malformed(f"{name} lacks a column of its key")
        layers.pop(Layer.DISK, None)
        if name == "mysql_servers" and len(set(map(frozenset, layers.values()))) > 1:
            raise Malformed(f"{name} has other columns at runtime than in memory")


def _patched(old: Mapping[str, T], changes: object, read: Callable[[object, T | None], T]) -> Mapping[str, T]:
    if changes == {}:
        return old
    new = dict(old)
    for key, value in expect(changes, dict, "a set of changes").items():
        name = text(key)
        if value is None:
            new.pop(name, None)
        else:
            new[name] = read(value, old.get(name))
    return new


def _decode_table(value: object, old: Table | None) -> Table:
    entry = expect(value, dict, "a table")
    if "columns" in entry or old is None:
        old = Table(tuple(map(text, expect(entry.get("columns"), list, "a list of columns"))))
    if len(old.columns) > _COLUMN_LIMIT:
        raise Malformed(f"a table has over {_COLUMN_LIMIT} columns")
    dates = [(index, catalog.MOMENTS[column]) for index, column in enumerate(old.columns) if column in catalog.MOMENTS]
    rows: list[Row] = []
    used = 0
    for item in expect(entry.get("rows"), list, "a list of rows"):
        match item:
            case list() if item and len(item) == len(old.columns):
                rows.append(_row(item, dates))
            # Ranges may only go forwards, so that no row is copied twice.
            case {"keep": [int(first), int(end)]} if used <= first < end <= len(old.rows):
                rows += old.rows[first:end]
                used = end
            case _:
                raise Malformed("a row does not fit its table")
    return Table(old.columns, tuple(rows))


def _row(item: list[object], dates: list[tuple[int, int]]) -> Row:
    cells: list[Cell] = [None if cell is None else text(cell) for cell in item]
    for index, per_second in dates:
        if not 0 <= number(cells[index]) <= TIME_LIMIT * per_second:
            cells[index] = "0"
    return tuple(cells)
