"""What the header says beyond a snapshot's own facts. It is costly, so it is worked out again only when due."""

from typing import NamedTuple

from proxydeck.model import catalog, drift
from proxydeck.model.catalog import Layer
from proxydeck.model.frame import Table
from proxydeck.model.snapshot import Snapshot

_CONFIGURATION = tuple(layer.value + table for table in catalog.KEYS for layer in Layer)


class Appraisal(NamedTuple):
    # Names of modules, on any of the proxies.
    unsaved: tuple[str, ...] = ()
    not_loaded: tuple[str, ...] = ()


class Appraiser:
    def __init__(self, silence: frozenset[str]) -> None:
        self._silence = silence
        self._tables: list[Table | None] = []
        self._last = Appraisal()

    def __call__(self, snapshot: Snapshot) -> Appraisal:
        proxies = snapshot.answering or (snapshot.proxy,)
        tables = [proxy.frame.tables.get(name) for proxy in proxies for name in _CONFIGURATION]
        if tables != self._tables:
            self._tables = tables
            self._last = self._last._replace(
                unsaved=tuple(dict.fromkeys(name for proxy in proxies for name in drift.unsaved(proxy))),
                not_loaded=tuple(dict.fromkeys(name for proxy in proxies for name in drift.not_loaded(proxy))),
            )
        return self._last
