"""The step that sees ProxySQL's monitor start.

If it is switched on before all its threads have ended from being switched off, ProxySQL may never check a node again.
"""

from collections.abc import Sequence

from proxydeck.actions.planning.afterwards import state_after
from proxydeck.actions.planning.plan import Plan, Step
from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot


@frozen
class AwaitChecks(Step):
    resumes = is_passing = True
    proxies: frozenset[Address]

    @property
    def title(self) -> str:
        return "Wait until ProxySQL checks the nodes again"


def steps_after(steps: Sequence[Step], snapshot: Snapshot) -> list[AwaitChecks]:
    """The step that must follow those, if they switch on a monitor that has nodes to place."""
    were_off = {proxy.address for proxy in snapshot.answering if not proxy.is_monitoring}
    after = state_after(snapshot, Plan("", tuple(steps))).answering if were_off else ()
    starting = frozenset(proxy.address for proxy in after if proxy.address in were_off and _has_nodes_to_check(proxy))
    return [AwaitChecks(starting)] if starting else []


def _has_nodes_to_check(proxy: Proxy) -> bool:
    return proxy.is_monitoring and any(proxy.servers_in(each.hostgroups) for each in proxy.monitored_definitions)
