"""`set COLUMN VALUE --node NODE`: a server's limits, its TLS and its comment, in mysql_servers."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from proxydeck.actions.intent import Intent
from proxydeck.actions.planning import row_edits
from proxydeck.actions.planning.draft import plan_change
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.actions.planning.row_edits import Typed
from proxydeck.actions.planning.user_nodes import with_siblings
from proxydeck.actions.review.login_trial import LoginTrial, running_login, stored_password
from proxydeck.errors import InputError
from proxydeck.model.address import Address
from proxydeck.model.change import Change, Guard
from proxydeck.model.config import Server, read_server
from proxydeck.model.edits import SERVERS_TABLE, Edit
from proxydeck.model.frame import Cell, Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog, columns
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.names import USERS
from proxydeck.model.tables.secrets import is_hashed
from proxydeck.model.text import listing, number, some
from proxydeck.observe.observer import Observer

SETTABLE = tuple(columns.SERVER_MEANINGS)
_MARK = re.compile(r" ?\[proxydeck:[^\]]*\]")
# Failed logins can lock an account or a host out, so only a few are tried.
_MOST_LOGINS = 10


def is_server_column(name: str, node: str | None) -> bool:
    """Whether `set NAME` is about a row of mysql_servers. Without a node, `comment` is the definition's."""
    word = name.strip().lower()
    return word in SETTABLE and (node is not None or word != "comment")


def own_words(comment: str) -> str:
    """A server's comment without proxydeck's marks."""
    return _MARK.sub("", comment)


