"""`watch` on the sandbox, with a clock that moves only when the test lets time pass."""

from proxydeck.observe.observer import Observer
from proxydeck.recording import kept
from proxydeck.recording.joined import past_before
from proxydeck.recording.rolling import Keep, RollingRecording
from proxydeck.watch.alerts import Alerting, Alerts
from proxydeck.watch.keeping import Keeper
from proxydeck.watch.loop import short_history
from tests.lab import Clock, simulate


class Night:
    def __init__(self, keep=None, now=1_800_000_000.0, **options):
        self.clock = Clock(now)
        self.sim = simulate(clock=self.clock, **{"interval_ms": 5000, **options})
        self.folder = kept.own_folder(self.sim.proxies)
        self.alerts, self.log = [], []
        self.recording = None
        self._keep = keep or Keep()

    async def start(self):
        self.observer = Observer(self.sim, self.clock)
        self.observer.counts_clients = True
        first = await self.observer.read()
        self.recording = RollingRecording(self.folder, self.sim.proxies, self._keep)
        self.history = short_history()
        past_before(first, self.folder, self.history, 15)
        self.keeper = Keeper(self.recording, self.log.append)
        alerting = Alerting(Alerts(20), self.history, self.sim, self.folder, self.alerts.append, self.log.append)
        self.duties = [alerting, self.keeper]
        await self._take(first)
        return self

    def stop(self):
        if self.recording:
            self.recording.close()

    async def passes(self, seconds, step=5):
        for _ in range(round(seconds / step)):
            self.clock.advance(step)
            await self._take(await self.observer.read(whole=False))

    async def kill(self, node, seconds):
        self.sim.nodes[node].kill()
        await self.passes(seconds)

    async def revive(self, node, seconds):
        self.sim.nodes[node].start()
        await self.passes(seconds)

    @property
    def told(self):
        return [(alert.event, alert.severity) for alert in self.alerts]

    async def _take(self, snapshot):
        events = self.history.update(snapshot)
        for duty in self.duties:
            await duty(snapshot, events)
