"""The eight rules of docs/actions.md, as checks on the simulated servers.

Where a rule has a limit, the check names it. Each is also stated in the manual.
"""

import asyncio
import re
from typing import NamedTuple

from proxydeck.actions.records.journal import Journal
from proxydeck.errors import StatementError
from tests.faults.verbs import weight
from tests.faults.wire import Watcher
from tests.faults.world import PLAIN, PRIMARY, REPLICA
from tests.lab import config

# Faults during which a console cannot get a statement through.
STALLS = ("slow", "pause", "cut", "restart", "sigkill")
LONGEST_PAUSE, SYNC_DELAY = 5.0, 2.0


class Violation(NamedTuple):
    rule: int
    what: str


def staged_rows(admin, layer=""):
    """The DBA keeps each node ONLINE in the writer hostgroup, and nowhere else.

    `setup`, which names its definition, has a standby ONLINE in the backup and reader hostgroups instead.
    """
    by_setup = f"EXISTS (SELECT 1 FROM {layer}mysql_galera_hostgroups WHERE comment > '')"
    writers = f"SELECT hostname FROM {layer}mysql_servers WHERE hostgroup_id = {config.WRITER}"
    standby = f"hostgroup_id IN ({config.BACKUP}, {config.READER}) AND hostname NOT IN ({writers}) AND {by_setup}"
    own = f"(hostgroup_id = {config.WRITER} OR {standby}) AND status = 'ONLINE'"
    return admin.sql(f"SELECT * FROM {layer}mysql_servers WHERE hostname IN ('db1', 'db2', 'db3') AND NOT ({own})")


def is_paused(admin):
    return any(row.status == "OFFLINE_SOFT" and row.hostgroup == config.WRITER for row in admin.layers.servers.values())


def hostgroup(admin, number):
    return sorted(key[1] for key, row in admin.layers.servers.items() if key[0] == number and not row.removed)


def ranks(admin):
    """Best first. A tie goes to the name that sorts last."""
    return sorted((f"db{n}" for n in (3, 2, 1) if weight(admin, f"db{n}")), key=lambda host: -weight(admin, host))


def claim_token(admin):
    try:
        return next((token for (token,) in admin.sql("SELECT token FROM proxydeck_claim")), None)
    except StatementError:
        return None


def has_unfinished(world, account):
    """Whether that account's journal, or a proxy, knows of an action that has not ended."""

    def knows(admin):
        try:
            return admin.sql("SELECT 1 FROM proxydeck_journal WHERE kind = 'entry'")
        except StatementError:
            return False

    return any(map(knows, world.sim.admins)) or bool(Journal(world.folder / account).unfinished(world.sim.proxies))


def settings(sim):
    """All that an action can change, but for the roles that the monitor gives."""
    tables = ("mysql_servers", "mysql_galera_hostgroups", "mysql_query_rules", "runtime_mysql_query_rules")
    return [
        (
            [sorted(admin.sql(f"SELECT * FROM {table}"), key=str) for table in tables],
            [weight(admin, f"db{n}") for n in (1, 2, 3)],
            admin.layers.definitions,
            dict(admin.layers.variables),
        )
        for admin in sim.admins
    ] + [(node.values["wsrep_reject_queries"], node.values["read_only"]) for node in sim.nodes]


def temporary_settings(admin):
    marked = "SELECT rule_id FROM {}mysql_query_rules WHERE comment LIKE '[proxydeck:temporary%'"
    delay = admin.layers.variables.get("mysql-auto_increment_delay_multiplex")
    return admin.sql(marked.format("")) + admin.sql(marked.format("runtime_")) + [delay] * (delay == "0")


def in_force(admin, but):
    """The configuration at runtime, without the nodes in `but`. The monitor moves rows, so a node is its settings."""
    rows = (row for row in admin.layers.servers.values() if not row.removed and row.hostgroup not in (PRIMARY, REPLICA))
    return {
        *((row.address.host, row.weight, row.comment) for row in rows if row.address.host not in but),
        *admin.sql("SELECT * FROM runtime_mysql_query_rules"),
        *admin.sql("SELECT * FROM runtime_mysql_users"),
        *admin.layers.definitions,
        *admin.layers.variables.items(),
    }


