"""The guards that `apply` needs beside the usual ones. `wanted` is the proxy with the file's rows in its memory."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from proxydeck.actions.planning import user_nodes
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.actions.verbs.export.exported import Exported
from proxydeck.errors import InputError
from proxydeck.model import variables
from proxydeck.model.address import Address
from proxydeck.model.change import Guard
from proxydeck.model.edits import Edit
from proxydeck.model.own_servers import hostgroups_of
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.names import FAST_ROUTING, RULES, USERS, VARIABLES_TABLE
from proxydeck.model.text import listing, number, some
from proxydeck.rules import rule_checks
from proxydeck.rules.dead_rules import dead_rules
from proxydeck.rules.rerouting import Rerouting
from proxydeck.rules.router import Router


def as_loaded(wanted: Proxy) -> Proxy:
    """The proxy with the servers, definitions and variables of its memory at runtime, before a monitor moves a row."""
    tables = (name for name in (*catalog.SERVERS.tables, VARIABLES_TABLE) if not wanted.why_not(name))
    return wanted.with_tables({Layer.RUNTIME.value + name: wanted.table(name) for name in tables})


def new_servers(proxy: Proxy, loaded: Proxy) -> Iterator[Address]:
    """The servers that would get traffic in a cluster, or a plain hostgroup, that does not have them now."""
    present = {row.key for row in proxy.servers() if not row.removed}
    for row in (row for row in loaded.servers() if row.serving and row.key not in present):
        if all((group, row.address) not in present for group in user_nodes.with_siblings(loaded, row.hostgroup)):
            yield row.address


def silent_servers(snapshot: Snapshot, nodes: Sequence[Address]) -> Iterator[Guard]:
    """Refuse new servers that do not answer. One that refuses the node login has answered."""
    for state in filter(None, map(snapshot.nodes.get, nodes)):
        if state.is_unreachable:
            yield Guard("target-unhealthy", f"{state.error} The file adds it as ONLINE. Check its address.")


def admin_logins(proxy: Proxy, wanted: Proxy, present: str, credentials: str) -> Iterator[Guard]:
    """`present` and `credentials` are the admin credentials in clear, before and after."""
    if lost := sorted(variables.logins(";".join(set(present.split(";")) - set(credentials.split(";"))))):
        yield Guard(
            "lock-out",
            f"The file removes the admin login {listing(lost)} of {proxy.address}, or changes its password. "
            f"To keep the present logins, delete {variables.ADMINS} from the file.",
        )
    running = _active_users(proxy, Layer.RUNTIME)
    if clashing := sorted(variables.logins(credentials) & (_active_users(wanted, Layer.MEMORY) - running)):
        yield Guard(
            "lock-out",
            f"{listing(clashing)} is an admin login. A user of that name in {USERS} would take its place. "
            "Rename the user.",
        )


def leaving_users(proxy: Proxy, wanted: Proxy) -> set[str]:
    present = _active_users(proxy, Layer.RUNTIME) & _active_users(proxy, Layer.MEMORY)
    return present - _active_users(wanted, Layer.MEMORY)


def _active_users(proxy: Proxy, layer: Layer) -> set[str]:
    rows = proxy.records(USERS, layer)
    return {row["username"] or "" for row in rows if row.get("active") == row.get("frontend") == "1"}


def emptied_hostgroups(proxy: Proxy, wanted: Proxy) -> Iterator[Guard]:
    """Refuse to take the last server from a hostgroup that users or rules point at now.

    That holds even if the file points them elsewhere, because the servers are loaded first.
    """
    definitions = (row for table in catalog.DEFINITIONS for row in wanted.records(table) if row.get("active") != "0")
    # A monitor moves servers between the hostgroups of a definition, so one server is enough for them all.
    groups = {hostgroup: group for group in map(hostgroups_of, definitions) for hostgroup in group}

    def is_served(each: Proxy, hostgroup: int) -> bool:
        return any(row.serving for row in each.servers_in(groups.get(hostgroup, (hostgroup,)), Layer.MEMORY))

    stored = {each for table in catalog.DEFINITIONS for row in proxy.records(table) for each in hostgroups_of(row)}
    for hostgroup in sorted({row.hostgroup for row in proxy.servers() if row.serving}):
        served = hostgroup in stored or is_served(proxy, hostgroup)
        if served and not is_served(wanted, hostgroup) and (users := proxy.routed_to(hostgroup)):
            yield Guard(
                "last-server",
                f"Hostgroup {hostgroup} would have no usable server, so the queries of {some(users)} would fail. "
                "First apply a file that sends them elsewhere and keeps the servers.",
            )


def has_users(snapshot: Snapshot) -> bool:
    return any(proxy.records(USERS, Layer.RUNTIME) for proxy in snapshot.answering)


def as_warning(guard: Guard) -> str:
    """A guard as a note, without its advice on overriding it."""
    return f"WARNING ({guard.name}): {guard.message.partition(' Override this ')[0]}"


def without_traffic_guards(context: Context, plan: Plan) -> Plan:
    """Turn `empty-hostgroup` into a note if no proxy has a user yet, because no client can fail then."""
    if has_users(context.snapshot):
        return plan
    empty = [guard for guard in plan.guards if guard.name == "empty-hostgroup"]
    notes = (*plan.notes, *(f"At first: {guard.message}" for guard in empty))
    return replace(plan, guards=tuple(guard for guard in plan.guards if guard not in empty), notes=notes)


class RuleReview:
    """`loaded` has each answering proxy as it will run with the file. A rule that runs already is not checked."""

    def __init__(self, snapshot: Snapshot, file: Exported, edits: Sequence[Edit], loaded: Sequence[Proxy]) -> None:
        self.mistakes: list[InputError] = []
        self.guards: list[Guard] = []
        self.notes: list[str] = []
        self._rows = {number(row.cells["rule_id"]): row for row in file.tables.get(RULES, ())}
        reroutes = any(map(_reroutes, edits))
        named_writes: list[Guard] = []
        for proxy, after in zip(snapshot.answering, loaded, strict=True):
            old, new = Router(proxy), Router(after, Layer.MEMORY)
            if RULES in file.tables and old.chain.rules != new.chain.rules:
                reroutes = True
                named_writes += self._check_rules(after, old, new)
                self.guards += rule_checks.driver_guards(old, new)
        if reroutes:
            rerouting = Rerouting(snapshot, edits, loaded=loaded)
            # Whether a hostgroup will have a server is for the plan to say, as only it knows what the monitor will do.
            self.guards += [guard for guard in rerouting.guards() if guard.name != "empty-hostgroup"] or named_writes
            self.notes += rerouting.notes()

    def _check_rules(self, after: Proxy, old: Router, new: Router) -> Iterator[Guard]:
        running = {rule["rule_id"]: rule for rule in old.chain.rules}
        was_dead, dead = dead_rules(old.chain.rules), dead_rules(new.chain.rules)
        for rule in new.chain.rules:
            rule_id = number(rule["rule_id"])
            is_changed = rule_id in self._rows and rule != running.get(rule["rule_id"])
            if is_changed:
                for column, mistake in rule_checks.mistakes(rule, new.chain.variables):
                    self.mistakes.append(self._rows[rule_id].mistake(column, mistake))
                yield from rule_checks.named_writes(rule, after)
            if rule_id in dead and (is_changed or rule_id not in was_dead):
                self.notes.append(f"Rule {rule_id} matches NOTHING: {dead[rule_id].reason}.")


def _reroutes(edit: Edit) -> bool:
    if edit.table == USERS:
        return bool(edit.before and edit.changes.keys() & {"default_hostgroup", "fast_forward"})
    return edit.table in (RULES, FAST_ROUTING)
