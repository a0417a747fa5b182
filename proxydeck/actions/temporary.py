"""Settings that an action changes only while it runs, and how they are put back.

They fail safe. A variable is changed at runtime alone, so anybody's LOAD or SAVE restores it. The rules that protect
insert ids are in memory too, so nobody's LOAD drops them. They go in before the delay goes off, and come out only
once every INSERT made without the delay is older than the delay's own timeout.
"""

import asyncio
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

from proxydeck.actions.claimed import ClaimedProxy, check_memory
from proxydeck.actions.edits import Edit, Statement, back_to_runtime, edited
from proxydeck.actions.first_rules import RULES, insert_first
from proxydeck.actions.outcome import Halt
from proxydeck.actions.run import Run
from proxydeck.errors import StatementError
from proxydeck.model import catalog, insert_ids
from proxydeck.model.address import Address
from proxydeck.model.catalog import Layer, Module
from proxydeck.model.connections import DETAILS_VARIABLE
from proxydeck.model.frame import Record
from proxydeck.model.holds import INSERT_TIMEOUT
from proxydeck.model.proxy import Proxy
from proxydeck.model.secrets import is_secret_variable
from proxydeck.model.text import listing, number
from proxydeck.observe.tables import read_module

_VARIABLES = "global_variables"
# The comment of a temporary rule. It lists the values to put back, so that any console can.
_MARK = re.compile(r"\[proxydeck:temporary((?: mysql-\w+=\w+/\w+)*)\]")
_REFUSAL = "LAST_INSERT_ID() is refused for a few seconds, while proxydeck moves the writer. Repeat the transaction."
# A hostgroup with no server. A statement that is really sent there fails.
NOWHERE = 999_999_999
# A LOAD of variables brings the next Galera check forward, to when the monitor next wakes: every half second.
_MONITOR_WAKES_WITHIN = 0.6
_USUAL_TIMEOUT, _LONGEST_TIMEOUT = 10.0, 60.0


def variable(proxy: Proxy, name: str, value: str) -> list[Edit]:
    """The edit that gives a variable that value at runtime. None if it has it, or this ProxySQL lacks it."""
    now = proxy.variables().get(name)
    return [] if now in (None, value) else [_variable_edit(proxy.address, name, now, value)]


def _variable_edit(proxy: Address, name: str, before: str | None, after: str) -> Edit:
    key = {"variable_name": name}
    return Edit(proxy, _VARIABLES, key, {**key, "variable_value": before}, {**key, "variable_value": after})


def _name(edit: Edit) -> str:
    return edit.key.get("variable_name") or ""


def _value(row: Record | None) -> str:
    return (row or {}).get("variable_value") or ""


def protecting_rules(proxies: Sequence[Proxy], delays: Sequence[Edit]) -> list[Edit]:
    """While these are loaded, a statement that asks for the last insert id gets the right one or fails."""
    values = {_name(edit): f"{_value(edit.before)}/{_value(edit.after)}" for edit in delays}
    mark = f"[proxydeck:temporary{''.join(f' {name}={pair}' for name, pair in values.items())}]"
    # A rule can have a session's next statement enter the rules at another flag.
    entries = (row.get("next_query_flagIN") for proxy in proxies for row in proxy.records(RULES, Layer.RUNTIME))
    # ProxySQL answers the plain form itself, but only as exact text. Prepared, it would run on any connection.
    plain = {"match_pattern": insert_ids.PLAIN, "replace_pattern": r"\1 \2", "destination_hostgroup": str(NOWHERE)}
    # Fast routing is skipped when the last of all rules has apply=1, so the last of these has not.
    rules = ({**plain, "apply": "1"}, {"match_pattern": insert_ids.MENTION, "error_msg": _REFUSAL, "apply": "0"})
    flags = sorted({0, *(number(flag) for flag in entries)})
    return insert_first(proxies, [{"flagIN": str(flag), **rule, "comment": mark} for flag in flags for rule in rules])


def is_temporary(rule: Record) -> bool:
    return _MARK.fullmatch(rule.get("comment") or "") is not None


