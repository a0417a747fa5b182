"""Which server replicates from which, and the edits and objections for giving them another primary.

This goes by a snapshot alone. `survey.py` has the objections that need more to be read.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from proxydeck.errors import InputError, Refused
from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.cluster import Member
from proxydeck.model.edits import Change, Guard, NodeEdit
from proxydeck.model.node import SOURCE
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing
from proxydeck.topology.server import (
    LOGS_REPLICATED,
    SEMI_SYNC_REPLICA,
    SEMI_SYNC_SOURCE,
    ServerNode,
    source_of,
    spellings,
)

# A replica that is more seconds behind than this is not waited for.
_LONGEST_LAG = 10


@frozen
class Tree:
    # The servers that answer, and the errors of the others.
    states: Mapping[Address, ServerNode]
    silent: Mapping[Address, str]
    primary: Address

    @classmethod
    def of(cls, snapshot: Snapshot, nodes: Sequence[Address]) -> "Tree":
        """The primary is the server that is writable or, if none is, the one from which the others replicate."""
        if any(node not in snapshot.nodes for node in nodes):
            raise InputError("A change of primary is made on the servers themselves. Give a login with --node-user.")
        found = {node: snapshot.nodes[node] for node in nodes}
        silent = {node: state.error for node, state in found.items() if state.error}
        states = {node: s for node, s in found.items() if isinstance(s, ServerNode) and node not in silent}
        if others := [
            node for node in nodes if node not in silent and (node not in states or states[node].is_clustered)
        ]:
            raise Refused(
                f"{listing(others)} is in a Galera cluster or a group, which has its own way to change writer."
            )
        writable = [node for node, state in states.items() if not state.flag("read_only")]
        if len(writable) > 1:
            raise Refused(
                f"{listing(writable)} are all writable, so each may have writes that another lacks. "
                "Compare their GTIDs, and set read_only on all but the primary."
            )
        sources = {source_of(state, found) for state in states.values()}
        roots = writable or [node for node in states if node in sources and not states[node].source]
        if len(roots) != 1:
            raise Refused(
                f"No server that answers is the primary. {''.join(f'{why} ' for why in silent.values())}"
                "This is a planned switch, which needs the primary's last transaction. A failover is for a tool such "
                "as orchestrator or replication-manager."
            )
        return cls(states, silent, roots[0])

    @property
    def replicas(self) -> list[ServerNode]:
        """The servers that are replicating from the primary."""
        direct = (state for state in self.states.values() if source_of(state, self.states) == self.primary)
        return [state for state in direct if state.has_working_source]

    def heir(self, serving: Iterable[Member]) -> Address | None:
        """The replica with the fewest objections, then the least lag, then the highest weight."""

        def merit(member: Member) -> tuple[int, int, object]:
            return -len(self.handing_to(member.address).guards), -(member.lag or 0), member.rows[0].rank

        candidates = [each for each in serving if each.address in self.states and each.address != self.primary]
        return max(candidates, key=merit).address if candidates else None

    def handing_to(self, target: Address, *, by_command: bool = False) -> Change:
        """With `by_command` only the target is judged, because another tool does the rest in its own way."""
        if target in self.silent:
            raise Refused(f"{self.silent[target]} So it cannot become the primary.")
        new, old = self.states[target], self.states[self.primary]
        opening = [NodeEdit(target, name, "ON", "OFF") for name in ("read_only", "super_read_only") if new.flag(name)]
        if new is old:
            return Change(node_edits=opening, guards=list(self._unseen()) if opening else [])
        address, moved = self._address_of(new), [each for each in self.replicas if each is not new]
        closing = (edit.variable for edit in opening if old.values.get(edit.variable) == "OFF")
        edits = [
            *(NodeEdit(self.primary, name, "OFF", "ON") for name in closing),
            *opening,
            *_moved_flag(SEMI_SYNC_SOURCE, old, new),
            *_moved_flag(SEMI_SYNC_REPLICA, new, old),
            *(NodeEdit(each.address, SOURCE, each.source, address) for each in moved),
            NodeEdit(self.primary, SOURCE, "", address),
            NodeEdit(target, SOURCE, new.source or str(self.primary), ""),
        ]
        if by_command:
            return Change(
                node_edits=[e for e in edits if e.variable in (SOURCE, "read_only")], guards=[*self._unfit(new)]
            )
        guards = [*self._unfit(new), *self._unseen(), *self._left_out(new), *_as_a_source(new, old, moved)]
        note = (
            "A server that restarts takes read_only from its option file. Unless every server has it on there, a "
            f"restart of {self.primary} would give ProxySQL a second writer."
        )
        direct = f"A client that writes to {self.primary} past ProxySQL is not paused, and gets error 1290."
        return Change(node_edits=edits, guards=guards, notes=[direct, note])

    def _address_of(self, new: ServerNode) -> str:
        """The new primary's address, of the kind by which the replicas know the present one."""
        old = self.states[self.primary]
        for variable in ("report_host", "hostname"):
            name, own = old.values.get(variable), new.values.get(variable)
            if own and name != old.address.host and new.source == f"{name}:{old.address.port}":
                return f"{own}:{new.address.port}"
        return spellings(new)[0]

    def _unfit(self, new: ServerNode) -> Iterator[Guard]:
        node, facts = new.address, new.facts
        if "replica_unread" in new.values:
            return
        if not new.has_working_source:
            how = f"its replication is {facts.replication}" if facts and new.source else "it replicates from nobody"
            yield Guard(
                "target-unhealthy", f"{node} cannot get the primary's last transaction: {how}. Mend that first."
            )
        elif source_of(new, self.states) != self.primary:
            yield _other_source(new, self.primary)
        if delay := new.count("replica_delay"):
            yield Guard(
                "target-incomplete", f"{node} is a delayed replica, {delay} s behind on purpose. Choose another."
            )
        elif (lag := new.count("replica_lag")) > _LONGEST_LAG:
            yield Guard("target-behind", f"{node} is {lag} s behind. Try again when it has caught up.")
        if new.flag("replica_filtered"):
            yield Guard("target-incomplete", f"{node} has replication filters, so it may lack data. Choose another.")

    def _unseen(self) -> Iterator[Guard]:
        for node, why in self.silent.items():
            yield Guard("node-out", f"{why} So {node} cannot be seen to be read-only, or be repointed.")

    def _left_out(self, new: ServerNode) -> Iterator[Guard]:
        """The servers that would not get the new primary's writes from it."""
        for state in (each for each in self.states.values() if each is not new and each not in self.replicas):
            node, facts = state.address, state.facts
            if "replica_unread" in state.values:
                continue
            if node == self.primary:
                if "Yes" in (state.values.get("replica_io"), state.values.get("replica_sql")):
                    message = f"The primary itself replicates from {state.source}. That would end, so move it first."
                    yield Guard("other-source", message)
            elif source_of(state, self.states) != self.primary:
                yield _other_source(state, self.primary)
            else:
                how = facts.replication if facts else "not running"
                yield Guard("node-out", f"The replication of {node} is {how}, so it would not be repointed. Start it.")


