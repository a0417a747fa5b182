"""The guards and notes that every plan gets, and its list of changes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

from proxydeck.actions.planning import guards
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.model.address import Address
from proxydeck.model.edits import SERVERS_TABLE
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing
from proxydeck.topology.percona_operator import is_operators

T = TypeVar("T")


def finish(context: Context, plan: Plan) -> Plan:
    """Add what every plan gets. Only a plan that would do something can be refused."""
    notes = [entry.reminder for entry in context.entries if entry.status is Status.UNFINISHED and not entry.closes]
    known = {entry.id for entry in context.entries}
    notes += (
        f"An action on {proxy} never ended ({claim.holder}). `proxydeck recover` on that machine cleans up."
        for proxy, claim in context.claims.items()
        if claim.seconds_left <= 0 and claim.token not in known
    )
    notes += _other_managers(context.snapshot, plan)
    general = list(guards.permission(context))
    if not plan.steps:
        # The other guards stay: if a proxy does not answer or is being changed, we cannot tell that there is nothing to
        # do.
        general = [guard for guard in general if guard.name != "read-only"]
    found = (guard for guard in (*general, *plan.guards) if not (plan.is_urgent and guard.name == "unreachable-proxy"))
    return replace(plan, guards=_unique(found), notes=_unique([*plan.notes, *notes]))


def listed(context: Context, lines: Iterable[tuple[Address, object]]) -> tuple[str, ...]:
    """Merge the lines of several proxies. A line names its proxies only if it does not apply to all of them."""
    proxies: dict[str, list[Address]] = {}
    for proxy, line in lines:
        proxies.setdefault(str(line), []).append(proxy)
    everywhere = len(context.snapshot.answering)
    return tuple(
        line if len(set(own)) == everywhere else f"{line} (on {listing(own)})" for line, own in proxies.items()
    )


def _unique(items: Iterable[T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(items))


def _other_managers(snapshot: Snapshot, plan: Plan) -> Iterator[str]:
    """Notes on software outside the proxy that may undo the plan."""
    edited = {edit.table for edit in plan.rows}
    managed = [each for proxy in snapshot.answering for each in proxy.definitions() if is_operators(proxy, each)]
    if managed and SERVERS_TABLE in edited:
        yield (
            "Percona's Kubernetes operator seems to manage this proxy. It deletes all servers and adds them again when "
            "the pods change, so weights, drains and removals LAST ONLY UNTIL THEN."
        )
    if managed and "mysql_users" in edited:
        yield "Percona's Kubernetes operator seems to manage this proxy. It copies the nodes' users over the proxy's."
