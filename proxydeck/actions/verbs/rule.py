"""`rule`: adding, changing, moving and removing the operator's own query rules, and those for one digest."""

import math
import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import field, replace

from proxydeck.actions.intent import EDITS_WHOLE_PROXY, Intent
from proxydeck.actions.planning import row_edits
from proxydeck.actions.planning.afterwards import state_after
from proxydeck.actions.planning.draft import plan_change
from proxydeck.actions.planning.finishing import finish_urgent
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.actions.planning.row_edits import Typed
from proxydeck.actions.planning.rule_order import Place, renumbering, renumbering_on_disk
from proxydeck.clients.query_counts import QueryCounts, QueryKey, QueryTotal, parse_digest
from proxydeck.errors import InputError, Refused
from proxydeck.frozen import frozen
from proxydeck.model.digests import TRANSACTION_CONTROL
from proxydeck.model.edits import Change, Edit, Guard, edited
from proxydeck.model.frame import Cell, Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog, columns
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import RULES
from proxydeck.model.text import listing, number, some
from proxydeck.observe.observer import Observer
from proxydeck.observe.traffic import read_with_queries
from proxydeck.rules import rule_checks
from proxydeck.rules.chain import BLOCKED, DIGEST_MARK, Chain, ClientQuery, Router, clients_of
from proxydeck.rules.dead_rules import dead_rules
from proxydeck.rules.first_rules import insert_first
from proxydeck.rules.keeping_rules import KeepingRules
from proxydeck.rules.routing import rule_summary
from proxydeck.rules.rule_checks import Rerouting, RouterPair, only_reads
from proxydeck.rules.temporary_settings import is_temporary

# Each effect, and the column that it sets.
EFFECTS = {
    "block": "error_msg",
    "reroute": "destination_hostgroup",
    "cache": "cache_ttl",
    "limit": "timeout",
    "delay": "delay",
}
_LONGEST_SECONDS = 86400
_TEXT_SHOWN = 300


def parse_id(text: str) -> int:
    try:
        rule_id = int(text)
    except ValueError:
        rule_id = columns.LARGEST + 1
    if abs(rule_id) > columns.LARGEST:
        raise InputError(f"{text[:60]!r} is not the id of a rule. `proxydeck rules` lists them.")
    return rule_id


def _cells(typed: Typed) -> dict[str, Cell]:
    cells = columns.parse_cells(RULES, typed)
    if not cells:
        raise InputError("Give at least one of the rule's columns, such as --match-digest. See `rule add --help`.")
    if "rule_id" in cells:
        raise InputError("A rule's id is its place. Change it with `rule move`.")
    if digest := cells.get("digest"):
        cells["digest"] = parse_digest(digest)
    if modifiers := cells.get("re_modifiers"):
        words = [word.strip().upper() for word in modifiers.split(",")]
        if not {"CASELESS", "GLOBAL"}.issuperset(words):
            raise InputError(f"re_modifiers takes CASELESS, GLOBAL or both with a comma, not {modifiers[:60]!r}.")
        cells["re_modifiers"] = ",".join(words)
    # ProxySQL takes empty text as a value: an empty error_msg fails statements, and an empty pattern matches all.
    for name in ("match_digest", "match_pattern", "error_msg"):
        if cells.get(name) == "":
            raise InputError(
                f"{name} is empty, which ProxySQL does not read as unset. To unset it, give --null {name}."
            )
    return cells


@frozen
class _RuleEdits:
    change: Change
    # The id that the rule has afterwards, unless it is removed.
    rule_id: int | None = None
    new_ids: Mapping[int, int] = field(default_factory=dict)
    # What the edits amount to, where the edits themselves would be hard to read.
    summary: Sequence[str] = ()
    former_id: int | None = None
    # The rows that memory has already, and that are to be on disk too.
    present: Sequence[Edit] = ()


