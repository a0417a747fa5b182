"""The options of each verb in its dialog: a function that builds the intent, and the fields that it reads."""

from collections.abc import Callable, Sequence

from proxydeck.actions.journal import Entry
from proxydeck.actions.outcome import Status
from proxydeck.actions.plan import Intent
from proxydeck.actions.verbs.accept import Accept
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.journalled import Recover, Undo
from proxydeck.actions.verbs.layers import Load, Save
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.reject import Reject
from proxydeck.actions.verbs.reweight import Reweight, parse_weight
from proxydeck.actions.verbs.undrain import Undrain
from proxydeck.model.catalog import MODULES
from proxydeck.model.cluster import Member
from proxydeck.model.text import clock

from ..widgets.fields import Checkbox, Choice, Control, Input

Request = tuple[Callable[[], Intent], Sequence[Control]]
_FAILBACK = "Fail back: let it take the writer if it outranks it"


def _promote(member: Member) -> Request:
    return lambda: Promote(str(member.address)), ()


def _drain(member: Member) -> Request:
    maintenance = Checkbox("Use pxc_maint_mode, not weight 0")
    percona = member.state is not None and "pxc_maint_mode" in member.state.values
    return lambda: Drain(str(member.address), maintenance.value), [maintenance] * percona


def _undrain(member: Member) -> Request:
    failback = Checkbox(_FAILBACK)
    return lambda: Undrain(str(member.address), failback.value), [failback]


def _reweight(member: Member) -> Request:
    weight, reads = Input("Weight", str(member.weight), 9), Checkbox("Only its weight as a reader")
    return lambda: Reweight(str(member.address), parse_weight(weight.value), reads.value), [weight, reads]


def _reject(member: Member) -> Request:
    kill, now = Checkbox("ALL_KILL: drop connections too"), Checkbox("Now, without moving traffic first")
    return lambda: Reject(str(member.address), kill.value, now.value), [kill, now]


def _accept(member: Member) -> Request:
    failback = Checkbox(_FAILBACK)
    return lambda: Accept(str(member.address), failback.value), [failback]


NODE_VERBS: dict[str, Callable[[Member], Request]] = {
    "promote": _promote,
    "drain": _drain,
    "undrain": _undrain,
    "reweight": _reweight,
    "reject": _reject,
    "accept": _accept,
}


def _module(first: Sequence[str]) -> Choice:
    return Choice("Module", list(MODULES), list(MODULES).index(first[0]) if first else 0)


def load(likely: Sequence[str]) -> Request:
    """It starts on the first of the `likely` modules."""
    module, way = _module(likely), Choice("Copy", ["memory to runtime", "disk to memory"])
    return lambda: Load(module.value, from_disk=bool(way.index)), [module, way]


def save(likely: Sequence[str]) -> Request:
    module, way = _module(likely), Choice("Copy", ["memory to disk", "runtime to memory"])
    return lambda: Save(module.value, from_runtime=bool(way.index)), [module, way]


def _entry(entries: Sequence[Entry], *statuses: Status) -> tuple[Callable[[], str | None], list[Control]]:
    found = [entry for entry in reversed(entries) if entry.status in statuses]
    choice = Choice("Entry", [f"{clock(entry.at, date=True)} {entry.title}" for entry in found])
    return lambda: found[choice.index].id if found else None, [choice] if found else []


def undo(entries: Sequence[Entry]) -> Request:
    entry, fields = _entry(entries, Status.DONE, Status.DIVERGED)
    return lambda: Undo(entry()), fields


def recover(entries: Sequence[Entry]) -> Request:
    entry, fields = _entry(entries, Status.UNFINISHED)
    way = Choice("Way", ["as runtime has gone", "complete it", "revert it"])
    later = Choice("Later changes by others", ["refuse", "keep them"])
    return lambda: Recover(entry(), (None, True, False)[way.index], bool(later.index)), [*fields, way, later]
