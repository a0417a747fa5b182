"""Asks the servers whether a change of primary would go through, and tries the replication login."""

from collections.abc import AsyncIterator
from contextlib import closing

from proxydeck.connect.link import Network
from proxydeck.errors import DeckError, LinkCause, LinkError
from proxydeck.model.edits import Guard
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import USERS
from proxydeck.model.text import number
from proxydeck.observe.replication import read_survey, replication_privileges
from proxydeck.topology.replication.dialect import dialect_of
from proxydeck.topology.replication.handover import Handover
from proxydeck.topology.replication.survey import ALL

_HOW_TO_GIVE = "Give --replication-user, and its password in PROXYDECK_REPLICATION_PASSWORD or in the profile."


async def remarks(network: Network, snapshot: Snapshot, handover: Handover) -> list[Guard | str]:
    # A session keeps the global privileges with which it began, so new connections are used, as the handover does.
    with closing(network.fork()) as fresh:
        try:
            survey = await read_survey(fresh, handover)
        except DeckError as error:
            return [Guard("target-unhealthy", f"The servers could not be checked for a change of primary. {error}")]
    known = {state.values.get("server_id", "") for state in snapshot.nodes.values()}
    found = list(survey.remarks(_routed_users(snapshot, handover), known))
    if handover.former and not handover.by_command:
        found += [guard async for guard in _login(network, snapshot, handover)]
    return found


def _routed_users(snapshot: Snapshot, handover: Handover) -> set[str]:
    """The users whose statements go to the primary by default."""
    users = set()
    for proxy in snapshot.answering:
        homes = {row.hostgroup for row in proxy.servers() if row.address == handover.former}
        rows = proxy.records(USERS, Layer.RUNTIME)
        users |= {row.get("username") or "" for row in rows if number(row.get("default_hostgroup")) in homes}
    return users


async def _login(network: Network, snapshot: Snapshot, handover: Handover) -> AsyncIterator[Guard]:
    """No message has the servers' own words, which would name the account."""
    login, node = network.replication_login, handover.primary
    if login is None:
        yield Guard("no-replication-login", f"{handover.former} needs a login to replicate from {node}. {_HOW_TO_GIVE}")
        return
    dialect = dialect_of(snapshot.nodes[node].values)
    if len(login.password.encode()) > dialect.longest_password:
        limit = f"{dialect.name} takes no replication password of more than {dialect.longest_password} bytes."
        yield Guard("no-replication-login", f"{limit} Give an account with a shorter one.")
        return
    try:
        privileges = await replication_privileges(network, node)
    except DeckError as error:
        is_refused = not isinstance(error, LinkError) or error.cause in (LinkCause.LOGIN_REFUSED, LinkCause.OTHER)
        yield Guard(
            "replication-login",
            f"The replication login {'is refused by' if is_refused else 'could not be tried on'} {node}. "
            f"{_HOW_TO_GIVE} Override this if the account admits only the servers' own hosts.",
        )
        return
    if {ALL, "REPLICATION SLAVE"}.isdisjoint(privileges):
        yield Guard("replication-login", f"The replication login lacks REPLICATION SLAVE on {node}. Grant that.")