class Referee(Watcher):
    def __init__(self, world, console, verb, clustered):
        self.violations = []
        self._world = world
        self._sim = world.sim
        self._console = console
        self._verb = verb
        self._limit = SYNC_DELAY if clustered else LONGEST_PAUSE
        self._settings = settings(world.sim)
        self._first_writers = world.writers(world.sim.admin)
        self._owners = {}
        # By proxy: when a pause began, how it stood before a LOAD, and how it stood when the console last read it.
        self._paused_since = {}
        self._before_load = {}
        self._last_read = {}
        # By proxy, the writers before a pause. A LOAD that gives them back is no release.
        self._last_writers = {}
        self._last_renewal = {}
        self._released_at = None

    def _breaks(self, rule, what):
        self._world.say(f"VIOLATION of rule {rule}: {what}")
        self.violations.append(Violation(rule, what))

    def _stalled(self, since, kinds=STALLS):
        """Seconds since then for which a fault kept a console waiting. A time-out can outlast its cause."""
        now = self._world.now
        ends = ((each, each.until + 3 * (each.kind == "cut")) for each in self._world.had(*kinds))
        return sum(max(0, min(now, until) - max(since, each.at)) for each, until in ends)

    def _is_recent(self, moment):
        """A LOAD can carry no condition, so it cannot allow for what has happened since the look just before it."""
        allowed = 0.3 + 12 * self._world.round_trip + self._stalled(moment, ("slow",))
        return self._world.now - moment <= allowed

    def on_the_way(self, sent):
        if sent.wire is self._console.wire and sent.sql.startswith("UPDATE proxydeck_claim"):
            self._last_renewal[sent.address] = self._world.now

    def before(self, sent):
        admin = self._sim.sim_proxies.get(sent.address)
        if admin is None or admin.error:
            return
        self._check_pause(admin)
        if sent.loads_servers:
            self._before_load[admin] = self._world.writers(admin), hostgroup(admin, PRIMARY), hostgroup(admin, PLAIN)
        if (
            sent.sql == "SAVE MYSQL SERVERS TO DISK"
            and staged_rows(admin)
            and not self._restarted_with_staged_rows(admin)
        ):
            self._breaks(5, f"{sent.wire.name} saved staged rows on {sent.address}.")

    def after(self, sent, answer):
        admin = self._sim.sim_proxies.get(sent.address)
        if sent.sql.startswith("REPLACE INTO proxydeck_claim") and answer.matched:
            self._owners[claim_token(admin)] = sent.wire
        if sent.changes and (answer.matched or sent.sql.startswith(("LOAD", "SAVE", "KILL", "SET"))):
            self._check_claim(sent, admin)
        if sent.loads_servers:
            self._check_load(sent, admin)
        if sent.wire is self._console.wire and "FROM runtime_mysql_servers" in sent.sql:
            self._last_read[sent.address] = self._world.now, self._world.writers(admin), self._is_done(admin)

    def _is_done(self, admin):
        return bool(self._verb.is_done(self._sim, admin))

    def _check_claim(self, sent, admin):
        holders = {self._owners.get(claim_token(each)) for each in ([admin] if admin else self._sim.admins)}
        in_time = self._world.now - sent.at < 1
        if sent.wire not in holders and in_time and (admin or any(holders)):
            self._breaks(1, f"{sent.wire.name} wrote to {sent.address} without the claim: {sent.sql[:40]}")

    def _check_pause(self, admin):
        if (since := self._paused_since.get(admin)) is None:
            return
        stalled = self._stalled(since - 1) or self._world.had("sigkill")
        if not is_paused(admin):
            del self._paused_since[admin]
            # The deadline leaves time to go back once, and not to try again after an error or an edit.
            if not (stalled or self._world.had("node", "edit", "error")):
                self._breaks(2, f"The pause on {admin.address} lasted until a check ended it.")
        elif self._world.now - since > self._limit + 0.2 + 12 * self._world.round_trip + self._stalled(since):
            del self._paused_since[admin]
            if not self._world.had("sigkill"):
                self._breaks(
                    2 if self._limit == LONGEST_PAUSE else 6, f"The pause on {admin.address} outlasted its limit."
                )

    def _check_load(self, sent, admin):
        world = self._world
        (old, primary, plain), new = self._before_load[admin], world.writers(admin)
        if is_paused(admin):
            self._paused_since.setdefault(admin, world.now)
        else:
            self._paused_since.pop(admin, None)
        if len(new) > max(1, len(old)):
            self._breaks(5, f"{sent.wire.name} loaded several writers on {admin.address}.")
        if hostgroup(admin, PRIMARY) != primary and not any(self._is_recent(e.at) for e in world.had("failover")):
            self._breaks(6, f"{sent.wire.name} put the replication pair's old primary back on {admin.address}.")
        if hostgroup(admin, PLAIN) != plain and not any(self._is_recent(each.at) for each in world.had("edit")):
            self._breaks(6, f"{sent.wire.name} shipped somebody's unloaded server on {admin.address}.")
        if old:
            self._last_writers[admin] = old
        if new and new != old:
            self._check_release(sent, admin, new[0])

    def _check_release(self, sent, admin, writer):
        world = self._world
        # A proxy that cannot be told goes back to its old writer at its next check, and so may one whose node fails.
        if not world.had(*STALLS, "node", "refusing", "edit") and self._first_writers:
            others = {node for each in self._sim.admins for node in world.writers(each)} - {writer}
            held = (key for each in self._sim.admins for key in each.sessions.held(each.now()))
            others |= {str(node) for group, node in held if group == config.WRITER} - {writer}
            if others:
                self._breaks(3, f"{writer} was made the writer on {admin.address} while {min(others)} took writes.")
        if [writer] in (self._first_writers, self._last_writers.get(admin)):
            return
        if sent.wire is self._console.wire:
            self._released_at = self._released_at or world.now
        already = any(world.writers(each) == [writer] for each in self._sim.admins if each is not admin)
        for failure in (each for each in world.had("node") if str(each.where) == writer and each.until > world.now):
            if self._sim.node_login and not (self._is_recent(failure.at) or already):
                self._breaks(4, f"{writer} was released to {world.now - failure.at:.1f} s after it had failed.")

    def _restarted_with_staged_rows(self, admin):
        """Somebody saved them by hand, and a restart has made them the DBA's own rows."""
        return self._world.had("save", where=admin.address) and self._world.had("restart", where=admin.address)

    def _restarts_afterwards(self):
        """A restart brings back what is on disk. No action can answer for one after its last look at its claim."""
        if self._console.outcome and self._console.outcome.status == "unfinished":
            return []
        return [each for each in self._world.had("restart") if each.at >= self._last_renewal.get(each.where, 0)]

    def at_exit(self):
        """The first console has ended."""
        console, outcome = self._console, self._console.outcome
        self._sim.catch_up()
        if console.error:
            self._breaks(2, f"It ended in a traceback: {console.error!r}")
        if outcome is None:
            return
        self._check_message(outcome)
        recovers = console.plan.title.startswith("recover")
        if outcome.status == "unfinished":
            if not self._world.had(*STALLS, "node", "edit", "second", "exception", *["interrupt"] * recovers):
                self._breaks(2, "It left its work to `recover`, though nothing kept it from finishing.")
            return
        if self._world.had("second") or (recovers and not outcome.changed):
            return
        for admin in (admin for admin in self._sim.admins if not admin.error):
            if is_paused(admin) or temporary_settings(admin):
                self._breaks(2, f"It left a pause or a temporary setting on {admin.address}.")
            if staged_rows(admin) and not self._restarted_with_staged_rows(admin):
                self._breaks(2, f"It left staged rows on {admin.address}.")
        self._check_agreement("when it ended")
        self._check_new_writer(outcome)

    def _check_agreement(self, when):
        admins = [admin for admin in self._sim.admins if not admin.error]
        by_hand = any(weight(admin, f"db{n}") == 555 for admin in admins for n in (1, 2, 3))
        by_hand = by_hand or any(each.where[1].sql.startswith("DELETE") for each in self._world.had("edit"))
        if len({tuple(ranks(admin)[:1]) for admin in admins}) > 1 and not (by_hand or self._restarts_afterwards()):
            self._breaks(3, f"The proxies had different writers {when}: {[ranks(admin)[:1] for admin in admins]}.")

    def _check_new_writer(self, outcome):
        for refusal in self._world.had("refusing"):
            chosen = (
                self._released_at and refusal.at < self._released_at and [str(refusal.where)] != self._first_writers
            )
            stays = any(self._world.writers(admin) == [str(refusal.where)] for admin in self._sim.admins)
            if chosen and stays and self._first_writers and (outcome.exit == 0 or len(self._world.incidents) == 1):
                self._breaks(4, f"It left {refusal.where} as the writer, though that takes no writes.")

    def _check_message(self, outcome):
        world, message = self._world, outcome.message
        read = {
            a: seen for a, seen in self._last_read.items() if "no answer" not in outcome.proxies.get(a, "no answer")
        }
        named = re.search(r"The writer is ([^ ]+)\.( |$)", message)
        if named and not (read and all(writers == [named[1]] or named[1] == "none" for _, writers, _ in read.values())):
            self._breaks(7, f"It named {named[1]} as the writer, which is not what it read.")
        seen_done = len(read) == len(self._sim.admins) and all(done for _, _, done in read.values())
        if outcome.status == "done" and not seen_done and not world.had("edit", "node"):
            self._breaks(7, "It reported success, which is not what it read.")
        others = world.had("edit", "node", "restart", "second")
        says_unchanged = not outcome.changed or "Nothing was changed" in message or "as they were before" in message
        if says_unchanged and not others and settings(self._sim) != self._settings:
            self._breaks(7, "It reported that nothing had changed, but something has.")
        for save in world.had("save"):
            admin, seen = self._sim.sim_proxies[save.where], read.get(save.where)
            unreported = seen and seen[0] > save.at and "disk" not in message and not world.had("restart", "second")
            if unreported and outcome.status not in ("unfinished", "refused") and staged_rows(admin, "disk."):
                self._breaks(7, f"It did not report the staged rows on the disk of {save.where}.")

    def at_the_end(self, problem):
        """Every fault is over, and `recover` has been run."""
        world = self._world
        if problem:
            self._breaks(5, f"`recover` did not get to an end: {problem}")
        for console in (console for console in world.consoles if console.error and console is not self._console):
            self._breaks(5, f"Another console ended in a traceback: {console.error!r}")
        for admin in self._sim.admins:
            if temporary_settings(admin) or (staged_rows(admin) and not self._restarted_with_staged_rows(admin)):
                self._breaks(5, f"`recover` left staged rows or a temporary setting on {admin.address}.")
        self._check_agreement("in the end")
        for edit in world.had("edit"):
            address, made = edit.where
            restarted = any(each.at >= edit.at for each in world.had("restart", where=address))
            reweighted = "weight" in made.sql and any(c.outcome and c.outcome.changed for c in self._colleagues())
            # To a recovery, a deletion looks like the action's own, or like a new row that was never written.
            alike = self._console.plan and self._console.plan.title.startswith(("add", "setup", "remove"))
            unseen = alike and made.sql.startswith("DELETE") and world.had(*STALLS, "exception")
            if self._sim.sim_proxies[address].sql(made.undone) and not (restarted or reweighted or unseen):
                self._breaks(1, f"Somebody's edit was undone on {address}: {made.sql}")
        for other in (each for each in self._colleagues() if each.outcome):
            promoted = other.outcome.status == "done" and other.plan.title.startswith("promote")
            undone = (
                promoted
                and not world.had("edit")
                and any(self._first_choice(admin) != "db3" for admin in self._sim.admins)
            )
            if undone and other.ended_at > (self._console.applied_at or 0) and not self._began_after(other):
                self._breaks(1, "A colleague's promotion was undone.")

    async def across_a_restart(self):
        """Every action has ended, and none was a trial."""
        world = self._world
        if not self._verb.lasts:
            return
        # A hand edit is nobody's action, so it need not last. Somebody's SAVE may have put it on disk, too.
        by_hand = {host for edit in world.had("edit") for host in re.findall(r"db\d", edit.where[1].sql)}
        await asyncio.sleep(2 * self._sim.admin.monitor.interval)
        self._sim.catch_up()
        before = [in_force(admin, by_hand) for admin in self._sim.admins]
        for admin in self._sim.admins:
            if staged_rows(admin, "disk.") and not self._restarted_with_staged_rows(admin):
                self._breaks(8, f"The disk of {admin.address} has staged rows.")
            admin.restart()
        await asyncio.sleep(2 * self._sim.admin.monitor.interval)
        self._sim.catch_up()
        for admin, old in zip(self._sim.admins, before, strict=True):
            if changed := old ^ in_force(admin, by_hand):
                self._breaks(8, f"A restart of {admin.address} changed {sorted(changed, key=str)}.")

    def _first_choice(self, admin):
        read_only = [node.address.host for node in self._sim.nodes if node.values["read_only"] == "ON"]
        return next(host for host in ranks(admin) if host not in read_only)

    def _colleagues(self):
        return [each for each in self._world.consoles if each.wire.name == "second"]

    def _began_after(self, other):
        """Whether the first console took its claim only once the other had finished."""
        order = list(self._owners.values())
        return self._console.wire in order and order.index(self._console.wire) > order.index(other.wire)
