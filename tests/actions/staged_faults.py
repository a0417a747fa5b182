"""Making one thing go wrong at a chosen moment of an action on a Desk."""

import asyncio
import itertools
import math

import pytest

from proxydeck.actions.verbs.promote import Promote
from proxydeck.errors import LinkError
from tests.faults.wire import Killed

LOAD = "LOAD MYSQL SERVERS TO RUNTIME"


def die():
    raise Killed


def later(seconds, call, *arguments):
    asyncio.get_running_loop().call_later(seconds, call, *arguments)


def end_later(desk, seconds, session):
    later(seconds, desk.sim.admin.sessions.end, session)


def pauses(desk):
    """Fills with the (start, end) of each stretch in which the first proxy has no writer."""
    spans = []

    def note():
        if not desk.sim.writers():
            spans.append([desk.clock(), None])
        elif spans:
            spans[-1][1] = spans[-1][1] or desk.clock()

    desk.after_each_load(note)
    return spans


def after_load(desk, number, fault):
    """Once, straight after the LOAD of servers with that number, counted from 1 over all proxies."""
    count = itertools.count(1)
    desk.after_each_load(lambda: fault() if next(count) == number else None)


def in_the_pause(desk, fault):
    """Once every proxy has loaded the pause."""
    after_load(desk, len(desk.sim.proxies), fault)


def keep_the_pause_open(desk, seconds=1):
    """A transaction that ends so long after the pause has begun."""
    session = desk.sim.pin(desk.sim.nodes[0], flags=0)
    in_the_pause(desk, lambda: end_later(desk, seconds, session))


def cut_off(desk, server, seconds=math.inf, frozen=False):
    """No statement reaches that server for so long."""
    until = desk.clock() + seconds

    async def fail(statement):
        if statement.address == server and desk.clock() < until:
            await asyncio.sleep(3 * frozen)
            raise LinkError(f"The connection to {server} was lost.")

    desk.sim.before.append(fail)


def fail_once(desk, words, error):
    """The next statement that contains those words does not arrive."""
    errors = [error]

    def fail(statement):
        if words in statement.sql and errors:
            raise errors.pop()

    desk.sim.before.append(fail)
    return errors


async def die_in_the_pause(desk, load=1, intent=None):
    """`promote db2`, or the action given, is killed after its first LOAD, the pause, or its second, the release."""

    def kill():
        desk.sim.before.append(lambda _: die())
        die()

    after_load(desk, load, kill)
    with pytest.raises(Killed):
        await desk.act(intent or Promote("db2"))
    desk.sim.before.clear()
    desk.sim.after.clear()
