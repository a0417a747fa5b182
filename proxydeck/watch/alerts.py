"""Turns the troubles of each proxy and cluster into few alerts: one when an incident opens, one when it has cleared."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple, TypedDict

from proxydeck.actions.planning.journal_entry import action_behind
from proxydeck.actions.records.known_actions import entries_to_show
from proxydeck.connect.link import Network
from proxydeck.errors import InputError
from proxydeck.health.assessment import LONGEST_MAINTENANCE, Assessment, ClusterHealth, ProxyHealth
from proxydeck.health.finding import Finding, Severity
from proxydeck.health.registry import IMPAIRED
from proxydeck.model.address import Address, parse_address
from proxydeck.model.condition import Condition
from proxydeck.model.events import Event
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import age, listing, number
from proxydeck.observe.history import History
from proxydeck.observe.incidents import Incident
from proxydeck.observe.service import ServiceWatch
from proxydeck.storage import Damaged, as_type, parsed, try_to_save
from proxydeck.watch.loop import Log

VERSION = 1
# Trouble that returns within this many seconds of clearing is flapping. It must then stay away this much longer.
_FLAPPING_SECONDS, _FLAPPING_FACTOR, _LONGEST_CALM = 300, 4, 300
# Nothing is known of the time between two snapshots that are further apart than this many seconds.
_LONGEST_STEP = 30
_MOST_CHANGES = 20
# The seconds to wait for the shared history, and the number of its latest records to read.
_PATIENCE, _RECORDS = 1.0, 50
# The name of the one trouble that is critical: clients are not being served, or their data is at risk.
OUTAGE = "outage"
# The names of the other troubles, by the code of their finding. They are stored, so they must stay as they are.
_NAMES = {
    "not-serving": "{node}",
    "old-writer-in-use": "writes on {node}",
    "cluster-missing": "proxy {value}",
    IMPAIRED: "impaired {value}",
}


class Standing(NamedTuple):
    """How one proxy, or one cluster, is doing."""

    # As `status` names it in JSON.
    condition: str
    # A sentence for each trouble, the worst first. The trouble of a node is named by its address.
    troubles: Mapping[str, str]
    proxy: str
    cluster: str | None = None
    writer_hostgroup: int | None = None
    writers: tuple[str, ...] = ()
    # The drained nodes that are not in working order, as in `troubles`. That is trouble only if it goes on for long.
    in_maintenance: Mapping[str, str] = MappingProxyType({})

    @property
    def subject(self) -> str:
        return f"proxy {self.proxy}" if self.writer_hostgroup is None else f"hostgroup {self.writer_hostgroup}"


def standings(assessment: Assessment, known: Mapping[int, str]) -> Iterator[Standing]:
    """`known` has the names of the clusters that were there before. One whose state cannot be told is left out."""
    yield from (_of_proxy(each, known) for each in assessment.proxies)
    proxies = [proxy for proxy in assessment.snapshot.answering if proxy.definitions()]
    if not proxies:
        return
    yield from map(_of_cluster, assessment.that_matter())
    for group in known.keys() - assessment.clusters.keys():
        lost = {OUTAGE: f"Clients are still sent to hostgroup {group}, which has no server."}
        is_needed = any(proxy.is_in_use(group) for proxy in proxies)
        condition = Condition.NO_SERVER.key if is_needed else "removed"
        yield Standing(condition, lost if is_needed else {}, str(proxies[0].address), known[group], group)


def _of_proxy(health: ProxyHealth, known: Mapping[int, str]) -> Standing:
    condition, address = health.condition, str(health.proxy.address)
    # A hostgroup that used to be a cluster has an incident of its own.
    is_told = bool(health.findings) and {finding.value for finding in health.findings} <= set(map(str, known))
    if is_told or condition is Condition.HEALTHY:
        return Standing(Condition.HEALTHY.key, {}, address)
    return Standing(condition.key, {OUTAGE if condition.is_critical else condition.key: health.service.cause}, address)


def _of_cluster(health: ClusterHealth) -> Standing:
    cluster = health.cluster
    troubles = {OUTAGE: health.explanation or f"{cluster.summary}."} if health.condition.is_critical else {}
    troubles |= {_name(finding): finding.message for finding in health.findings if _is_lesser_trouble(finding, health)}
    down = (m for m in cluster.members if m.is_down_for_maintenance)
    maintenance = {f"drained {m.address}": f"{m.called}: drained, and still out ({m.state_word})." for m in down}
    name, group, writers = cluster.definition.name, cluster.definition.writer, tuple(map(str, cluster.writers))
    return Standing(health.condition.key, troubles, str(health.proxy.address), name, group, writers, maintenance)


def _is_lesser_trouble(finding: Finding, health: ClusterHealth) -> bool:
    """What was done on purpose, such as a drain, is no trouble. The checks of a node that is out stop too."""
    follows = finding.condition is Condition.UNMONITORED and health.condition is not Condition.UNMONITORED
    return not (finding.condition.is_critical or finding.severity is Severity.INFO or follows)


def _name(finding: Finding) -> str:
    return _NAMES.get(finding.code, finding.code).format(node=finding.node, value=finding.value)


class Alert(NamedTuple):
    at: float
    # opened, worsened, eased or cleared for an incident, and changed for a new writer without one.
    event: str
    # critical, warning, ok or info
    severity: str
    standing: Standing
    cause: str
    # When the incident began.
    since: float
    # For `changed`, the latest change of writer.
    change: Event | None = None

    @property
    def summary(self) -> str:
        standing = self.standing
        writers = f", writer {listing(standing.writers)}" if standing.writers else ""
        condition = Condition.__members__.get(standing.condition.upper(), standing.condition.upper())
        return f"{standing.cluster or standing.subject}: {condition}{writers}. {self.cause}"


@dataclass
class _Trouble:
    first_seen: float
    last_seen: float
    sentence: str
    # For how many seconds it has been there in all.
    seconds: float = 0.0
    # A failover is told however soon the node comes back.
    was_failover: bool = False


@dataclass
class _Subject:
    """What is remembered of one proxy or cluster."""

    # The writers that the latest alert named, or the first that were seen.
    writers: tuple[str, ...] = ()
    # When the open incident began. None if there is none.
    since: float | None = None
    # The troubles that an alert has covered, each with when it was last seen.
    told: dict[str, float] = field(default_factory=dict)
    # Whether an outage has been told, and its end has not.
    is_in_outage: bool = False
    untold: dict[str, _Trouble] = field(default_factory=dict)
    # The changes of writer that no alert has told yet.
    changes: list[Event] = field(default_factory=list)
    # For how many seconds a trouble must stay away to count as over.
    calm: float = 0.0
    # When the last incident cleared, and the troubles with which it had opened.
    cleared_at: float = 0.0
    opened_with: frozenset[str] = frozenset()
    # Since when each drained node has been down.
    down_since: dict[str, float] = field(default_factory=dict)
    # The writers from before a restart of `watch`, until a writer has been seen again.
    writers_before: tuple[Address, ...] = ()


class _StoredIncident(TypedDict):
    since: float
    told: list[str]


class _Stored(TypedDict):
    incidents: dict[str, _StoredIncident]
    writers: dict[str, tuple[str, ...]]
    clusters: dict[str, str]


class Alerts:
    """Trouble is told once it has been there for `after` seconds in all. By then an ordinary failover has ended."""

    def __init__(self, after: float, silence: frozenset[str] = frozenset()) -> None:
        self._after, self._silence = after, silence
        self._subjects: dict[str, _Subject] = {}
        self._names: dict[int, str] = {}
        self._at = 0.0

    def update(self, snapshot: Snapshot, watch: ServiceWatch, events: Sequence[Event]) -> list[Alert]:
        at, step = snapshot.at, snapshot.at - self._at
        self._at = at
        found: list[Alert] = []
        if not 0 <= step <= _LONGEST_STEP:
            step = 0
            for subject in self._subjects.values():
                subject.told = dict.fromkeys(subject.told, at)
        for seen in standings(Assessment(snapshot, watch, self._silence), dict(self._names)):
            subject = self._subjects.setdefault(seen.subject, _Subject(seen.writers, calm=self._after))
            standing = _with_long_maintenance(subject, seen, at)
            if standing.writer_hostgroup is not None:
                self._names[standing.writer_hostgroup] = standing.cluster or ""
                own = (e for e in events if e.kind == "writer" and e.cluster == standing.writer_hostgroup)
                _note_changes(subject, own)
                _note_unseen_change(subject, standing, at)
            _note_troubles(subject, standing, at, step)
            found += self._judge(subject, standing, at)
        return found

    def open_incidents(self) -> dict[str, Any]:
        """What `resume` needs, as JSON, so that a restart neither repeats an alert nor forgets to clear one."""
        incidents = {name: {"since": s.since, "told": sorted(s.told)} for name, s in self._subjects.items() if s.since}
        writers = {name: list(subject.writers) for name, subject in self._subjects.items() if subject.writers}
        clusters = {str(group): name for group, name in self._names.items()}
        return {"version": VERSION, "incidents": incidents, "writers": writers, "clusters": clusters}

    def resume(self, document: object) -> None:
        """Raises Damaged, or InputError for a writer that is no address."""
        stored = as_type(document, _Stored, VERSION)
        subjects = {
            name: _Subject(
                since=own["since"],
                told=dict.fromkeys(own["told"], 0.0),
                is_in_outage=OUTAGE in own["told"],
                calm=self._after,
            )
            for name, own in stored["incidents"].items()
        }
        for name, writers in stored["writers"].items():
            subject = subjects.setdefault(name, _Subject(calm=self._after))
            subject.writers, subject.writers_before = writers, _addresses(writers)
        self._subjects, self._names = subjects, {number(group): name for group, name in stored["clusters"].items()}

    def _judge(self, subject: _Subject, standing: Standing, at: float) -> Iterator[Alert]:
        if self._has_news(subject, standing, at):
            yield self._raise(subject, standing, at)
        elif subject.since and not subject.told and not standing.troubles:
            story = _story(subject, standing)
            yield Alert(at, "cleared", "ok", standing, f"It began {age(at - subject.since)} ago.{story}", subject.since)
            subject.since, subject.cleared_at, subject.is_in_outage = None, at, False
        elif not (subject.since or subject.untold) and subject.changes and at - subject.changes[-1].at >= self._after:
            since, latest, is_new = subject.changes[0].at, subject.changes[-1], standing.writers != subject.writers
            if (story := _story(subject, standing)) and is_new:
                yield Alert(at, "changed", "info", standing, story.strip(), since, latest)

    def _has_news(self, subject: _Subject, standing: Standing, at: float) -> bool:
        if subject.is_in_outage and OUTAGE not in standing.troubles:
            # The lesser trouble that an outage leaves is told together with the outage's end.
            return OUTAGE not in subject.told and bool(standing.troubles)
        return any(self._is_due(trouble, name in standing.troubles, at) for name, trouble in subject.untold.items())

    def _is_due(self, trouble: _Trouble, is_present: bool, at: float) -> bool:
        if trouble.was_failover:
            return at - trouble.first_seen >= self._after
        return is_present and trouble.seconds >= self._after

    def _raise(self, subject: _Subject, standing: Standing, at: float) -> Alert:
        is_critical = OUTAGE in standing.troubles
        has_eased, subject.is_in_outage = subject.is_in_outage and not is_critical, is_critical
        event = "eased" if has_eased else "worsened" if subject.since else "opened"
        if not subject.since:
            subject.since = min(trouble.first_seen for trouble in subject.untold.values())
            is_again = not subject.opened_with.isdisjoint(subject.untold)
            is_flapping = is_again and subject.since - subject.cleared_at < _FLAPPING_SECONDS
            subject.opened_with = frozenset(subject.untold)
            longer = min(max(subject.calm, 1) * _FLAPPING_FACTOR, _LONGEST_CALM)
            subject.calm = max(longer, self._after) if is_flapping else self._after
        # An outage that is over is not told as critical, so it must not hide the next one.
        past = {name: each.sentence for name, each in subject.untold.items() if name != OUTAGE}
        sentences = list(standing.troubles.values() or (f"Over by now: {each}" for each in past.values() if each))
        subject.told |= dict.fromkeys([*past, *standing.troubles], at)
        subject.untold.clear()
        served = "The outage is over, and clients are served again. " * has_eased
        cause = served + " ".join(sentences[: 1 if is_critical else 3]) + _story(subject, standing)
        return Alert(at, event, "critical" if is_critical else "warning", standing, cause.strip(), subject.since)


def _note_changes(subject: _Subject, changes: Iterable[Event]) -> None:
    for change in changes:
        subject.changes = [*subject.changes, change][-_MOST_CHANGES:]
        for node in (str(each) for each in change.writers[0] if change.bad and each not in change.writers[1]):
            if node not in subject.told and OUTAGE not in subject.told:
                subject.untold.setdefault(node, _Trouble(change.at, change.at, "")).was_failover = True


def _note_unseen_change(subject: _Subject, standing: Standing, at: float) -> None:
    """A change of writer while `watch` was not running has no event of its own."""
    if not (subject.writers_before and standing.writers):
        return
    before, now, subject.writers_before = subject.writers_before, _addresses(standing.writers), ()
    if before != now and not subject.changes:
        what = f"writer {listing(before)} -> {listing(now)}"
        subject.changes = [Event(at, "writer", what, "not seen as it happened", writers=(before, now))]


def _addresses(texts: Iterable[str]) -> tuple[Address, ...]:
    return tuple(parse_address(text, 0) for text in texts)


def _with_long_maintenance(subject: _Subject, standing: Standing, at: float) -> Standing:
    subject.down_since = {name: subject.down_since.get(name, at) for name in standing.in_maintenance}
    overdue = {
        name: sentence
        for name, sentence in standing.in_maintenance.items()
        if name in subject.told or at - subject.down_since[name] >= LONGEST_MAINTENANCE
    }
    return standing._replace(troubles={**standing.troubles, **overdue})


def _note_troubles(subject: _Subject, standing: Standing, at: float, step: float) -> None:
    for name, sentence in standing.troubles.items():
        # While there is an outage, nothing that comes on top of it is news.
        if name in subject.told or (OUTAGE in subject.told and OUTAGE in standing.troubles):
            subject.told[name] = at
            subject.untold.pop(name, None)
        elif trouble := subject.untold.get(name):
            trouble.seconds, trouble.last_seen, trouble.sentence = trouble.seconds + step, at, sentence
        else:
            subject.untold[name] = _Trouble(at, at, sentence)
    subject.told = {name: seen for name, seen in subject.told.items() if at - seen <= subject.calm}
    subject.untold = {n: t for n, t in subject.untold.items() if t.was_failover or at - t.last_seen <= subject.calm}


def _story(subject: _Subject, standing: Standing) -> str:
    """The untold changes of writer as a sentence with a space in front, or nothing. They then count as told."""
    changes, subject.changes, subject.writers = subject.changes, [], standing.writers
    if not changes:
        return ""
    change = Incident(changes).conclusions[0]
    return f" {change.what[0].upper()}{change.what[1:]}{f' ({change.why})' if change.why else ''}."


class Alerting:
    """The duty that passes alerts on, and remembers the open incidents in a file."""

    def __init__(
        self, alerts: Alerts, history: History, network: Network, folder: Path, tell: Callable[[Alert], None], log: Log
    ) -> None:
        self._alerts, self._history, self._network, self._tell = alerts, history, network, tell
        self._path = folder / "alerts.json"
        try:
            alerts.resume(parsed(self._path.read_bytes(), object))
        except FileNotFoundError:
            pass
        except (OSError, InputError, Damaged):
            log(f"{self._path} cannot be read, so an incident that is still open will be told again")
        self._saved = alerts.open_incidents()

    async def __call__(self, snapshot: Snapshot, events: Sequence[Event]) -> None:
        for alert in self._alerts.update(snapshot, self._history.service, events):
            self._tell(await self._with_action(alert, snapshot))
        if (incidents := self._alerts.open_incidents()) != self._saved and try_to_save(self._path, incidents):
            self._saved = incidents

    async def _with_action(self, alert: Alert, snapshot: Snapshot) -> Alert:
        """If an action has changed the writer, the cause also says who took it and why."""
        if alert.change is None:
            return alert
        reading = entries_to_show(self._network, None, [proxy.address for proxy in snapshot.answering], _RECORDS)
        try:
            action = action_behind(alert.change, await asyncio.wait_for(reading, _PATIENCE))
        except asyncio.TimeoutError:
            return alert
        return alert._replace(cause=f"{alert.cause} This was {action.credit}.") if action else alert