@dataclass(frozen=True)
class SetOnServer(Intent):
    """Set columns in all of a node's rows, or in those of one hostgroup."""

    node: str
    typed: Typed
    hostgroup: int | None = None
    # What `look` found for a new use_ssl: the monitor's login, the users' logins, and the users that were not tried.
    monitor: LoginTrial | None = None
    users: tuple[LoginTrial, ...] = ()
    untried: tuple[str, ...] = ()
    offers_no_tls: bool = False

    def __post_init__(self) -> None:
        self._cells()

    def _cells(self) -> dict[str, Cell]:
        cells = columns.parse_cells(SERVERS_TABLE, self.typed)
        if not cells or not set(cells) <= set(SETTABLE):
            raise InputError(f"Choose what to set from: {listing(SETTABLE)}.")
        if _MARK.search(cells.get("comment") or ""):
            raise InputError("proxydeck keeps its own marks in a comment. Leave [proxydeck:...] out of it.")
        return cells

    def _address(self, snapshot: Snapshot) -> Address:
        row_edits.require_table(snapshot, SERVERS_TABLE, self._cells())
        known = sorted({row.address for proxy in snapshot.answering for row in proxy.servers(Layer.MEMORY)})
        found = [address for address in known if str(address) == self.node]
        found = found or [address for address in known if snapshot.is_called(address, self.node)]
        if len(found) > 1:
            raise InputError(f"{self.node!r} matches {listing(found)}. Give host:port.")
        if not found:
            hint = "" if snapshot.nodes else " A node's own name works only with a node login (--node-user)."
            raise InputError(f"No server is called {self.node!r}. The servers are: {some(known, 20) or 'none'}.{hint}")
        return found[0]

    async def look(self, observer: Observer) -> tuple[Snapshot, Intent]:
        snapshot = (await observer.read()).require_proxy()
        node, network, tls = self._address(snapshot), observer.network, self._cells().get("use_ssl")
        proxy = snapshot.proxy
        rows = [row for each in snapshot.answering for row in each.servers() if row.address == node]
        if tls is None or all(row.uses_tls == (tls == "1") for row in rows):
            return snapshot, self
        nodes = {node: tls == "1"}
        login = await running_login(network, proxy)
        monitor = await LoginTrial.of(network, snapshot, nodes, *login)
        if tls == "1":
            # An account can demand TLS, but none can forbid it.
            logs_in = not (monitor.refused or monitor.unreachable)
            is_plain = logs_in and await network.try_login(node, *login, tls=True, only_tls=True) is not None
            return snapshot, replace(self, monitor=monitor, offers_no_tls=is_plain)
        users, untried = [], []
        for place, name in enumerate(_users_of(proxy, [row.hostgroup for row in rows])):
            password = await stored_password(network.proxy(proxy.address), name) if place < _MOST_LOGINS else None
            trial = None
            if password is not None and not is_hashed(password):
                trial = await LoginTrial.of(network, snapshot, nodes, name, password)
            if trial is None or trial.refused or trial.unreachable or trial.untried_plain:
                untried.append(name)
            elif trial.lacks_tls:
                users.append(trial)
        return snapshot, replace(self, monitor=monitor, users=tuple(users), untried=tuple(untried))

    def plan(self, context: Context) -> Plan:
        snapshot, cells = context.snapshot, self._cells()
        node = self._address(snapshot)
        edits, guards, notes = list[Edit](), list[Guard](), list[str]()
        clusters = set()
        for proxy in snapshot.answering:
            rows = self._rows(context, proxy, node)
            own = [edit for row in rows for edit in _edits_of(proxy, row, cells)]
            edits += own
            hostgroups = {each for row in rows for each in with_siblings(proxy, number(row["hostgroup_id"]))}
            clusters |= {definition.writer for definition in proxy.definitions() if definition.writer in hostgroups}
            running = [row for row in proxy.servers_in(self._scope(proxy, node) or hostgroups) if row.address == node]
            changed = _new_for(running, cells)
            guards += self._cut_off(proxy, running, changed)
            guards += _useless_standby(proxy, running, changed)
            notes += _effects(proxy, running, changed)
            if own and len(scope := self._scope(proxy, node)) > 1:
                notes.append(
                    f"This is set for hostgroups {listing(scope)}, as ProxySQL's monitor moves rows between them."
                )
        guards += self._login_guards(node)
        notes += self.monitor.notes if self.monitor else ()
        if self.untried:
            notes.append(f"Whether {some(self.untried)} can log in there without TLS could NOT be tried.")
        where = f"--node {node}" + ("" if self.hostgroup is None else f" --hostgroup {self.hostgroup}")
        values = ", ".join(f"{name} {shlex.quote(cell or '')}" for name, cell in cells.items())
        change = Change(
            f"set {values} {where}",
            clusters.pop() if len(clusters) == 1 else None,
            edits=edits,
            reconcile=row_edits.meant_to_load(snapshot, SERVERS_TABLE, edits, node, cells),
            saves=[catalog.SERVERS],
            guards=guards,
            notes=notes,
            already=f"{node} already has {values}.",
        )
        return plan_change(context, change)

    def _scope(self, proxy: Proxy, node: Address) -> tuple[int, ...]:
        """The hostgroups that --hostgroup stands for. Empty if it was not given."""
        if self.hostgroup is None:
            return ()
        group = with_siblings(proxy, self.hostgroup)
        has_row = any(row.address == node for row in proxy.servers_in([self.hostgroup], Layer.MEMORY))
        # A monitor that elects writers copies one of a node's rows over the others. The read_only monitor, which has
        # two hostgroups, only moves them.
        return (self.hostgroup,) if has_row and len(group) <= 2 else group

    def _rows(self, context: Context, proxy: Proxy, node: Address) -> list[Record]:
        scope = self._scope(proxy, node)
        if not scope and context.options.cluster is not None:
            scope = with_siblings(proxy, context.snapshot.select(context.options.cluster)[0].definition.writer)
        rows = row_edits.rows_with(proxy, SERVERS_TABLE, {"hostname": node.host, "port": str(node.port)})
        found = [row for row in rows if not scope or number(row["hostgroup_id"]) in scope]
        if not found:
            homes = listing(row["hostgroup_id"] for row in rows)
            advice = f"It is in hostgroup {homes}." if rows else "Add it there, or name only the other proxies with -h."
            raise InputError(f"{proxy.address} has no row for {node}{f' in {listing(scope)}' * bool(scope)}. {advice}")
        return found

    def _why_unusable(self, proxy: Proxy, row: Server, changed: Record) -> str | None:
        if reason := proxy.why_unusable(read_server({**row.record(), **changed})):
            return f"would get no connection, as {reason}"
        if "use_ssl" not in changed:
            return None
        trial = self.monitor
        if trial and (trial.refused or trial.lacks_tls or self.users):
            return f"would refuse ProxySQL's logins with use_ssl={changed['use_ssl']}"
        if trial is None or trial.unreachable or trial.untried_plain:
            return f"may refuse ProxySQL's logins with use_ssl={changed['use_ssl']}, which could not be tried"
        return None

    def _cut_off(self, proxy: Proxy, running: Sequence[Server], changed: Record) -> Iterator[Guard]:
        """Refuse to leave a hostgroup that is in use without a server that ProxySQL can reach."""
        for row in running:
            reason = row.serving and not proxy.why_unusable(row) and self._why_unusable(proxy, row, changed)
            others = (each for each in proxy.servers_in([row.hostgroup]) if each.address != row.address)
            if not reason or any(each.serving and not proxy.why_unusable(each) for each in others):
                continue
            group, senders = with_siblings(proxy, row.hostgroup), proxy.routed_to(row.hostgroup)
            if len(group) > 1 and row.hostgroup == group[0]:
                advice = "Writes would FAIL. Make another node the writer first."
                yield Guard("last-writer", f"{row.address} is the only writer, and {reason}. {advice}")
            elif senders:
                yield Guard(
                    "last-reader" if len(group) > 1 else "last-server",
                    f"{row.address} is the last usable server of hostgroup {row.hostgroup}, and {reason}. "
                    f"Queries of {some(senders)} would FAIL.",
                )

    def _login_guards(self, node: Address) -> Iterator[Guard]:
        if self.offers_no_tls:
            message = f"{node} offers no TLS, so ProxySQL would go on connecting without it. Turn it on there first."
            yield Guard("monitor-login", message)
        if self.monitor and self.monitor.refused:
            yield Guard(
                "monitor-login",
                f"With the new use_ssl, the monitor's login {self.monitor.refusal} "
                "Override this if the account admits only the proxy's host.",
            )
        for trial in (*filter(None, [self.monitor]), *self.users):
            if trial.lacks_tls:
                name = "monitor-login" if trial is self.monitor else "app-login"
                yield Guard(name, f"{node} accepts the login {trial.user!r} only over TLS. Keep use_ssl=1.")


