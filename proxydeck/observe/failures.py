"""Whether errors and refusals keep coming, as opposed to one client's mistake or a burst that is over."""

from collections.abc import Iterator

from proxydeck.model import client_counts as counts
from proxydeck.model.client_counts import RecentError
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe.activity import Course
from proxydeck.rules.chain import BLOCKED

# An error must have happened this often, over this many seconds.
_FEWEST, _SHORTEST_SPAN = 5, 4
# Errors that come less often than every so many seconds do not keep coming.
_LONGEST_INTERVAL = 5


def lasting_errors(snapshot: Snapshot, course: Course) -> Iterator[RecentError]:
    for proxy in snapshot.answering:
        for error in proxy.recent_errors:
            is_old = error.times >= _FEWEST and error.last_seen - error.first_seen >= _SHORTEST_SPAN
            if is_old and not _is_wanted(error, course) and _goes_on(error, proxy.now, course):
                yield error


def has_lock_timeouts(proxy: Proxy) -> bool:
    """Whether statements have just waited for a lock in vain. Those that say NOWAIT get the same error at once."""
    errors = (each for each in proxy.recent_errors if each.errno == counts.LOCK_TIMEOUT)
    waited = proxy.counters.get(counts.OVER_A_SECOND, 0)
    return any(proxy.now - each.last_seen <= _LONGEST_INTERVAL and 2 * waited >= each.times for each in errors)


def _is_wanted(error: RecentError, course: Course) -> bool:
    """`rule block` is there to fail statements, and so is NOWAIT."""
    waited = sum(step.counters[counts.OVER_A_SECOND] for step in course.steps)
    failed = sum(step.errors_of_users[error.key] for step in course.steps)
    has_waited = 2 * waited >= max(1, failed) or not any(step.counts_statements for step in course.steps)
    return BLOCKED in error.message or (error.errno == counts.LOCK_TIMEOUT and not has_waited)


def _goes_on(error: RecentError, now: float, course: Course) -> bool:
    """For a quiet application, ProxySQL's own times of the error stand in for a longer watch."""
    interval = (error.last_seen - error.first_seen) / (error.times - 1)
    is_too_quiet = sum(step.seconds for step in course.steps) < 3 * interval <= 3 * _LONGEST_INTERVAL
    # Those times are in whole seconds.
    is_due = now - error.last_seen <= 1.5 * interval + 1
    return (is_too_quiet and is_due) or course.keeps(lambda step: step.errors_of_users[error.key])


def _total(snapshot: Snapshot, *names: str) -> int:
    return sum(proxy.counters.get(name, 0) for proxy in snapshot.answering for name in names)


def keeps_refusing(snapshot: Snapshot, course: Course) -> bool:
    return _total(snapshot, *counts.REFUSALS) >= _FEWEST and course.keeps(lambda step: step.refused_logins)


def keeps_failing_itself(snapshot: Snapshot, course: Course) -> bool:
    """For the errors that ProxySQL makes and counts, but does not list."""
    counters = counts.OWN_ERRORS, counts.LOCKED_TO_HOSTGROUP, counts.RULE_ERRORS
    return _total(snapshot, *counters) >= _FEWEST and course.keeps(lambda step: step.own_errors)
