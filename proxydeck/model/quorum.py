"""What is known of a cluster that has lost its quorum, or all of its nodes."""

from proxydeck.model.cluster import Cluster, Member
from proxydeck.model.config import Kind
from proxydeck.model.monitor import Check, refuses_login
from proxydeck.model.text import clock, listing, some

# ProxySQL begins the checks of one round within this many seconds of each other.
ONE_ROUND_SECONDS = 0.15


def positions(cluster: Cluster) -> list[tuple[Member, int]]:
    """The last transaction that each node has committed, highest first. Only nodes that answer our login are listed."""
    known = [(member, member.state.position) for member in cluster.members if member.state and member.state.is_member]
    return sorted(known, key=lambda pair: -pair[1])


def positions_sentence(cluster: Cluster) -> str:
    known = positions(cluster)
    return f"Last committed: {some(f'{member.called} {position}' for member, position in known)}." if known else ""


def last_seen(member: Member) -> float | None:
    """When ProxySQL last found the node in a working cluster, on the proxy's clock."""
    return max((check.at for check in member.checks if check.facts and check.facts.has_quorum), default=None)


def is_all_down(cluster: Cluster) -> bool:
    """Whether no node answers ProxySQL, or our own login."""
    return bool(cluster.members) and all(
        member.checks and _got_no_answer(member.checks[-1]) and (member.state is None or member.state.error)
        for member in cluster.members
    )


def _got_no_answer(check: Check) -> bool:
    """A node that refuses the login or the check's statement is up."""
    is_cut_off = check.timed_out or any(words in (check.error or "") for words in ("connect", "gone away"))
    return is_cut_off and not refuses_login(check)


def seen_last_sentence(cluster: Cluster, skew: float) -> str:
    """Which nodes ProxySQL saw last. Those of one round of checks cannot be told apart."""
    seen = [(at, member) for member in cluster.members if (at := last_seen(member)) is not None]
    if not seen:
        return "ProxySQL's log does not show which was up last."
    latest = max(at for at, _ in seen)
    names = [member.called for at, member in seen if latest - at < ONE_ROUND_SECONDS]
    how = "with quorum" if cluster.definition.kind is Kind.GALERA else "up"
    return f"{listing(names)} {'was' if len(names) == 1 else 'were'} last seen {how}, at {clock(latest - skew)}."
