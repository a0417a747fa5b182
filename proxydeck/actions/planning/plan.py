"""What an action will do, worked out from one snapshot before anything is sent."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import ClassVar, NamedTuple

from proxydeck.actions.planning.journal_entry import Claim, Entry, Status
from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.edits import Edit, Guard, NodeEdit, Statement
from proxydeck.model.sessions import DEFAULT_TIMEOUT, Session
from proxydeck.model.snapshot import Snapshot
from proxydeck.topology.replication.handover import Handover

# Every guard, with what it stops. Those in FINAL cannot be overridden.
GUARDS = {
    "read-only": "any change under --read-only, admin-read_only or a stats login, or on a follower",
    "claimed": "acting while another console does",
    "state-changed": "acting on a plan that no longer fits the cluster",
    "expect-writer": "a promotion when the writer is not the one named in --expect-writer",
    "last-writer": "leaving the cluster without a usable writer",
    "last-reader": "emptying a reader hostgroup that users or rules point at",
    "last-server": "leaving a plain hostgroup that is in use without a usable server",
    "other-hostgroups": "making a node refuse queries that a hostgroup outside the cluster still sends it",
    "empty-hostgroup": "loading users or rules that point at a hostgroup with no usable server",
    "target-unhealthy": "a new writer that is not Synced and Primary, is not replicating, or does not answer",
    "target-read-only": "a new writer that is read-only",
    "target-drained": "a new writer of weight 0",
    "target-behind": "a new writer that is too far behind to be waited for, or that cannot be asked how far",
    "target-full": "a new writer that can take no connection",
    "target-foreign": "a new writer with another cluster UUID",
    "target-incomplete": "a new primary that is a delayed or a filtered replica",
    "target-binlog": "a new primary whose binary log lacks what the others need",
    "errant-transactions": "a change of primary while a replica has transactions that the primary lacks",
    "other-source": "a change of primary while a server replicates from elsewhere",
    "several-sources": "repointing a server that has several replication channels",
    "no-gtids": "repointing a server that does not replicate by GTIDs",
    "privilege": "a change of primary that the node login may not make, or not check",
    "unstopped-writers": "a change of primary while something can write on the old one in spite of read_only",
    "no-replication-login": "a change of primary without a login with which the old one can replicate",
    "replication-login": "a replication login that the new primary refuses, or that may not replicate",
    "semi-sync": "leaving a semi-synchronous primary without its plugin, or with too few replicas",
    "rediscovered": "removing a member of a group that ProxySQL would add again by itself",
    "stale-checks": "acting while ProxySQL is not checking the nodes",
    "unloaded-edits": "loading somebody else's unloaded edits with this LOAD",
    "inactive-definition": "acting on a Galera definition with active=0",
    "scheduler-managed": "acting on hostgroups that a scheduler script manages",
    "switchover-running": "loading servers while ProxySQL has shunned readers for an RDS blue/green switchover",
    "unreachable-proxy": "acting while one of the proxies does not answer",
    "unlisted-members": "acting on only some members or satellites of a ProxySQL Cluster",
    "proxies-differ": "leaving the proxies with different writers, or editing a rule that differs between them",
    "unfinished-action": "acting on memory rows or temporary settings that an interrupted action left behind",
    "no-quiet-moment": "a switch that does not fit between two of ProxySQL's checks",
    "pinned-sessions": "a switch that sessions would block, because ProxySQL has pinned them to the old writer",
    "writer-stalled": "a switch that would wait in vain for statements which hang on the old writer",
    "multiplexing-off": "a switch that sessions would block, because ProxySQL is set not to share connections",
    "last-insert-id": "turning the auto-increment delay off where an application could then store a wrong id",
    "connection-state": "letting sessions share connections when their statements rely on having their own",
    "reader-weight": "a reader weight that ProxySQL will overwrite at its next check",
    "monitor-login": "a monitor login that a node refuses",
    "user-in-use": "shutting out a user that has clients, or demanding TLS of them",
    "app-login": "an application login that a node refuses",
    "split-unsafe": "a read/write split for an application that would get errors or wrong results from the readers",
    "limit-in-use": "a limit on clients, connections, idle time or latency that is below what is in use now",
    "statements-fail": "a rule, a timeout, a long delay or a second writer that would hit statements in use",
    "proxy-crash": "a rule that fails or answers a statement which clients have prepared, since that crashes ProxySQL",
    "cache-unsafe": "caching a statement that locks, writes, or depends on the time or the session",
    "no-service": "any other change after which clients would not be served",
    "unmonitored": "switching ProxySQL's monitor off",
    "lock-out": "a setting that can lock administrators out of the admin port, or every client out by the firewall",
    "worse-start": "saving modules without another that they rely on, so that ProxySQL would start worse than before",
    "changed-since": "undoing or recovering something that has been changed again since",
    "system-thread": "ending a replication thread, or another of the server's own",
    "has-quorum": "a bootstrap while any node is in a Primary component",
    "node-behind": "a bootstrap of a node that lacks transactions which another has",
    "unseen-nodes": "a bootstrap, or ending a change of primary, while some nodes cannot be asked for their state",
    "wrong-hostgroup": "a rule or a user that sends writes past the writer, or statements to another cluster",
    "quorum": "restarting a node without which the others have no majority",
    "node-out": "restarting a node, or changing the primary, while one is out of service",
    "backup-running": "restarting a node during a backup or a state transfer",
    "feeds-replica": "restarting a node from which a server that is in use replicates",
    "command-running": "running the restart command while an earlier run of it may still be going on",
}
FINAL = frozenset(
    {"read-only", "claimed", "state-changed", "expect-writer", "system-thread", "has-quorum", "node-behind"}
    | {"several-sources", "no-gtids", "no-replication-login"}
)


def choices(guards: Iterable[Guard]) -> list[str]:
    return list(dict.fromkeys(choice for guard in guards for choice in guard.choices))


@frozen
class Options:
    """The options that every action accepts."""

    cluster: str | None = None
    timeout: float = DEFAULT_TIMEOUT
    # An action writes its own changes to disk. `save` saves the whole of each module instead.
    save: bool = False
    reason: str = ""
    overrides: frozenset[str] = frozenset()
    kill_after: float | None = None
    leave_pinned: bool = False
    # A trial leaves disk as it is.
    trial: bool = False
    # See `Entry.origin`.
    origin: str = ""

    def waives(self, guard: str) -> bool:
        return guard in self.overrides and guard not in FINAL

    def verdict(self, guard: Guard) -> str:
        return f"OVERRIDDEN {guard}" if self.waives(guard.name) else f"REFUSED by {guard}"


@frozen
class Context:
    """Everything that planning may use."""

    snapshot: Snapshot
    options: Options = Options()
    read_only: bool = False
    # This account's journal entries for these proxies, and the unfinished ones of others, oldest first.
    entries: Sequence[Entry] = ()
    # Other consoles' claims, by proxy.
    claims: Mapping[Address, Claim] = field(default_factory=dict)
    # Proxies that were not given, and that pull their configuration from those that were.
    satellites: Sequence[Address] = ()
    # Proxies whose admin port refuses changes.
    unwritable: Sequence[Address] = ()
    # The files in this account's journal that cannot be read. Each is named after its entry.
    unreadable: Mapping[Path, str] = field(default_factory=dict)

    @property
    def cut_off(self) -> list[Entry]:
        """The actions that never ended. One that is running without a claim has been suspended, and counts too."""
        is_live = any(claim.seconds_left > 0 for claim in self.claims.values())
        states = (Status.UNFINISHED,) if is_live else (Status.UNFINISHED, Status.RUNNING)
        return [entry for entry in self.entries if entry.status in states and not entry.closes]


class Step(ABC):
    """One step of a plan, as data. `execution/steps.py` says which function carries it out."""

    # Whether it undoes temporary settings, which is done even when the action fails or is interrupted.
    restores: ClassVar[bool] = False
    # Whether the step can be left out when the plan has no other kind of step.
    optional: ClassVar[bool] = False

    @property
    def is_passing(self) -> bool:
        """Whether nothing of it lasts: it only waits, or is about settings that are put back before the end."""
        return self.restores

    @property
    def resumes(self) -> bool:
        """Whether it is still to be done once a repair has made all of the plan's changes."""
        return self.restores

    @property
    def is_due_in_any_case(self) -> bool:
        """Whether it is carried out even after an interruption."""
        return self.restores

    def after_repair(self) -> "Step | None":
        """What is left of this step once a repair has brought the proxies to the action's result."""
        return self if self.resumes else None

    @property
    def parts(self) -> Sequence["Step"]:
        """The steps that it is expected to consist of, if it is planned only when its turn comes."""
        return (self,)

    @property
    @abstractmethod
    def title(self) -> str: ...

    @property
    def statements(self) -> Sequence[Statement]:
        return ()


