"""What a restart or a LOAD would do."""

from collections.abc import Iterator, Sequence

from proxydeck.health.finding import Evidence, Severity
from proxydeck.health.registry import ClusterScope, Need, ProxyScope, cluster_check, costs, proxy_check
from proxydeck.model import drift, layers
from proxydeck.model.address import Address
from proxydeck.model.config import Definition, Server
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer, Module
from proxydeck.model.text import listing, some
from proxydeck.rules import temporary_settings


def _saving(proxy: Proxy, module: Module, message: str, node: Address | None = None) -> Evidence:
    """The evidence for a problem that a SAVE fixes. The fix is offered only if memory and runtime agree."""
    if drift.compare(proxy, module, Layer.MEMORY, Layer.RUNTIME):
        fix = f"Memory differs from runtime. Fix that (see `proxydeck diff`), then run `proxydeck save {module.name}`."
        return Evidence(message, fix, node)
    if module.prefix and (on_disk := [name for name in _only_on_disk(proxy) if name.startswith(module.prefix)]):
        fix = f"A save drops the {listing(on_disk)} on disk. SET that again, then run `proxydeck save {module.name}`."
        return Evidence(message, fix, node)
    return Evidence(message, "", node, repair=f"saves the {module.name} to disk", value=module.name)


def _only_on_disk(proxy: Proxy) -> list[str]:
    """The variables that wait on disk for a restart, and that a LOAD has reset in memory."""
    return [name for name in drift.awaiting_restart(proxy, Layer.DISK) if name not in drift.awaiting_restart(proxy)]


def _on_disk(scope: ClusterScope) -> Definition | None:
    return next((d for d in scope.proxy.elections(Layer.DISK) if d.writer == scope.definition.writer), None)


@cluster_check("restart-loses-cluster", Severity.WARNING, *Need.DISK)
@costs("After a restart the cluster has no nodes, or it has no failover and every listed writer takes writes.")
def restart_loses_cluster(scope: ClusterScope) -> Iterator[Evidence]:
    stored, name = _on_disk(scope), scope.definition.name
    if stored is None:
        problem = f"The Galera definition of {name} is not on disk."
    elif scope.definition.active and not stored.active:
        problem = f"The Galera definition of {name} has active=0 on disk."
    elif scope.members and not stored.rows(scope.proxy.servers_in(stored.hostgroups, Layer.DISK)):
        problem = f"No node of {name} is on disk."
    else:
        return
    yield _saving(scope.proxy, catalog.SERVERS, problem)


@cluster_check("restart-changes-writer", Severity.WARNING, *Need.DISK)
@costs("A restart undoes the last promotion or drain. With several proxies, the restarted one then writes elsewhere.")
def restart_changes_writer(scope: ClusterScope) -> Iterator[Evidence]:
    definition, stored = scope.definition, _on_disk(scope)
    if not (definition.active and stored and stored.active):
        return
    nodes = stored.rows(scope.proxy.servers_in(stored.hostgroups, Layer.DISK))
    saved = {address: rows[0].weight for address, rows in nodes.items()}
    if not saved or (saved == {m.address: m.weight for m in scope.members} and stored == definition):
        return
    # Both sides go through the election, so that a move that the monitor is about to make anyway does not count.
    now = _elected(scope, definition, scope.proxy.servers_in(definition.hostgroups))
    after = _elected(scope, stored, [row for rows in nodes.values() for row in rows])
    if set(after) != set(now):
        message = f"The rows on disk elect {listing(after, 'nobody')}, not {listing(now, 'nobody')}."
        yield _saving(scope.proxy, catalog.SERVERS, message, next(iter(after), None))


def _elected(scope: ClusterScope, definition: Definition, rows: Sequence[Server]) -> tuple[Address, ...]:
    return definition.writers(
        scope.proxy.monitors[definition.kind].settle(definition, rows, scope.cluster.health, first_run=True)
    )


