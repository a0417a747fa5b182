"""The guards that `apply` needs beside the usual ones. `wanted` is the proxy with the file's rows in its memory."""

from collections.abc import Iterator

from proxydeck.actions.verbs.export.exported import Exported
from proxydeck.model.change import Guard
from proxydeck.model.own_servers import hostgroups_of
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.names import RULES, USERS
from proxydeck.model.text import number, some
from proxydeck.rules import rule_checks
from proxydeck.rules.dead_rules import dead_rules
from proxydeck.rules.router import Router


def emptied_hostgroups(proxy: Proxy, wanted: Proxy, routing: Proxy) -> Iterator[Guard]:
    """Refuse to take the last server from a hostgroup that users or rules point at.

    `routing` has the users and rules that are in force when the servers are loaded.
    """
    definitions = (row for table in catalog.DEFINITIONS for row in wanted.records(table) if row.get("active") != "0")
    # A monitor moves servers between the hostgroups of a definition, so one server is enough for them all.
    groups = {hostgroup: group for group in map(hostgroups_of, definitions) for hostgroup in group}

    def is_served(each: Proxy, hostgroup: int) -> bool:
        return any(row.serving for row in each.servers_in(groups.get(hostgroup, (hostgroup,)), Layer.MEMORY))

    stored = {each for table in catalog.DEFINITIONS for row in proxy.records(table) for each in hostgroups_of(row)}
    for hostgroup in sorted({row.hostgroup for row in proxy.servers() if row.serving}):
        served = hostgroup in stored or is_served(proxy, hostgroup)
        if served and not is_served(wanted, hostgroup) and (users := routing.routed_to(hostgroup)):
            yield Guard(
                "last-server",
                f"Hostgroup {hostgroup} would have no usable server, so the queries of {some(users)} would fail. "
                "First apply a file that sends them elsewhere and keeps the servers.",
            )


def about_rules(snapshot: Snapshot, file: Exported, proxy: Proxy, wanted: Proxy) -> Iterator[str]:
    """Notes on the file's rules that do not run yet. Raises InputError for a mistake in one.

    While no proxy has a user, a mistake is only a warning: it can harm no client, and any export must be restorable.
    """
    rows = {number(row.cells["rule_id"]): row for row in file.tables.get(RULES, ())}
    if not rows:
        return
    old, new = Router(proxy).chain.rules, Router(wanted, Layer.MEMORY).chain.rules
    running, was_dead, dead = {rule["rule_id"]: rule for rule in old}, dead_rules(old), dead_rules(new)
    variables = wanted.variables(Layer.MEMORY)
    for rule in new:
        rule_id = number(rule["rule_id"])
        is_changed = rule_id in rows and rule != running.get(rule["rule_id"])
        for column, mistake in rule_checks.mistakes(rule, variables) if is_changed else ():
            if any(each.records(USERS, Layer.RUNTIME) for each in snapshot.answering):
                raise rows[rule_id].mistake(column, mistake)
            yield f"WARNING: {rows[rule_id].mistake(column, mistake)}"
        if rule_id in dead and (is_changed or rule_id not in was_dead):
            yield f"Rule {rule_id} matches NOTHING: {dead[rule_id].reason}."
