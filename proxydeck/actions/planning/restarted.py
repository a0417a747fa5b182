"""A proxy as it would be after a restart, and what would then be worse than it has to be."""

from collections.abc import Collection, Iterator, Sequence

from proxydeck.actions.planning.guards import firewall_of, is_on
from proxydeck.actions.planning.staging import as_layout, with_servers
from proxydeck.model.config import Server
from proxydeck.model.edits import SERVERS_TABLE, Edit
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import listing, number, some


def started_from(proxy: Proxy, layer: Layer) -> Proxy:
    """The proxy with that layer in all three, once its monitor has placed the nodes as they are now."""
    names = (name.removeprefix(Layer.DISK.value) for name in proxy.frame.tables if name.startswith(Layer.DISK.value))
    started = proxy.with_tables({each.value + name: proxy.table(name, layer) for name in names for each in Layer})
    rows: list[Server] = []
    for definition in started.definitions():
        own = started.servers_in(definition.hostgroups)
        verdicts = ((row.address, started.verdict(proxy.checks.get(row.address, ()), definition)) for row in own)
        health = {node: verdict for node, verdict in verdicts if verdict}
        rows += started.monitors[definition.kind].settle(definition, own, health, first_run=True)
    return with_servers(started, Layer.RUNTIME, as_layout(rows))


def harm(before: Proxy, after: Proxy, running: Proxy, edits: Sequence[Edit]) -> str | None:
    """Why a start with the edits on disk would be worse than a start without them, or None.

    Each proxy is one from `started_from`. A fault that the running configuration has too is the operator's choice.
    """
    hostgroups = {row.hostgroup for proxy in (before, running) for row in proxy.servers()}
    new, old, chosen = (_starved(proxy, hostgroups) for proxy in (after, before, running))
    # A user that disk did not have could not have logged in at all.
    users = [{f"user {row['username']}" for row in each.records("mysql_users")} for each in (before, after)]
    if starved := sorted(pair for pair in new - old - chosen if pair[1] not in users[1] - users[0]):
        hostgroup = starved[0][0]
        senders = some([sender for group, sender in starved if group == hostgroup])
        return f"hostgroup {hostgroup} would start with no usable server for {senders}"
    return next((reason for edit in edits for reason in _unmet_needs(edit, after, running)), None)


def _starved(proxy: Proxy, hostgroups: Collection[int]) -> set[tuple[int, str]]:
    """Each hostgroup that has no usable server, with each user or rule that sends it traffic."""
    serving = {row.hostgroup for row in proxy.servers() if row.serving}
    writers = {(each.writer, "writes") for each in proxy.definitions() if each.has_writer}
    routed = {(hostgroup, sender) for hostgroup in set(hostgroups) - serving for sender in proxy.routed_to(hostgroup)}
    return {(hostgroup, sender) for hostgroup, sender in writers | routed if hostgroup not in serving}


def _unmet_needs(edit: Edit, after: Proxy, running: Proxy) -> Iterator[str]:
    """What the edit relies on, and has only because of somebody's unsaved change."""
    if edit.after is None:
        return
    if edit.table == SERVERS_TABLE and edit.before is None:
        hostgroup = number(edit.key["hostgroup_id"])
        saved = {(each.kind, each.writer) for each in after.definitions()}
        for each in running.definitions():
            if hostgroup in each.hostgroups and (each.kind, each.writer) not in saved:
                yield f"{each.name} is not on disk itself"
    protocol, _, name = (edit.key.get("variable_name") or "").partition("-")
    if name == "firewall_whitelist_enabled" and is_on(after, f"{protocol}-{name}", Layer.MEMORY):
        lists = running.tables_of(firewall_of(protocol))
        if any(set(after.table(table).rows) != set(running.table(table).rows) for table in lists):
            yield "the firewall's lists are different on disk"
    if unsaved := [name for name in _needed(edit) if after.variables().get(name) != running.variables().get(name)]:
        yield f"it relies on {listing(unsaved)}, and disk has another value"


def _needed(edit: Edit) -> Sequence[str]:
    """The variables without which the edited row would lock clients or the monitor out."""
    stem, _, part = (edit.key.get("variable_name") or "").rpartition("_")
    if part in ("username", "password"):
        return f"{stem}_username", f"{stem}_password"
    if edit.table in catalog.DEFINITIONS and edit.before is None:
        return catalog.MONITOR_USER, catalog.MONITOR_PASSWORD
    return ("mysql-have_ssl",) if edit.module is catalog.USERS and edit.changes.get("use_ssl") == "1" else ()
