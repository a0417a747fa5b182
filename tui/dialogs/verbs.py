"""For each verb, the fields that its plan dialog has beside the usual options, and how they make an intent."""

from collections.abc import Callable, Collection, Mapping
from importlib import import_module
from typing import cast

from textual import on
from textual.app import ComposeResult
from textual.containers import HorizontalGroup, VerticalGroup
from textual.widget import Widget
from textual.widgets import Select

from proxydeck.actions.intent import Intent, UserInput
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.layer_copy import ALL
from proxydeck.actions.verbs.bootstrap import Bootstrap
from proxydeck.actions.verbs.kill import KillOnNode
from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.recover import Recover
from proxydeck.actions.verbs.rule import DigestRule, parse_value
from proxydeck.actions.verbs.save import Save
from proxydeck.actions.verbs.undo import Undo
from proxydeck.clients.locks import LockRow
from proxydeck.errors import InputError
from proxydeck.model import drift
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member
from proxydeck.model.config import Server
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import clock
from proxydeck.observe.rates import BusyQuery
from proxydeck.topology import operations_of
from proxydeck.tui.messages import Propose
from proxydeck.tui.state import State
from proxydeck.tui.widgets.controls import ChoiceField, OptionalField, TextField, TickBox

_EFFECTS = {
    "block": "block it",
    "reroute": "reroute it to the hostgroup in Value",
    "cache": "cache its answers for Value seconds",
    "limit": "limit each run to Value seconds",
    "delay": "delay each run by Value seconds",
}
_SEVERAL = "several"
_BOXES_IN_A_LINE = 3


def for_node(name: str, snapshot: Snapshot, cluster: Cluster, member: Member, row: Server | None = None) -> Propose:
    """A control for each of the verb's inputs that means something here. With `row`, the verb is about that row."""
    module = name.replace("-", "_")
    verb = getattr(import_module(f"proxydeck.actions.verbs.{module}"), module.title().replace("_", ""))
    inputs: dict[str, UserInput] = {field.name: given for field, given in verb.inputs()}
    known: dict[str, object] = {"node": str(member.address)} if "node" in inputs else {}
    offered = operations_of(snapshot, cluster).choices(member)
    if row and "hostgroup" in inputs and not inputs["hostgroup"].label:
        known, offered = {**known, "hostgroup": row.hostgroup}, set()
    texts = {f: TextField(i.label, str(getattr(row or member, f)), width=10) for f, i in inputs.items() if i.parse}
    optional = {f: OptionalField(i.label, hint="none") for f, i in inputs.items() if f in offered and i.metavar}
    offered -= optional.keys()
    # Each box, with the value that it stands for.
    boxes: dict[str, tuple[TickBox, object]] = {f: (TickBox(i.label), True) for f, i in inputs.items() if f in offered}
    if row and "hostgroup" in inputs.keys() - known.keys():
        boxes["hostgroup"] = TickBox(f"{inputs['hostgroup'].label} {row.hostgroup}"), row.hostgroup

    def intent() -> Intent:
        typed = {field: (inputs[field].parse or str)(text.value) for field, text in texts.items()}
        typed |= {field: text.value for field, text in optional.items() if text.value.strip()}
        ticked = {field: value for field, (box, value) in boxes.items() if box.value}
        return cast(Intent, verb(**known, **typed, **ticked))

    fields = [*texts.values(), *optional.values(), *(box for box, _ in boxes.values())]
    return Propose(f"{name} {known.get('node', '')}".rstrip(), intent, fields, cluster)


def bootstrap(member: Member, cluster: Cluster, last_positions: Mapping[Address, int]) -> Propose:
    intent = Bootstrap(str(member.address), tuple(last_positions.items()))
    return Propose.of(f"bootstrap {member.address}", intent, cluster)


def kill_on_node(row: LockRow) -> Propose:
    node, session = str(row.node), row.session
    only_query = TickBox("End only its statement")

    def intent() -> KillOnNode:
        return KillOnNode(node, session.id, only_query.value, session.client.host, session)

    fields = [] if session.is_idle else [only_query]
    return Propose(f"kill {session.id} --node {node}", intent, fields)