class RuleIntent(Intent):
    """What the verbs share: the rule is checked, and the plan says which statements go somewhere else."""

    unused_options = EDITS_WHOLE_PROXY

    async def look(self, observer: Observer) -> tuple[Snapshot, Intent]:
        return await read_with_queries(observer), self

    @abstractmethod
    def _edits(self, snapshot: Snapshot) -> _RuleEdits: ...

    def plan(self, context: Context) -> Plan:
        snapshot = context.snapshot
        row_edits.require_table(snapshot, RULES)
        wanted = self._edits(snapshot)
        change = replace(wanted.change, saves=[catalog.RULES])
        plan = _lasting(plan_change(context, change), snapshot, wanted)
        if not change.edits and not plan.steps:
            return plan
        rerouting = Rerouting(map(RouterPair.of, snapshot.answering, state_after(snapshot, plan).answering))
        notes, is_active = list[str](), False
        for _, after, old, new in rerouting.pairs:
            for rule in row_edits.rows_with(after, RULES, {"rule_id": str(wanted.rule_id), "active": "1"}):
                is_active = True
                rule_checks.refuse_useless(rule, new, was_dead=wanted.former_id in dead_rules(old.chain.rules))
                notes += rule_checks.warnings_about(rule, new)
            notes += _newly_dead(old, new, wanted)
        notes = [*rerouting.notes(), *(rerouting.note_on(str(wanted.rule_id)) if is_active else ()), *notes]
        own = {str(edit.difference()) for edit in change.edits} if wanted.summary else set()
        return replace(
            plan,
            notes=tuple(dict.fromkeys([*notes, *plan.notes])),
            changes=(*wanted.summary, *(line for line in plan.changes if not line.startswith(tuple(own)))),
            confirm_names=("block",) if rerouting.makes_statements_fail else (),
        )


def _lasting(plan: Plan, snapshot: Snapshot, wanted: _RuleEdits) -> Plan:
    """Only the new ids are the action's own. What the renumbered rules say may be somebody's unsaved edit."""
    edits = wanted.change.edits
    on_disk = tuple(edit for proxy in snapshot.answering for edit in renumbering_on_disk(proxy, wanted.new_ids, edits))
    moved = wanted.former_id if wanted.former_id in wanted.new_ids and edits else None
    unsaved = (
        proxy.address
        for proxy in snapshot.answering
        if moved is not None and all(row["rule_id"] != str(moved) for row in proxy.records(RULES, Layer.DISK))
    )
    reasons = dict.fromkeys(unsaved, f"{RULES} {moved} has never been saved")
    return replace(plan, lasting=tuple(wanted.present), disk_only=on_disk, not_lasting=reasons)


def _newly_dead(old: Router, new: Router, wanted: _RuleEdits) -> Iterator[str]:
    known = {wanted.rule_id, *(wanted.new_ids.get(rule_id, rule_id) for rule_id in dead_rules(old.chain.rules))}
    by_reason: dict[str, list[int]] = {}
    for rule_id, dead in dead_rules(new.chain.rules).items():
        if rule_id not in known:
            by_reason.setdefault(dead.reason, []).append(rule_id)
    return (f"Rule {some(ids)} can NO LONGER match: {reason}." for reason, ids in by_reason.items())


def _found(snapshot: Snapshot, rule_id: int, *, everywhere: bool = True) -> list[tuple[Proxy, Record]]:
    """The rule in the memory of each proxy."""
    key = {"rule_id": str(rule_id)}
    found = [(proxy, row) for proxy in snapshot.answering for row in row_edits.rows_with(proxy, RULES, key)]
    if any(is_temporary(row) for _, row in found):
        raise InputError(
            f"Rule {rule_id} is temporary, and belongs to a switch. If that has died, run `proxydeck recover`."
        )
    lacking = [proxy.address for proxy in snapshot.answering if not row_edits.rows_with(proxy, RULES, key)]
    if everywhere and lacking:
        advice = "Add it there, or name only the others with -h." if found else "`proxydeck rules` lists them."
        raise InputError(f"There is no rule {rule_id} in memory on {listing(lacking)}. {advice}")
    return found


def _same_everywhere(found: Sequence[tuple[Proxy, Record]], ignored: Sequence[str] = ()) -> list[Guard]:
    """Refuse if one id stands for different rules. A column that only some proxies have does not count."""
    for proxy, row in found[1:]:
        first, model = found[0]
        if names := [name for name in row if name in model and name not in ignored and row[name] != model[name]]:
            message = f"Rule {row['rule_id']} differs between {first.address} and {proxy.address} in {listing(names)}."
            return [Guard("proxies-differ", f"{message} It may not be the same rule.")]
    return []


def _renumbered(new_ids: Mapping[int, int]) -> list[str]:
    return [f"{RULES} {old}: becomes rule {new}" for old, new in new_ids.items()]


