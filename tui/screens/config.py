"""Disk, memory and runtime: the modules, and within one of them every value, those that differ first."""

import asyncio
from collections.abc import Hashable, Sequence
from typing import TypeVar

from textual import work

from proxydeck.errors import InputError
from proxydeck.model import layers
from proxydeck.model.address import Address
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer, Module
from proxydeck.model.text import plural, some
from proxydeck.tui import keys
from proxydeck.tui.feeds.header_status import ModuleStatus
from proxydeck.tui.screens.view import View
from proxydeck.tui.text import Line, Paragraph, paragraphs, styled
from proxydeck.tui.widgets.table import Column, grid

T = TypeVar("T")
_DIFFERENCES_SHOWN = 50


def _state_of(row: ModuleStatus) -> str:
    lines = row.differences
    state = layers.state(
        not_loaded=any(x.not_loaded for x in lines),
        unsaved=any(x.unsaved for x in lines),
        needs_restart=any(x.needs_restart for x in lines),
    )
    return state or "same"


def _needs(line: layers.Comparison) -> str:
    return ", ".join(["load"] * line.not_loaded + ["save"] * line.unsaved + ["restart"] * line.needs_restart)


def _what(line: layers.Comparison) -> str:
    if line.table == "global_variables":
        return line.row
    kind = "" if line.table in ("mysql_servers", "mysql_users") else line.table.removeprefix("mysql_") + " "
    kind = kind.replace("query_rules", "rule").replace("_hostgroups", "")
    return f"{kind}{line.row} {line.column or ''}".rstrip()


_VALUES: Sequence[Column[layers.Comparison]] = (
    Column("WHAT", _what, shrink=35),
    Column("DISK", lambda x: x.disk, style=lambda x: "warning" * x.unsaved, shrink=8),
    Column("MEMORY", lambda x: x.memory, shrink=8),
    Column("RUNTIME", lambda x: x.runtime, style=lambda x: "warning" * x.not_loaded, shrink=8),
    Column("NEEDS", _needs, style=lambda _: "warning"),
)


class _ConfigurationView(View[T]):
    """The keys that the list of modules and a module's own view share."""

    TAB = "config"
    OWN_BINDINGS = keys.CONFIG_VIEW

    def offers(self, name: str) -> bool:
        has_cluster = bool(self.state.snapshot.clusters)
        has_rows = (has_cluster or self._is_on_users) and not self._is_on_rules
        offered = {"add": has_rows, "remove": has_rows, "password": self._is_on_users, "setup": not has_cluster}
        return offered.get(name, True)

    @property
    def _is_on_users(self) -> bool:
        return self.likely_module() == catalog.USERS.name

    @property
    def _is_on_rules(self) -> bool:
        return self.likely_module() == catalog.RULES.name

    def edit_user(self, verb: str) -> None:
        """Open the dialog of `set`, `password` or `remove` for a user."""
        raise NotImplementedError

    def action_password(self) -> None:
        if not self._is_on_users:
            raise InputError("Select a user first, in the module users.")
        self.edit_user("password")

    def action_set(self) -> None:
        from proxydeck.tui.dialogs import config_forms

        if self._is_on_users:
            self.edit_user("set")
        else:
            self.app.push_screen(config_forms.set_form(self.state))

    def action_add(self) -> None:
        from proxydeck.tui.dialogs import config_forms, row_forms

        if self._is_on_users:
            self.app.push_screen(row_forms.add_user(self.state.snapshot.proxy))
        else:
            self._require_cluster()
            self.app.push_screen(config_forms.add_form(self.state))

    def action_remove(self) -> None:
        from proxydeck.tui.dialogs import config_forms

        if self._is_on_users:
            self.edit_user("remove")
        else:
            self._require_cluster()
            self.app.push_screen(config_forms.remove_form(self.state))

    def action_setup(self) -> None:
        from proxydeck.tui.dialogs import config_forms

        self.app.push_screen(config_forms.setup_form())

    def _require_cluster(self) -> None:
        if self._is_on_rules:
            raise InputError("This key is for nodes and users. Rules are added and removed in the Rules view.")
        if not self.state.snapshot.clusters:
            raise InputError(self._no_cluster)

    @property
    def _no_cluster(self) -> str:
        only_pgsql = layers.only_pgsql(self.state.snapshot.proxy)
        return only_pgsql or f"This proxy has no servers. {self.key('setup')} sets one up."


