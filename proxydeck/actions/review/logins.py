"""The logins and default schemas that a plan changes: each is tried on the nodes.

No snapshot has a password, so this reads them itself.
"""

import asyncio
from collections.abc import Collection, Mapping, Sequence

from proxydeck.actions.planning import user_nodes
from proxydeck.actions.review.login_trial import LoginTrial, on_all_proxies, read_secret, stored_password
from proxydeck.actions.review.transition import Remarks, Transition, frontend_users
from proxydeck.clients.query_counts import QueryCounts
from proxydeck.connect.link import Network
from proxydeck.connect.wording import cause_of
from proxydeck.errors import StatementError
from proxydeck.model import drift, quoting, variables
from proxydeck.model.address import Address
from proxydeck.model.edits import Edit, Guard
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import USERS
from proxydeck.model.tables.secrets import is_hashed
from proxydeck.model.text import listing, number, some

_USERS_TRIED_AT_ONCE = 8
_STATS_LOGINS = "admin-stats_credentials"

_DEFAULT_SCHEMA = "mysql-default_schema"
# A node's answers to a schema that the user may not use, and to one that does not exist.
_UNUSABLE_SCHEMA = (1044, 1049)
_MOST_SCHEMAS_TRIED = 8


class ChangedLogins:
    """`edits` are the plan's own, which have its new secrets in clear. Any other new secret waits in memory."""

    def __init__(
        self, network: Network, snapshot: Snapshot, transitions: Sequence[Transition], edits: Sequence[Edit]
    ) -> None:
        self._network, self._snapshot, self._transitions = network, snapshot, transitions
        self._secrets = {
            (edit.proxy, edit.key.get("variable_name") or (edit.table, edit.key.get("username"))): value
            for edit in edits
            for column, value in edit.secrets.items()
            if column in ("variable_value", "password") and (edit.after or {}).get("backend") != "0"
        }

    async def remarks(self, *, trusts_new_nodes: bool) -> list[Guard | str]:
        """Without `trusts_new_nodes`, the monitor's password is not sent to a node that the proxies do not have yet."""
        admins = [guard for transition in self._transitions for guard in await self._admins(transition)]
        return [*admins, *await self._monitor(trusts_new_nodes=trusts_new_nodes), *await self._users()]

    async def password(self, address: Address, user: str) -> str:
        """The password with which that proxy will log in to the nodes. It must not be shown or stored."""
        own = self._secrets.get((address, (USERS, user)))
        return await stored_password(self._network.proxy(address), user) if own is None else own

    async def of_monitor(self, transition: Transition) -> tuple[str, str]:
        """The user and the password with which that proxy will check the nodes."""
        user = transition.after.variables().get(catalog.MONITOR_USER, "")
        return user, await self._variable(transition, catalog.MONITOR_PASSWORD)

    async def _variable(self, transition: Transition, name: str) -> str:
        """The value that a secret variable will have."""
        address = transition.before.address
        if (address, name) in self._secrets:
            return self._secrets[address, name]
        if transition.new_variables.get(name) == "":
            return ""
        layer = Layer.MEMORY if name in transition.new_variables else Layer.RUNTIME
        return await read_secret(self._network.proxy(address), name, layer)

    async def _admins(self, transition: Transition) -> list[Guard]:
        new_users = {name for name, (old, new) in transition.changed_users.items() if new and not old}
        if not new_users and variables.ADMINS not in transition.new_variables:
            return []
        address, guards = transition.before.address, []
        present = await read_secret(self._network.proxy(address), variables.ADMINS)
        admins, readers = [await self._variable(transition, name) for name in (variables.ADMINS, _STATS_LOGINS)]
        if lost := sorted(variables.logins(";".join(set(present.split(";")) - set(admins.split(";"))))):
            message = (
                f"{listing(lost)} could no longer log in to the admin port of {address} with the present password."
            )
            guards.append(Guard("lock-out", f"{message} That is in {variables.ADMINS}."))
        new_admins = variables.logins(admins) - variables.logins(present)
        admin_logins, users = variables.logins(f"{admins};{readers}"), set(frontend_users(transition.after))
        if clashing := (admin_logins & new_users) | (new_admins & users):
            message = f"{listing(sorted(clashing))} would be a user and also a login of the admin port."
            guards.append(
                Guard("lock-out", f"{message} ProxySQL keeps one account for each name. Choose another name.")
            )
        return guards

    async def _monitor(self, *, trusts_new_nodes: bool) -> list[Guard | str]:
        """A new login is tried on every node. The present one is tried on those that are new to the monitor."""
        logins: dict[tuple[str, str], list[Mapping[Address, bool]]] = {}
        known = {
            row.address for transition in self._transitions for row in transition.before.servers() if not row.removed
        }
        for transition in self._transitions:
            is_new = not transition.new_variables.keys().isdisjoint({catalog.MONITOR_USER, catalog.MONITOR_PASSWORD})
            proven = {} if is_new else _checked_nodes(transition.before, also_plain=True)
            checked = _checked_nodes(transition.after, also_plain=is_new).items()
            nodes = {n: tls for n, tls in checked if n not in proven and (trusts_new_nodes or n in known)}
            if nodes:
                logins.setdefault(await self.of_monitor(transition), []).append(nodes)
        found: list[Guard | str] = []
        for login, own in logins.items():
            trial = await LoginTrial.of(self._network, self._snapshot, on_all_proxies(own), *login)
            found += [*trial.notes, *self._about_refusal(trial, known)]
        return found

    def _about_refusal(self, trial: LoginTrial, known: Collection[Address]) -> Remarks:
        """A further standby that refuses the monitor stays offline, and the others go on serving."""
        after = self._snapshot.with_proxies(transition.after for transition in self._transitions)
        writers = {node for proxy in after.answering for each in after.clusters_of(proxy) for node in each.writers}
        if trial.refused and not any(node in known or node in writers for node in trial.refused):
            yield f"The monitor's login {trial.refusal} If ProxySQL is refused too, the node stays offline."
        else:
            yield from trial.guards

    async def _users(self) -> list[Guard | str]:
        logins: dict[tuple[str, str, int], list[Proxy]] = {}
        for transition in self._transitions:
            address, users_to_try = transition.before.address, _users_to_try(transition)
            without_password = _without_password(transition.after) if users_to_try else set()
            for user, hostgroup in users_to_try.items():
                password = "" if user in without_password else await self.password(address, user)
                logins.setdefault((user, password, hostgroup), []).append(transition.after)
        turns = asyncio.Semaphore(_USERS_TRIED_AT_ONCE)

        async def attempt(login: tuple[str, str, int]) -> list[Guard | str]:
            async with turns:
                return await self._try_user(logins[login], *login)

        users: dict[Guard | str, dict[str, None]] = {}
        for (user, _, _), own in zip(logins, await asyncio.gather(*map(attempt, logins)), strict=True):
            for remark in own:
                users.setdefault(remark, {})[user] = None
        return [each if isinstance(each, Guard) else f"User {some(names)}: {each}" for each, names in users.items()]

    async def _try_user(self, proxies: Sequence[Proxy], user: str, password: str, hostgroup: int) -> list[Guard | str]:
        if is_hashed(password):
            return ["The password is a hash, so the login could NOT be tried on the nodes."]
        nodes = on_all_proxies(user_nodes.nodes_of(proxy, hostgroup) for proxy in proxies)
        if not nodes:
            return [f"Hostgroup {hostgroup} has no server on which the login could be tried."]
        trial = await LoginTrial.of(self._network, self._snapshot, nodes, user, password)
        working = sorted(set(nodes).difference(trial.refused, trial.unreachable, trial.lacks_tls, trial.untried_plain))
        return [*trial.app_guards, *[f"The login works on {some(working)}."] * bool(working), *trial.gaps("The login")]

    async def default_schemas(self, transition: Transition, counted: Proxy) -> list[Guard | str]:
        """Try each new schema that a user gets for itself, or that takes the place of one in which it has worked.

        It is for the clients that name none, and ProxySQL does not show which clients those are.
        """
        if not changes_default_schemas(transition):
            return []
        before, counts = frontend_users(transition.before), QueryCounts.of(counted)
        used = {(key.user, key.schema) for key in counts.totals} if counts else None
        found: list[Guard | str] = []
        wanted: dict[str, Record] = {}
        for name, user in frontend_users(transition.after).items():
            old = _schema_in_force(transition.before, before.get(name, {}))
            new = _schema_in_force(transition.after, user)
            may_rely_on_old = name in before and (used is None or (name, old) in used)
            if old != new and (may_rely_on_old or _own_schema(user)):
                wanted[name] = user
                if may_rely_on_old and not found:
                    found.append(f"WARNING: clients of {name} that name no schema would get {new}, in place of {old}.")
        for user in list(wanted.values())[:_MOST_SCHEMAS_TRIED]:
            found += await self._try_schema(transition.after, user)
        if untried := list(wanted)[_MOST_SCHEMAS_TRIED:]:
            found.append(f"The default schema was NOT tried for {some(untried)}.")
        return found

    async def _try_schema(self, proxy: Proxy, user: Record) -> list[Guard | str]:
        name, schema = user.get("username") or "", _schema_in_force(proxy, user)
        password = await self.password(proxy.address, name)
        nodes = {} if is_hashed(password) else user_nodes.nodes_of(proxy, number(user.get("default_hostgroup")))
        for node, tls in nodes.items():
            why = await self._network.try_login(
                node, name, password, tls=bool(tls), then=[f"USE {quoting.on_node(schema)}"]
            )
            if why is None:
                return []
            if isinstance(why, StatementError) and why.code in _UNUSABLE_SCHEMA:
                cause = f"{name} cannot use the schema {schema} on {node}. {cause_of(str(why))}"
                return [Guard("app-login", f"{cause} The statements of its clients that name no schema would FAIL.")]
        return [f"Whether {name} can use the schema {schema} is NOT known: its login could not be tried from here."]


