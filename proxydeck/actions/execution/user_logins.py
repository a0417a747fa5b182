"""What a snapshot does not tell about a user: its password, whether the nodes take it, and who has its name."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from proxydeck.actions.execution.monitor_login import LoginTrial, on_all_proxies, read_secret
from proxydeck.actions.planning import user_nodes
from proxydeck.connect.link import Link, Network
from proxydeck.errors import StatementError
from proxydeck.model import quoting
from proxydeck.model.change import Guard
from proxydeck.model.edits import Edit
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.tables.names import USERS
from proxydeck.model.tables.secrets import is_hashed
from proxydeck.model.text import number, plural, some
from proxydeck.model.variables import logins


class UserLogin(NamedTuple):
    """How trying a user's login on the nodes went."""

    guards: tuple[Guard, ...] = ()
    notes: tuple[str, ...] = ()


def needs_trial(edit: Edit) -> bool:
    is_active = (edit.after or {}).get("active") == "1"
    return is_active and not edit.changes.keys().isdisjoint(("password", "default_hostgroup", "active"))


async def try_login(
    network: Network, snapshot: Snapshot, proxies: Iterable[Proxy], user: str, password: str, hostgroup: int
) -> UserLogin:
    """Try the login on the nodes that the hostgroup has on those proxies."""
    if is_hashed(password):
        return UserLogin(notes=("The password is a hash, so the login could NOT be tried on the nodes.",))
    nodes = on_all_proxies(user_nodes.nodes_of(proxy, hostgroup) for proxy in proxies)
    if not nodes:
        return UserLogin(notes=(f"Hostgroup {hostgroup} has no server on which the login could be tried.",))
    trial = await LoginTrial.of(network, snapshot, nodes, user, password)
    failed = {*trial.refused, *trial.unreachable, *trial.lacks_tls, *trial.untried_plain}
    working = sorted(node for node in nodes if node not in failed)
    notes = [f"The login works on {some(working)}."] if working else []
    return UserLogin(tuple(trial.app_guards), (*notes, *trial.gaps("The login")))


async def stored_password(link: Link, user: str) -> str:
    """The password in memory with which ProxySQL logs in to the nodes. It must not be shown or stored."""
    where = quoting.matching({"username": user})
    table = await link.query(f"SELECT password FROM {USERS} WHERE {where} ORDER BY backend DESC")
    return next((row[0] or "" for row in table.rows), "")


async def count_clients(network: Network, proxies: Iterable[Proxy], user: str) -> int | None:
    """How many clients are connected as the user, or None if a proxy does not say."""
    select = f"SELECT COUNT(*) FROM {catalog.SESSIONS} WHERE {quoting.matching({'user': user})}"
    try:
        return sum([number((await network.proxy(proxy.address).query(select)).rows[0][0]) for proxy in proxies])
    except StatementError:
        return None


async def is_admin_name(network: Network, proxies: Iterable[Proxy], user: str) -> bool:
    for proxy in proxies:
        for variable in ("admin-admin_credentials", "admin-stats_credentials"):
            if user in logins(await read_secret(network.proxy(proxy.address), variable)):
                return True
    return False


def shut_out(edits: Sequence[Edit]) -> list[str]:
    """The users as whom, after the edits, nobody can log in any more."""

    def is_open(edit: Edit) -> bool:
        row = edit.after
        return row is not None and "0" not in (row.get("active"), row.get("max_connections"))

    frontend = (edit for edit in edits if edit.table == USERS and edit.key["frontend"] == "1")
    return list(dict.fromkeys(e.key["username"] or "" for e in frontend if is_open(e.reversed()) and not is_open(e)))


def in_use(user: str, clients: int | None) -> list[Guard]:
    """The guard against shutting out a user that has clients."""
    if clients == 0:
        return []
    count = "It is not known whether clients are" if clients is None else plural(clients, "client")
    verb = "" if clients is None else " is" if clients == 1 else " are"
    message = f"{count}{verb} connected as {user}. They stay connected, but every new login FAILS."
    return [Guard("user-in-use", f"{message} See `proxydeck sessions --client-user {user}`.")]
