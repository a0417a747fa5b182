"""The one object from which every screen and widget draws. The controller makes a new one when anything changes."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from proxydeck.frozen import frozen
from proxydeck.health.assessment import Assessment
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe.history import History
from proxydeck.settings.values import Settings
from proxydeck.tui.feeds.base import Mode, Observation
from proxydeck.tui.feeds.replay import Playback

if TYPE_CHECKING:
    from proxydeck.actions.planning.outcome import Outcome
    from proxydeck.tui.keys import Keys

WHY_READ_ONLY = "Read-only mode (--read-only, or read_only in the settings): no key changes a server."


class ActionProgress(NamedTuple):
    title: str
    # What the action has reported, each with the seconds since it began.
    reports: tuple[tuple[float, str], ...]
    seconds: float
    is_stopping: bool
    outcome: "Outcome | None"


@frozen(eq=False)
class State:
    settings: Settings
    keys: "Keys"
    mode: Mode
    read_only: bool
    now: float
    # The header always shows the latest observation. The views show `paused_on`, if there is one.
    latest: Observation | None
    paused_on: Observation | None
    # The proxies that have failed, or are late with an answer.
    silent: frozenset[Address]
    # The writer hostgroup of the cluster that was opened from the list of clusters.
    opened_cluster: int | None
    recording_to: Path | None
    # Where the replay is, also during a rehearsal of it.
    playback: Playback | None
    # The action that is under way, or whose outcome is on screen.
    action: ActionProgress | None
    # Why no more snapshots will come, if that is so.
    problem: str
    # Whether the operator has left the main cluster for the list of all.
    lists_clusters: bool = False

    @property
    def has_data(self) -> bool:
        """Whether a proxy has answered at least once. `shown` and the properties below it need that."""
        return self.latest is not None and bool(self.latest.snapshot.proxy.frame.at)

    @property
    def is_live(self) -> bool:
        return self.mode is Mode.LIVE

    @property
    def is_rehearsal(self) -> bool:
        return self.mode is Mode.REHEARSAL

    def is_silent(self, proxy: Proxy) -> bool:
        return proxy.address in self.silent

    @property
    def shown(self) -> Observation:
        assert self.latest
        return self.paused_on or self.latest

    @property
    def snapshot(self) -> Snapshot:
        return self.shown.snapshot

    @property
    def history(self) -> History:
        return self.shown.history

    @property
    def assessment(self) -> Assessment:
        return self.shown.assessment

    @property
    def cluster(self) -> Cluster | None:
        """The cluster that was opened, or else the main one, unless the operator has left it for the list of all."""
        snapshot = self.snapshot
        opened = (each for each in snapshot.clusters if each.definition.writer == self.opened_cluster)
        return next(opened, None if self.lists_clusters and snapshot.clusters[1:] else snapshot.main_cluster)

    def is_pending(self, table: str) -> bool:
        """A table that is read only on request arrives a moment after its view is shown."""
        frame = self.snapshot.proxy.frame
        is_asked = (self.is_live or self.is_rehearsal) and not self.paused_on
        return is_asked and not frame.error and table not in frame.tables and table not in frame.unavailable

    def why_absent(self, table: str) -> str | None:
        return None if self.is_pending(table) else self.snapshot.proxy.why_not(table)
