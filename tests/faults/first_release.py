"""What the simulation needs of a sandbox, for that of the first release, whose pool also kept the sessions."""

from proxydeck.sandbox.proxy import SimProxy
from tests.lab.simulated import Simulation

IS_RUNNING = not hasattr(Simulation, "client")


class _Sessions:
    def __init__(self, admin):
        self._pool = admin.pool
        self.clients = admin.pool._clients
        self.end = admin.pool.end

    def held(self, now):
        return self._pool.pinned()


if IS_RUNNING:
    SimProxy.sessions = property(_Sessions)
