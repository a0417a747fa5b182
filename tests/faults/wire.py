"""One console's connections to the sandbox, with the delays and failures of real ones."""

import asyncio
import itertools
import re
from dataclasses import dataclass

from proxydeck.errors import DeckError, LinkError
from proxydeck.model.address import Address

TIMEOUT = 3.0
_CONNECTIONS = itertools.count(1_000_002)
_CHANGE = re.compile(
    r"(LOAD|SAVE|KILL|SET GLOBAL|STOP |CHANGE |START |RESET "
    r"|(INSERT INTO|REPLACE INTO|UPDATE|DELETE FROM) (?!(disk\.)?proxydeck_))"
)


class Killed(BaseException):
    """Nothing catches this, as nothing catches SIGKILL."""


@dataclass
class Sent:
    """A statement on its way. A fault may delay it, or give it an error."""

    wire: "Wire"
    address: Address
    sql: str
    at: float
    delay: float = 0.0
    error: BaseException | None = None
    # Whether it is carried out in spite of the error.
    arrives: bool = True
    connection: int = 0

    @property
    def changes(self):
        """Whether it is meant to change the configuration, a node or a session."""
        return _CHANGE.match(self.sql) is not None

    @property
    def loads_servers(self):
        return self.sql == "LOAD MYSQL SERVERS TO RUNTIME"


class Wire:
    """A Network. `world.watchers` get to see each statement that it carries."""

    def __init__(self, world, name):
        self.world = world
        self.name = name
        self.dead = False
        # By server: until when it is out of reach, and whether it says so at once.
        self.cut = {}
        # The first release, which this also runs, remembers no names.
        self.node_name = getattr(world.sim, "node_name", None)
        self.try_login = world.sim.try_login
        self._links = {}

    @property
    def proxies(self):
        return self.world.sim.proxies

    def proxy(self, address):
        return self._link(self.world.sim.proxy(address))

    def node(self, address):
        link = self.world.sim.node(address)
        return link and self._link(link)

    def _link(self, server):
        if server.address not in self._links:
            self._links[server.address] = _Link(self, server)
        return self._links[server.address]

    @property
    def settings(self):
        return self.world.sim.settings

    @property
    def replication_login(self):
        return self.world.sim.replication_login

    async def ask_as_replica(self, address, sql):
        return await self.world.sim.ask_as_replica(address, sql)

    def fork(self):
        return _Fork(self)

    def close(self):
        pass


class _Fork:
    """The same console's, on connections of its own."""

    def __init__(self, wire):
        self._wire, self._links = wire, {}

    def node(self, address):
        return self._links.setdefault(address, _Link(self._wire, self._wire.world.sim.node(address)))

    def close(self):
        self._links.clear()


class _Link:
    def __init__(self, wire, server):
        self._wire = wire
        self._world = wire.world
        self._server = server
        self._address = server.address
        self._turn = asyncio.Lock()
        # How often the server had restarted when this connection was made.
        self._connected_to = None
        self._connection = next(_CONNECTIONS)

    @property
    def handshake_version(self):
        return self._server.handshake_version

    async def query(self, sql):
        return (await self._send(sql, reconnects=True)).table

    async def execute(self, sql):
        return (await self._send(sql, reconnects=False)).matched

    async def _send(self, sql, reconnects):
        world = self._world
        async with self._turn:
            if self._wire.dead:
                raise Killed
            answer = world.loop.create_future()
            sent = Sent(self._wire, self._address, sql, world.now, connection=self._connection)
            world.later(world.one_way(), self._reach, sent, answer, reconnects)
            try:
                result = await answer
            except asyncio.CancelledError:
                self._connection = next(_CONNECTIONS)
                raise
            if self._wire.dead:
                raise Killed
            if isinstance(result, LinkError):
                self._connection = next(_CONNECTIONS)
            if isinstance(result, BaseException):
                raise result
            return result

    def _reach(self, sent, answer, reconnects):
        world = self._world
        for watcher in world.watchers:
            watcher.on_the_way(sent)
        until, refuses = self._wire.cut.get(self._address, (0, False))
        wait = 0 if world.now < until else world.queue(self._address, sent.delay)
        if world.now < until or wait:
            late = LinkError(f"{self._address} did not answer within {TIMEOUT:g} s.")
            world.later(sent.at + TIMEOUT - world.now, _finish, answer, late)
        if world.now < until:
            world.note(sent, "lost")
            if refuses:
                _finish(answer, LinkError(f"Cannot connect to {self._address}: no route to host."))
        elif wait:
            world.later(wait, self._run, sent, answer, reconnects)
        else:
            self._run(sent, answer, reconnects)

    def _run(self, sent, answer, reconnects):
        world, result = self._world, sent.error
        life = world.restarts[self._address]
        if self._connected_to not in (None, life) and not reconnects:
            result = LinkError(f"The connection to {self._address} was lost.")
        elif sent.arrives:
            result = self._ask(sent)
        self._connected_to = None if isinstance(result, LinkError) else life
        world.note(sent, result)
        world.later(world.one_way(), _finish, answer, result)

    def _ask(self, sent):
        if not sent.sql.startswith("SELECT") or self._address not in self._world.sim.sim_proxies:
            self._world.sim.catch_up()
        else:
            self._world.sim.sim_proxies[self._address].catch_up()
        for watcher in self._world.watchers:
            watcher.before(sent)
        try:
            result = self._server.ask(self._address, sent.sql)
        except DeckError as error:
            return error
        for watcher in self._world.watchers:
            watcher.after(sent, result)
        return sent.error or result


def _finish(answer, result):
    if not answer.done():
        answer.set_result(result)


class Watcher:
    def on_the_way(self, sent):
        """The statement has left the console."""

    def before(self, sent):
        """The server is about to run it."""

    def after(self, sent, answer):
        """The server has run it."""