def _without_password(proxy: Proxy) -> set[str | None]:
    """An empty password is no secret, so an edit does not list it among its secrets."""
    rows = proxy.records(USERS, Layer.RUNTIME)
    return {row.get("username") for row in rows if not row.get("password") and row.get("backend") != "0"}


def _users_to_try(transition: Transition) -> dict[str, int]:
    """The default hostgroup of each user that logs in to the nodes in a new way. ProxySQL uses its backend row."""
    changed = {
        each.subject
        for each in transition.differences(catalog.USERS)
        if each.kind == "added" or any(change.column in ("password", "default_hostgroup") for change in each.changes)
    }
    if not changed:
        return {}
    rows = (row for row in transition.after.records(USERS, Layer.RUNTIME) if row.get("username") in changed)
    return {row["username"] or "": number(row.get("default_hostgroup")) for row in rows if row.get("backend") != "0"}


def _checked_nodes(proxy: Proxy, *, also_plain: bool) -> dict[Address, bool]:
    """The nodes that a monitor places or, with `also_plain`, all that it checks, and whether it uses TLS to each."""
    if not proxy.is_monitoring:
        return {}
    placed = {hostgroup for group in drift.monitored_groups(proxy) for hostgroup in group}
    rows = [row for row in proxy.servers() if not row.removed and (also_plain or row.hostgroup in placed)]
    with_tls = {row.address for row in rows if row.uses_tls}
    return {row.address: row.address in with_tls for row in rows}


def changes_default_schemas(transition: Transition) -> bool:
    rows = transition.changed_users.values()
    return _DEFAULT_SCHEMA in transition.new_variables or any(
        new and _own_schema(old) != _own_schema(new) for old, new in rows
    )


def _own_schema(user: Record) -> str:
    return user.get("default_schema") or ""


def _schema_in_force(proxy: Proxy, user: Record) -> str:
    return _own_schema(user) or proxy.variables().get(_DEFAULT_SCHEMA, "")