class RoleChange(NamedTuple):
    node: Address
    # Labels such as "standby, reads". Empty for a node that is not there.
    before: str
    after: str
    weight_before: int | None
    weight_after: int | None

    @property
    def weights(self) -> str:
        known = (weight for weight in (self.weight_before, self.weight_after) if weight is not None)
        return " -> ".join(map(str, dict.fromkeys(known)))


@frozen
class Recovery:
    """An action that was cut off, and whether it is to be completed or reverted."""

    entry: Entry
    complete: bool
    # Leave alone what somebody has changed again since, rather than refuse.
    keep: bool = False
    # Nodes that have just failed as the writer, whatever the monitor's last check says.
    failed: Collection[Address] = ()
    # Whether to load the servers even if runtime is right.
    reloads: bool = False


@frozen
class Plan:
    """The steps of an action, with its guards and what to show the operator. A plan with no steps has nothing to do."""

    # The command as it would be typed, such as "promote db2:3306".
    title: str
    steps: tuple[Step, ...] = ()
    guards: tuple[Guard, ...] = ()
    # The effect on the application, and anything else that the operator should know first.
    notes: tuple[str, ...] = ()
    # What will change, a line each.
    changes: tuple[str, ...] = ()
    roles: tuple[RoleChange, ...] = ()
    # Sessions that will block a switch or stay on a drained node.
    blockers: tuple[Session, ...] = ()
    # The writer hostgroup of the cluster concerned.
    cluster: int | None = None
    writers: tuple[Address, ...] = ()
    predicted_writers: tuple[Address, ...] = ()
    # For a disruptive action, the names of its node: the operator must type one, and is asked for the first.
    confirm_names: tuple[str, ...] = ()
    # These three are for the journal. `rows` has every memory row that a step writes, even for a moment. `node_edits`
    # has the changes to the nodes' variables, and `reverse` the edits that `undo` would make.
    rows: tuple[Edit, ...] = ()
    node_edits: tuple[NodeEdit, ...] = ()
    reverse: tuple[Edit, ...] = ()
    # The change of an asynchronous primary that `node_edits` amount to, or that a recovery ends.
    handover: Handover | None = None
    # Settings that a step may change for as long as the action runs, and those that an earlier action left in force.
    temporary: tuple[Edit, ...] = ()
    leftovers: tuple[Edit, ...] = ()
    # For `recover`: the unfinished journal entry that this plan closes, and whether it completes or reverts it.
    recovery: Recovery | None = None
    # A sentence about what was asked for and is not in the plan. The outcome of such a plan is never a success.
    incomplete: str = ""
    # Whether it is better made on the proxies that answer than on none.
    is_urgent: bool = False
    # Whether the changes are the action's own, and so are to last. Those of a `load` are whatever memory has.
    lasts: bool = True
    # The edits that are to last, and by proxy the reason why they will not be enough. `lasting.py` works out both,
    # so a verb gives only those edits that memory has already.
    lasting: tuple[Edit, ...] = ()
    not_lasting: Mapping[Address, str] = field(default_factory=dict)
    # What disk gets in place of the changes to those rows of memory.
    disk_only: tuple[Edit, ...] = ()

    @property
    def statements(self) -> list[Statement]:
        return [statement for step in self.steps for statement in step.statements]

    def obstacles(self, options: Options) -> list[Guard]:
        return [guard for guard in self.guards if not options.waives(guard.name)]

    def differs_from(self, shown: "Plan") -> str | None:
        """Says how this plan, made from a fresh reading, differs from the confirmed one. None if it does not."""
        known = {guard.name for guard in shown.guards}
        if new := [guard for guard in self.guards if guard.name not in known]:
            return str(new[0])
        if (self.writers, self.predicted_writers) != (shown.writers, shown.predicted_writers):
            return "the writer, or the planned new writer, has changed."
        if (self.statements, self.changes, self.rows) != (shown.statements, shown.changes, shown.rows):
            return "the configuration or the nodes' roles are different now."
        return None