def _other_source(state: ServerNode, primary: Address) -> Guard:
    source = state.source or "nobody"
    return Guard("other-source", f"{state.address} replicates from {source}, not from {primary}. Repoint it first.")


def _moved_flag(names: Sequence[str], giver: ServerNode, taker: ServerNode) -> list[NodeEdit]:
    """The edits that take a setting from one server to the other, unless both have it on."""
    given, taken = giver.name_among(names), taker.name_among(names)
    if given and taken and giver.flag(given) and not taker.flag(taken):
        return [NodeEdit(taker.address, taken, "OFF", "ON"), NodeEdit(giver.address, given, "ON", "OFF")]
    return []


def _as_a_source(new: ServerNode, old: ServerNode, others: Sequence[ServerNode]) -> Iterator[Guard]:
    node = new.address
    if new.has("log_bin", "OFF"):
        yield Guard("target-binlog", f"{node} has no binary log, so nobody could replicate from it. Set log_bin.")
    elif others and (name := new.name_among(LOGS_REPLICATED)) and not new.flag(name):
        lagging = listing(each.address for each in others)
        yield Guard("target-binlog", f"{node} has {name} off, so {lagging} could not get from it what it still lacks.")
    for names, giver, taker in ((SEMI_SYNC_SOURCE, old, new), (SEMI_SYNC_REPLICA, new, old)):
        if any(map(giver.flag, names)) and not taker.name_among(names):
            message = f"{giver.address} has semi-sync on, and {taker.address} lacks the plugin to take that over."
            yield Guard("semi-sync", f"{message} Install it there.")
