"""Aliases for names and texts. Each is the same throughout one recording, and reveals nothing of the original."""

import hmac
import os
from bisect import bisect_left
from collections.abc import Iterable


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


class Aliases:
    def __init__(self) -> None:
        self.hosts: dict[str, str] = {}
        self.users: dict[str, str] = {}
        self._key = os.urandom(16)
        # Each host's bytes and the digits of its alias. Both are in order.
        self._order: list[tuple[bytes, str]] = []

    def digits(self, text: str, count: int = 8) -> str:
        """A hash of the text. It uses a random key, so that nobody can check a guess at the original."""
        return hmac.new(self._key, _bytes(text), "sha256").hexdigest()[:count]

    def opaque(self, kind: str, text: str) -> str:
        return text and f"{kind}-{self.digits(text)}"

    def user(self, name: str) -> str:
        return name and self.users.setdefault(name, f"user{len(self.users) + 1}")

    def host(self, name: str) -> str:
        self.meet([name])
        return self.hosts.get(name, "")

    def meet(self, hosts: Iterable[str]) -> None:
        """Give new hosts their aliases. These sort in the same order as the hosts, since that breaks election ties."""
        gaps: dict[int, list[str]] = {}
        for host in sorted({host for host in hosts if host and host not in self.hosts}, key=_bytes):
            gaps.setdefault(bisect_left(self._order, (_bytes(host), "")), []).append(host)
        for place, new in sorted(gaps.items(), reverse=True):
            low = self._order[place - 1][1] if place else ""
            high = self._order[place][1] if place < len(self._order) else None
            labelled = list(zip(new, _between(low, high, len(new)), strict=True))
            self._order[place:place] = [(_bytes(host), label) for host, label in labelled]
            self.hosts.update((host, f"host{label}") for host, label in labelled)


def _between(low: str, high: str | None, count: int) -> list[str]:
    """Strings of digits that sort between the two. They are decimal fractions, so there is always room."""
    width = max(len(low), len(high or ""), 1)
    while True:
        first, end = int(low.ljust(width, "0")), int(high.ljust(width, "0")) if high else 10**width
        if end - first > count:
            return [str(first + 1 + index).zfill(width).rstrip("0") for index in range(count)]
        width += 1
