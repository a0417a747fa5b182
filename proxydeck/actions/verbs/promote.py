"""`promote`: making a node the writer."""

import math
from dataclasses import field, replace
from typing import Annotated

from proxydeck.actions.intent import NodeIntent, UserInput
from proxydeck.actions.planning.draft import Draft
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.errors import InputError
from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster
from proxydeck.model.edits import Guard, SiteCommand
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing


@frozen
class Promote(NodeIntent):
    """Make a node the writer, without failing a transaction."""

    verb = "promote"
    expect_writer: Annotated[str | None, UserInput("Refuse unless this node is the current writer.", "NODE")] = None
    command: Annotated[
        str | None,
        UserInput(
            "On replication: a shell command that promotes it, run in the pause. It gets PROXYDECK_NODE_HOST, "
            "_PORT and _NAME in its environment, and the same for PROXYDECK_OLD_PRIMARY.",
            "COMMAND",
            label="Own command",
        ),
    ] = field(default=None, repr=False)
    command_timeout: Annotated[float, UserInput("End the command after this long.", "SECONDS")] = 1800

    def __post_init__(self) -> None:
        if self.command is not None and not self.command.strip():
            raise InputError("--command is empty. Give a command that promotes the node in $PROXYDECK_NODE_HOST.")
        if not 0 < self.command_timeout < math.inf:
            raise InputError(f"--command-timeout must be a number of seconds above 0, not {self.command_timeout:g}.")

    def plan(self, context: Context) -> Plan:
        operations, member = self.find(context)
        target, group = member.address, operations.definition.writer
        command = SiteCommand(self.command, self.command_timeout) if self.command else None
        own = operations.promote_by(command, member, even_if_drained=context.options.waives("target-drained"))
        has_work = bool(own.edits or own.node_edits)
        guards = [*self._unexpected_writer(context.snapshot, operations.cluster, target, has_work), *own.guards]
        draft = Draft(
            context,
            replace(
                own, title=f"promote {target}{' --command' * bool(command)}", cluster=group, node=target, guards=guards
            ),
        )
        draft.rank_new_writers_first()
        draft.add_loads()
        # ProxySQL does not elect a node that cannot write. Without these guards the plan would not say why the node
        # stays a standby.
        objections = draft.guards if own.corrects_runtime else draft.guards_if_acting
        objections += draft.forecast.fitness(target, group)
        return draft.plan()

    def _unexpected_writer(self, snapshot: Snapshot, cluster: Cluster, target: Address, has_work: bool) -> list[Guard]:
        if self.expect_writer is None:
            return []
        expected = snapshot.find(self.expect_writer, str(cluster.definition.writer))[1].address
        by_proxy = [set(writers) for writers in snapshot.writers_by_proxy(cluster).values()]
        on_every_proxy, on_any_proxy = set.intersection(*by_proxy), set.union(*by_proxy)
        # A promotion that has already happened may be repeated, although the expected writer has gone.
        if expected in on_every_proxy or (target in on_every_proxy and not has_work):
            return []
        return [Guard("expect-writer", f"The writer is {listing(sorted(on_any_proxy))}, not {expected} alone.")]
