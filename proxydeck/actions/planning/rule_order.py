"""Giving a query rule its place. ProxySQL tries rules by id, so a place is an id, and others may have to make room."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, takewhile

from proxydeck.actions.planning import row_edits
from proxydeck.errors import InputError
from proxydeck.frozen import frozen
from proxydeck.model.edits import Edit
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import LARGEST, RULES
from proxydeck.model.text import listing, number
from proxydeck.rules.temporary_settings import is_temporary

_STEP = 10


def is_proxydecks(rule: Record) -> bool:
    """Whether proxydeck put the rule ahead of the others: for drivers, for one digest, or during a switch."""
    return is_temporary(rule) or (rule.get("comment") or "").startswith("proxydeck: ")


@frozen
class Place:
    """Where a rule is to stand. With nothing set, it is the last."""

    rule_id: int | None = None
    before: int | None = None
    after: int | None = None
    first: bool = False
    last: bool = False

    def __post_init__(self) -> None:
        if sum(each is not None for each in (self.rule_id, self.before, self.after)) + self.first + self.last > 1:
            raise InputError("Give the rule one place: an id, --before, --after, --first or --last.")

    def __str__(self) -> str:
        """As it would be typed after a command."""
        given = {"--rule-id": self.rule_id, "--before": self.before, "--after": self.after}
        ends = " --first" * self.first + " --last" * self.last
        return "".join(f" {flag} {id_}" for flag, id_ in given.items() if id_ is not None) + ends

    def find(self, proxies: Sequence[Proxy], moving: int | None = None) -> tuple[int, dict[int, int]]:
        """The rule's id, which is the same on every proxy, and the new id of each rule that must make room."""
        layers = (Layer.RUNTIME, Layer.MEMORY)
        rules = {number(row["rule_id"]): row for p in proxies for layer in layers for row in p.records(RULES, layer)}
        ids = sorted(id_ for id_ in rules if id_ != moving)
        if self.rule_id is not None:
            if self.rule_id in ids:
                raise InputError(f"There is already a rule {self.rule_id}. Give a free id, or --before {self.rule_id}.")
            return self.rule_id, {}
        index = self._index(ids, rules)
        low, high = ids[index - 1] if index else None, ids[index] if index < len(ids) else None
        if moving is not None and (low is None or low < moving) and (high is None or moving < high):
            return moving, {}
        chosen = _id_between(low, high)
        shifted = {id_: id_ + 1 for id_ in takewhile(set(ids).__contains__, count(chosen))}
        if own := [id_ for id_ in shifted if is_proxydecks(rules[id_])]:
            raise InputError(
                f"There is no free id there, and rule {listing(own)} is proxydeck's own, which keeps its id. "
                f"Use --after {own[-1]}, or give a free id."
            )
        if max([chosen, *shifted.values()]) > LARGEST:
            raise InputError(f"A rule's id cannot be over {LARGEST}. Give a free id.")
        return chosen, shifted

    def _index(self, ids: list[int], rules: Mapping[int, Record]) -> int:
        """How many rules come before it."""
        if self.first:
            return sum(1 for _ in takewhile(lambda id_: is_proxydecks(rules[id_]), ids))
        other = self.after if self.before is None else self.before
        if other is None:
            return len(ids)
        if other not in ids:
            raise InputError(f"There is no other rule {other} to place it by. `proxydeck rules` lists them.")
        return ids.index(other) + (self.before is None)


def renumbering(proxy: Proxy, new_ids: Mapping[int, int], added: Record | None = None) -> Iterator[Edit]:
    """The edits that give rules new ids, and perhaps add one. There is one edit for each id, as `undo` needs."""
    old = {number(row["rule_id"]): row for row in proxy.records(RULES)}
    new = {id_: row for id_, row in old.items() if id_ not in new_ids}
    new |= {new_ids[id_]: {**row, "rule_id": str(new_ids[id_])} for id_, row in old.items() if id_ in new_ids}
    if added:
        id_, insert = number(added["rule_id"]), row_edits.add_row(proxy, RULES, added)
        if id_ in old:
            new[id_] = row_edits.new_row(proxy, RULES, added)
            if unknown := [column for column in old[id_] if column not in new[id_]]:
                raise InputError(
                    f"The new rule would take over the row of rule {id_}, and the default of {listing(unknown)} is not "
                    "known. Add it at a free id, and then move it."
                )
        else:
            yield insert
    # From the last id down, so that each rule is at its new id before it leaves the old one.
    for id_ in sorted({*old, *new}, key=lambda id_: (id_ not in new, -id_)):
        if old.get(id_) != new.get(id_):
            yield Edit.of(proxy.address, RULES, old.get(id_), new.get(id_))


def renumbering_on_disk(proxy: Proxy, new_ids: Mapping[int, int], edits: Sequence[Edit]) -> Iterator[Edit]:
    """For the `edits` of a renumbering, those that give disk's own rules the new ids. None if disk is as memory."""
    saved, running = (
        {number(row["rule_id"]): row for row in proxy.records(RULES, layer)} for layer in (Layer.DISK, Layer.MEMORY)
    )
    if all(saved.get(id_) == running.get(id_) for id_ in new_ids):
        return
    sources = {new: old for old, new in new_ids.items()}
    for edit in (edit for edit in edits if edit.proxy == proxy.address):
        id_ = number(edit.key["rule_id"])
        if id_ in sources:
            row = saved.get(sources[id_])
            yield replace(edit, before=saved.get(id_), after=row and {**row, "rule_id": str(id_)})
        elif id_ in new_ids:
            yield replace(edit, before=saved.get(id_))


def _id_between(low: int | None, high: int | None) -> int:
    """An id that leaves room on both sides. It is `high` itself if there is no room."""
    if high is None:
        return max(0, low or 0) // _STEP * _STEP + _STEP
    if low is None:
        return high // 2 if high > 1 else high - 1
    return max(low + 1, (low + high) // 2)
