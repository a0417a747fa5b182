"""For each verb, the fields that its plan dialog has beside the usual options, and how they make an intent."""

from collections.abc import Callable, Mapping, Sequence

from textual.widget import Widget

from proxydeck.actions.intent import Intent
from proxydeck.actions.planning.journal_entry import Entry, Status
from proxydeck.actions.verbs.accept import Accept
from proxydeck.actions.verbs.add import Add
from proxydeck.actions.verbs.bootstrap import Bootstrap
from proxydeck.actions.verbs.digest_rule import DigestRule, parse_value
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.keep_writer import KeepWriter
from proxydeck.actions.verbs.kill_on_node import KillOnNode
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.recover import Recover
from proxydeck.actions.verbs.reject import Reject
from proxydeck.actions.verbs.remove import Remove
from proxydeck.actions.verbs.reweight import Reweight, parse_weight
from proxydeck.actions.verbs.undo import Undo
from proxydeck.actions.verbs.undrain import Undrain
from proxydeck.errors import InputError
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member
from proxydeck.model.config import Server
from proxydeck.model.locks import LockRow
from proxydeck.model.text import clock
from proxydeck.model.topology import Topology
from proxydeck.observe.queries import BusyQuery
from proxydeck.tui.dialogs.form import Form
from proxydeck.tui.messages import Propose
from proxydeck.tui.widgets.controls import ChoiceField, TextField, TickBox

_FAILBACK = "Fail back: let it become the writer if it ranks above the present one"

_EFFECTS = {
    "block": "block it",
    "reroute": "reroute it to the hostgroup in Value",
    "cache": "cache its answers for Value seconds",
    "limit": "limit each run to Value seconds",
    "delay": "delay each run by Value seconds",
}


def for_node(verb: str, member: Member, cluster: Cluster, topology: Topology, row: Server | None = None) -> Propose:
    """With `row`, the verb is about that one of the node's rows. A drain covers them all unless a box is ticked."""
    node, controls = str(member.address), topology.controls
    only_row = TickBox(f"Only in hostgroup {row and row.hostgroup}")
    narrowing = [only_row] if row else []

    def hostgroup() -> int | None:
        return row.hostgroup if row and only_row.value else None

    def propose(intent: Callable[[], Intent], *fields: Widget) -> Propose:
        return Propose(f"{verb} {node}", intent, fields, cluster)

    match verb:
        case "promote":
            return propose(lambda: Promote(node))
        case "drain":
            variable = controls and topology.monitor.rebuilds_rows and controls.enter_maintenance.variable
            if member.state is None or variable not in member.state.values:
                return propose(lambda: Drain(node, hostgroup=hostgroup()), *narrowing)
            maintenance = TickBox(f"Use {variable}, not weight 0")
            return propose(lambda: Drain(node, maintenance.value, hostgroup()), maintenance, *narrowing)
        case "undrain":
            failback = TickBox(_FAILBACK)
            ranked = [failback] if topology.monitor.rebuilds_rows or cluster.definition.script else []
            return propose(lambda: Undrain(node, failback.value, hostgroup()), *ranked, *narrowing)
        case "reweight":
            weight = TextField("Weight", str(row.weight if row else member.weight), width=10)
            if row:
                return propose(lambda: Reweight(node, parse_weight(weight.value), hostgroup=row.hostgroup), weight)
            reads = TickBox("Only its weight as a reader")
            readers = [] if cluster.definition.reader is None else [reads]
            return propose(lambda: Reweight(node, parse_weight(weight.value), reads.value), weight, *readers)
        case "remove":
            return propose(lambda: Remove(node, row.hostgroup if row else None))
        case "reject":
            kill = TickBox("ALL_KILL: drop connections too")
            now = TickBox("Now, without moving traffic first")
            return propose(lambda: Reject(node, kill.value, now.value), kill, now)
        case "accept":
            failback = TickBox(_FAILBACK)
            return propose(lambda: Accept(node, failback.value), failback)
        case "keep-writer":
            return Propose(verb, KeepWriter, cluster=cluster)
    raise ValueError(verb)


def add_server(hostgroup: int | None) -> Form:
    """Asks for the address first, because planning connects to it."""
    server, group = TextField("Server"), TextField("Hostgroup", "" if hostgroup is None else str(hostgroup), width=10)
    weight = TextField("Weight", width=10)

    def submit() -> Propose:
        if not (group.value.isascii() and group.value.strip().isdigit() and len(group.value) < 10):
            raise InputError("Give the number of a hostgroup.")
        chosen = parse_weight(weight.value) if weight.value.strip() else None
        intent = Add(server.value.strip(), chosen, int(group.value))
        return Propose(f"add {intent.node}", lambda: intent)

    text = "Give host or host:port. The weight may be left empty."
    return Form("Add a server", [text], "Show the plan", submit, [server, group, weight], typed_into=server)


def bootstrap(member: Member, cluster: Cluster, last_positions: Mapping[Address, int]) -> Propose:
    intent = Bootstrap(str(member.address), tuple(last_positions.items()))
    return Propose(f"bootstrap {member.address}", lambda: intent, cluster=cluster, changes_runtime=False)


def kill_on_node(row: LockRow) -> Propose:
    node, session = str(row.node), row.session
    only_query = TickBox("End only its statement")

    def intent() -> KillOnNode:
        return KillOnNode(node, session.id, only_query.value, session.client.host, session)

    fields = [] if session.is_idle else [only_query]
    return Propose(f"kill {session.id} --node {node}", intent, fields, changes_runtime=False)


def digest_rule(query: BusyQuery) -> Propose:
    key, effects = query.key, list(_EFFECTS)
    effect, value = ChoiceField("Rule", list(_EFFECTS.values())), TextField("Value", width=10)
    one_user = TickBox(f"Only for user {key.user}")

    def intent() -> DigestRule:
        chosen = effects[effect.index]
        number = parse_value(chosen, "" if chosen == "block" else value.value)
        return DigestRule(chosen, key.digest, number, key.user if one_user.value else None)

    return Propose(f"rule for {key.digest}", intent, [effect, value, one_user])


def undo(entries: Sequence[Entry]) -> Propose:
    entry_id, fields = _entry_field(entries, Status.DONE, Status.DIVERGED)
    return Propose("undo", lambda: Undo(entry_id()), fields)


def recover(entries: Sequence[Entry]) -> Propose:
    entry_id, fields = _entry_field(entries, Status.UNFINISHED)
    way = ChoiceField("Way", ["follow what runtime has", "complete it", "revert it"])
    later = ChoiceField("Others' changes", ["refuse if there are any", "keep them"])

    def intent() -> Recover:
        return Recover(entry_id(), (None, True, False)[way.index], bool(later.index))

    return Propose("recover", intent, [*fields, way, later])


def _entry_field(entries: Sequence[Entry], *statuses: Status) -> tuple[Callable[[], str | None], list[Widget]]:
    """A function that gives the id of the chosen entry, and the field for choosing it, if there is any to choose."""
    found = [entry for entry in reversed(entries) if entry.status in statuses and not entry.is_only_shared]
    if not found:
        return lambda: None, []
    field = ChoiceField("Entry", [f"{clock(entry.at, date=True)} {entry.title}" for entry in found])
    return lambda: found[field.index].id, [field]