class ConfigView(_ConfigurationView[ModuleStatus]):
    def likely_module(self) -> str | None:
        return row.module.name if (row := self.table.selected) else None

    def unavailable(self) -> str | None:
        return layers.why_not(self.state.snapshot.proxy, catalog.SERVERS)

    def heading(self) -> Paragraph:
        return "Configuration: how many entries each layer has"

    def empty(self) -> str:
        return "Comparing the layers..."

    def columns(self) -> Sequence[Column[ModuleStatus]]:
        def count(layer: Layer) -> Column[ModuleStatus]:
            return Column(layer.name, lambda r: r.sizes[layer], number=True)

        columns: list[Column[ModuleStatus]] = [
            Column("PROXY", lambda r: r.proxy, shrink=15),
            Column("MODULE", lambda r: r.module.name),
            *map(count, Layer),
            Column("STATE", _state_of, style=lambda r: "warning" if r.differences else "good"),
            Column("DIFFERENCES", lambda r: len(r.differences) or None, number=True, spare=1),
        ]
        return columns if len(self.state.snapshot.proxies) > 1 else columns[1:]

    def rows(self) -> Sequence[ModuleStatus]:
        return self.state.shown.status.modules

    def identity(self, row: ModuleStatus) -> Hashable:
        return row.proxy, row.module.name

    def detail_title(self, row: ModuleStatus) -> str:
        return f"{row.module.name}: {plural(len(row.differences), 'difference')}"

    def detail_lines(self, row: ModuleStatus, width: int) -> list[Line]:
        if row.differences:
            return grid(_VALUES, row.differences[:_DIFFERENCES_SHOWN], width)
        differing = dict.fromkeys(other.module.name for other in self.rows() if other.differences)
        unread = dict.fromkeys(name for proxy in self.state.snapshot.answering for name in layers.not_compared(proxy))
        agreeing = "This module's layers" if differing or unread else "Disk, memory and runtime"
        texts = [f"{agreeing} agree. {self.key('open')} lists what they hold."]
        if differing:
            texts.append(f"The differences are in {some(differing)}.")
        if unread:
            texts.append(f"Too large to be compared here: {some(unread)}. Use `proxydeck diff`.")
        if not self.state.snapshot.clusters and not self.state.read_only:
            texts.append(self._no_cluster)
        return paragraphs(texts, width)

    def action_open(self) -> None:
        if row := self.table.selected:
            self.app.push_screen(ModuleView(row.proxy, row.module))

    def edit_user(self, verb: str) -> None:
        self.action_open()
        self.notify(f"Select the user, and press {self.key(verb)} again.", markup=False)


class ModuleView(_ConfigurationView[layers.Comparison]):
    """Every value of one module, those that differ first."""

    def __init__(self, proxy: Address, module: Module) -> None:
        super().__init__()
        self._address, self._module = proxy, module
        self._values: Sequence[layers.Comparison] = ()
        self._listed_for: object = None
        self._is_listed = False

    @property
    def _proxy(self) -> Proxy:
        return next((p for p in self.state.snapshot.proxies if p.address == self._address), self.state.snapshot.proxy)

    def likely_module(self) -> str:
        return self._module.name

    def unavailable(self) -> str | None:
        return layers.why_not(self._proxy, self._module)

    def heading(self) -> Paragraph:
        return [(f"{self._module.name} on {self._proxy.address}", "heading"), self.back_hint]

    def empty(self) -> str:
        return "No layer holds anything." if self._is_listed else "Listing..."

    def columns(self) -> Sequence[Column[layers.Comparison]]:
        return _VALUES

    def rows(self) -> Sequence[layers.Comparison]:
        # The feed makes a new list of modules whenever a configuration table has changed.
        if self._listed_for is not self.state.shown.status.modules:
            self._listed_for = self.state.shown.status.modules
            self._list_values(self._proxy)
        return self._values

    @work(exclusive=True)
    async def _list_values(self, proxy: Proxy) -> None:
        """A module may have ten thousand rows, so they are listed on a thread."""
        self._values = await asyncio.to_thread(
            lambda: [*layers.side_by_side(proxy, self._module), *layers.agreeing(proxy, self._module)]
        )
        self._is_listed = True
        self.reload()

    def identity(self, row: layers.Comparison) -> Hashable:
        return row[:3]

    def detail_title(self, row: layers.Comparison) -> str:
        return _what(row)

    def detail(self, row: layers.Comparison) -> Sequence[Paragraph]:
        values = (("disk     ", row.disk), ("memory   ", row.memory), ("runtime  ", row.runtime))
        return [*([(label, "muted"), (value, "")] for label, value in values), styled(row.state, "warning")]

    def edit_user(self, verb: str) -> None:
        from proxydeck.tui.dialogs import row_forms

        row = self.require_row(f"No user is selected. {self.key('add')} adds one.")
        if verb == "remove":
            self.post_message(row_forms.remove_user(row.row))
        else:
            form = row_forms.edit_user if verb == "set" else row_forms.change_password
            self.app.push_screen(form(self._proxy, row.row))

    def action_set(self) -> None:
        from proxydeck.tui.dialogs import config_forms, row_forms

        row = self.table.selected
        if row and row.table == "mysql_servers":
            self.app.push_screen(row_forms.edit_server(self._proxy, row.row))
        elif row and self._module.prefix:
            self.app.push_screen(config_forms.set_form(self.state, row.row, row.memory))
        elif row and row.table in catalog.DEFINITIONS and row.column:
            self.app.push_screen(config_forms.set_form(self.state, row.column, row.memory, row.row))
        else:
            super().action_set()