def _useless_standby(proxy: Proxy, running: Sequence[Server], changed: Record) -> Iterator[Guard]:
    """The monitor elects a standby whatever its limits are."""
    standing_by = {definition.backup for definition in proxy.definitions()}
    for row in (row for row in running if row.hostgroup in standing_by and row.serving and not proxy.why_unusable(row)):
        if reason := proxy.why_unusable(read_server({**row.record(), **changed})):
            yield Guard(
                "last-writer",
                f"{row.address} is a standby, and would get no connection, as {reason}. If the monitor made it the "
                "writer, writes would FAIL. To take it out of service, use `proxydeck drain`.",
            )


def _edits_of(proxy: Proxy, row: Record, cells: Record) -> Iterator[Edit]:
    """A new comment keeps proxydeck's marks."""
    if "comment" in cells:
        marks = [mark.strip() for mark in _MARK.findall(row.get("comment") or "")]
        cells = {**cells, "comment": " ".join(filter(None, [cells["comment"], *marks]))}
    return row_edits.change_rows(proxy, SERVERS_TABLE, [row], cells)


def _users_of(proxy: Proxy, hostgroups: Sequence[int]) -> list[str]:
    """The users whose default hostgroup has the node, or may get it."""
    homes = {str(each) for hostgroup in hostgroups for each in with_siblings(proxy, hostgroup)}
    users = (row for row in proxy.records(USERS, Layer.RUNTIME) if row.get("default_hostgroup") in homes)
    return sorted({row.get("username") or "" for row in users})


def _effects(proxy: Proxy, running: Sequence[Server], changed: Record) -> Iterator[str]:
    for row in running[:1]:
        if reason := proxy.why_unusable(read_server({**row.record(), **changed})):
            yield f"ProxySQL sends NOTHING to {row.address} then, as {reason}. A monitor may still make it the writer."
    if limit := number(changed.get("max_connections")):
        used = max((proxy.pool_by_key[row.key].used for row in running if row.key in proxy.pool_by_key), default=0)
        over = f" {used} are in use on {proxy.address} now, so clients will WAIT." if used > limit else ""
        yield f"The limit is for each hostgroup of each proxy.{over}"
    if "use_ssl" in changed or "compression" in changed:
        yield "Only new connections get the new setting. Those in the pool stay as they are."
    if changed.get("use_ssl") == "1":
        yield "If the node ever offers no TLS, ProxySQL still connects to it without."
    if lag := number(changed.get("max_replication_lag")):
        yield f"If the node is a replica, ProxySQL shuns it while it is over {lag} s behind."


def _new_for(running: Sequence[Server], cells: Record) -> Record:
    return {name: cell for name, cell in cells.items() if any(row.record().get(name) != cell for row in running)}
