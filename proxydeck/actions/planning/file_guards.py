"""The guards that `apply` needs beside the usual ones. `wanted` is the proxy with the file's rows in its memory."""

from collections.abc import Iterator
from dataclasses import replace

from proxydeck.actions.planning import variables
from proxydeck.actions.planning.export_rows import USERS
from proxydeck.actions.planning.plan import Context, Guard, Plan
from proxydeck.model import catalog
from proxydeck.model.catalog import Layer
from proxydeck.model.own_servers import hostgroups_of
from proxydeck.model.proxy import Proxy
from proxydeck.model.text import listing, some


def admin_logins(proxy: Proxy, wanted: Proxy, present: str, credentials: str) -> Iterator[Guard]:
    """`present` and `credentials` are the admin credentials in clear, before and after."""
    if lost := sorted(variables.logins(";".join(set(present.split(";")) - set(credentials.split(";"))))):
        yield Guard(
            "lock-out",
            f"The file removes the admin login {listing(lost)} of {proxy.address}, or changes its password. "
            f"To keep the present logins, delete {variables.ADMINS} from the file.",
        )
    running = _active_users(proxy, Layer.RUNTIME)
    if clashing := sorted(variables.logins(credentials) & (_active_users(wanted, Layer.MEMORY) - running)):
        yield Guard(
            "lock-out",
            f"{listing(clashing)} is an admin login. A user of that name in {USERS} would take its place. "
            "Rename the user.",
        )


def leaving_users(proxy: Proxy, wanted: Proxy) -> set[str]:
    return _active_users(proxy, Layer.RUNTIME) & _active_users(proxy, Layer.MEMORY) - _active_users(
        wanted, Layer.MEMORY
    )


def _active_users(proxy: Proxy, layer: Layer) -> set[str]:
    rows = proxy.records(USERS, layer)
    return {row["username"] or "" for row in rows if row.get("active") == row.get("frontend") == "1"}


def emptied_hostgroups(proxy: Proxy, wanted: Proxy) -> Iterator[Guard]:
    """Refuse to take the last server from a hostgroup that users or rules point at now.

    That holds even if the file points them elsewhere, because the servers are loaded first.
    """
    definitions = (row for table in catalog.DEFINITIONS for row in wanted.records(table) if row.get("active") != "0")
    # A monitor moves servers between the hostgroups of a definition, so one server is enough for them all.
    groups = {hostgroup: group for group in map(hostgroups_of, definitions) for hostgroup in group}

    def is_served(each: Proxy, hostgroup: int) -> bool:
        return any(row.serving for row in each.servers_in(groups.get(hostgroup, (hostgroup,)), Layer.MEMORY))

    stored = {
        hostgroup for table in catalog.DEFINITIONS for r in proxy.records(table) for hostgroup in hostgroups_of(r)
    }
    for hostgroup in sorted({row.hostgroup for row in proxy.servers() if row.serving}):
        served = hostgroup in stored or is_served(proxy, hostgroup)
        if served and not is_served(wanted, hostgroup) and (users := proxy.routed_to(hostgroup)):
            yield Guard(
                "last-server",
                f"Hostgroup {hostgroup} would have no usable server, so the queries of {some(users)} would fail. "
                "First apply a file that sends them elsewhere and keeps the servers.",
            )


def without_traffic_guards(context: Context, plan: Plan) -> Plan:
    """Turn `empty-hostgroup` into a note if no proxy has a user yet, because no client can fail then."""
    if any(proxy.records(USERS, Layer.RUNTIME) for proxy in context.snapshot.answering):
        return plan
    empty = [guard for guard in plan.guards if guard.name == "empty-hostgroup"]
    notes = (*plan.notes, *(f"At first: {guard.message}" for guard in empty))
    return replace(plan, guards=tuple(guard for guard in plan.guards if guard not in empty), notes=notes)
