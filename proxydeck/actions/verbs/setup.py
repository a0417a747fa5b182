"""`setup`: from one node's address to a monitored cluster that takes traffic. Its topology's `Blueprint` says how."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace

from proxydeck.actions.intent import Intent
from proxydeck.actions.planning.draft import plan_change
from proxydeck.actions.planning.finishing import listed
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.actions.planning.setup_rows import SetupRows
from proxydeck.actions.review.login_trial import LoginTrial, on_all_proxies, read_secret
from proxydeck.clients.program_state import leaving_state, why_unseen
from proxydeck.connect.link import Network
from proxydeck.errors import InputError, LinkError, Refused
from proxydeck.frozen import frozen
from proxydeck.model.address import Address, parse_address
from proxydeck.model.config import Definition
from proxydeck.model.edits import Change, Edit, Guard
from proxydeck.model.monitor import Health
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.stored_programs import NodePrograms
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.variables import parse_number
from proxydeck.observe.discovery import Discovery, discover_any
from proxydeck.observe.observer import Observer
from proxydeck.observe.stored_programs import read_programs
from proxydeck.rules import driver_rules
from proxydeck.rules.split_rows import checks_for_users
from proxydeck.topology.blueprint import NO_SPLIT

NODE_PORT = 3306
# The fields of a Definition that can be given: the option's name, and the lowest and highest value.
FIELDS = {
    "writer": ("--writer-hostgroup", 0, 10**9),
    "reader": ("--reader-hostgroup", 1, 10**9),
    "backup": ("--backup-hostgroup", 0, 10**9),
    "offline": ("--offline-hostgroup", 0, 10**9),
    "max_writers": ("--max-writers", 1, 10**9),
    "reader_mode": ("--writer-is-also-reader", 0, 2),
    "max_behind": ("--max-transactions-behind", 0, 10**9),
}


@frozen
class Setup(Intent):
    """Set up a cluster.

    It adds what is missing and overwrites nothing. The first of `nodes` becomes the writer of a new cluster.
    """

    nodes: tuple[str, ...]
    # The option values as they were typed, under the keys of FIELDS.
    given: Mapping[str, str] = field(default_factory=dict)
    split: bool = False
    monitor_user: str | None = None
    monitor_password: str | None = field(default=None, repr=False)
    app_user: str | None = None
    app_password: str | None = field(default=None, repr=False)
    # Whether to add the rule that stops drivers from pinning their sessions.
    driver_rule: bool = True
    # What `look` found.
    found: Discovery | None = None
    monitor_trials: tuple[LoginTrial, ...] = ()
    app_trial: LoginTrial | None = None
    stored: tuple[NodePrograms, ...] = ()

    def __post_init__(self) -> None:
        if not self._seeds:
            raise InputError("Give the address of one node, as host or host:port.")
        if "" in (self.monitor_user, self.app_user):
            raise InputError("A user name is empty. Give one, or leave the option out.")
        self._fields()

    @property
    def _seeds(self) -> list[Address]:
        return list(dict.fromkeys(parse_address(node, NODE_PORT) for node in self.nodes))

    def _fields(self) -> dict[str, int]:
        return {key: parse_number(FIELDS[key][0], text, *FIELDS[key][1:]) for key, text in self.given.items()}

    async def look(self, observer: Observer) -> tuple[Snapshot, Intent]:
        snapshot, found = await discover_any(observer, self._seeds)
        members = {address: snapshot.nodes[address] for address in found.members}
        setups = [SetupRows(p, members) for p in snapshot.answering if _why_unreadable(p) is None and members]
        trials = [await self._try_monitor(observer.network, snapshot, setup) for setup in setups]
        app_trial = None
        user, password = self.app_user, self.app_password
        if user and password is not None and not all(setup.has_user(user) for setup in setups):
            nodes = on_all_proxies(setup.tls() for setup in setups)
            app_trial = await LoginTrial.of(observer.network, snapshot, nodes, user, password)
        stored = tuple((await read_programs(observer.network, members)).values()) if self.split else ()
        return snapshot, replace(self, found=found, monitor_trials=tuple(trials), app_trial=app_trial, stored=stored)

    async def _try_monitor(self, network: Network, snapshot: Snapshot, setup: SetupRows) -> LoginTrial:
        """Try the monitor's login that this proxy will have, on the nodes where its checks have not shown that it
        works.
        """
        proxy = setup.proxy
        replaces = setup.replaces_monitor(self.monitor_user)
        user = (self.monitor_user if replaces else None) or proxy.variables().get(catalog.MONITOR_USER, "")
        password = self.monitor_password if replaces else None
        if password is None:
            password = await read_secret(network.proxy(proxy.address), catalog.MONITOR_PASSWORD)
        setup.monitor(self.monitor_user, self.monitor_password)
        # Only nodes in service count, because the log also keeps the checks of removed nodes, which may have used
        # another login.
        elected = (cluster for cluster in snapshot.clusters_of(proxy) if cluster.definition.kind is setup.topology.kind)
        routed = (m for cluster in elected for m in cluster.members if m.role.present)
        proven = {m.address for m in routed if not (setup.edits or m.failed_check or m.checks_stale)}
        nodes = {node: tls for node, tls in setup.tls().items() if node not in proven}
        needs = setup.blueprint.monitor_needs(next(iter(setup.members.values())), proxy)
        return await LoginTrial.of(network, snapshot, nodes, user, password, needs)

    def plan(self, context: Context) -> Plan:
        snapshot = context.snapshot
        found = self._checked(snapshot)
        # A node that cannot write now ranks last, so that it does not take the writer when it recovers.
        ranked = sorted(found.members, key=lambda address: not _is_writable(snapshot.nodes[address]))
        members = {address: snapshot.nodes[address] for address in ranked}
        setups = [SetupRows(proxy, members) for proxy in snapshot.answering]
        self._check_fit(setups[0])
        name = context.options.cluster or setups[0].blueprint.name(members[ranked[0]])
        definitions = self._define(setups, name, snapshot)
        edits = [edit for setup in setups for edit in setup.edits]
        notes = [*_missing_member_notes(found), *self._notes(context, setups)]
        guards = [*self._guards(), *_scripts(setups, definitions), *(g for b in setups for g in b.guards)]
        guards += _objections_to_driver_rule(snapshot, edits)
        routing = [catalog.USERS] * bool(self.app_user) + [catalog.RULES] * (self.split or self.driver_rule)
        change = Change(
            f"setup {' '.join(map(str, self._seeds))}{' --split' * self.split}",
            definitions[0].writer,
            edits=edits,
            later=[edit for setup in setups for edit in setup.later],
            reconcile={each for b, d in zip(setups, definitions, strict=True) for each in _never_loaded(b, d)},
            saves=[catalog.VARIABLES, catalog.SERVERS, *routing],
            guards=guards,
            notes=notes,
            already="Everything is already set up.",
        )
        return plan_change(context, change.including(checks_for_users(snapshot.answering, edits)) if edits else change)

    def _notes(self, context: Context, setups: Sequence[SetupRows]) -> Iterator[str]:
        yield from listed(context, ((setup.proxy.address, note) for setup in setups for note in setup.notes))
        yield from (note for trial in self.monitor_trials for note in trial.notes)
        if self.driver_rule and any(setup.edits for setup in setups) and (unseen := why_unseen(context.snapshot)):
            yield f"NOT CHECKED for programs that leave something on a shared connection. {unseen}"

    def _define(self, setups: Sequence[SetupRows], name: str, snapshot: Snapshot) -> list[Definition]:
        """Add each proxy's rows. A proxy that lacks the definition gets the one that another has."""
        model = next((setup for setup in setups if setup.existing()), None)
        known = model.existing() if model else None
        name = known.comment if known else name
        definitions, own = [], [key for key in FIELDS if key in setups[0].blueprint.columns]
        for setup in setups:
            setup.model = None if setup is model else model
            given = {key: getattr(known, key) for key in own} if known and not setup.existing() else None
            definitions.append(self._add_rows(setup, given or self._fields(), name, snapshot))
            known = known or definitions[0]
        return definitions

    def _add_rows(self, setup: SetupRows, given: Mapping[str, int], name: str, snapshot: Snapshot) -> Definition:
        proxies = snapshot.answering
        setup.monitor(self.monitor_user, self.monitor_password)
        setup.server_version()
        setup.check_interval()
        setup.digests()
        definition = setup.definition(given, name)
        trials = filter(None, [*self.monitor_trials, self.app_trial])
        setup.servers(definition, len(proxies), {node for trial in trials for node in trial.needs_tls})
        if self.app_user:
            setup.user(self.app_user, self.app_password, definition)
        if self.driver_rule:
            setup.driver_rule(definition, proxies, leaving_state(snapshot))
        if self.split:
            setup.split(definition, proxies, self.stored)
        elif self.driver_rule:
            setup.stop_recycling()
        setup.note_routing_problems(definition)
        setup.note_what_the_model_has()
        return definition

    def _checked(self, snapshot: Snapshot) -> Discovery:
        if self.found is None:
            raise InputError("`setup` asks the nodes themselves, so it cannot be planned from a recording.")
        for proxy in snapshot.answering:
            if reason := _why_unreadable(proxy):
                raise Refused(f"The configuration of {proxy.address} cannot be read: {reason}.")
        for seed in self._seeds:
            state = snapshot.nodes.get(seed)
            if state is None:
                raise InputError("`setup` asks the nodes for their cluster. Give --node-user: any account will do.")
            if state.error:
                raise LinkError(state.error)
            if not state.is_member and seed not in self.found.spelling:
                raise InputError(f"{seed} is not a database server. Give the address of one, not a proxy's.")
            if seed not in self.found.spelling:
                raise InputError(f"{seed} is in another cluster than {self._seeds[0]}. Set up one cluster at a time.")
        return self.found

    def _check_fit(self, setup: SetupRows) -> None:
        """Raise unless the options and the servers suit the topology."""
        topology, blueprint = setup.topology, setup.blueprint
        if unused := [FIELDS[key][0] for key in self.given if key not in blueprint.columns]:
            raise InputError(f"{self._seeds[0]} needs {topology.name} hostgroups, which have no {unused[0]}. Drop it.")
        if self.split and not blueprint.can_split:
            raise Refused(f"--split does not work on {topology.name}. {NO_SPLIT} Nothing was changed.")
        if why := blueprint.why_not(list(setup.members.values())):
            raise Refused(f"{why} Nothing was changed.")

    def _guards(self) -> Iterator[Guard]:
        for trial in self.monitor_trials:
            yield from trial.guards
        if self.app_trial:
            yield from self.app_trial.tls_guards("app-login")
        if self.app_trial and self.app_trial.refused:
            yield Guard(
                "app-login",
                f"The login {self.app_trial.refusal} "
                "Correct the password, or create the account on one node. "
                "Override this if the account admits only the proxy's host.",
            )


