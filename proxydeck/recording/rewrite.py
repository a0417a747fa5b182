"""Visits every text of a frame, to replace the names in it."""

from abc import ABC, abstractmethod
from dataclasses import replace

from proxydeck.model.address import Address
from proxydeck.model.frame import Frame, NodeFrame, ProxyFrame, Record, Table
from proxydeck.model.tables.catalog import in_memory


class Rewriter(ABC):
    """Rewrites a series of frames. A table that several frames share is rewritten once, and stays shared."""

    def __init__(self) -> None:
        self._tables: dict[tuple[Address, str], tuple[Table, Table]] = {}

    @abstractmethod
    def address(self, address: Address) -> Address: ...

    @abstractmethod
    def message(self, text: str) -> str:
        """An error, or the reason why a table is missing."""

    @abstractmethod
    def record(self, table: str, record: Record) -> Record:
        """A row of the table of that name, in any layer."""

    @abstractmethod
    def value(self, name: str, value: str) -> str:
        """A node's status or variable, or a proxy's `version`."""

    def frame(self, frame: Frame) -> Frame:
        return Frame(frame.at, tuple(map(self._proxy, frame.proxies)), tuple(map(self._node, frame.nodes)))

    def _proxy(self, proxy: ProxyFrame) -> ProxyFrame:
        return replace(
            proxy,
            address=self.address(proxy.address),
            version=self.value("version", proxy.version),
            tables={name: self._table(proxy.address, name, table) for name, table in proxy.tables.items()},
            error=proxy.error and self.message(proxy.error),
            unavailable={name: self.message(reason) for name, reason in proxy.unavailable.items()},
        )

    def _node(self, node: NodeFrame) -> NodeFrame:
        return NodeFrame(
            self.address(node.address),
            node.at,
            node.error and self.message(node.error),
            {name: self.value(name, value) for name, value in node.values.items()},
            {name: self._table(node.address, name, table) for name, table in node.tables.items()},
            {name: self.message(reason) for name, reason in node.unavailable.items()},
            node.cause,
        )

    def _table(self, server: Address, name: str, table: Table) -> Table:
        known = self._tables.get((server, name))
        if known is None or known[0] is not table:
            plain = in_memory(name)
            records = (self.record(plain, record) for record in table.records())
            rows = tuple(tuple(record[column] for column in table.columns) for record in records)
            known = self._tables[server, name] = table, Table(table.columns, rows)
        return known[1]
