"""The words for the overall state of a cluster or a proxy. `health/assessment.py` decides which one applies."""

from functools import cached_property

from proxydeck.model.text import StrEnum


class Condition(StrEnum):
    """The worst comes first."""

    NO_ANSWER = "NO ANSWER"
    NO_QUORUM = "NO QUORUM"
    NO_WRITER = "NO WRITER"
    # Clients are sent to a hostgroup that has no usable server.
    NO_SERVER = "NO SERVER"
    STALLED = "STALLED"
    FAILING = "FAILING"
    SPLIT = "TOO MANY WRITERS"
    # A proxy has no servers at all.
    NO_SERVERS = "NO SERVERS"
    # One part of the clients keeps failing, keeps waiting or is far slower than usual, and the rest is served.
    IMPAIRED = "IMPAIRED"
    DEGRADED = "DEGRADED"
    UNMONITORED = "UNMONITORED"
    # A proxy answers, but its clusters cannot be judged.
    UNREADABLE = "UNREADABLE"
    HEALTHY = "HEALTHY"

    @property
    def key(self) -> str:
        """How JSON and the metrics spell it."""
        return self.name.lower()

    @cached_property
    def order(self) -> int:
        return list(Condition).index(self)

    @property
    def is_critical(self) -> bool:
        """Whether clients are not being served, or their data is at risk."""
        return self.order < Condition.IMPAIRED.order


_ONLY_OF_PROXIES = (Condition.NO_ANSWER, Condition.NO_SERVERS, Condition.UNREADABLE)
OF_CLUSTERS = tuple(condition for condition in Condition if condition not in _ONLY_OF_PROXIES)