@frozen
class AddRule(RuleIntent):
    """The rule is active unless `typed` says otherwise."""

    typed: Typed
    place: Place = field(default_factory=Place)

    def __post_init__(self) -> None:
        _cells(self.typed)

    def _edits(self, snapshot: Snapshot) -> _RuleEdits:
        given = _cells(self.typed)
        row_edits.require_table(snapshot, RULES, given)
        cells = {"active": "1", **given}
        twins = {proxy.address: self._twin(proxy, cells) for proxy in snapshot.answering}
        lacking = [proxy for proxy in snapshot.answering if twins[proxy.address] is None]
        existing = next((rule_id for rule_id in twins.values() if rule_id is not None), None)
        rule_id, new_ids = self.place.find(lacking) if existing is None else Place(existing).find(lacking)
        row = {"rule_id": str(rule_id), **cells}
        edits = [edit for proxy in lacking for edit in renumbering(proxy, new_ids, row)]
        change = Change(
            f"rule add{row_edits.as_options(RULES, given)}{self.place}",
            edits=edits,
            reconcile=row_edits.meant_to_load(snapshot, RULES, edits, str(rule_id), None),
            already=f"That rule is already there, as rule {rule_id}.{self._how_to_move(snapshot, existing)}",
        )
        where = "" if len(lacking) == len(twins) else f" (on {listing(proxy.address for proxy in lacking)})"
        summary = [f"{RULES} {rule_id}: added, {rule_summary(row)}{where}", *_renumbered(new_ids)]
        present = [
            Edit.of(proxy.address, RULES, None, twin)
            for proxy in snapshot.answering
            for twin in row_edits.rows_with(proxy, RULES, {"rule_id": str(twins[proxy.address])})
            if twin not in proxy.records(RULES, Layer.DISK)
        ]
        return _RuleEdits(change, rule_id, new_ids, summary if edits else (), present=present)

    def _how_to_move(self, snapshot: Snapshot, rule_id: int | None) -> str:
        """What to add about an equal rule that does not stand where the command asks."""
        if rule_id is None or self.place == Place() or rule_id in (self.place.before, self.place.after):
            return ""
        with suppress(InputError):
            if self.place.find(snapshot.answering, rule_id)[0] == rule_id:
                return ""
        command = f"{self.place} -- {rule_id}" if rule_id < 0 else f" {rule_id}{self.place}"
        return f" It was NOT moved. To move it, run `proxydeck rule move{command}`."

    def _twin(self, proxy: Proxy, cells: Record) -> int | None:
        """The id of an equal rule, so that repeating the command adds nothing."""
        asked = {} if self.place.rule_id is None else {"rule_id": str(self.place.rule_id)}
        equal = row_edits.rows_with(proxy, RULES, row_edits.new_row(proxy, RULES, {**cells, **asked}))
        return number(equal[0]["rule_id"]) if equal else None


@frozen
class SetRule(RuleIntent):
    """`enable` and `disable` are this with the column `active`."""

    rule_id: int
    typed: Typed

    def __post_init__(self) -> None:
        _cells(self.typed)

    def _edits(self, snapshot: Snapshot) -> _RuleEdits:
        cells = _cells(self.typed)
        row_edits.require_table(snapshot, RULES, cells)
        found = _found(snapshot, self.rule_id)
        edits = [edit for proxy, row in found for edit in row_edits.change_rows(proxy, RULES, [row], cells)]
        verb = {"1": "enable", "0": "disable"}[cells["active"] or ""] if list(cells) == ["active"] else "set"
        stays_off = verb == "set" and any((edit.after or {}).get("active") == "0" for edit in edits)
        change = Change(
            f"rule {verb} {self.rule_id}{row_edits.as_options(RULES, cells) if verb == 'set' else ''}",
            edits=edits,
            reconcile=row_edits.meant_to_load(snapshot, RULES, edits, str(self.rule_id), cells),
            guards=_same_everywhere(found, list(cells)) if edits else (),
            notes=[f"Rule {self.rule_id} is inactive, so it has no effect until it is enabled."] * stays_off,
            already=f"Rule {self.rule_id} {'already has those values' if verb == 'set' else f'is already {verb}d'}.",
        )
        return _RuleEdits(change, self.rule_id, former_id=self.rule_id)


