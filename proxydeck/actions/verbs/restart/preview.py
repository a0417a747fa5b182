"""The plan of a whole rolling restart, to show before it begins. Each of its actions is planned again in its turn."""

import hashlib
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import TypeVar

from proxydeck.actions.planning import guards, session_plan
from proxydeck.actions.planning.journal_entry import Entry, Status
from proxydeck.actions.planning.plan import Context, Options, Plan, Step
from proxydeck.actions.switch import command
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.restart.record import RestartRecord, Turn, TurnStage
from proxydeck.actions.verbs.restart.watching import ClusterCheck, has_drain_mark, is_drained
from proxydeck.errors import InputError, LinkError, Refused
from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster
from proxydeck.model.edits import Guard, Statement
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import clock, listing
from proxydeck.topology import operations_of

T = TypeVar("T")


@frozen
class RestartRequest:
    """What the operator asks of a rolling restart."""

    # The command may contain a password, so it is never shown or stored.
    command: str = field(repr=False)
    environment: Mapping[str, str] = field(repr=False)
    # No node means every node of the cluster.
    nodes: tuple[str, ...] = ()
    options: Options = field(default_factory=Options)
    failback: bool = False
    # Restart the nodes that an unfinished run has already restarted, too.
    start_over: bool = False
    # The seconds that the command may take, that the node may go on running after it, and that it may take to return.
    command_timeout: float = 1800
    stop_timeout: float = 60
    sync_timeout: float = 1800


@frozen
class RestartStep(Step):
    """One line of the sequence, with the SQL if that can be known in advance."""

    title: str = ""
    statements: Sequence[Statement] = ()


def find_nodes(snapshot: Snapshot, request: RestartRequest) -> tuple[Cluster, tuple[Address, ...]]:
    """The cluster and its nodes to restart: in the order given, or else from the lowest rank up."""
    found = [snapshot.find(node, request.options.cluster) for node in request.nodes]
    cluster = found[0][0] if found else snapshot.one_cluster(request.options.cluster)
    if any(other is not cluster for other, _ in found):
        raise InputError("These nodes are in different clusters. Restart one cluster at a time.")
    operations_of(snapshot, cluster).require("restart")
    if not cluster.members:
        raise Refused(f"{cluster.definition.name} has no nodes. See `proxydeck status`.")
    if not snapshot.nodes:
        raise InputError("Only a node itself can say that it has restarted. Give a node login with --node-user.")
    members = [member for _, member in found] or sorted(cluster.members, key=lambda member: member.rows[0].rank)
    return cluster, tuple(dict.fromkeys(member.address for member in members))


def cluster_id(snapshot: Snapshot, cluster: Cluster) -> str:
    """The cluster's id. It is the same through every proxy and definition."""
    states = [member.state for member in cluster.members if member.state]
    if all(state.error for state in states):
        raise LinkError(f"No node of {cluster.definition.name} answers. {states[0].error if states else ''}")
    if (known := operations_of(snapshot, cluster).cluster_id) is None:
        raise Refused(f"No node of {cluster.definition.name} has quorum. See `proxydeck status`. Nothing was changed.")
    return known


def writers_last(snapshot: Snapshot, cluster: Cluster, nodes: Sequence[Address], turn: Turn | None) -> list[Address]:
    """The order of the nodes. The one whose turn has begun comes first."""
    writers = {node for own in snapshot.writers_by_proxy(cluster).values() for node in own}
    return sorted(nodes, key=lambda node: (not (turn and turn.node == node), node in writers))


def cut_off_actions(entries: Sequence[Entry], record: RestartRecord) -> list[Entry]:
    """The run's own actions that never ended."""
    own = (entry for entry in entries if entry.origin == record.id and not entry.closes)
    return [entry for entry in own if entry.status.is_open]