def left_on(proxy: Proxy, journalled: Iterable[Edit] = ()) -> list[Edit]:
    """The temporary settings that are in force on a proxy: by its own rules, and by what a journal entry lists."""
    layers = (Layer.MEMORY, Layer.RUNTIME)
    rules = {row["rule_id"]: row for layer in layers for row in proxy.records(RULES, layer) if is_temporary(row)}
    words = (word for row in rules.values() for word in (row.get("comment") or "").strip("[]").split()[1:])
    marked = [_variable_edit(proxy.address, *re.split("[=/]", word)) for word in words]
    own = (edit for edit in (*marked, *journalled) if edit.proxy == proxy.address and edit.table == _VARIABLES)
    in_force = {_name(edit): edit for edit in own if _is_ours(edit, proxy)}
    return [*in_force.values(), *(Edit.of(proxy.address, RULES, None, row) for row in rules.values())]


def delays_of(edits: Iterable[Edit]) -> list[Edit]:
    return [edit for edit in edits if edit.table == _VARIABLES and _name(edit) != DETAILS_VARIABLE]


def as_running(proxy: Proxy, edits: Iterable[Edit]) -> dict[str, str]:
    """The proxy's variables while those edits are in force."""
    own = (edit for edit in edits if edit.proxy == proxy.address and edit.table == _VARIABLES)
    return {**proxy.variables(), **{_name(edit): _value(edit.after) for edit in own}}


def describe(edit: Edit) -> str:
    if edit.table == RULES:
        return f"rule {edit.key['rule_id']}"
    return f"{_name(edit)}={_value(edit.after)} (usually {_value(edit.before)})"


def rule_wait(proxies: Iterable[Proxy], edits: Iterable[Edit]) -> float:
    """Seconds for which the rules outlive the change of the delay."""
    former = [number(_value(edit.before)) / 1000 for edit in edits if _name(edit) == INSERT_TIMEOUT]
    return min(max(former or [proxy.holds.insert_timeout for proxy in proxies]) or _USUAL_TIMEOUT, _LONGEST_TIMEOUT)


def statements(edits: Sequence[Edit], *, undo: bool = False) -> list[Statement]:
    """What `make` or `put_back` sends when nobody has unloaded edits."""
    found: list[Statement] = []
    for module in (catalog.RULES, catalog.VARIABLES):
        for proxy in dict.fromkeys(edit.proxy for edit in edits):
            own = [edit for edit in edits if edit.module is module and edit.proxy == proxy]
            changes = [edit.reversed() if undo else edit for edit in own]
            afterwards = [] if undo or module is catalog.RULES else [edit.reversed() for edit in own]
            found += _load(proxy, module, changes, afterwards) if own else []
    return found


def _load(proxy: Address, module: Module, changes: Sequence[Edit], afterwards: Sequence[Edit]) -> list[Statement]:
    load = Statement.plain(proxy, f"LOAD {module.keyword} TO RUNTIME")
    return [*(edit.statement() for edit in changes), load, *(edit.statement() for edit in afterwards)]


def adopt(run: Run, leftovers: Sequence[Edit]) -> None:
    """Take over an earlier action's temporary settings. Its delay may have been put back only a moment ago."""
    if leftovers:
        run.temporary += leftovers
        run.committed = True
        run.rules_needed_until = time.monotonic() + rule_wait(run.snapshot.answering, leftovers)


async def make(run: Run, edits: Sequence[Edit]) -> None:
    """Put edits of one module in force, and read them back."""
    if not (edits := [edit for edit in edits if edit not in run.temporary]):
        return
    module = edits[0].module
    proxies = await run.all(lambda address, link: read_module(link, run.planned(address), module))
    if taken := [edit for edit in edits if not _is_free(edit, proxies[edit.proxy])]:
        raise Halt.stale_plan(f"somebody has changed {listing(edit.difference().subject for edit in taken)}.")
    run.temporary += edits
    await run.all(lambda address, link: _send(run, link, proxies[address], edits, undo=False))


async def put_back(run: Run, edits: Sequence[Edit]) -> None:
    """Undo edits of one module. A proxy that cannot be seen to have done so drops out, and keeps them listed."""
    if not (edits := [edit for edit in edits if edit in run.temporary]):
        return

    async def undo(address: Address, link: ClaimedProxy) -> None:
        await _send(run, link, await read_module(link, run.planned(address), edits[0].module), edits, undo=True)
        run.temporary = [edit for edit in run.temporary if edit.proxy != address or edit not in edits]

    await run.each(undo)