def digest_rule(query: BusyQuery) -> Propose:
    key, effects = query.key, list(_EFFECTS)
    effect, value = ChoiceField("Rule", list(_EFFECTS.values())), TextField("Value", width=10)
    one_user = TickBox(f"Only for user {key.user}")

    def intent() -> DigestRule:
        chosen = effects[effect.index]
        number = parse_value(chosen, "" if chosen == "block" else value.value)
        return DigestRule(chosen, key.digest, number, key.user if one_user.value else None)

    return Propose(f"rule for {key.digest}", intent, [effect, value, one_user])


def undo(state: State) -> Propose:
    entry_id, fields = _entry_field(state, Status.DONE, Status.DIVERGED)
    return Propose("undo", lambda: Undo(entry_id()), fields)


def recover(state: State) -> Propose:
    entry_id, fields = _entry_field(state, Status.UNFINISHED)
    way = ChoiceField("Way", ["follow what runtime has", "complete it", "revert it"])
    later = ChoiceField("Others' changes", ["refuse if there are any", "keep them"])

    def intent() -> Recover:
        return Recover(entry_id(), (None, True, False)[way.index], bool(later.index))

    return Propose("recover", intent, [*fields, way, later])


def _entry_field(state: State, *statuses: Status) -> tuple[Callable[[], str | None], list[Widget]]:
    """A function that gives the id of the chosen entry, and the field for choosing it, if there is any to choose."""
    if not (state.is_live and state.latest):
        raise InputError("A recording and its rehearsals have no journal, so there is nothing to undo or recover.")
    found = [entry for entry in reversed(state.latest.entries) if entry.status in statuses and not entry.is_only_shared]
    if not found:
        return lambda: None, []
    field = ChoiceField("Entry", [f"{clock(entry.at, date=True)} {entry.title}" for entry in found])
    return lambda: found[field.index].id, [field]


class _ModulesField(VerticalGroup):
    """A choice of one module, all or several. For several, it shows a box for each module."""

    def __init__(self, state: State, selected: str | None, differing: Collection[str]) -> None:
        """It starts on the selected module or, if there is none, on those that differ."""
        super().__init__()
        modules = drift.modules_of(state.snapshot.proxies)
        options = [*modules, ALL, _SEVERAL]
        start = selected or (_SEVERAL if len(differing) > 1 else next(iter(differing), options[0]))
        self._choice = ChoiceField("Module", options, options.index(start))
        self._boxes = [TickBox(name) for name in modules]
        for box in self._boxes:
            box.set_reactive(TickBox.value, box.caption in differing)
            box.styles.width = 22
        lines = (self._boxes[first : first + _BOXES_IN_A_LINE] for first in range(0, len(modules), _BOXES_IN_A_LINE))
        self._lines = VerticalGroup(*(HorizontalGroup(*line) for line in lines))
        self._lines.styles.padding = (0, 0, 0, len("Module "))
        self._lines.display = start == _SEVERAL

    def compose(self) -> ComposeResult:
        yield self._choice
        yield self._lines

    @on(Select.Changed)
    def _show_or_hide_boxes(self) -> None:
        self._lines.display = self._choice.value == _SEVERAL

    @property
    def names(self) -> tuple[str, ...]:
        if self._choice.value == _SEVERAL:
            return tuple(box.caption for box in self._boxes if box.value)
        return (self._choice.value,)


def load(state: State, selected: str | None) -> Propose:
    modules = _ModulesField(state, selected, state.shown.status.not_loaded)
    way = _way("memory to runtime", "disk to memory")
    return Propose("load", lambda: Load(modules.names, from_disk=bool(way.index)), [modules, way])


def save(state: State, selected: str | None) -> Propose:
    modules = _ModulesField(state, selected, state.shown.status.unsaved)
    way = _way("memory to disk", "runtime to memory")
    return Propose("save", lambda: Save(modules.names, from_runtime=bool(way.index)), [modules, way])


def _way(*options: str) -> ChoiceField:
    field = ChoiceField("Copy", options)
    field.label.styles.min_width = len("Module")
    return field
