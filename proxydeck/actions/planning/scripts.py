"""Planning under a scheduler script, which acts on memory and on the nodes' own states at its next run.

This asks which clusters have a script, because that decides the order of a plan's steps, and adds some.
"""

from collections.abc import Collection, Iterator, Sequence

from proxydeck.actions.planning.forecast import Forecast
from proxydeck.actions.planning.plan import Step
from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.cluster import Member, Role
from proxydeck.model.config import Kind, Script
from proxydeck.model.edits import Edit, Guard, NodeEdit, server_edits
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import listing
from proxydeck.topology.move import last_writer


@frozen
class AwaitScript(Step):
    resumes = True
    script: Script
    cluster: int
    node: Address
    # Whether the script is to bring the node into service, or take it out.
    serving: bool

    @property
    def title(self) -> str:
        done = f"brought {self.node} back" if self.serving else f"taken {self.node} out"
        return f"Wait until {self.script.name} has {done}"


def statuses(forecast: Forecast) -> list[Edit]:
    """The edits that the script would make at its next run.

    They are loaded with the action's own, so that the cluster has a writer even if the script is not running.
    """
    snapshot, edits = forecast.snapshot, []
    for staging, move in forecast.moves:
        proxy, definition = forecast.wanted[staging.proxy], move.definition
        if definition.script:
            topology = snapshot.topology_of(definition)
            members = topology.read_cluster(proxy, definition, snapshot.nodes).members
            rows = [row for row in proxy.servers_in(definition.hostgroups, Layer.MEMORY) if not row.removed]
            synced = {member.address for member in members if _is_synced(member)}
            safe = topology.before_script(definition, rows, move.writers)
            edits += server_edits(proxy.address, rows, topology.after_script(definition, safe, synced))
    return edits


def _is_synced(member: Member) -> bool:
    """Without the node's own word, the script's last run shows it."""
    facts = member.state.facts if member.state else None
    return facts.in_sync if facts else any(row.online for row in member.rows) and not member.failed_check


def in_turns(snapshot: Snapshot, edits: Sequence[NodeEdit], paused: Collection[Address]) -> tuple[list[NodeEdit], ...]:
    """An action's changes to nodes in three lists: those made before the LOAD, inside any pause, and last.

    Those on nodes that a script manages come before the LOAD, unless they make a node reject queries.
    """
    first, monitored, last = [], [], []
    for edit in edits:
        topology = snapshot.topology_at(edit.node)
        controls = topology.controls
        if topology.monitor.pause_status or controls is None:
            monitored.append(edit)
        elif (edit.variable, edit.after) == controls.enter_maintenance and edit.node in paused:
            # Any earlier, and the script would make the switch itself.
            monitored.append(edit)
        elif (edit.variable, edit.after) in (controls.reject, controls.reject_and_kill):
            last.append(edit)
        else:
            first.append(edit)
    # A node accepts queries before it leaves maintenance.
    return sorted(first, key=lambda edit: _is_maintenance(snapshot, edit)), monitored, last


def paused_writers(forecast: Forecast) -> set[Address]:
    """The writers that the action's own LOAD replaces, behind a pause."""
    return {node for _, move in forecast.moves if move.switches for node in move.writers}


def _is_maintenance(snapshot: Snapshot, edit: NodeEdit) -> bool:
    controls = snapshot.topology_at(edit.node).controls
    return controls is not None and edit.variable == controls.enter_maintenance.variable


def waits(snapshot: Snapshot, edits: Sequence[NodeEdit]) -> Iterator[AwaitScript]:
    """The steps that wait until the script has seen a node enter or leave maintenance."""
    for edit in (edit for edit in edits if _is_maintenance(snapshot, edit)):
        for cluster in snapshot.clusters:
            definition, controls = cluster.definition, snapshot.topology_of(cluster).controls
            is_scheduled = definition.kind is Kind.PERCONA_SCHEDULER and edit.node in cluster.by_address
            if is_scheduled and definition.script and controls:
                serving = edit.after == controls.leave_maintenance.value
                yield AwaitScript(definition.script, definition.writer, edit.node, serving)


def objections(snapshot: Snapshot, step: AwaitScript) -> Iterator[Guard]:
    cluster = snapshot.one_cluster(str(step.cluster))
    others = [member for member in cluster.serving if member.address != step.node]
    if step.serving:
        return
    if step.node in cluster.writers and not any(member.role in (Role.WRITER, Role.STANDBY) for member in others):
        yield last_writer(cluster.definition)
    users = snapshot.proxy.routed_to(cluster.definition.reader)
    if users and cluster.readers == (step.node,):
        message = f"Reader hostgroup {cluster.definition.reader} would be empty, so the reads of {listing(users[:5])}"
        yield Guard("last-reader", f"{message} would fail, unless the script finds another reader.")


def notes(snapshot: Snapshot, step: AwaitScript, paused: Collection[Address]) -> Iterator[str]:
    yield f"{step.script.name} moves the rows at its next run, up to {step.script.interval:g} s away."
    if step.serving:
        yield "If the script has failBack on, it may make this node the writer again. That switch is NOT FENCED."
    elif step.node in snapshot.one_cluster(str(step.cluster)).writers and step.node not in paused:
        yield "Its switch is NOT FENCED: for a moment two nodes write, and transactions on the same rows MAY FAIL."
