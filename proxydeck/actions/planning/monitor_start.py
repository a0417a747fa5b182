"""The step that sees ProxySQL's monitor start.

If it is switched on before all its threads have ended from being switched off, ProxySQL may never check a node again.
"""

from collections.abc import Mapping, Sequence

from proxydeck.actions.planning.afterwards import state_after
from proxydeck.actions.planning.plan import Plan, Step
from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.config import Kind
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot


@frozen
class AwaitChecks(Step):
    resumes = is_passing = True
    # The kinds of check that each proxy is to make.
    kinds: Mapping[Address, frozenset[Kind]]

    @property
    def title(self) -> str:
        return "Wait until ProxySQL checks the nodes again"


def steps_after(steps: Sequence[Step], snapshot: Snapshot) -> list[AwaitChecks]:
    """The step that must follow those, if they switch on a monitor that has nodes to place."""
    were_off = {proxy.address for proxy in snapshot.answering if not proxy.is_monitoring}
    after = state_after(snapshot, Plan("", tuple(steps))).answering if were_off else ()
    kinds = {proxy.address: _checks_of(proxy) for proxy in after if proxy.address in were_off and proxy.is_monitoring}
    return [AwaitChecks({address: own for address, own in kinds.items() if own})] if any(kinds.values()) else []


def _checks_of(proxy: Proxy) -> frozenset[Kind]:
    with_nodes = (each for each in proxy.definitions() if each.active and proxy.servers_in(each.hostgroups))
    return frozenset(each.kind for each in with_nodes if proxy.monitors[each.kind].moves_rows)
