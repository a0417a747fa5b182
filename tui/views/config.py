"""Disk, memory and runtime: the modules, and within one of them every value, those that differ first."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from proxydeck.errors import InputError
from proxydeck.model import catalog, layers
from proxydeck.model.address import Address
from proxydeck.model.catalog import Layer, Module
from proxydeck.model.proxy import Proxy
from proxydeck.model.text import plural

from ..keys import Key
from ..text import Line, Text, paragraphs, styled
from ..widgets.table import Column, grid
from .base import View

if TYPE_CHECKING:
    from ..app import App

T = TypeVar("T")
_KEYS = (
    Key("set", "E", "Set a variable, a Galera definition's field, or a node's read_only", "set", changes=True),
    Key("add", "A", "Add a node to a cluster", "add", changes=True),
    Key("remove", "X", "Drain a node, then remove it", "remove", changes=True),
    Key("setup", "N", "Set up a new cluster from one node's address", "setup", changes=True),
)
_PREVIEW = 50
_DEFINITIONS = "mysql_galera_hostgroups"


class Summary(NamedTuple):
    proxy: Proxy
    module: Module
    lines: Sequence[layers.Line]

    @property
    def state(self) -> str:
        not_loaded, unsaved = any(x.not_loaded for x in self.lines), any(x.unsaved for x in self.lines)
        return layers.state(not_loaded=not_loaded, unsaved=unsaved) or "in step"


def _what(line: layers.Line) -> str:
    if line.table == "global_variables":
        return line.row
    kind = "" if line.table in ("mysql_servers", "mysql_users") else line.table.removeprefix("mysql_") + " "
    kind = {"galera_hostgroups ": "galera ", "query_rules ": "rule "}.get(kind, kind)
    return f"{kind}{line.row} {line.column or ''}".rstrip()


_VALUES: Sequence[Column[layers.Line]] = (
    Column("WHAT", _what, shrink=35),
    Column("DISK", lambda x: x.disk, style=lambda x: "warning" * x.unsaved, shrink=8),
    Column("MEMORY", lambda x: x.memory, shrink=8),
    Column("RUNTIME", lambda x: x.runtime, style=lambda x: "warning" * x.not_loaded, shrink=8),
    Column("NEEDS", lambda x: ", ".join(["load"] * x.not_loaded + ["save"] * x.unsaved), style=lambda _: "warning"),
)


class _Configuring(View[T]):
    """The keys that both levels share."""

    name, title = "config", "Config"
    keys = _KEYS

    @abstractmethod
    def modules(self) -> list[str]:
        """The selected module, if there is one."""

    def offers(self, key: Key) -> bool:
        has_cluster = bool(self.app.snapshot.clusters)
        return {"add": has_cluster, "remove": has_cluster, "setup": not has_cluster}.get(key.action, True)

    def action_load(self) -> None:
        from ..dialogs import verbs

        self.app.propose(*verbs.load(self.modules()), title="load")

    def action_save(self) -> None:
        from ..dialogs import verbs

        self.app.propose(*verbs.save(self.modules()), title="save")

    def action_set(self) -> None:
        from ..dialogs import setup

        self.app.open(setup.set_form(self.app))

    def action_add(self) -> None:
        from ..dialogs import setup

        self._require_cluster()
        self.app.open(setup.add_form(self.app))

    def action_remove(self) -> None:
        from ..dialogs import setup

        self._require_cluster()
        self.app.open(setup.remove_form(self.app))

    def action_setup(self) -> None:
        from ..dialogs import setup

        self.app.open(setup.setup_form(self.app))

    def _require_cluster(self) -> None:
        if not self.app.snapshot.clusters:
            raise InputError(f"This proxy has no Galera cluster. {self.app.keymap.first('setup')} sets one up.")


class ConfigView(_Configuring[Summary]):
    detail_height = 6

    def __init__(self, app: "App") -> None:
        super().__init__(app)
        self.opened: _ModuleView | None = None

    @property
    def current(self) -> View[Any]:
        return self.opened or self

    def expire(self) -> None:
        super().expire()
        if self.opened:
            self.opened.expire()

    def modules(self) -> list[str]:
        return [row.module.name] if (row := self.selected) else []

    def unavailable(self) -> str | None:
        return layers.why_not(self.app.snapshot.proxy, catalog.SERVERS)

    def heading(self) -> Text:
        return "Configuration: how many entries each layer has"

    def columns(self) -> Sequence[Column[Summary]]:
        def count(layer: Layer) -> Column[Summary]:
            return Column(layer.name, lambda r: layers.size(r.proxy, r.module, layer), number=True)

        return [
            *([Column[Summary]("PROXY", lambda r: r.proxy.address, shrink=15)] * (len(self.app.snapshot.proxies) > 1)),
            Column("MODULE", lambda r: r.module.name),
            *map(count, Layer),
            Column("STATE", lambda r: r.state, style=lambda r: "warning" if r.lines else "good"),
            Column("DIFFERENCES", lambda r: len(r.lines) or None, number=True, spare=1),
        ]

    def rows(self) -> Sequence[Summary]:
        proxies = self.app.snapshot.answering or (self.app.snapshot.proxy,)
        pairs = ((p, module) for p in proxies for module in catalog.MODULES.values() if not layers.why_not(p, module))
        return [Summary(proxy, module, layers.side_by_side(proxy, module)) for proxy, module in pairs]

    def identity(self, row: Summary) -> Hashable:
        return row.proxy.address, row.module.name

    def detail_title(self, row: Summary) -> str:
        return f"{row.module.name}: {plural(len(row.lines), 'difference')}"

    def draw_detail(self, row: Summary, width: int) -> list[Line]:
        if row.lines:
            return grid(_VALUES, row.lines[:_PREVIEW], width)
        first = self.app.keymap.first
        texts = [f"Disk, memory and runtime agree. {first('open')} lists what they hold."]
        if not self.app.snapshot.clusters and not self.app.feed.read_only:
            texts.append(f"This proxy has no Galera cluster. {first('setup')} sets one up.")
        return paragraphs(texts, width)

    def action_open(self) -> None:
        if row := self.selected:
            self.opened = _ModuleView(self, row.proxy.address, row.module)


class _ModuleView(_Configuring[layers.Line]):
    detail_height = 4

    def __init__(self, parent: ConfigView, proxy: Address, module: Module) -> None:
        super().__init__(parent.app)
        self._parent, self._address, self._module = parent, proxy, module

    @property
    def _proxy(self) -> Proxy:
        return next((p for p in self.app.snapshot.proxies if p.address == self._address), self.app.snapshot.proxy)

    def modules(self) -> list[str]:
        return [self._module.name]

    def unavailable(self) -> str | None:
        return layers.why_not(self._proxy, self._module)

    def heading(self) -> Text:
        back = f"  {self.app.keymap.first('back')} goes back"
        return [(f"{self._module.name} on {self._proxy.address}", "heading"), (back, "muted")]

    def empty(self) -> str:
        return "No layer holds anything."

    def columns(self) -> Sequence[Column[layers.Line]]:
        return _VALUES

    def rows(self) -> Sequence[layers.Line]:
        return [*layers.side_by_side(self._proxy, self._module), *layers.agreeing(self._proxy, self._module)]

    def identity(self, row: layers.Line) -> Hashable:
        return row[:3]

    def detail_title(self, row: layers.Line) -> str:
        return _what(row)

    def detail(self, row: layers.Line) -> Sequence[Text]:
        values = (("disk     ", row.disk), ("memory   ", row.memory), ("runtime  ", row.runtime))
        return [*([(label, "muted"), (value, "")] for label, value in values), styled(row.state, "warning")]

    def action_set(self) -> None:
        from ..dialogs import setup

        row = self.selected
        if row and self._module.prefix:
            self.app.open(setup.set_form(self.app, row.row, row.memory))
        elif row and row.table == _DEFINITIONS and row.column:
            self.app.open(setup.set_form(self.app, row.column, row.memory, row.row))
        else:
            super().action_set()

    def action_back(self) -> None:
        if not self.table.filter:
            self._parent.opened = None
        super().action_back()