@frozen
class RestartPreview:
    request: RestartRequest
    context: Context
    check: ClusterCheck
    nodes: tuple[Address, ...]
    # The record of the cluster's last run, whether or not this one resumes it.
    last: RestartRecord | None
    rival: Guard | None
    # The reviewed plan of each drain that changes an asynchronous primary.
    handovers: Mapping[Address, Plan] = field(default_factory=dict)

    @property
    def resumed(self) -> RestartRecord | None:
        return self.last if self.last and self.last.is_resumable(self.context.snapshot.at) else None

    def first_record(self) -> RestartRecord:
        """The record with which this run begins."""
        old, at = self.resumed, self.last.at if self.last else 0.0
        if old is None:
            name = os.urandom(4).hex()
            return RestartRecord(name, time.time(), at, self._hash(name), self.nodes, self.check.cluster.writers)
        record = replace(old, command=self._hash(old.id), nodes=tuple(dict.fromkeys([*old.nodes, *self.nodes])))
        turn = self._turn(old)
        if not self.request.start_over:
            return replace(record, turn=turn)
        if turn and turn.stage is not TurnStage.RUNNING:
            turn = replace(turn, stage=TurnStage.DRAINING)
        return replace(record, nodes=self.nodes, done=(), turn=turn and replace(turn, started=None))

    def _hash(self, salt: str) -> str:
        return hashlib.pbkdf2_hmac("sha256", os.fsencode(self.request.command), os.fsencode(salt), 10_000).hex()[:8]

    def _turn(self, record: RestartRecord) -> Turn | None:
        """The turn that the last run left, in the light of what has been done by hand since."""
        turn, snapshot = record.turn, self.context.snapshot
        if turn is None or turn.node not in self.check.cluster.by_address:
            return None
        if cut_off_actions(self.context.entries, record):
            return turn
        is_out = has_drain_mark(snapshot, turn.node) or is_drained(snapshot, self.check.cluster, turn.node)
        if not is_out and (turn.stage is TurnStage.DRAINING or turn.node not in self.nodes):
            # Somebody has put the node back. Only a command that may still be running matters then.
            return turn if turn.stage is TurnStage.RUNNING else None
        drains = (e for e in self.context.entries if e.drains(turn.node) and e.at > record.began)
        latest = [entry for entry in drains if entry.status in (Status.DONE, Status.DIVERGED)][-1:]
        return replace(turn, undrain=False) if latest and latest[0].origin != record.id else turn

    def pending(self, record: RestartRecord) -> list[Address]:
        nodes = [node for node in self.nodes if node not in record.done]
        return writers_last(self.context.snapshot, self.check.cluster, nodes, record.turn)

    def plan(self, record: RestartRecord) -> Plan:
        cluster, pending = self.check.cluster, self.pending(record)
        cut_off = cut_off_actions(self.context.entries, record)
        # The claim of an action of the run that died is dealt with by the recovery.
        general = (g for g in guards.permission(self.context) if not (cut_off and g.name == "claimed"))
        parts = [
            Plan(
                "",
                tuple(RestartStep(f"Recover `{entry.title}` ({entry.id}), which was cut off") for entry in cut_off),
                (*([self.rival] if self.rival else self._left_by_last_run(record.turn)), *general),
                tuple(self._notes(record)),
            ),
            *(self._plan_turn(node, record.turn, after_recovery=bool(cut_off)) for node in pending),
            self._plan_ending(record, pending),
        ]
        return Plan(
            title=f"restart {' '.join(map(str, pending or self.nodes))}{' --failback' * self.request.failback}",
            steps=tuple(step for part in parts for step in part.steps),
            guards=_distinct(part.guards for part in parts),
            notes=_distinct(part.notes for part in parts),
            changes=_distinct(part.changes for part in parts),
            blockers=_distinct(part.blockers for part in parts),
            cluster=cluster.definition.writer,
            writers=cluster.writers,
            predicted_writers=next(filter(None, (part.predicted_writers for part in reversed(parts))), cluster.writers),
            confirm_names=("restart",),
        )

    def _plan_turn(self, node: Address, last: Turn | None, *, after_recovery: bool) -> Plan:
        """One node's part of the plan. It predicts writers only if it changes them."""
        cluster, own = self.check.cluster, last if last and last.node == node else None
        name, is_writer = cluster.by_address[node].called, node in cluster.writers
        # While the last run's node is out, the turns of the other nodes cannot be foreseen.
        is_foreseen = not after_recovery and (last is None or (own is not None and own.stage is TurnStage.DRAINING))
        drain = (self.handovers.get(node) or Drain(str(node)).plan(self.context)) if is_foreseen else None
        undrains = own.undrain if own else not is_drained(self.context.snapshot, cluster, node)
        part = Plan(
            "",
            tuple(self._steps(node, own, drain, undrains=undrains)),
            notes=(f"Somebody else has drained {name}. It is restarted, and stays drained.",) * (not undrains),
            changes=(f"Restart {name} ({node}){', the writer' * is_writer}",),
        )
        if drain:
            never = session_plan.never_leaving(name, drain, self.context.options)
            return replace(
                part,
                guards=(*self.check.guards(node, is_ours=own is not None), *drain.guards, *never),
                notes=(*(f"Drain of {name}: {note}" for note in drain.notes if is_writer), *part.notes),
                blockers=drain.blockers,
                predicted_writers=drain.predicted_writers if drain.predicted_writers != drain.writers else (),
            )
        # What the application's sessions need does not depend on which node is out.
        later = Drain(str(node)).plan(self.context).guards if is_writer and not (after_recovery or own) else ()
        return replace(part, guards=tuple(guard for guard in later if guard.name in session_plan.NAMES))

    def _plan_ending(self, record: RestartRecord, pending: Sequence[Address]) -> Plan:
        writers = set(self.check.cluster.writers)
        if self.request.failback and (pending or set(record.writers) != writers):
            step = RestartStep(f"Make {listing(record.writers)} the writer again, unless it still is")
            return Plan("", (step,), changes=(step.title,), predicted_writers=record.writers)
        note = "The node that takes over stays the writer. With --failback the writer returns at the end."
        return Plan("", notes=(note,) * bool(writers.intersection(pending)))

    def _left_by_last_run(self, turn: Turn | None) -> Iterator[Guard]:
        if turn and turn.node not in self.nodes:
            yield Guard("node-out", f"The last rolling restart stopped at {turn.node}. Name that node too.")
        if turn and turn.stage is TurnStage.RUNNING and turn.process and command.is_running(turn.process) is None:
            yield command_running(turn)

    def _notes(self, record: RestartRecord) -> Iterator[str]:
        if old := self.resumed:
            when = clock(old.at, date=True)
            if self.request.start_over:
                yield f"This starts the unfinished rolling restart of {when} over."
                return
            yield f"This resumes the rolling restart that stopped at {when}."
            if skipped := [node for node in self.nodes if node in old.done]:
                how = "" if old.command == record.command else ", with a different command"
                yield f"That run has restarted {listing(skipped)}{how}. Only --start-over does that again."
        elif self.last and not self.last.finished and self.last.done:
            yield f"The unfinished rolling restart of {clock(self.last.at, date=True)} is too old to be resumed."

    def _steps(self, node: Address, turn: Turn | None, drain: Plan | None, *, undrains: bool) -> Iterator[RestartStep]:
        member, stage = self.check.cluster.by_address[node], turn.stage if turn else TurnStage.DRAINING
        name = member.called
        if stage is TurnStage.DRAINING:
            moves = f", which makes {listing(drain.predicted_writers)} the writer" if drain else ""
            is_switch = drain is not None and drain.writers != drain.predicted_writers
            variables = " ".join(f"{key}={value}" for key, value in command.node_variables(node, member.name).items())
            yield RestartStep(f"{name}: check that the others can do without it, and that no backup is running")
            yield RestartStep(f"{name}: drain it{moves * is_switch}", drain.statements if drain else ())
            yield RestartStep(f"{name}: check again, and run the command with {variables}")
        if stage is TurnStage.RUNNING:
            yield RestartStep(f"{name}: wait until the last run's command has ended")
        if stage is not TurnStage.RESTARTED:
            otherwise = "" if stage is TurnStage.DRAINING else ", and run the command again if it has not"
            yield RestartStep(f"{name}: confirm that it has restarted{otherwise}")
        yield RestartStep(f"{name}: wait until it is {self.check.operations.rejoined}, and ProxySQL has seen that")
        if undrains:
            yield RestartStep(f"{name}: undrain it, and wait until it serves")


def _distinct(groups: Iterable[Iterable[T]]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(each for group in groups for each in group))


def command_running(turn: Turn) -> Guard:
    where = f" as process {turn.process.pid} on {turn.process.host}" if turn.process else ""
    return Guard(
        "command-running",
        f"The last run died while its command for {turn.node} was running{where}. That command could still restart "
        "the node. Make sure that it has ended.",
    )
