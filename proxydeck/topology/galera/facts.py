"""What a Galera node answers to a check, and what ProxySQL concludes from that."""

from collections.abc import Mapping
from typing import NamedTuple

from proxydeck.model.health import Health, Verdict

DONOR, SYNCED = 2, 4
_STATES = {0: "Initialized", 1: "Joining", DONOR: "Donor", 3: "Joined", SYNCED: "Synced"}


class GaleraFacts(NamedTuple):
    """The values that a Galera check reads from a node. `model.health.Facts` says what the properties mean."""

    primary: bool = True
    read_only: bool = False
    queue: int = 0
    state: int = SYNCED
    desync: bool = False
    rejects: bool = False
    donor_rejects: bool = False
    maintenance: bool = False

    @property
    def state_name(self) -> str:
        return _STATES.get(self.state, f"state {self.state}")

    @property
    def may_be_read_only(self) -> bool:
        return False

    @property
    def has_quorum(self) -> bool:
        return self.primary

    @property
    def in_sync(self) -> bool:
        return self.primary and self.state == SYNCED

    @property
    def takes_writes(self) -> bool:
        return self.primary and not self.rejects and not self.read_only

    @property
    def membership(self) -> str:
        return self.state_name if self.primary else "non-Primary"

    @property
    def summary(self) -> str:
        flags = ((self.rejects, "rejecting"), (self.desync, "desynced"), (self.maintenance, "maintenance"))
        return next((word for raised, word in flags if raised and self.primary), self.membership)

    @property
    def values(self) -> Mapping[str, object]:
        return self._asdict()

    @property
    def in_words(self) -> Mapping[str, str]:
        words = {name: "yes" if value else "no" for name, value in self.values.items()}
        return {**words, "queue": str(self.queue), "state": self.state_name}

    def verdict(self, max_behind: int) -> Verdict:
        usable = not (self.rejects or self.read_only or self.donor_rejects)
        if not self.primary:
            return Verdict(Health.OFFLINE, "not in the Primary component", usable)
        if self.desync:
            return Verdict(Health.OFFLINE, "wsrep_desync is on", usable)
        if self.state != SYNCED and (self.state != DONOR or self.donor_rejects):
            return Verdict(Health.OFFLINE, f"{self.state_name}, not Synced", usable)
        if self.rejects:
            return Verdict(Health.OFFLINE, "rejects queries")
        if self.maintenance:
            return Verdict(Health.MAINTENANCE, "pxc_maint_mode is on", usable)
        if self.read_only and self.queue > max_behind:
            return Verdict(Health.OFFLINE, f"read-only and {self.queue} transactions behind (limit {max_behind})")
        if self.read_only:
            return Verdict(Health.READ_ONLY, "read_only is on")
        return Verdict(Health.WRITABLE, self.state_name)

    def why_not_writer(self, *, ignore_read_only: bool = False) -> str | None:
        """This is stricter than ProxySQL, which would elect a donor."""
        verdict = self._replace(queue=0, read_only=self.read_only and not ignore_read_only).verdict(0)
        if verdict.health is not Health.WRITABLE:
            return verdict.reason
        return None if self.state == SYNCED else f"{self.state_name}, not Synced"
