"""The duty that passes alerts on, and remembers the open incidents in a file."""

import contextlib
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from proxydeck.model.events import Event
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe.history import History
from proxydeck.watch.alerts import Alert, Alerts
from proxydeck.watch.loop import Log


class Alerting:
    def __init__(self, alerts: Alerts, history: History, folder: Path, tell: Callable[[Alert], None], log: Log) -> None:
        self._alerts, self._history, self._tell = alerts, history, tell
        self._path = folder / "alerts.json"
        try:
            alerts.resume(json.loads(self._path.read_bytes()))
        except FileNotFoundError:
            pass
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            log(f"{self._path} cannot be read, so an incident that is still open will be told again")
        self._saved = alerts.open_incidents()

    async def __call__(self, snapshot: Snapshot, events: Sequence[Event]) -> None:
        for alert in self._alerts.update(snapshot, self._history.service, events):
            self._tell(alert)
        if (incidents := self._alerts.open_incidents()) != self._saved:
            # With a full disk, the alerts matter more than the memory of them.
            with contextlib.suppress(OSError):
                draft = self._path.with_suffix(".new")
                draft.touch(0o600)
                draft.write_text(json.dumps(incidents))
                os.replace(draft, self._path)
                self._saved = incidents
