"""What `save` and --save leave on disk, and the guards against that."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from proxydeck.actions.planning import guards
from proxydeck.actions.planning.disk_rows import harm, started_from, with_disk
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.actions.planning.steps.simple import Copy, saves_of
from proxydeck.errors import InputError
from proxydeck.model import drift
from proxydeck.model.change import Guard
from proxydeck.model.edits import Edit, edited
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer, Module
from proxydeck.model.text import listing


def guard_saves(context: Context, plan: Plan, own: Sequence[Edit]) -> Plan:
    """Refuse to save whole modules that have temporary settings, or from which ProxySQL would start worse."""
    if not (saves := saves_of(plan)):
        return plan
    if context.options.trial:
        raise InputError(f"`{plan.title}` is there to write to disk, so it cannot be a trial. Leave out --no-save.")
    found: list[Guard] = []
    for proxy in context.snapshot.answering:
        found += (guard for step in saves for guard in guards.left_settings(proxy, step.module) if not plan.leftovers)
        found += _worse_start(edited(proxy, own), saves)
    return replace(plan, guards=tuple(dict.fromkeys([*plan.guards, *found])))


def _worse_start(proxy: Proxy, saves: Sequence[Copy]) -> Iterator[Guard]:
    saved = as_saved(proxy, saves)
    if not (others := drift.unsaved(saved)):
        return
    # A cluster that is new to disk takes nothing away, whatever it lacks. So the servers count only by their traffic.
    modules = (step.module for step in saves if step.module is not catalog.SERVERS)
    edits = [edit for module in modules for edit in _unsaved_rows(proxy, module)]
    before, after = started_from(proxy, Layer.DISK), started_from(saved, Layer.DISK)
    if why := harm(before, after, started_from(proxy, Layer.MEMORY), edits):
        advice = f"Save what it relies on with it: `proxydeck diff` lists what is unsaved in {listing(others)}."
        yield Guard("worse-start", f"{proxy.address} would start worse than it would now: {why}. {advice}")


def _unsaved_rows(proxy: Proxy, module: Module) -> Iterator[Edit]:
    for table in proxy.tables_of(module):
        new, old = (
            proxy.rows_by_key(table, each, module.prefix, as_loaded=False) for each in (Layer.MEMORY, Layer.DISK)
        )
        changed = (key for key in new if new[key] != old.get(key))
        yield from (Edit.of(proxy.address, table, old.get(key), new[key], key=proxy.key_of(table)) for key in changed)


def as_saved(proxy: Proxy, saves: Sequence[Copy]) -> Proxy:
    """The proxy with the disk that it has after whole modules are saved, as by `save` and --save."""
    modules = [step.module for step in saves]
    # The modules of variables share one table.
    saved = with_disk(proxy, [edit for module in modules if module.prefix for edit in _unsaved_rows(proxy, module)])
    names = (name for module in modules if not module.prefix for name in proxy.tables_of(module))
    return saved.with_tables({Layer.DISK.value + name: proxy.table(name) for name in names if not proxy.why_not(name)})