async def restore_delays(run: Run) -> None:
    if delays := [edit for edit in delays_of(run.temporary) if edit.proxy in run.proxies]:
        await put_back(run, delays)
        run.rules_needed_until = time.monotonic() + rule_wait(run.snapshot.answering, delays)
        run.say(f"Put back: {listing(dict.fromkeys(f'{_name(edit)}={_value(edit.before)}' for edit in delays))}.")


async def restore_all(run: Run) -> None:
    """Neither an interruption nor a failed step cuts this short."""
    await restore_delays(run)
    await put_back(run, [edit for edit in run.temporary if _name(edit) == DETAILS_VARIABLE])
    rules = [edit for edit in run.temporary if edit.table == RULES and edit.proxy in run.proxies]
    if rules and (left := run.rules_needed_until - time.monotonic()) > 0:
        run.say(f"The rules that protect insert ids stay for another {left:.0f} s. Traffic is not held.")
        while run.proxies and (left := run.rules_needed_until - time.monotonic()) > 0:
            await run.renew()
            await asyncio.sleep(min(left, 1))
    await put_back(run, rules)


def _is_in(edit: Edit, proxy: Proxy, layer: Layer) -> bool:
    """Whether a layer is as the edit would leave it."""
    if edit.table == _VARIABLES:
        return proxy.variables(layer).get(_name(edit)) == _value(edit.after)
    rows = [row for row in proxy.records(RULES, layer) if edit.matches(row)]
    return any(map(is_temporary, rows)) if edit.after else not rows


def _is_free(edit: Edit, proxy: Proxy) -> bool:
    """Whether the edit would still change what it was planned to. A rule's id must be free in memory too."""
    layers = (Layer.RUNTIME,) if edit.table == _VARIABLES else (Layer.RUNTIME, Layer.MEMORY)
    return all(_is_in(edit.reversed(), proxy, layer) for layer in layers)


async def _send(run: Run, link: ClaimedProxy, proxy: Proxy, edits: Sequence[Edit], *, undo: bool) -> None:
    """Load this proxy's share of the edits, or their reverse. Unloaded edits of others are set aside for the LOAD."""
    module = edits[0].module
    own = [edit for edit in edits if edit.proxy == proxy.address]
    if undo:
        own = [edit for edit in own if _is_ours(edit, proxy)]
    if not own:
        return
    keys = [edit.key for edit in own]
    pending = (edit for table in module.tables for edit in back_to_runtime(proxy, table, module.prefix))
    # We do not know a password, so it cannot be set aside. The plan is refused if one is waiting.
    aside = [edit for edit in pending if edit.key not in keys and not is_secret_variable(_name(edit))]
    changes = [edit.reversed() if undo else edit for edit in own]
    afterwards = [edit.reversed() for edit in aside]
    if module is catalog.VARIABLES:
        for edit, change in zip(own, changes, strict=True):
            # Memory keeps what it had, unless a SAVE FROM RUNTIME has put our value there.
            stored = edit.before if edit.current(proxy) == edit.after else edit.current(proxy)
            if stored != change.after:
                afterwards.append(replace(change, before=change.after, after=stored))
    loading = [*aside, *(replace(change, before=change.current(proxy)) for change in changes)]

    async def look() -> None:
        await check_memory(link, edited(proxy, loading), module, [edit.difference().subject for edit in own])

    looked = link.now()
    for edit in loading:
        await link.edit(edit)
    await link.command(f"LOAD {module.keyword} TO RUNTIME", look, looked)
    for edit in afterwards:
        await link.edit(edit)
    if module is catalog.VARIABLES:
        run.extra_check_by = time.monotonic() + _MONITOR_WAKES_WITHIN
    now = await read_module(link, proxy, module)
    if missed := [edit.difference().subject for edit in changes if not _is_in(edit, now, Layer.RUNTIME)]:
        raise StatementError(f"runtime did not take the change of {listing(missed)}")
    # Somebody may have saved meanwhile, and a restart would then bring the settings back.
    for edit in (edit for edit in own if undo and _is_in(edit, now, Layer.DISK)):
        await link.write(replace(edit.reversed(), table=Layer.DISK.value + edit.table).statement().sql)


def _is_ours(edit: Edit, proxy: Proxy) -> bool:
    """Whether the setting is still as the edit left it. If not, somebody else has decided since."""
    replaced = edit.table == RULES and not is_temporary(edit.current(proxy) or edit.after or {})
    return not replaced and any(_is_in(edit, proxy, layer) for layer in (Layer.RUNTIME, Layer.MEMORY))
