"""Making a plan last: the step that writes its changes to disk, or the reason why they cannot go there."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from proxydeck.actions.planning import disk_rows, guards
from proxydeck.actions.planning.disk_rows import DiskRows, started_from, with_disk
from proxydeck.actions.planning.finishing import finish, listed
from proxydeck.actions.planning.plan import Context, Plan, Step
from proxydeck.actions.planning.recovered_rows import RecoveredRows, RowId
from proxydeck.actions.planning.steps import Copy, Reload, saves_of
from proxydeck.errors import DeckError, InputError
from proxydeck.frozen import frozen
from proxydeck.model import drift, quoting
from proxydeck.model.address import Address
from proxydeck.model.edits import Edit, Guard, NodeEdit, Statement, edited
from proxydeck.model.frame import Record
from proxydeck.model.node import GROUP_PRIMARY
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer, Module
from proxydeck.model.tables.secrets import has_token
from proxydeck.model.text import listing, some

Planner = Callable[[Context], Plan]

TRIAL = "This is a trial: it is not written to disk, and a restart of ProxySQL takes it back."
# A node has these values after a restart too, unless its own configuration says otherwise.
_USUAL_ON_A_NODE = ("OFF", "NONE", "DISABLED")


class DiskWrite(NamedTuple):
    sql: str
    # True while the rows are as they were read, so that a SAVE by somebody else is not overwritten.
    condition: str


@frozen
class SaveOwn(Step):
    title = "Write this action's changes to disk"
    resumes = True
    # The plan's `lasting` and `disk_only`, and the edits to disk that it expects them to need. The step works those out
    # again from what it reads.
    own: tuple[Edit, ...]
    disk_only: tuple[Edit, ...]
    edits: tuple[Edit, ...]

    @property
    def statements(self) -> Sequence[Statement]:
        return [
            Statement.plain(proxy, write.sql)
            for proxy in dict.fromkeys(edit.proxy for edit in self.edits)
            for write in disk_writes([edit for edit in self.edits if edit.proxy == proxy])
        ]


def disk_writes(edits: Sequence[Edit]) -> Iterator[DiskWrite]:
    """The statements that make one proxy's edits on disk: one that writes a table's rows, and one that deletes."""
    tables: dict[tuple[int, str], list[Edit]] = {}
    for edit in edits:
        tables.setdefault((_turn(edit), edit.table), []).append(edit)
    for turn in sorted(tables):
        if written := [edit for edit in tables[turn] if edit.after]:
            yield _replacement(written)
    for turn in sorted(tables, reverse=True):
        if deleted := [edit for edit in tables[turn] if edit.after is None]:
            keys = ", ".join(quoting.row(edit.key[column] for column in deleted[0].key) for edit in deleted)
            where = f"({_as_text(list(deleted[0].key))}) IN (VALUES {keys})"
            yield DiskWrite(f"DELETE FROM {Layer.DISK.value}{turn[1]} WHERE {where}", "1")


def _turn(edit: Edit) -> int:
    """The admin port has no transactions, so the order must keep disk fit to start from after each statement.

    The monitor's settings come first, then the definitions, their servers, and what points at those. The other
    variables come last, because they may switch on something that needs its tables.
    """
    if edit.module.prefix:
        return -1 if "-monitor_" in (edit.key["variable_name"] or "") else 3
    if edit.table in catalog.DEFINITIONS:
        return 0
    return 1 if edit.table.endswith("_servers") else 2


def _replacement(edits: Sequence[Edit]) -> DiskWrite:
    table, columns = Layer.DISK.value + edits[0].table, list(edits[0].after or ())
    rows = ", ".join(f"({', '.join(_value(edit, column) for column in columns)})" for edit in edits)
    sql = f"REPLACE INTO {table} ({', '.join(map(quoting.identifier, columns))}) VALUES {rows}"
    old = [edit.before for edit in edits if edit.before]
    known = [column for column in columns if not any(has_token(row.get(column)) for row in old)]
    sources = [_source(edit) for edit in edits if any(map(has_token, edit.changes.values()))]
    in_memory = _has_rows(f"main.{edits[0].table}", list(_source(edits[0])), sources)
    return DiskWrite(sql, f"{_has_rows(table, known, old)} AND {in_memory}")


def _has_rows(table: str, columns: Sequence[str], rows: Sequence[Record]) -> str:
    if not rows:
        return "1"
    values = ", ".join(quoting.row(map(row.get, columns)) for row in rows)
    return f"NOT EXISTS (SELECT * FROM (VALUES {values}) EXCEPT SELECT {_as_text(columns)} FROM {table})"


def _source(edit: Edit) -> Record:
    """What identifies the row of memory that has the edit's secrets. A user may be one row there, or two."""
    return {"username": edit.key["username"]} if catalog.kind_of(edit.table) in catalog.USERS.tables else edit.key