def _scripts(setups: Sequence[SetupRows], definitions: Sequence[Definition]) -> Iterator[Guard]:
    """Refuse if a scheduler script manages the new hostgroups, or any in which these nodes are now."""
    for setup, definition in zip(setups, definitions, strict=True):
        present = {row.hostgroup for row in setup.proxy.servers() if row.address in setup.members}
        hostgroups = [definition, *(Definition(group, group, group, group) for group in sorted(present))]
        scripts = (script for each in hostgroups for script in setup.topology.managers(setup.proxy, each))
        for script in dict.fromkeys(scripts) if setup.edits else ():
            yield Guard(
                "scheduler-managed",
                f"The scheduler runs {script} on {setup.proxy.address}, which places these nodes. It and ProxySQL's "
                "own monitor would undo each other's moves. Stop the script first.",
            )


def _why_unreadable(proxy: Proxy) -> str | None:
    tables = ("mysql_servers", "mysql_galera_hostgroups", "global_variables", "mysql_users", "mysql_query_rules")
    return next(
        filter(None, (proxy.why_not(t, layer) for t in tables for layer in (Layer.MEMORY, Layer.RUNTIME))), None
    )


def _is_writable(node: NodeState) -> bool:
    return node.facts is not None and node.facts.verdict(0).health is Health.WRITABLE


def _missing_member_notes(found: Discovery) -> Iterator[str]:
    if len(found.members) < found.size:
        yield (
            f"Only {len(found.members)} of the cluster's {found.size} members were found. "
            "Give the addresses of the others too, unless they hold no data or should get no traffic."
        )
        yield from found.passed_over


def _never_loaded(setup: SetupRows, definition: Definition) -> Iterator[object]:
    """The definition and the nodes that an earlier set-up put in memory but did not load."""
    proxy = setup.proxy
    if all(each.writer != definition.writer for each in setup.definitions(Layer.RUNTIME)):
        yield str(definition.writer)
    running = proxy.nodes_in(definition)
    yield from (address for address in setup.members if address not in running)


def _objections_to_driver_rule(snapshot: Snapshot, edits: Sequence[Edit]) -> Iterator[Guard]:
    if any(driver_rules.is_general(edit.after or {}) for edit in edits):
        advice = "--no-driver-rule leaves out the rule that makes them share."
        yield from (guard._replace(message=f"{guard.message} {advice}") for guard in driver_rules.objections(snapshot))
