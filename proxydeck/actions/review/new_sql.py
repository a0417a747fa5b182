"""The SQL that a plan has ProxySQL send to the nodes, in an init_connect or by a rewrite. A node is asked about it.

Nothing is run that could outlast the trial's session: a rewritten statement is only prepared.
"""

import re
from collections.abc import Sequence
from functools import partial

from proxydeck.actions.planning import user_nodes
from proxydeck.actions.review.logins import ChangedLogins
from proxydeck.actions.review.statements import FAIL, is_in_use
from proxydeck.actions.review.transition import Transition, frontend_users
from proxydeck.connect.link import Network
from proxydeck.connect.wording import cause_of
from proxydeck.errors import StatementError
from proxydeck.model import quoting
from proxydeck.model.edits import Guard
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.secrets import is_hashed, quoted
from proxydeck.model.text import number, plural
from proxydeck.rules.digest_text import shape
from proxydeck.rules.rule_checks import Detour, Rerouting
from proxydeck.rules.split import init_connect

_MOST_REWRITES = 8
_SETS = re.compile(r"\s*SET\s", re.IGNORECASE)
# What a SET can do beyond its session, and a call of anything but the functions with which a mode is edited.
_REACHES_FURTHER = re.compile(
    r"\b(GLOBAL|PERSIST\w*|PASSWORD|DEFAULT\s+ROLE|STATEMENT|RESOURCE|SELECT|VALUE)\b|/\*|--|#"
    r"|(?<!CONCAT)(?<!REPLACE)\(|[\w.](CONCAT|REPLACE)\(",
    re.IGNORECASE,
)
# A digest takes the sign in `n = n + 1` for part of the number. It also ends a long list with dots.
_LOST_SIGN = re.compile(r"(= ?[\w.`]+) ?\?")
# The shape of a statement that can change rows, or make changes last.
_STORES = re.compile(
    r"((set statement .* for )?(insert|update|delete|replace|load|call|commit)|with .* (?<! for )(update|delete))\b"
)
_READ_ONLY = re.compile(r"\bREAD\s+ONLY\b|\b(tx|transaction)_read_only\s*=\s*'?(1|ON|TRUE)", re.IGNORECASE)


class NewSql:
    def __init__(self, network: Network, logins: ChangedLogins) -> None:
        self._network, self._logins = network, logins

    async def remarks(self, transitions: Sequence[Transition], rerouting: Rerouting) -> list[Guard | str]:
        found: list[Guard | str] = []
        for transition in transitions:
            for setting, hostgroup in _new_init_connects(transition).items():
                found += await self._init_connect(transition.after, setting, hostgroup)
        rewritten = list(filter(_is_newly_rewritten, rerouting.seen)) if any(map(_rewrites, transitions)) else []
        for detour in rewritten[:_MOST_REWRITES]:
            found.append(await self._rewrite(detour))
        if untried := len(rewritten[_MOST_REWRITES:]):
            found.append(f"WARNING: {plural(untried, 'more statement')} would be rewritten, which was NOT tried.")
        return found

    async def _init_connect(self, proxy: Proxy, setting: str, hostgroup: int) -> list[Guard | str]:
        what = f"Each new connection of hostgroup {hostgroup} would run {quoted(setting)}"
        if _READ_ONLY.search(setting) and hostgroup in _writers(proxy):
            return [Guard(FAIL, f"{what}. That is the writer's, so writes would FAIL.")]
        statements = [each for each in setting.split(";") if each.strip()]
        if not all(_SETS.match(each) and not _REACHES_FURTHER.search(each) for each in statements):
            return [f"WARNING: {what}. That was NOT tried, as it may do more than set variables of the session."]
        homes = user_nodes.with_siblings(proxy, hostgroup)
        users = frontend_users(proxy)
        for user in sorted(users, key=lambda name: number(users[name].get("default_hostgroup")) not in homes)[:3]:
            was_tried, error = await self._try(proxy, user, hostgroup, [], statements)
            if error:
                return [Guard(FAIL, f"{what}, which a node refuses. {error} Statements there would FAIL.")]
            if was_tried:
                return [f"{what}, which a node accepts. What it does to the clients' statements is NOT CHECKED."]
        return [f"WARNING: {what}. That was NOT tried, as no user can log in from here."] if users else []

    async def _rewrite(self, detour: Detour) -> Guard | str:
        query, route = detour.query, detour.after[0]
        what = f"{query.user} runs `{detour.text}`"
        if route.walk.sql is None or route.fate.hostgroup is None:
            return f"WARNING: {what}. What it would be rewritten as is NOT known."
        what += f", which would be rewritten as {quoted(route.walk.sql, 100)}"
        if _STORES.match(shape(query.digest_text)) and not _STORES.match(shape(route.walk.sql)):
            return Guard(FAIL, f"{what}. The client would get no error, and any changes that it makes would be LOST.")
        # Some digests are no valid SQL, so a refusal counts only if the node takes the statement as it is now.
        now = [f"USE {quoting.on_node(query.schema)}"] if query.schema else []
        now += _preparing(detour.before[0].walk.sql or query.digest_text)
        trial = self._try(detour.proxy, query.user or "", route.fate.hostgroup, now, _preparing(route.walk.sql))
        was_tried, error = await trial
        if error:
            return Guard(FAIL, f"{what}. A node refuses that, so it would FAIL. {error}")
        return f"{what}. A node accepts that." if was_tried else f"WARNING: {what}. That could NOT be tried on a node."

    async def _try(
        self, proxy: Proxy, user: str, hostgroup: int, first: Sequence[str], statements: Sequence[str]
    ) -> tuple[bool, str]:
        """Whether a node took the login and `first`, and then its reason for refusing the statements, if it did."""
        password = await self._logins.password(proxy.address, user)
        row = next((row for row in proxy.servers_in([hostgroup]) if row.serving), None)
        if row is None or is_hashed(password):
            return False, ""
        session = partial(self._network.try_login, row.address, user, password, tls=row.uses_tls)
        why = await session(then=[*first, *statements])
        if isinstance(why, StatementError) and await session(then=first) is None:
            return True, cause_of(str(why))
        return why is None, ""


def _writers(proxy: Proxy) -> set[int]:
    return {each.writer for each in proxy.definitions() if each.has_writer}


def _new_init_connects(transition: Transition) -> dict[str, int]:
    """Each new setting, with the writer's hostgroup if that gets it, and else with another that does."""
    after = transition.after
    hostgroups, found = {row.hostgroup for row in after.servers() if row.serving}, dict[str, int]()
    for hostgroup in (*sorted(hostgroups & _writers(after)), *sorted(hostgroups)):
        if (setting := init_connect(after, hostgroup)) not in ("", init_connect(transition.before, hostgroup)):
            found.setdefault(setting, hostgroup)
    return found


def _rewrites(transition: Transition) -> bool:
    rules = transition.routers.new.chain.rules if transition.changes_rules else ()
    return any(rule.get("replace_pattern") is not None for rule in rules)


def _is_newly_rewritten(detour: Detour) -> bool:
    old, new = detour.before[0].walk, detour.after[0].walk
    is_used = detour.total is not None and is_in_use(detour.total, detour.before_proxy)
    return is_used and old.sql != new.sql and any(rule.get("replace_pattern") is not None for rule in new.matched)


def _preparing(sql: str) -> list[str]:
    """In hexadecimal, the text stays text whatever the node's sql_mode is."""
    sql = _LOST_SIGN.sub(r"\1 + ?", sql).replace(",...", "")
    return [f"SET @trial = CONVERT(x'{sql.encode().hex()}' USING utf8mb4)", "PREPARE trial FROM @trial"]
