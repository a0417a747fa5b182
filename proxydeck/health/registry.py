"""How a check is declared, and what it is given to look at."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

from proxydeck.health.finding import Severity
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member
from proxydeck.model.condition import Condition
from proxydeck.model.config import Definition, Kind, Server
from proxydeck.model.edits import edited
from proxydeck.model.monitor import Timing
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables.catalog import Layer
from proxydeck.observe.activity import Activity
from proxydeck.observe.service import ServiceWatch
from proxydeck.observe.symptoms import Service
from proxydeck.topology import move_of, operations_of
from proxydeck.topology.galera.facts import GaleraFacts

# What a check may need: a table by its name in the frame, NODES for the nodes' own answers, RATES for two readings of
# the counters, or CHECKS for the log of the monitor's checks.
CHECKS = "checks"
NODES = "nodes"
RATES = "rates"
DEFINITIONS = "runtime_mysql_galera_hostgroups"
SERVERS = "runtime_mysql_servers"
VARIABLES = "runtime_global_variables"
ROUTES = ("runtime_mysql_users", "runtime_mysql_query_rules")
MEMORY = "mysql_servers"
DISK = ("disk.mysql_servers", "disk.mysql_galera_hostgroups")
# The finding that is silenced for one part, as in clients-impaired:reports.
IMPAIRED = "clients-impaired"


# The topologies that a check of a cluster is for. The default is Galera under ProxySQL's own monitor.
GALERA = frozenset({Kind.GALERA})
GALERA_NODES = GALERA | {Kind.GALERA_CHECKER, Kind.PERCONA_SCHEDULER}
MONITORED = GALERA | {Kind.GROUP_REPLICATION, Kind.REPLICATION}
EVERY_KIND = frozenset(Kind)
WITH_WRITER = EVERY_KIND - {Kind.PLAIN}


class Evidence(NamedTuple):
    """One occurrence of a check's problem."""

    message: str
    # What a person can do about it.
    fix: str
    node: Address | None = None
    # If set, this replaces the check's usual severity.
    severity: Severity | None = None
    # These are set if a fix is safe. `repair` ends the sentence "`doctor --fix CODE` ...", and `value` is passed to the
    # fix.
    repair: str = ""
    value: str = ""
    # A check of the whole proxy sets this to the writer hostgroup of the cluster concerned.
    cluster: int | None = None
    service: Service | None = None

    def causing(self, condition: Condition, cause: str | None = None) -> "Evidence":
        """The same evidence, as the reason for a condition. `cause` replaces the message in the header."""
        return self._replace(service=Service(condition, cause=self.message if cause is None else cause))


class Undecided(NamedTuple):
    """What a check gives where it cannot tell whether its problem is there."""

    reason: str


@dataclass(frozen=True)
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

    def command_in(self, cluster: int | None, words: str) -> str:
        """A subcommand as it would be typed, given the writer hostgroup of its cluster."""
        main = self.snapshot.main_cluster
        choice = "" if cluster is None or (main and main.definition.writer == cluster) else f" --cluster {cluster}"
        return f"`proxydeck {words}{choice}`"


@dataclass(frozen=True)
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
        return advice.format(self.command(f"drain {member.address}"))


S = TypeVar("S", bound=ProxyScope)
Look = Callable[[S], Iterable[Evidence | Undecided]]


@dataclass(frozen=True)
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
        cost: str,
        *needs: str,
        kinds: frozenset[Kind] | None = None,
        vital: bool = False,
        covered_by: tuple[str, ...] = (),
    ) -> Callable[[Look[S]], Look[S]]:
        def register(look: Look[S]) -> Look[S]:
            all_needs = (*self._needs, *needs)
            self.append(DoctorCheck(code, severity, cost, all_needs, look, kinds or self._kinds, vital, covered_by))
            return look

        return register


proxy_check: Checks[ProxyScope] = Checks(EVERY_KIND)
cluster_check: Checks[ClusterScope] = Checks(GALERA, DEFINITIONS, SERVERS)
