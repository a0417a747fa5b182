"""The duty that passes alerts on, and remembers the open incidents in a file."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path

from proxydeck.actions.planning.journal_entry import action_behind
from proxydeck.actions.records.known_actions import entries_to_show
from proxydeck.connect.link import Network
from proxydeck.errors import InputError
from proxydeck.model.events import Event
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe.history import History
from proxydeck.storage import Damaged, parsed, try_to_save
from proxydeck.watch.alerts import Alert, Alerts
from proxydeck.watch.loop import Log

# The seconds to wait for the shared history, and the number of its latest records to read.
_PATIENCE, _RECORDS = 1.0, 50


class Alerting:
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
