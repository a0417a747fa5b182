"""What every plan gets, whichever verb made it: the general guards, reminders, and lines merged over the proxies."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from proxydeck.actions.planning import guards
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.model.address import Address
from proxydeck.model.edits import SERVERS_TABLE
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing
from proxydeck.topology.percona_operator import is_operators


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
    return replace(plan, guards=tuple(dict.fromkeys(found)), notes=tuple(dict.fromkeys([*plan.notes, *notes])))


def finish_urgent(context: Context, plan: Plan, lacking: Sequence[Address], consequence: str) -> Plan:
    """A plan that goes ahead on the proxies that answer. It is incomplete if others lack it, unless that is waived."""
    plan = finish(context, replace(plan, is_urgent=True))
    if not lacking:
        return plan
    note = f"{listing(lacking)} does not answer, and {consequence} when it is back."
    return replace(plan, notes=(note, *plan.notes), incomplete=note * (not context.options.waives("unreachable-proxy")))


def listed(context: Context, lines: Iterable[tuple[Address, object]]) -> tuple[str, ...]:
    """Merge the lines of several proxies. A line names its proxies only if it does not apply to all of them."""
    proxies: dict[str, list[Address]] = {}
    for proxy, line in lines:
        proxies.setdefault(str(line), []).append(proxy)
    everywhere = len(context.snapshot.answering)
    return tuple(
        line if len(set(own)) == everywhere else f"{line} (on {listing(own)})" for line, own in proxies.items()
    )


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
