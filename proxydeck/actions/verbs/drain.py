"""`drain`: moving all traffic off a node."""

from typing import Annotated

from proxydeck.actions.intent import NodeIntent, OptionalRow, UserInput
from proxydeck.actions.planning.draft import Draft
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.errors import InputError
from proxydeck.frozen import frozen
from proxydeck.model.edits import Change, hostgroup_option


@frozen
class Drain(NodeIntent):
    """Move all traffic off a node, in every hostgroup, and wait until no client uses it."""

    verb = "drain"
    maint_mode: Annotated[
        bool, UserInput("Use pxc_maint_mode (Percona), not weight 0.", label="Use pxc_maint_mode, not weight 0")
    ] = False
    hostgroup: OptionalRow = None

    def plan(self, context: Context) -> Plan:
        clusters, node = self.find_everywhere(context, self.hostgroup)
        main = clusters[0].definition
        on_node = [each.drain_on_node(node, self.hostgroup) if self.maint_mode else None for each in clusters]
        if self.maint_mode and not on_node[0]:
            raise InputError(f"Nothing in {main.name} looks at the maintenance mode. Drop --maint-mode.")
        parts = (own or each.drain(node, self.hostgroup) for own, each in zip(on_node, clusters, strict=True))
        title = f"drain {node}{' --maint-mode' * self.maint_mode}{hostgroup_option(self.hostgroup)}"
        change = Change(title, main.writer, node, already=f"{node} is already drained.").including(*parts)
        draft = Draft(context, change)
        if not self.maint_mode:
            draft.rank_new_writers_first()
        draft.add_loads()
        draft.guard_unloaded_weight()
        draft.add_wait_until_unused(node, change.hostgroups)
        return draft.plan()
