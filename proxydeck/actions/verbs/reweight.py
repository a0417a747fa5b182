"""`reweight`: setting a node's weight."""

from dataclasses import replace
from typing import Annotated

from proxydeck.actions.intent import NodeIntent, OneRow, UserInput
from proxydeck.actions.planning.draft import plan_change
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.errors import InputError
from proxydeck.frozen import frozen
from proxydeck.model.config import MAX_WEIGHT


def parse_weight(text: str) -> int:
    digits = text.strip()
    if not (digits.isascii() and digits.isdigit() and len(digits) < 20 and int(digits) <= MAX_WEIGHT):
        raise InputError(f"{text!r} is not a weight. Give a whole number from 0 to {MAX_WEIGHT}.")
    return int(digits)


@frozen
class Reweight(NodeIntent):
    """Set a node's weight, which is its share of the traffic and, in Galera, its rank."""

    verb = "reweight"
    weight: Annotated[int, UserInput(f"0 to {MAX_WEIGHT}.", "WEIGHT", parse_weight, "Weight")]
    reads: Annotated[
        bool, UserInput("Set only its weight in the reader hostgroup.", label="Only its weight as a reader")
    ] = False
    hostgroup: OneRow = None

    def plan(self, context: Context) -> Plan:
        parse_weight(str(self.weight))
        if self.reads and self.hostgroup is not None:
            raise InputError("Give either --reads or --hostgroup.")
        operations, member = self.find(context, self.hostgroup)
        node, own = member.address, operations.reweight(member, self.weight, self.hostgroup, reads=self.reads)
        title, already = f"reweight {node} {self.weight}{own.title}", f"{node} already has that weight."
        return plan_change(
            context, replace(own, title=title, cluster=operations.definition.writer, node=node, already=already)
        )
