"""What can go wrong. Each fault strikes at one of the first console's statements."""

from typing import NamedTuple

from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.recover import Recover
from proxydeck.actions.verbs.reweight import Reweight
from proxydeck.errors import LinkError, StatementError
from tests.faults import first_release
from tests.faults.wire import Watcher
from tests.faults.world import PLAIN, PRIMARY, REPLICA
from tests.lab import config

FOR_GOOD = 1000.0


def one_off_error(world, console, sent):
    world.happens("error")
    sent.error, sent.arrives = world.random.choice(
        [
            (StatementError("ProxySQL Admin Error: database is locked"), False),
            (LinkError(f"The connection to {sent.address} was lost."), False),
            (LinkError(f"The connection to {sent.address} was lost."), True),
        ]
    )


def exception(world, console, sent):
    world.happens("exception")
    sent.error, sent.arrives = RuntimeError("a fault that nobody foresaw"), world.random.random() < 0.5


def slow_statement(world, console, sent):
    sent.delay = world.random.choice([0.3, 1, 2.5, 7])
    world.happens("slow", sent.delay, sent.address)


def pause(world, console, sent):
    world.loop.suspend(console)
    world.happens("pause", world.random.choice([0.4, 2, 6, 20, 45]), remedy=lambda: world.loop.resume(console))


def sigkill(world, console, sent):
    world.happens("sigkill")
    console.kill()


def interrupt(world, console, sent):
    world.happens("interrupt")
    console.stop.set()


def lost_connection(world, console, sent):
    server = world.random.choice([sent.address, world.random.choice(world.sim.proxies)])
    seconds = world.random.choice([0.1, 1, 5, 20, FOR_GOOD])
    console.wire.cut[server] = world.now + seconds, world.random.random() < 0.5
    world.happens("cut", seconds, server)


def proxy_restart(world, console, sent):
    admin = world.random.choice(world.sim.admins)
    if admin.error:
        return
    demand = admin.pool.demand

    def start():
        admin.restart()
        admin.pool.demand.update(demand)

    admin.kill()
    world.restarts[admin.address] += 1
    world.happens("restart", world.random.choice([0.001, 0.5, 4, 15, FOR_GOOD]), admin.address, start)


def node_failure(world, console, sent):
    """One node at a time, so that there is always another that works."""
    if world.had("node", "refusing"):
        return
    node, seconds = world.random.choice([*world.sim.nodes, world.sim.nodes[1]]), world.random.choice([1, 8, FOR_GOOD])
    how = world.random.choice(["dies", "refusing", "wsrep_desync", "wsrep_reject_queries", "read_only"])
    if how == "dies":
        node.kill()
        world.happens("node", seconds, node.address, node.start)
    elif how == "refusing" and first_release.IS_RUNNING:
        return
    elif how == "refusing":
        world.sim.catch_up()
        node.admits_clients = False
        world.happens("refusing", FOR_GOOD, node.address, lambda: setattr(node, "admits_clients", True))
    else:
        before = node.values[how]
        node.set(**{how: "ALL" if how == "wsrep_reject_queries" else "ON"})
        world.happens("node", seconds, node.address, lambda: node.set(**{how: before}))
    world.say(how)


def long_transaction(world, console, sent):
    """On the writer, or a long read. As on ProxySQL, it can begin only on a row that is serving."""
    number = world.random.randrange(len(world.sim.admins))
    admin, hostgroup = world.sim.admins[number], world.random.choice([config.WRITER, config.WRITER, config.READER])
    world.sim.catch_up()
    serving = sorted(key for key, row in admin.layers.servers.items() if key[0] == hostgroup and row.serving)
    if serving and not admin.error:
        node, sessions = world.sim.sim_nodes[world.random.choice(serving)[1]], admin.sessions
        session = world.sim.pin(node, hostgroup, number, flags=0)
        seconds = world.random.choice([0.1, 0.8, 3, 12, FOR_GOOD])
        world.happens("transaction", seconds, (admin.address, hostgroup, node.address), lambda: sessions.end(session))


class HandEdit(NamedTuple):
    sql: str
    # Gives no row for as long as the edit stands.
    undone: str