@proxy_check("unsaved", Severity.WARNING, Need.MEMORY, *Need.DISK)
@costs("A restart of ProxySQL loses these changes.")
def unsaved(scope: ProxyScope) -> Iterator[Evidence]:
    for module in (each for each in scope.proxy.modules.values() if not _is_mid_action(scope, each)):
        # An edit that is only in memory has changed nothing that a restart could lose.
        if drift.compare(scope.proxy, module, Layer.MEMORY, Layer.DISK) and (
            differences := _lost_by_restart(scope.proxy, module) or _only_in_memory(scope.proxy, module)
        ):
            yield _saving(scope.proxy, module, f"Not saved to disk: {some(differences, 3, '; ')}.")


def _is_mid_action(scope: ProxyScope, module: Module) -> bool:
    """Whether an action explains why the layers of a module differ, so that `recover` is the fix."""
    if module is catalog.SERVERS:
        return any(scope.staged_rows(definition) for definition in scope.proxy.definitions())
    return module in (catalog.RULES, catalog.VARIABLES) and bool(temporary_settings.left_on(scope.proxy))


def _lost_by_restart(proxy: Proxy, module: Module) -> list[drift.Difference]:
    meant = drift.awaiting_restart(proxy, Layer.DISK)
    return [each for each in drift.compare(proxy, module, Layer.RUNTIME, Layer.DISK) if each.subject not in meant]


def _only_in_memory(proxy: Proxy, module: Module) -> Sequence[drift.Difference]:
    """The unsaved edits that would not appear at runtime even after a LOAD, such as an inactive rule."""
    if drift.compare(proxy, module, Layer.MEMORY, Layer.RUNTIME):
        return ()
    meant = _only_on_disk(proxy)
    return [each for each in drift.compare(proxy, module, Layer.MEMORY, Layer.DISK) if each.subject not in meant]


@proxy_check("waits-for-restart", Severity.INFO, Need.MEMORY, *Need.DISK)
@costs("ProxySQL reads these variables only when it starts.")
def waits_for_restart(scope: ProxyScope) -> Iterator[Evidence]:
    for module in scope.proxy.modules.values():
        for line in layers.awaiting_restart(scope.proxy, module):
            yield Evidence(layers.restart_advice(scope.proxy, line), "Restart ProxySQL when that suits. No LOAD helps.")


@proxy_check("not-loaded", Severity.WARNING, Need.MEMORY)
@costs("They have no effect now, and the next LOAD, by anyone and for any reason, puts them into effect.")
def not_loaded(scope: ProxyScope) -> Iterator[Evidence]:
    for name, module in scope.proxy.modules.items():
        differences = drift.compare(scope.proxy, module, Layer.MEMORY, Layer.RUNTIME)
        if differences and not _is_mid_action(scope, module):
            yield Evidence(
                f"Edits wait in memory: {some(differences, 3, '; ')}.",
                f"`proxydeck diff` lists them. `proxydeck load {name}` applies them, and "
                f"`proxydeck save {name} --from-runtime` drops them.",
            )


@cluster_check("plain-load-unsafe", Severity.INFO, Need.MEMORY)
@costs("Until the next check, transactions can conflict across nodes, and reads can wait or be cut.")
def plain_load_unsafe(scope: ClusterScope) -> Iterator[Evidence]:
    definition = scope.definition
    rows = scope.proxy.servers_in((definition.writer, definition.reader), Layer.MEMORY)
    effects = []
    if (count := len(definition.writers(rows))) > max(1, definition.max_writers):
        effects.append(f"makes {count} nodes writers")
    elif displaced := [node for node in scope.cluster.writers if node not in definition.writers(rows)]:
        effects.append(f"takes the writer role from {listing(displaced)}")
    if scope.cluster.readers and not definition.readers(rows):
        effects.append(f"empties reader hostgroup {definition.reader}")
    if effects and definition.active:
        yield Evidence(
            f"A plain LOAD MYSQL SERVERS TO RUNTIME {' and '.join(effects)}, for up to {scope.timing.interval:g} s.",
            "Use `proxydeck load servers`, which loads each node in the role that the monitor would give it.",
        )
