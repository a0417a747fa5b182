"""Raw readings: what the servers answered, before any interpretation. Recordings store these."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import field
from operator import itemgetter
from typing import Any, TypeVar, cast

from proxydeck.errors import LinkCause
from proxydeck.frozen import frozen
from proxydeck.model.address import Address

T = TypeVar("T")

# Cells are text, numbers included. Bytes that are not UTF-8 are kept with `surrogateescape`.
Cell = str | None
Row = tuple[Cell, ...]
Record = Mapping[str, Cell]


@frozen
class Table:
    columns: tuple[str, ...] = ()
    rows: tuple[Row, ...] = ()
    _parsed: dict[object, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def record(self, row: Row) -> Record:
        return dict(zip(self.columns, row, strict=True))

    def records(self) -> list[Record]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]

    def cells(self, *columns: str) -> Iterator[Row]:
        """Each row's cells in these columns."""
        places = map(self.columns.index, columns if self.rows else ())
        return zip(*(map(itemgetter(place), self.rows) for place in places), strict=True)

    def distinct(self, *columns: str) -> "Table":
        """Only these columns, of those that it has, with each row once."""
        present = tuple(name for name in columns if name in self.columns)
        return Table(present, tuple(dict.fromkeys(self.cells(*present))))

    def parse(self, reader: Callable[["Table"], T]) -> T:
        """`reader(self)`, computed once. Unchanged tables are shared between frames, so they are parsed once too."""
        if reader not in self._parsed:
            self._parsed[reader] = reader(self)
        return cast(T, self._parsed[reader])


@frozen
class ProxyFrame:
    """One reading of a proxy. While `error` is set, the tables are from the last good reading, made at `at`."""

    address: Address
    at: float = 0.0
    error: str | None = None
    version: str = ""
    # The proxy's wall clock minus ours, in seconds.
    skew: float = 0.0
    # By SQL name: `mysql_users`, `runtime_mysql_users`, `disk.mysql_users`. Secrets are already replaced.
    tables: Mapping[str, Table] = field(default_factory=dict)
    # Tables that were asked for and could not be read, each with the reason.
    unavailable: Mapping[str, str] = field(default_factory=dict)
    # The cause of `error`.
    cause: LinkCause | None = None


@frozen
class NodeFrame:
    """One database node: its global status and variables, by lower-case name. With `error`, only its name is left."""

    address: Address
    at: float = 0.0
    error: str | None = None
    values: Mapping[str, str] = field(default_factory=dict)
    # Its sessions and lock waits, if they were asked for, and the reason for each table that could not be read.
    tables: Mapping[str, Table] = field(default_factory=dict)
    unavailable: Mapping[str, str] = field(default_factory=dict)
    # The cause of `error`.
    cause: LinkCause | None = None


@frozen
class Frame:
    """Everything known at `at`, in seconds since the epoch. Without a node login there are no nodes."""

    at: float
    proxies: tuple[ProxyFrame, ...]
    nodes: tuple[NodeFrame, ...] = ()