def hand_edit(world, console, sent):
    """Nobody edits the same node twice, so every edit must be there in the end."""
    edited = " ".join(each.where[1].sql for each in world.had("edit"))
    host = world.random.choice([host for host in ("db1", "db2", "db3", "db4") if host not in edited] or ["db5"])
    rows = f"FROM mysql_servers WHERE hostname='{host}'"
    edit = world.random.choice(
        [
            HandEdit(
                f"UPDATE mysql_servers SET max_connections=777 WHERE hostname='{host}'",
                f"SELECT 1 {rows} AND max_connections<>777",
            ),
            HandEdit(
                f"UPDATE mysql_servers SET weight=555 WHERE hostname='{host}'", f"SELECT 1 {rows} AND weight<>555"
            ),
            HandEdit(f"DELETE {rows}", f"SELECT 1 {rows}"),
        ]
    )
    if host not in ("db1", "db2", "db3"):
        insert = f"REPLACE INTO mysql_servers (hostgroup_id, hostname) VALUES ({PLAIN}, '{host}')"
        edit = HandEdit(insert, f"SELECT 1 WHERE NOT EXISTS (SELECT 1 {rows} AND status='ONLINE')")
    admin = world.random.choice(world.sim.admins)
    if not admin.error and admin.sql(edit.undone):
        admin.sql(edit.sql)
        world.happens("edit", where=(admin.address, edit))


def hand_save(world, console, sent):
    admin = world.random.choice(world.sim.admins)
    if not admin.error:
        admin.sql("SAVE MYSQL SERVERS TO DISK")
        world.happens("save", where=admin.address)


def replication_failover(world, console, sent):
    """What the read_only monitor does. The sandbox does not know these hosts, so a stale layout would stay."""
    for admin in (admin for admin in world.sim.admins if not admin.error):
        rows = [row for row in admin.layers.servers.values() if row.hostgroup in (PRIMARY, REPLICA) and not row.removed]
        swapped = [row.at(PRIMARY + REPLICA - row.hostgroup) for row in rows]
        admin.layers.place(swapped, lambda row: row.hostgroup in (PRIMARY, REPLICA))
        admin.layers.moved()
    world.happens("failover")


def second_console(world, console, sent):
    if world.had("second"):
        return
    intents = world.random.choice(
        [[Promote("db3")], [Drain("db2")], [Reweight("db3", 700)], [Recover(), Promote("db3")]]
    )
    delay = world.random.choice([0, 1, 10, 17])

    def act(left):
        if left:
            world.console("second").start(left[0], save=True, timeout=5).add_done_callback(lambda _: act(left[1:]))

    world.happens("second", delay, remedy=lambda: act(intents))


def pause_and_second_console(world, console, sent):
    pause(world, console, sent)
    second_console(world, console, sent)


FAULTS = [
    *(one_off_error, slow_statement, pause, lost_connection, proxy_restart, node_failure, long_transaction, hand_edit)
    * 2,
    *(exception, sigkill, interrupt, hand_save, replication_failover, second_console, pause_and_second_console),
]


class Saboteur(Watcher):
    """Draws up to four faults. Each strikes some statements after the start, the first change, or a LOAD."""

    def __init__(self, world, console, faults=FAULTS):
        self._world = world
        self._console = console
        self._seen = {"change": 0, "load": 0}
        random, proxies = world.random, len(world.sim.admins)
        self._waiting = []
        for _ in range(random.choice([1, 2, 2, 3, 4])):
            anchor = random.choice([("change", 0), ("change", 1), ("load", 1), ("load", 1), ("load", proxies + 1)])
            distance = random.choice([3, 8, 30, 120] if anchor[1] else [70]) * proxies
            self._waiting.append([random.choice(faults), anchor, random.randrange(distance)])

    def on_the_way(self, sent):
        if sent.wire is not self._console.wire or self._console.applied_at is None:
            return
        self._seen["change"] += sent.changes
        self._seen["load"] += sent.sql.startswith(("LOAD MYSQL SERVERS", "SAVE", "KILL"))
        for waiting in self._waiting:
            fault, (kind, count), _ = waiting
            if self._seen[kind] >= count:
                waiting[2] -= 1
                if waiting[2] == -1:
                    fault(self._world, self._console, sent)