@frozen
class MoveRule(RuleIntent):
    rule_id: int
    place: Place

    def _edits(self, snapshot: Snapshot) -> _RuleEdits:
        found = _found(snapshot, self.rule_id)
        rule_id, others = self.place.find(snapshot.answering, self.rule_id)
        new_ids = {self.rule_id: rule_id, **others}
        edits: list[Edit] = [edit for proxy in snapshot.answering for edit in renumbering(proxy, new_ids)]
        place = self.place if self.place.rule_id is None else f" {rule_id}"
        change = Change(
            f"rule move {self.rule_id}{place}",
            edits=edits,
            guards=_same_everywhere(found) if edits else (),
            already=f"Rule {self.rule_id} is already there.",
        )
        return _RuleEdits(change, rule_id, new_ids, _renumbered(new_ids) if edits else (), self.rule_id)


@frozen
class RemoveRule(RuleIntent):
    rule_id: int

    def _edits(self, snapshot: Snapshot) -> _RuleEdits:
        found = _found(snapshot, self.rule_id, everywhere=False)
        edits = [edit for proxy, row in found for edit in row_edits.remove_rows(proxy, RULES, [row])]
        change = Change(
            f"rule remove {self.rule_id}",
            edits=edits,
            reconcile=row_edits.meant_to_load(snapshot, RULES, edits, str(self.rule_id), None),
            guards=_same_everywhere(found),
            notes=[f"The rule: {rule_summary(row)}. `proxydeck undo` brings it back." for _, row in found[:1]],
            already=f"There is no rule {self.rule_id}.",
        )
        return _RuleEdits(change)


def parse_value(effect: str, text: str | None) -> int | None:
    """The hostgroup of `reroute`, or the milliseconds of the effects that take a time in seconds."""
    if effect not in EFFECTS:
        raise InputError(f"A rule cannot {effect!r}. Choose from: {listing(EFFECTS)}.")
    text = (text or "").strip()
    if effect == "block":
        if text:
            raise InputError(f"`block` takes no value, so leave out {text!r}.")
        return None
    if effect == "reroute":
        if not re.fullmatch("[0-9]{1,9}", text):
            raise InputError("`reroute` needs the number of a hostgroup. `proxydeck hostgroups` lists them.")
        return int(text)
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0.001 <= seconds <= _LONGEST_SECONDS:
        raise InputError(f"`{effect}` needs a number of seconds from 0.001 to {_LONGEST_SECONDS}, such as 5.")
    return round(seconds * 1000)