def _value(edit: Edit, column: str) -> str:
    """A cell as SQL. A secret is known only by its token, so the proxy copies it from a row of its own."""
    cell = (edit.after or {}).get(column)
    if not has_token(cell):
        return quoting.literal(cell)
    if (edit.before or {}).get(column) == cell:
        return f"(SELECT {column} FROM {Layer.DISK.value}{edit.table} WHERE {quoting.matching(edit.key)})"
    rows = f"main.{edit.table} WHERE {quoting.matching(_source(edit))}"
    return f"(SELECT {column} FROM {rows} ORDER BY {quoting.matching(edit.key)} DESC)"


def _as_text(columns: Sequence[str]) -> str:
    return ", ".join(f"CAST({quoting.identifier(column)} AS TEXT)" for column in columns)


def lasting_plan(planner: Planner, context: Context) -> Plan:
    """The verb's plan, with what it takes for a restart of ProxySQL to change nothing."""
    plan = planner(context)
    own = _own_edits(plan)
    plan = _guard_saves(context, plan, own)
    if plan.recovery:
        return _lasting_recovery(context, plan)
    if not plan.lasts:
        return plan
    if context.options.trial:
        return replace(plan, notes=(*plan.notes, *[TRIAL] * bool(own)), disk_only=(), not_lasting={})
    return _with_disk_edits(planner, context, plan, own)


def _with_disk_edits(planner: Planner, context: Context, plan: Plan, own: Sequence[Edit]) -> Plan:
    # The proxies as the action will leave their memory. After --save, disk is the same.
    proxies = [_as_saved(edited(proxy, own), saves_of(plan)) for proxy in context.snapshot.answering]
    disk_only = () if context.options.save else (*plan.disk_only, *_drains_on_disk(context, own, plan.disk_only))
    apart = {edit.row_id for edit in disk_only}

    def shares_of(edits: Sequence[Edit]) -> list[DiskRows]:
        return [DiskRows(p, [e for e in edits if e.proxy == p.address], disk_only) for p in proxies]

    own = [edit for edit in own if edit.row_id not in apart]
    missed, blocked = _missed_by_a_restart(planner, context, shares_of(own), apart)
    if drains := _drains_on_disk(context, missed, disk_only):
        disk_only, apart = (*disk_only, *drains), apart | {edit.row_id for edit in drains}
        missed = [edit for edit in missed if edit.row_id not in apart]
    shares = shares_of([*missed, *own])
    reasons = blocked | ({} if context.options.save else dict(plan.not_lasting))
    reasons |= {share.proxy.address: share.why_not for share in shares if share.why_not}
    edits = tuple(edit for share in shares for edit in share.edits)
    unusual = {*apart, *(edit.row_id for edit in missed)}
    on_disk = listed(context, ((edit.proxy, f"disk {edit.difference()}") for edit in edits if edit.row_id in unusual))
    plan = replace(
        plan,
        changes=(*plan.changes, *on_disk),
        notes=(*plan.notes, *why_not_lasting(reasons)),
        lasting=(*missed, *own),
        not_lasting=reasons,
        disk_only=disk_only,
    )
    return finish(context, _with_step(plan, edits)) if edits else plan


def why_not_lasting(reasons: Mapping[Address, str]) -> list[str]:
    sentences = [
        f"This will NOT LAST over a restart of {listing(proxy for proxy in reasons if reasons[proxy] == why)}: {why}."
        for why in dict.fromkeys(reasons.values())
    ]
    advice = "Other changes there are not saved. `proxydeck diff` lists them, and the command that saves them."
    return [*sentences, advice] if sentences else []


def forgotten_by_nodes(edits: Sequence[NodeEdit]) -> Iterator[str]:
    for edit in edits:
        if edit.variable != GROUP_PRIMARY and edit.after not in _USUAL_ON_A_NODE:
            yield f"{edit.node} forgets {edit.variable} when it restarts."


def _own_edits(plan: Plan) -> list[Edit]:
    """The edits to memory, after any that a later step overwrites: a `remove` that stops half-way leaves its drain."""
    final = {edit.row_id: edit for edit in plan.rows if edit.before != edit.after}
    stagings = (staging for step in plan.steps if isinstance(step, Reload) for staging in step.stagings)
    loaded = (edit for staging in stagings for edit in staging.journal_rows() if edit.before != edit.after)
    return [*plan.lasting, *(edit for edit in loaded if edit != final.get(edit.row_id, edit)), *final.values()]


def _drains_on_disk(context: Context, own: Sequence[Edit], disk_only: Sequence[Edit]) -> list[Edit]:
    given = {edit.row_id for edit in disk_only}
    # A row that is edited twice, as by `remove`, does not end up drained.
    times = Counter(edit.row_id for edit in own)
    others = [edit for edit in own if edit.row_id not in given and times[edit.row_id] == 1]
    return [edit for proxy in context.snapshot.answering for edit in disk_rows.with_saved_weights(proxy, others)]


