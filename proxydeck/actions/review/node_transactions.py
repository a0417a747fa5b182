"""The clients' transactions as the nodes show them. ProxySQL shows neither their age nor which session has one."""

import asyncio
from collections.abc import Collection, Mapping

from proxydeck.clients import locks
from proxydeck.clients.locks import NodeSession
from proxydeck.model.address import Address
from proxydeck.observe.observer import Observer

# The nodes give ages in whole seconds, so they are watched for this many looks, and up to the second number while a
# long transaction is open.
_LOOKS, _MOST_LOOKS, _BETWEEN_LOOKS = 15, 41, 0.25

SessionKey = tuple[Address, int]


class NodeTransactions:
    def __init__(self) -> None:
        # The age that one has certainly reached.
        self.oldest_ms = 0
        # Whether there has been any, and one that has gone for a second without a statement.
        self._has_any = self._has_idle = False
        self._lacks_a_node = False
        # By session, the seconds that were last shown, and the latest time at which its transaction can have begun.
        self._open: dict[SessionKey, tuple[int, float]] = {}

    @property
    def are_all_busy(self) -> bool:
        """If the nodes show none at all, or a node is not read, that says nothing about one that ProxySQL counts."""
        return self._has_any and not (self._has_idle or self._lacks_a_node)

    @classmethod
    async def watched(cls, observer: Observer, users: Collection[str], limit_ms: int) -> "NodeTransactions | None":
        """None if no node shows its sessions."""
        seen = cls()
        for look in range(_MOST_LOOKS):
            await asyncio.sleep(_BETWEEN_LOOKS if look else 0)
            with observer.wanting(observer.wanted, locks=True):
                frames = [node.frame for node in (await observer.read_nodes()).nodes.values()]
            problems = list(map(locks.why_no_locks, frames))
            if all(problems):
                return None
            seen._lacks_a_node |= any(problems)
            sessions = ((frame.address, each) for frame in frames for each in locks.sessions_of(frame).values())
            seen.take({(node, each.id): each for node, each in sessions if each.user in users}, observer.clock())
            is_over = seen.oldest_ms > limit_ms
            if (is_over and seen._has_idle) or (look + 1 >= _LOOKS and (is_over or not seen._open)):
                break
        return seen

    def take(self, sessions: Mapping[SessionKey, NodeSession], now: float) -> None:
        """A node shows how often its clock's second has changed since a transaction began, so 1.1 s can read as 2."""
        before, self._open = self._open, {}
        for key, session in sessions.items():
            seconds = session.transaction_seconds or 0
            self._has_any |= session.transaction_seconds is not None
            self._has_idle |= session.is_idle and min(seconds, session.seconds) > 0
            # An age of 1 may be that of another short transaction at each look.
            if seconds > 1:
                last, began = before.get(key, (seconds, now))
                began = min(now - seconds + 1, began if last <= seconds else now)
                self._open[key] = seconds, began
                self.oldest_ms = max(self.oldest_ms, round(1000 * (now - began)))
