"""ProxySQL's rows as they are, with their counters."""

from collections.abc import Hashable, Sequence

from proxydeck.errors import InputError
from proxydeck.model import layers
from proxydeck.model.cluster import Cluster
from proxydeck.model.config import OFFLINE_SOFT, ONLINE, SHUNNED, Server
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.observe.hostgroups import HostgroupRow
from proxydeck.tui import keys
from proxydeck.tui.screens.view import View
from proxydeck.tui.text import Paragraph, labelled, role_style, styled
from proxydeck.tui.widgets.table import Column, milliseconds, rate


def _status_style(row: HostgroupRow) -> str:
    if row.role == "offline":
        return "offline"
    if row.status == ONLINE:
        return "good"
    return "muted" if (row.role, row.status) == ("writer", SHUNNED) else "warning"


def _error_style(row: HostgroupRow) -> str:
    return "critical" if row.errors_per_s else ""


_COLUMNS: Sequence[Column[HostgroupRow]] = (
    Column("HG", lambda r: r.hostgroup, "{:>4}".format),
    Column("GROUP", lambda r: r.role, style=lambda r: role_style(r.role)),
    Column("SERVER", lambda r: r.address, shrink=21),
    Column("STATUS", lambda r: r.status, style=_status_style),
    Column("WEIGHT", lambda r: r.weight, number=True),
    Column("USED", lambda r: r.used, number=True, measured=True),
    Column("FREE", lambda r: r.free, number=True, spare=4, measured=True),
    Column("QPS", lambda r: r.queries_per_s, rate, number=True, spare=1, measured=True),
    Column("ERR/S", lambda r: r.errors_per_s, rate, style=_error_style, number=True, spare=2, measured=True),
    Column("LATENCY", lambda r: r.latency_ms, milliseconds, number=True, spare=3, measured=True),
    Column("QUERIES", lambda r: r.queries, number=True, spare=7, measured=True),
    Column("ERRORS", lambda r: r.errors, number=True, spare=6, measured=True),
    Column("COMMENT", lambda r: r.comment, spare=5, shrink=12),
)


class HostgroupsView(View[HostgroupRow]):
    TAB = "hostgroups"
    OWN_BINDINGS = keys.HOSTGROUPS_VIEW

    def unavailable(self) -> str | None:
        proxy = self.state.snapshot.proxy
        return proxy.why_not("mysql_servers", Layer.RUNTIME) and proxy.why_not(catalog.POOL)

    def empty(self) -> str:
        only_pgsql = layers.only_pgsql(self.state.snapshot.proxy)
        return only_pgsql or "This proxy has no servers at runtime. `proxydeck setup` adds a cluster."

    def columns(self) -> Sequence[Column[HostgroupRow]]:
        return _COLUMNS

    def rows(self) -> Sequence[HostgroupRow]:
        return self.state.shown.hostgroups

    def identity(self, row: HostgroupRow) -> Hashable:
        return row.hostgroup, row.address

    def offers(self, name: str) -> bool:
        row = self.table.selected
        if row is None:
            return name == "add" or super().offers(name)
        is_closed = row.status == OFFLINE_SOFT or row.weight == 0
        return {"drain": row.weight != 0, "undrain": is_closed}.get(name, True)

    def action_node(self, verb: str) -> None:
        from proxydeck.tui.dialogs import verbs

        snapshot, row = self.state.snapshot, self.table.selected
        cluster = self._cluster_of(row) if row else None
        if row is None or cluster is None or row.address not in cluster.by_address:
            raise InputError("Select a row that is at runtime.")
        member, server = cluster.by_address[row.address], Server(row.hostgroup, row.address, weight=row.weight or 0)
        self.post_message(verbs.for_node(verb, snapshot, cluster, member, server))

    def _cluster_of(self, row: HostgroupRow) -> Cluster | None:
        snapshot = self.state.snapshot
        return snapshot.cluster_on(snapshot.proxy, row.hostgroup if row.cluster is None else row.cluster)

    def action_remove(self) -> None:
        self.action_node("remove")

    def action_add(self) -> None:
        from proxydeck.tui.dialogs import config_forms

        row = self.table.selected
        self.app.push_screen(config_forms.add_server_form(row.hostgroup if row else None))

    def detail_title(self, row: HostgroupRow) -> str:
        return f"{row.address} in {row.hostgroup}"

    def detail(self, row: HostgroupRow) -> Sequence[Paragraph]:
        texts: list[Paragraph] = []
        cluster = self._cluster_of(row)
        if cluster and (member := cluster.by_address.get(row.address)):
            texts.append(
                [(member.label, role_style(str(member.role))), (f" in {cluster.definition.name}. {member.reason}", "")]
            )
        if row.comment:
            texts.append(labelled("Comment:", row.comment))
        if row.queries is not None:
            mark = "~" * self.state.is_rehearsal
            totals = f"{mark}{row.queries} queries, {mark}{row.errors} connection errors"
            texts.append(styled(f"{totals}, {mark}{row.free} connections free", "muted"))
        return texts
