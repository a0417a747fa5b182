"""The account with which ProxySQL checks the nodes. A wrong one takes every node offline, so it is tried first."""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from proxydeck.actions.plan import Guard
from proxydeck.connect import quoting
from proxydeck.connect.link import Link, Network
from proxydeck.connect.wording import LOGIN_REFUSED
from proxydeck.model.address import Address
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing

USER = "mysql-monitor_username"
PASSWORD = "mysql-monitor_password"


async def read_secret(link: Link, variable: str) -> str:
    """A variable's runtime value in clear, which no snapshot holds. It must not be shown or kept."""
    where = quoting.matching({"variable_name": variable})
    table = await link.query(f"SELECT variable_value FROM runtime_global_variables WHERE {where}")
    return next((row[0] or "" for row in table.rows), "")


@dataclass(frozen=True)
class Trial:
    """How logging in to the nodes as `user` went."""

    user: str
    refused: tuple[Address, ...]
    unreachable: tuple[Address, ...]

    @classmethod
    async def of(
        cls, network: Network, snapshot: Snapshot, nodes: Collection[Address], user: str, password: str
    ) -> "Trial":
        answers = await asyncio.gather(*(network.try_login(node, user, password) for node in nodes))
        problems: Mapping[Address, str] = {node: why for node, why in zip(nodes, answers, strict=True) if why}
        answering = {node for node, state in snapshot.nodes.items() if not state.error}
        refused = tuple(node for node, why in problems.items() if node in answering or LOGIN_REFUSED in why)
        return cls(user, refused, tuple(node for node in problems if node not in refused))

    @property
    def guards(self) -> list[Guard]:
        if not self.refused:
            return []
        account = "'{}'@'%'".format(self.user.replace("\\", "\\\\").replace("'", "''"))
        message = (
            f"The monitor's login {self.user!r} is refused from this machine by {listing(self.refused)}, and ProxySQL "
            "takes a node offline when it cannot check it. Correct the password or, if the account is missing, run on "
            f"one node: CREATE USER {account} IDENTIFIED BY '<password>'; "
            f"GRANT USAGE, REPLICATION CLIENT ON *.* TO {account}; "
            "Override this if the account admits only the proxy's host."
        )
        return [Guard("monitor-login", message)]

    @property
    def notes(self) -> list[str]:
        if not self.unreachable:
            return []
        return [f"The monitor's login could not be tried on {listing(self.unreachable)}: no answer from here."]
