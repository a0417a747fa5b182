"""`export`: a proxy's configuration as a file. It changes no server, so it needs no plan."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from proxydeck.actions.planning import guards
from proxydeck.actions.planning.layer_copy import ALL, cut_off, readable_modules
from proxydeck.actions.planning.plan import Context
from proxydeck.actions.records.journal import Journal
from proxydeck.actions.records.known_actions import known_actions
from proxydeck.actions.verbs.export.reader import read_export
from proxydeck.actions.verbs.export.rows import exported
from proxydeck.actions.verbs.export.writer import as_toml, write_whole
from proxydeck.errors import InputError, Refused
from proxydeck.model import drift, layers, own_servers
from proxydeck.model.between_proxies import disagreements
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.secrets import has_token
from proxydeck.model.text import listing, plural, some
from proxydeck.observe.observer import Observer
from proxydeck.observe.tables import wanted_for


class Written(NamedTuple):
    message: str
    warnings: tuple[str, ...]


async def export_to(path: Path, observer: Observer, journal: Journal | None, *, with_secrets: bool) -> Written:
    """Write the memory layer of the first proxy that answers."""
    # Staged rows are in memory only while an action has its claim, so that is looked for before and after the reading.
    await _refuse_during_an_action(observer, journal, (await observer.read_proxies()).require_proxy())
    with observer.wanting(wanted_for(ALL)):
        snapshot = (await observer.read_proxies()).require_proxy()
    readable_modules(Context(snapshot), ALL)
    proxy = source = snapshot.answering[0]
    if with_secrets:
        link = observer.network.proxy(proxy.address)
        tables = {table for module in proxy.modules.values() for table in proxy.tables_of(module)}
        masked = (name for name in sorted(tables) if any(map(has_token, set().union(*proxy.table(name).rows))))
        source = proxy.with_tables({table: await link.query(f"SELECT * FROM {table}") for table in masked})
    await _refuse_during_an_action(observer, journal, snapshot)
    counts = _write(path, source, with_secrets=with_secrets)
    privacy = "It has passwords in it, and only you can read it." if with_secrets else "Secrets are left out."
    message = f"Wrote the configuration of {proxy.address} to {path}, with {listing(counts)}. {privacy}"
    return Written(message, tuple(_warnings(path, snapshot, proxy)))


def _write(path: Path, proxy: Proxy, *, with_secrets: bool) -> list[str]:
    """Returns what the file has, in words."""
    content = exported(proxy, with_secrets=with_secrets)
    write_whole(path, as_toml(content, has_secrets=with_secrets), private=with_secrets)
    counts = [
        plural(len({tuple(map(row.cells.get, names)) for row in content.tables[table]}), noun)
        for table, names, noun in (
            ("mysql_servers", ("hostname", "port"), "server"),
            ("mysql_users", ("username",), "user"),
            ("mysql_query_rules", ("rule_id",), "rule"),
        )
    ]
    if filled := {catalog.module_of(table).name for table in proxy.discovered if content.tables.get(table)}:
        counts.append(f"and rows of {listing(sorted(filled))}")
    return counts


async def _refuse_during_an_action(observer: Observer, journal: Journal | None, snapshot: Snapshot) -> None:
    proxy = snapshot.answering[0].address
    entries, claims = await known_actions(observer.network, journal, [proxy])
    context = Context(snapshot.of_proxies([proxy]), entries=[e for e in entries if e.concerns(snapshot)], claims=claims)
    running = (guard for guard in guards.permission(context) if guard.name == "claimed")
    for guard in (*running, *guards.unfinished(context)):
        raise Refused(f"{guard.message} No file was written.")
    for entry in cut_off(context):
        raise Refused(f"{entry.reminder} Until then memory may have only a part of its edits. No file was written.")


def _warnings(path: Path, snapshot: Snapshot, proxy: Proxy) -> Iterator[str]:
    yield from (other.error for other in snapshot.proxies if other.error)
    yield from filter(None, [layers.not_covered(proxy)])
    if waiting := drift.not_loaded(proxy):
        yield f"The file has edits that are not loaded yet, in {listing(waiting)}. See `proxydeck diff`."
    if drained := list(dict.fromkeys(r.address for r in proxy.servers(Layer.MEMORY) if own_servers.is_drained(r))):
        yield f"Drained now: {some(drained)}. The file has the weight from before the drain."
    if differing := [name for name, module in proxy.modules.items() if disagreements(snapshot.answering, module)]:
        yield f"The other proxies differ from {proxy.address} in {listing(differing)}. See `proxydeck diff`."
    try:
        read_export(path)
    except InputError as error:
        yield f"`proxydeck apply` will refuse the file until this is corrected: {error}"