def _missed_by_a_restart(
    planner: Planner, context: Context, shares: Sequence[DiskRows], apart: Collection[RowId]
) -> tuple[list[Edit], dict[Address, str]]:
    """Plan the verb again for the proxies as they would start, to see whether it would have to be repeated.

    It would after an earlier trial, for instance, which leaves this run nothing to change in memory. Returns the edits
    that are in force already and so can go to disk too, and by proxy the reason why others cannot.
    """
    proxies = {share.proxy.address: with_disk(share.proxy, share.edits) for share in shares}
    if not any(map(drift.unsaved, proxies.values())):
        return [], {}
    started = context.snapshot.with_proxies(started_from(proxy, Layer.DISK) for proxy in proxies.values())
    try:
        again = planner(replace(context, snapshot=started, options=replace(context.options, save=False)))
    except DeckError:
        # After edits of its own, the command is done or `DiskRows.why_not` says what disk lacks. Without any, it made
        # sense only because of something that is not saved.
        unsaved = (s.proxy.address for s in shares if not (s.own or apart) and drift.unsaved(s.proxy))
        return [], dict.fromkeys(unsaved, "what the command is about has never been saved")
    missed, blocked = [], dict[Address, list[str]]()
    for edit in (edit for edit in again.rows if edit.before != edit.after and edit.row_id not in apart):
        proxy = proxies[edit.proxy]
        if running := _as_in_force(edit, proxy):
            missed.append(running)
        elif drift.compare(proxy, edit.module, Layer.MEMORY, Layer.DISK):
            blocked.setdefault(edit.proxy, []).append(str(edit.difference()))
    if again.writers != again.predicted_writers and again.writers:
        return missed, dict.fromkeys(blocked, f"{listing(again.writers)} would be the writer")
    return missed, {address: f"the command would have to be repeated ({some(own)})" for address, own in blocked.items()}


def _as_in_force(edit: Edit, proxy: Proxy) -> Edit | None:
    """The edit with the values that memory has, or None if memory does not have what it asks for.

    One cell of a changed row is enough, since the others may follow from the old values, as the mark of a drain does.
    """
    live = edit.current(proxy)
    if live is None or edit.after is None:
        return edit if live is edit.after else None
    same = [live.get(column) == cell for column, cell in edit.changes.items()]
    if not (any(same) if edit.before else all(same)):
        return None
    return replace(edit, after=disk_rows.with_cells_of(edit.after, edit, live), secrets={})


def _lasting_recovery(context: Context, plan: Plan) -> Plan:
    assert plan.recovery
    entry, complete = plan.recovery.entry, plan.recovery.complete
    entry = entry.as_trial() if context.options.trial else entry
    edits: list[Edit] = []
    for proxy in context.snapshot.answering:
        left = RecoveredRows(entry, proxy, complete).memory(overwrite=False)
        # By then runtime will be as memory is.
        loaded = started_from(left, Layer.MEMORY)
        stored = {name: table for name, table in proxy.frame.tables.items() if name.startswith(Layer.DISK.value)}
        edits += disk_rows.still_needed(entry, loaded.with_tables(stored), in_force=complete)
    plan = replace(plan, lasting=entry.lasting, disk_only=entry.disk_only) if complete else plan
    return _with_step(plan, tuple(edits)) if edits else plan


def _with_step(plan: Plan, edits: tuple[Edit, ...]) -> Plan:
    """Write to disk once the change is verified, and before the steps at the end that only wait."""
    step, place = SaveOwn(plan.lasting, plan.disk_only, edits), len(plan.steps)
    while place and plan.steps[place - 1].is_passing:
        place -= 1
    return replace(plan, steps=(*plan.steps[:place], step, *plan.steps[place:]))


def _guard_saves(context: Context, plan: Plan, own: Sequence[Edit]) -> Plan:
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
    saved = _as_saved(proxy, saves)
    if not (others := drift.unsaved(saved)):
        return
    # A cluster that is new to disk takes nothing away, whatever it lacks. So the servers count only by their traffic.
    modules = (step.module for step in saves if step.module is not catalog.SERVERS)
    edits = [edit for module in modules for edit in _unsaved_rows(proxy, module)]
    if why := disk_rows.why_worse(proxy, saved, edits):
        advice = f"Save what it relies on with it: `proxydeck diff` lists what is unsaved in {listing(others)}."
        yield Guard("worse-start", f"{proxy.address} would start worse than it would now: {why}. {advice}")


def _unsaved_rows(proxy: Proxy, module: Module) -> Iterator[Edit]:
    for table in proxy.tables_of(module):
        new, old = (
            proxy.rows_by_key(table, each, module.prefix, as_loaded=False) for each in (Layer.MEMORY, Layer.DISK)
        )
        changed = (key for key in new if new[key] != old.get(key))
        yield from (Edit.of(proxy.address, table, old.get(key), new[key], key=proxy.key_of(table)) for key in changed)


def _as_saved(proxy: Proxy, saves: Sequence[Copy]) -> Proxy:
    """The proxy with the disk that it has after whole modules are saved, as by `save` and --save."""
    modules = [step.module for step in saves]
    # The modules of variables share one table.
    saved = with_disk(proxy, [edit for module in modules if module.prefix for edit in _unsaved_rows(proxy, module)])
    names = (name for module in modules if not module.prefix for name in proxy.tables_of(module))
    return saved.with_tables({Layer.DISK.value + name: proxy.table(name) for name in names if not proxy.why_not(name)})
