"""How a check is declared, and what it is given to look at."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Generic, TypeVar

from proxydeck.frozen import frozen
from proxydeck.health.finding import Evidence, Severity, Undecided
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member
from proxydeck.model.config import SHUNNED, Definition, Kind, Server
from proxydeck.model.edits import edited
from proxydeck.model.monitor import Timing
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables.catalog import Layer
from proxydeck.observe.activity import Activity
from proxydeck.observe.service import ServiceWatch
from proxydeck.topology import move_of, operations_of
from proxydeck.topology.galera.node import GaleraFacts

# The finding that is silenced for one part, as in clients-impaired:reports.
IMPAIRED = "clients-impaired"


class Need:
    """What a check may need. Any other table is given by its name in the frame."""

    # The log of the monitor's checks, the nodes' own answers, and two readings of the counters.
    CHECK_LOG = "checks"
    NODES = "nodes"
    RATES = "rates"
    DEFINITIONS = "runtime_mysql_galera_hostgroups"
    SERVERS = "runtime_mysql_servers"
    VARIABLES = "runtime_global_variables"
    ROUTES = ("runtime_mysql_users", "runtime_mysql_query_rules")
    MEMORY = "mysql_servers"
    DISK = ("disk.mysql_servers", "disk.mysql_galera_hostgroups")


class Kinds:
    """The topologies that a check of a cluster is for. The default is Galera under ProxySQL's own monitor."""

    GALERA = frozenset({Kind.GALERA})
    GALERA_NODES = GALERA | {Kind.GALERA_CHECKER, Kind.PERCONA_SCHEDULER}
    MONITORED = GALERA | {Kind.GROUP_REPLICATION, Kind.REPLICATION}
    ALL = frozenset(Kind)
    WITH_WRITER = ALL - {Kind.PLAIN}


@frozen(eq=False)
class ProxyScope:
    snapshot: Snapshot
    proxy: Proxy
    watch: ServiceWatch
    # What has happened lately, on all proxies together. For a check that needs RATES, it covers at least a second.
    recent: Activity

    @property
    def clusters(self) -> tuple[Cluster, ...]:
        return self.snapshot.clusters_of(self.proxy)

    @property
    def lately(self) -> str:
        return f"in the last {self.recent.seconds:.0f} s"

    def staged_rows(self, definition: Definition, layer: Layer = Layer.MEMORY) -> list[Server]:
        """The writer rows that an action has staged for a switch, if there are any.

        They are recognised by their status: SAVE FROM RUNTIME never writes SHUNNED, and no DBA sets every writer row
        to OFFLINE_SOFT on purpose.
        """
        proxy = self.proxy
        rows = [row for row in proxy.servers_in([definition.writer], layer) if not row.removed]
        if proxy.monitors[definition.kind].pause_status is None:
            return []
        if len(rows) > 1 and not any(row.online for row in rows) and definition in proxy.elections():
            return rows
        return [row for row in rows if row.status.upper() == SHUNNED]

    def command_in(self, cluster: int | None, words: str) -> str:
        """A subcommand as it would be typed, given the writer hostgroup of its cluster."""
        main = self.snapshot.main_cluster
        choice = "" if cluster is None or (main and main.definition.writer == cluster) else f" --cluster {cluster}"
        return f"`proxydeck {words}{choice}`"


@frozen(eq=False)
class ClusterScope(ProxyScope):
    """One cluster as one proxy sees it."""

    cluster: Cluster

    @property
    def definition(self) -> Definition:
        return self.cluster.definition

    @property
    def timing(self) -> Timing:
        return self.proxy.timing(self.definition.kind)

    @property
    def members(self) -> tuple[Member, ...]:
        return self.cluster.members

    @cached_property
    def writers(self) -> list[Member]:
        return [self.cluster.by_address[address] for address in self.cluster.writers]

    @cached_property
    def configured(self) -> Mapping[Address, Sequence[Server]]:
        """Each node's rows in memory, leading row first."""
        return self.proxy.nodes_in(self.definition, Layer.MEMORY)

    @cached_property
    def states(self) -> list[NodeState]:
        """The members that answered us, in the order of their addresses."""
        states = (member.state for member in self.members if member.state and member.state.is_member)
        return sorted(states, key=lambda state: state.address)

    @cached_property
    def facts(self) -> Mapping[Address, GaleraFacts]:
        """Each node's current state: what it tells our login, or else what a recent check found."""
        logged = {m.address: m.checks[-1].facts for m in self.members if not m.checks_stale}
        told = {m.address: m.state.facts for m in self.members if m.state and not m.state.error}
        return {address: facts for address, facts in (logged | told).items() if isinstance(facts, GaleraFacts)}

    def command(self, words: str) -> str:
        return self.command_in(self.definition.writer, words)

    def drain(self, member: Member, advice: str) -> str:
        """The advice, with the command in the place of {}. Where a drain would be refused, it says why instead."""
        health = self.cluster.health
        wanted = edited(self.proxy, operations_of(self.snapshot, self.cluster).drain(member.address, None).edits)
        move = move_of(self.definition).plan(self.proxy, wanted, self.definition, health)
        if guard := next(move.objections(wanted, self.cluster, health), None):
            return f"A drain would be refused. {guard.message}"
        if any(group.hang and group.node == member.address for group in self.proxy.waiting_clients):
            command = self.command(f"drain {member.address} --kill-after 0")
            return f"{advice.format(command)} That fails the statements that hang there."
        return advice.format(self.command(f"drain {member.address}"))


S = TypeVar("S", bound=ProxyScope)
Look = Callable[[S], Iterable[Evidence | Undecided]]


@frozen(eq=False)
class DoctorCheck(Generic[S]):
    code: str
    severity: Severity
    cost: str
    # The check runs only if all of these tables can be read. It does run without NODES, but the report says so.
    needs: tuple[str, ...]
    look: Look[S]
    kinds: frozenset[Kind]
    # Whether it can cause a condition. It then runs at every refresh, and must be cheap.
    vital: bool
    # Its findings are left out where there is one with any of these codes, which says more.
    covered_by: tuple[str, ...]


class Checks(list[DoctorCheck[S]]):
    """A list of checks. Calling it gives a decorator that adds a check to the list."""

    def __init__(self, kinds: frozenset[Kind], *needs: str) -> None:
        self._kinds = kinds
        self._needs = needs

    def __call__(
        self,
        code: str,
        severity: Severity,
        *needs: str,
        kinds: frozenset[Kind] | None = None,
        vital: bool = False,
        covered_by: tuple[str, ...] = (),
    ) -> Callable[[tuple[Look[S], str]], Look[S]]:
        def register(look_and_cost: tuple[Look[S], str]) -> Look[S]:
            look, cost = look_and_cost
            all_needs = (*self._needs, *needs)
            self.append(DoctorCheck(code, severity, cost, all_needs, look, kinds or self._kinds, vital, covered_by))
            return look

        return register


def costs(cost: str) -> Callable[[Look[S]], tuple[Look[S], str]]:
    """The decorator below `@proxy_check` or `@cluster_check`. It tells the operator what the problem leads to."""
    return lambda look: (look, cost)


proxy_check: Checks[ProxyScope] = Checks(Kinds.ALL)
cluster_check: Checks[ClusterScope] = Checks(Kinds.GALERA, Need.DEFINITIONS, Need.SERVERS)
