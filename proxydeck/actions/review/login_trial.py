"""Trying a login on the nodes before ProxySQL gets it. A wrong one of the monitor's takes every node offline."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping

from proxydeck.connect.link import Link, Network
from proxydeck.connect.wording import cause_of
from proxydeck.errors import DeckError, LinkCause
from proxydeck.frozen import frozen
from proxydeck.model import quoting
from proxydeck.model.address import Address
from proxydeck.model.edits import Guard
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables.catalog import MONITOR_PASSWORD, MONITOR_USER, Layer
from proxydeck.model.tables.columns import USERS
from proxydeck.model.text import listing
from proxydeck.topology.blueprint import MonitorNeeds


async def read_secret(link: Link, variable: str, layer: Layer = Layer.RUNTIME) -> str:
    """A variable's value in clear text, which no snapshot contains. It must not be shown or stored."""
    where = quoting.matching({"variable_name": variable})
    table = await link.query(f"SELECT variable_value FROM {layer.value}global_variables WHERE {where}")
    return next((row[0] or "" for row in table.rows), "")


async def stored_password(link: Link, user: str) -> str:
    """The password in memory with which ProxySQL logs in to the nodes. It must not be shown or stored."""
    where = quoting.matching({"username": user})
    table = await link.query(f"SELECT password FROM {USERS} WHERE {where} ORDER BY backend DESC")
    return next((row[0] or "" for row in table.rows), "")


def on_all_proxies(settings: Iterable[Mapping[Address, bool | None]]) -> dict[Address, bool | None]:
    """Merge each node's `row_tls` over several proxies.

    The weakest setting counts, as a login must work from every proxy.
    """
    merged: dict[Address, bool | None] = {}
    for own in settings:
        for node, tls in own.items():
            merged[node] = min(tls, merged.get(node, True), key=[False, None, True].index)
    return merged


async def running_login(network: Network, proxy: Proxy) -> tuple[str, str]:
    """The user and the password with which this proxy checks the nodes now."""
    return proxy.variables().get(MONITOR_USER, ""), await read_secret(network.proxy(proxy.address), MONITOR_PASSWORD)


_ONLY_A_LOGIN = MonitorNeeds()


@frozen
class LoginTrial:
    """How logging in to the nodes as `user` went, with TLS where ProxySQL will use it and without where it will not."""

    user: str
    refused: tuple[Address, ...] = ()
    # Why they refused, a sentence for each.
    causes: tuple[str, ...] = ()
    unreachable: tuple[Address, ...] = ()
    # New nodes that accepted the login only over TLS. Their rows must get use_ssl=1.
    needs_tls: tuple[Address, ...] = ()
    # Nodes that accepted the login only over TLS, and whose rows have use_ssl=0.
    lacks_tls: tuple[Address, ...] = ()
    # Nodes whose rows have use_ssl=0, and to which proxydeck's own settings allow only TLS.
    untried_plain: tuple[Address, ...] = ()
    needs: MonitorNeeds = _ONLY_A_LOGIN

    @classmethod
    async def of(
        cls,
        network: Network,
        snapshot: Snapshot,
        nodes: Mapping[Address, bool | None],
        user: str,
        password: str,
        needs: MonitorNeeds = _ONLY_A_LOGIN,
    ) -> "LoginTrial":
        """Try the login on the nodes. `nodes` has each node's `row_tls`."""

        async def failures(which: Mapping[Address, bool | None]) -> dict[Address, DeckError]:
            logins = (
                network.try_login(node, user, password, tls=bool(tls), then=needs.statements)
                for node, tls in which.items()
            )
            return {node: why for node, why in zip(which, await asyncio.gather(*logins), strict=True) if why}

        first = await failures(nodes)
        tls_may_help = (LinkCause.LOGIN_REFUSED, LinkCause.PLAIN_FORBIDDEN)
        again = [node for node, why in first.items() if not nodes[node] and why.cause in tls_may_help]
        problems = {n: why for n, why in first.items() if n not in again} | await failures(dict.fromkeys(again, True))
        answering = {node for node, state in snapshot.nodes.items() if not state.error}
        refused = tuple(
            node for node, why in problems.items() if node in answering or why.cause is LinkCause.LOGIN_REFUSED
        )

        def only_over_tls(row_tls: bool | None, *causes: LinkCause) -> tuple[Address, ...]:
            return tuple(n for n in again if n not in problems and nodes[n] is row_tls and first[n].cause in causes)

        return cls(
            user,
            refused,
            tuple(cause_of(str(problems[node])) for node in refused),
            unreachable=tuple(node for node in problems if node not in refused),
            needs_tls=only_over_tls(None, *tls_may_help),
            lacks_tls=only_over_tls(False, LinkCause.LOGIN_REFUSED),
            untried_plain=only_over_tls(False, LinkCause.PLAIN_FORBIDDEN),
            needs=needs,
        )

    @property
    def has_worked(self) -> bool:
        """Whether every node took the login in the way that ProxySQL will connect."""
        return not (self.refused or self.unreachable or self.lacks_tls or self.untried_plain)

    @property
    def refusal(self) -> str:
        """Which nodes refused the login, and the first one's reason."""
        return f"{self.user!r} is refused from this machine by {listing(self.refused)}. {self.causes[0]}"

    def tls_guards(self, name: str) -> list[Guard]:
        if not self.lacks_tls:
            return []
        message = (
            f"The login {self.user!r} works on {listing(self.lacks_tls)} only over TLS, and ProxySQL connects there "
            f"without it. Run `proxydeck set use_ssl 1 --node {self.lacks_tls[0]}`."
        )
        return [Guard(name, message)]

    def _guards(self, name: str, login: str, advice: str) -> list[Guard]:
        if not self.refused:
            return self.tls_guards(name)
        message = f"{login} {self.refusal} {advice} Override this if the account admits only the proxy's host."
        return [Guard(name, message), *self.tls_guards(name)]

    @property
    def guards(self) -> list[Guard]:
        """The objections to this login as the monitor's."""
        account = f"{quoting.text_on_node(self.user)}@'%'"
        advice = (
            "ProxySQL takes a node offline when it cannot check it. Correct the password or, if the account is "
            f"missing, run on one node: CREATE USER {account} IDENTIFIED BY '<password>'; "
            f"GRANT {self.needs.privileges} TO {account};"
        )
        return self._guards("monitor-login", "The monitor's login", advice)

    @property
    def app_guards(self) -> list[Guard]:
        """The objections to this login as an application's."""
        return self._guards("app-login", "The login", "Correct the password, or create the account on the nodes.")

    @property
    def notes(self) -> Iterator[str]:
        return self.gaps("The monitor's login")

    def gaps(self, login: str) -> Iterator[str]:
        """What the trial could not show. `login` is the subject of each sentence."""
        if self.unreachable:
            yield f"{login} could not be tried on {listing(self.unreachable)}: no answer from here."
        if self.untried_plain:
            yield (
                f"{login} was tried on {listing(self.untried_plain)} over TLS, as the nodes' TLS mode "
                "demands. ProxySQL connects there without TLS, which was not tried."
            )
