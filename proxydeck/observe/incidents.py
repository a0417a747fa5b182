"""Events that belong together. A failover makes a dozen events, and is one incident."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from proxydeck.model.events import UNWATCHED, Event
from proxydeck.model.text import listing

# An event continues an incident if it follows within this many seconds. With ProxySQL's defaults, a node that has died
# is taken offline after 15 s.
_QUIET_SECONDS = 17
# New trouble that comes this many seconds after something has recovered is another incident.
_RECOVERED_SECONDS = 5
_WRITER_KINDS = ("writer", "inferred")
_SYMPTOM_KINDS = ("service", "proxy")
# From the kind of event that says the most about a node to the kind that says the least.
_TELLING = ("move", "weight", "node", "check")


class Incident(NamedTuple):
    # Oldest first.
    steps: Sequence[Event]

    @property
    def cluster(self) -> int | None:
        return self.steps[0].cluster

    @property
    def end(self) -> float:
        return self.steps[-1].at

    @property
    def has_open_symptom(self) -> bool:
        """Whether clients are still stalled or failing, or a proxy still does not answer."""
        return next((step.bad for step in reversed(self.steps) if step.kind in (*_SYMPTOM_KINDS, UNWATCHED)), False)

    @property
    def symptom_seconds(self) -> float | None:
        """For how long that lasted, if it was seen to end."""
        own = [step for step in self.steps if step.kind in _SYMPTOM_KINDS]
        return own[-1].at - own[0].at if len(own) > 1 and not own[-1].bad else None

    @property
    def _main_symptom(self) -> Event | None:
        """The one that still lasts, or else the one that lasted longest."""
        own = [step for step in self.steps if step.kind == "service"]
        ends = [*(step.at for step in own[1:]), math.inf]
        lasting = [(end - step.at, step) for step, end in zip(own, ends, strict=False) if step.bad]
        return max(lasting, key=lambda pair: pair[0])[1] if lasting else None

    @property
    def conclusions(self) -> list[Event]:
        """The few steps that tell what happened: what clients felt and who writes, or else what became of each node."""
        symptom = self._main_symptom
        writers = [step for step in self.steps if step.kind in _WRITER_KINDS]
        # Clients always stall for a moment in a failover, and the change of writer says for how long.
        has_lasted = self.has_open_symptom or (self.symptom_seconds or 0) > _QUIET_SECONDS
        if symptom and (has_lasted or not writers):
            has_moved = writers and writers[0].writers[0] != writers[-1].writers[1]
            return [symptom, _as_one(writers)] if has_moved else [symptom]
        if writers:
            return [_as_one(writers)]
        if self.steps[0].kind == "proxy":
            return [self.steps[0]]
        by_rank = sorted(self.steps, key=lambda step: -_TELLING.index(step.kind) if step.kind in _TELLING else -9)
        best = {step.node: step for step in by_rank}
        return [step for step in reversed(by_rank) if best[step.node] is step][:3]

    @property
    def moment(self) -> float:
        """When the first of its conclusions came about. Lesser steps may have led up to that."""
        return min(step.at for step in self.conclusions)


def _as_one(changes: Sequence[Event]) -> Event:
    """Several changes of writer as one, such as db1 -> db2 for db1 -> none and none -> db2."""
    first, last = changes[0], changes[-1]
    if len(changes) == 1:
        return first
    path = [first.writers[0], *(change.writers[1] for change in changes[:-1] if change.writers[1]), last.writers[1]]
    stops = [listing(writers) for writers, _ in groupby(path)]
    again = "is being tried again" if last.is_retry else "is usable again"
    what = f"writer {' -> '.join(stops) if len(stops) > 1 else f'{stops[0]} {again}'}"
    gaps = [change.gap for change in changes if change.gap is not None]
    if any(change.kind == "inferred" for change in changes):
        what, lasted = f"{what} (inferred)", f"; no usable writer for up to {sum(gaps):.1f} s"
    else:
        lasted = f"; no usable writer for {sum(gaps):.1f} s"
    moved = next((change for change in changes if change.writers[0] != change.writers[1]), first)
    return first._replace(what=what, why=moved.why.partition("; ")[0] + (lasted if gaps else ""))


def _continues(steps: Sequence[Event], event: Event) -> bool:
    own = next((step for step in reversed(steps) if event.node and step.node == event.node), None)
    is_new_trouble = event.bad and not steps[-1].bad and not (own and own.bad)
    return event.at - steps[-1].at <= (_RECOVERED_SECONDS if is_new_trouble else _QUIET_SECONDS)


def incidents(events: Iterable[Event]) -> list[Incident]:
    """Group events that are in order of time. The incidents are in the order in which they began."""
    found: list[list[Event]] = []
    latest: dict[object, list[Event]] = {}
    with_symptom: dict[object, list[Event]] = {}
    for event in events:
        if event.kind == UNWATCHED:
            # Nobody saw how these ended.
            for unfinished in with_symptom.values():
                unfinished.append(event)
            found.append([event])
            latest, with_symptom = {}, {}
            continue
        subject = event.proxy or event.cluster
        steps = with_symptom.get(subject) or latest.get(subject)
        if steps is None or (subject not in with_symptom and not _continues(steps, event)):
            found.append(steps := [])
        steps.append(event)
        latest[subject] = steps
        if event.kind in _SYMPTOM_KINDS:
            with_symptom.pop(subject, None)
            with_symptom |= {subject: steps} if event.bad else {}
    return list(map(Incident, found))