@frozen
class DigestRule(Intent):
    """`rule block`, `reroute`, `cache`, `limit` and `delay`: a query rule for one digest, ahead of all other rules.

    A digest has one such rule for each user that is named, and one for all. A second effect is added to it.
    """

    unused_options = EDITS_WHOLE_PROXY

    effect: str
    digest: str
    # What `parse_value` returns.
    value: int | None = None
    user: str | None = None

    async def look(self, observer: Observer) -> tuple[Snapshot, Intent]:
        return await read_with_queries(observer, self.digest), self

    def plan(self, context: Context) -> Plan:
        seen = self._seen(context.snapshot)
        text = next(iter(seen.values())).text
        if TRANSACTION_CONTROL.match(text):
            raise InputError("This statement begins or ends transactions, and a rule for it would hit them all.")
        if self.effect == "cache" and not only_reads(text):
            raise InputError(f"Only a SELECT that locks nothing can be cached, and this is: {text[:_TEXT_SHOWN]}")
        value = "" if self.value is None else f" {self.value if self.effect == 'reroute' else f'{self.value / 1000:g}'}"
        edits = self._edits(context.snapshot, seen)
        for proxy in context.snapshot.answering:
            self._refuse_overruled(edited(proxy, edits), seen)
        change = Change(
            f"rule {self.effect} {self.digest}{value}{f' --client-user {self.user}' if self.user else ''}",
            edits=edits,
            saves=[catalog.RULES],
            notes=[
                f"The statement: {text[:_TEXT_SHOWN]}",
                f"{self._consequence()} This applies to {f'user {self.user} only' if self.user else 'every user'}.",
                f"So far it was run by {some(dict.fromkeys(key.user for key in seen))}.",
                "`proxydeck undo` takes the rule back.",
            ],
            already="The rule is already there.",
        )
        silent = [proxy.address for proxy in context.snapshot.proxies if proxy.error]
        plan = finish_urgent(context, plan_change(context, change), silent, "does NOT get the rule. Repeat the command")
        return replace(plan, confirm_names=(self.effect,)) if self.effect == "block" and plan.steps else plan

    def _seen(self, snapshot: Snapshot) -> Mapping[QueryKey, QueryTotal]:
        counts = filter(None, map(QueryCounts.of, snapshot.answering))
        seen = {key: total for each in counts for key, total in each.totals.items() if key.digest == self.digest}
        if not seen and (reason := snapshot.proxy.why_not(catalog.QUERY_COUNTS)):
            raise Refused(f"The digests cannot be read: {reason}.")
        if not seen:
            raise InputError(f"No proxy has counted the digest {self.digest}. Take one from `proxydeck queries`.")
        if self.user and all(key.user != self.user for key in seen):
            users = some(dict.fromkeys(key.user for key in seen))
            raise InputError(f"User {self.user!r} has not run this statement. Those who have are: {users}.")
        return {key: total for key, total in seen.items() if self.user in (None, key.user)}

    def _edits(self, snapshot: Snapshot, seen: Mapping[QueryKey, QueryTotal]) -> list[Edit]:
        cells = {EFFECTS[self.effect]: BLOCKED if self.value is None else str(self.value), "active": "1"}
        if self.effect in ("block", "reroute"):
            # Otherwise a later rule would choose the hostgroup again.
            cells["apply"] = "1"
        # The statement then no longer reaches a rule that pins its session, so this one takes that over.
        if self.effect == "reroute" and any(
            KeepingRules(proxy, Layer.RUNTIME, clients_of({"username": key.user})).keeps(total.text, self.digest)
            for proxy in snapshot.answering
            for key, total in seen.items()
        ):
            cells["multiplex"] = "0"
        identity = {"digest": self.digest, "username": self.user, "comment": f"{DIGEST_MARK} {self.digest}"}
        edits, lacking = [], []
        for proxy in snapshot.answering:
            own = next(iter(row_edits.rows_with(proxy, RULES, identity)), None)
            if own is None:
                lacking.append(proxy.address)
            elif not cells.items() <= own.items():
                edits.append(Edit.of(proxy.address, RULES, own, {**own, **cells}))
        new = insert_first(snapshot.answering, [{**identity, "apply": "0", **cells}])
        return [*edits, *(_with_id_of_others(edit, snapshot, identity) for edit in new if edit.proxy in lacking)]

    def _refuse_overruled(self, proxy: Proxy, seen: Mapping[QueryKey, QueryTotal]) -> None:
        """Our rule is the first, and the last one that sets a value decides it."""
        column, chain = EFFECTS[self.effect], Chain.of(proxy.records(RULES), proxy.variables())
        for key, total in seen.items():
            query = ClientQuery(None, total.text, self.digest, key.user, key.schema)
            last = next(chain.walks(query)).last_to_set(column)
            if last and self.value is not None and last[column] != str(self.value):
                raise Refused(
                    f"Rule {last['rule_id']} also matches this statement, and its {column}={last[column]} would win "
                    f"for {key.user}. Change that rule with `proxydeck rule`. Nothing was changed."
                )

    def _consequence(self) -> str:
        time = f"{(self.value or 0) / 1000:g} s"
        return {
            "block": "It FAILS from now on, with error 1148. Runs that have begun go on.",
            "reroute": f"It goes to hostgroup {self.value}, except in a transaction. No later rule is tried for it.",
            "cache": f"Clients get answers that are up to {time} old, also inside a transaction. "
            "ProxySQL does not cache prepared statements.",
            "limit": f"ProxySQL ends each run that takes over {time}, and its client gets an error.",
            "delay": f"Each run first waits for {time}, and its transaction keeps its locks meanwhile.",
        }[self.effect]


def _with_id_of_others(edit: Edit, snapshot: Snapshot, identity: Record) -> Edit:
    """A proxy that missed the rule gets it with the id that it has on the others, if that is free."""
    known = (row["rule_id"] for p in snapshot.answering for row in row_edits.rows_with(p, RULES, identity))
    taken = {row["rule_id"] for p in snapshot.answering if p.address == edit.proxy for row in p.records(RULES)}
    rule_id = next((each for each in known if each not in taken), edit.key["rule_id"])
    return Edit.of(edit.proxy, RULES, None, {**(edit.after or {}), "rule_id": rule_id})
