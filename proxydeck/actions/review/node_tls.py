"""The servers whose use_ssl a plan changes: ProxySQL's logins are tried there with the new setting."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from proxydeck.actions.planning.user_nodes import with_siblings
from proxydeck.actions.review.login_trial import LoginTrial
from proxydeck.actions.review.logins import ChangedLogins
from proxydeck.actions.review.transition import Remarks, Transition, frontend_users
from proxydeck.connect.link import Network
from proxydeck.model.address import Address
from proxydeck.model.config import Server
from proxydeck.model.edits import Guard
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables.secrets import is_hashed
from proxydeck.model.text import number, some

# Failed logins can lock an account or a host out, so only a few users are tried on a node.
_MOST_USERS = 10


@dataclass
class _Tried:
    """What the logins have shown of one node with its new setting."""

    remarks: list[Guard | str] = field(default_factory=list)
    has_accepted: bool = False
    has_refused: bool = False


class ChangedTls:
    def __init__(self, network: Network, snapshot: Snapshot, logins: ChangedLogins) -> None:
        self._network, self._snapshot, self._logins = network, snapshot, logins
        # A login that several proxies share is tried once.
        self._trials: dict[tuple[Address, bool, str, str], LoginTrial] = {}

    async def remarks(self, transitions: Sequence[Transition]) -> list[Guard | str]:
        """Each proxy can have logins of its own, so each is tried."""
        found: list[Guard | str] = []
        for transition in transitions:
            rows = _changed_rows(transition)
            settings = list(dict.fromkeys((row.address, row.uses_tls) for row in rows))
            trials = (self._try(node, transition, rows, tls=tls) for node, tls in settings)
            tried = dict(zip(settings, await asyncio.gather(*trials), strict=True))
            found += (remark for each in tried.values() for remark in each.remarks)
            found += _cut_off(transition.after, {row: tried[row.address, row.uses_tls] for row in rows})
        return found

    async def _try(self, node: Address, transition: Transition, rows: Collection[Server], *, tls: bool) -> _Tried:
        proxy, tried = transition.after, _Tried()
        if proxy.is_monitoring:
            trial = await self._log_in(
                tried, node, "monitor-login", *await self._logins.of_monitor(transition), tls=tls
            )
            tried.remarks += [*trial.notes, *(trial.guards if trial.refused else ())]
            tried.has_refused |= bool(trial.refused)
            # An account can demand TLS, but none can forbid it.
            if tls or trial.unreachable:
                return tried
        untried = []
        for place, user in enumerate(_users_of(proxy, [row.hostgroup for row in rows if row.address == node])):
            password = await self._logins.password(proxy.address, user) if place < _MOST_USERS else None
            if password is None or is_hashed(password):
                untried.append(user)
                continue
            trial = await self._log_in(tried, node, "app-login", user, password, tls=tls)
            untried += [user] * (not trial.has_worked and not trial.lacks_tls)
        if untried:
            tried.remarks.append(f"Whether {some(untried)} can log in to {node} with the new use_ssl is NOT known.")
        return tried

    async def _log_in(
        self, tried: _Tried, node: Address, guard: str, user: str, password: str, *, tls: bool
    ) -> LoginTrial:
        if (key := (node, tls, user, password)) not in self._trials:
            self._trials[key] = await LoginTrial.of(self._network, self._snapshot, {node: tls}, user, password)
        trial = self._trials[key]
        if trial.lacks_tls:
            tried.remarks.append(Guard(guard, f"{node} accepts the login {user!r} only over TLS. Keep use_ssl=1."))
        elif tls and trial.has_worked and await self._network.try_login(node, user, password, tls=True, only_tls=True):
            message = f"{node} offers no TLS, so ProxySQL would go on connecting without it. Turn it on there first."
            tried.remarks.append(Guard(guard, message))
        tried.has_accepted |= trial.has_worked
        tried.has_refused |= bool(trial.lacks_tls)
        return trial


def _changed_rows(transition: Transition) -> list[Server]:
    """A monitor moves rows, so one that is new to its hostgroup is compared with all that its node had."""
    before: dict[Address, dict[int, bool]] = {}
    for row in transition.before.servers():
        before.setdefault(row.address, {})[row.hostgroup] = row.uses_tls
    known = (row for row in transition.after.servers() if not row.removed and row.address in before)
    return [
        row
        for row in known
        if before[row.address].get(row.hostgroup, row.uses_tls) != row.uses_tls
        or row.uses_tls not in before[row.address].values()
    ]


def _users_of(proxy: Proxy, hostgroups: Collection[int]) -> list[str]:
    """The users whose default hostgroup has the node, or may get it."""
    homes = {each for hostgroup in hostgroups for each in with_siblings(proxy, hostgroup)}
    return sorted(name for name, row in frontend_users(proxy).items() if number(row.get("default_hostgroup")) in homes)


def _cut_off(proxy: Proxy, changed: dict[Server, _Tried]) -> Remarks:
    """A hostgroup that is in use must keep a server that is known to take ProxySQL's logins."""
    doubtful = {row: tried for row, tried in changed.items() if tried.has_refused or not tried.has_accepted}
    for row in (row for row in doubtful if row.serving and proxy.is_in_use(row.hostgroup)):
        if any(each not in doubtful for each in proxy.usable_in([row.hostgroup])):
            continue
        logins = f"refuse ProxySQL's logins with use_ssl={row.uses_tls:d}"
        reason = f"would {logins}" if doubtful[row].has_refused else f"may {logins}, which could not be tried"
        group = with_siblings(proxy, row.hostgroup)
        name = "last-server" if len(group) == 1 else "last-writer" if row.hostgroup == group[0] else "last-reader"
        effect = f"Hostgroup {row.hostgroup} has no other usable server, so its statements would FAIL."
        yield Guard(name, f"{row.address} {reason}. {effect}")
