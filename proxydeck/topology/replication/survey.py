"""What is read from the servers just before a handover, and the objections and notes that follow from it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.edits import Guard
from proxydeck.model.frame import Table
from proxydeck.model.text import listing, number, plural, some
from proxydeck.topology.replication.channel import ReplicationServer
from proxydeck.topology.replication.handover import Handover
from proxydeck.topology.server import SEMI_SYNC_SOURCE

ALL = "ALL PRIVILEGES"


class Scheduled(NamedTuple):
    """An enabled event."""

    name: str
    definer: str
    # Whether the server's event scheduler is on.
    runs: bool


class Registered(NamedTuple):
    """A replica, as its source lists it."""

    server_id: str
    host: str
    port: int


def registered(answer: Table) -> list[Registered]:
    """The replicas in the answer to `Dialect.replicas_sql`."""
    rows = ({name.lower(): cell or "" for name, cell in row.items()} for row in answer.records())
    return [Registered(row.get("server_id", ""), row.get("host", ""), number(row.get("port"))) for row in rows]


@frozen
class OldPrimary:
    """What depends on the primary, or writes there. A field is None if the node login may not see it."""

    # The users that write although read_only is on, by themselves or through a role.
    exempt: Collection[str] | None
    # The user and the client of each of their sessions that has chosen a schema or is in a transaction.
    sessions: Sequence[tuple[str, str]]
    events: Sequence[Scheduled] | None
    replicas: Sequence[Registered] | None


@frozen
class Survey:
    handover: Handover
    # The former primary was read last, so it has all that the others had got from it.
    servers: Mapping[Address, ReplicationServer]
    # The node login's global privileges on each server.
    privileges: Mapping[Address, Collection[str]]
    old: OldPrimary | None
    # The schemas to which the new primary limits its binary log, or that it leaves out.
    binlog_filters: Sequence[str]

    def remarks(self, routed_users: Collection[str], known_ids: Collection[str]) -> Iterator[Guard | str]:
        """`known_ids` are the server ids of the nodes that ProxySQL has."""
        yield from self._errant()
        if not self.handover.by_command:
            yield from self._channels()
            yield from self._privileges()
            yield from self._binary_log()
            yield from self._unstopped(routed_users)
        if self.old:
            yield from self._events(self.old)
            yield from self._unknown_replicas(self.old, known_ids)

    def _errant(self) -> Iterator[Guard]:
        former = self.handover.former
        for node, server in self.servers.items() if former in self.servers else ():
            if former and (gtids := server.dialect.errant(server.position, self.servers[former].position)):
                yield Guard(
                    "errant-transactions",
                    f"{node} has transactions that the primary lacks: {some(gtids, 3)}. They could spread, or stop "
                    "replication. Find out what they changed, and rebuild it, or commit an empty transaction "
                    "on the primary under each of those GTIDs.",
                )

    def _channels(self) -> Iterator[Guard]:
        if len(kinds := {server.dialect.name for server in self.servers.values()}) > 1:
            yield Guard("no-gtids", f"These servers are {listing(sorted(kinds))}, whose GTIDs differ. Use --command.")
        for node, server in self.servers.items() if self.handover.former else ():
            if len(server.channels) > 1:
                yield Guard(
                    "several-sources", f"{node} has {len(server.channels)} replication channels. Use --command."
                )
            elif node != self.handover.former and server.channel and not server.channel.uses_gtids:
                how = server.dialect.gtids_advice
                yield Guard("no-gtids", f"{node} replicates by file and position. {how}, or use --command.")

    def _privileges(self) -> Iterator[Guard]:
        lacking: dict[str, list[Address]] = {}
        for node, server in self.servers.items():
            sets = any(edit.node == node and edit.variable in SEMI_SYNC_SOURCE for edit in self.handover.edits)
            groups = server.dialect.needed_privileges(sets_semi_sync=sets)
            names = [group[0] for group in groups if {ALL, *group}.isdisjoint(self.privileges[node])]
            names += [server.dialect.status_privilege] * ("replica_unread" in server.state.values)
            if names:
                lacking.setdefault(f"{', '.join(names)} ON *.*", []).append(node)
        if self.handover.former and self.old and self.old.exempt is None and not self._stops_everybody:
            lacking["SELECT ON mysql.*, which shows who can write past read_only,"] = [self.handover.former]
        for grant, nodes in lacking.items():
            yield Guard("privilege", f"The node login lacks {grant} on {listing(nodes)}. Grant that, or give another.")

    def _binary_log(self) -> Iterator[Guard]:
        node = self.handover.primary
        if self.binlog_filters:
            yield Guard(
                "target-binlog", f"{node} filters its binary log, so the others would not get all of its writes."
            )
        for other, server in self.servers.items() if node in self.servers else ():
            if other != self.handover.former and (
                gone := server.dialect.purged(self.servers[node].position, server.position)
            ):
                message = (
                    f"{node} has purged {plural(gone, 'transaction')} that {other} still needs from its binary log."
                )
                yield Guard("target-binlog", f"{message} Try again when that has caught up.")

    @property
    def _stops_everybody(self) -> bool:
        """Whether the former primary gets super_read_only."""
        return any(edit.variable == "super_read_only" for edit in self.handover.closing)

    def _unstopped(self, routed_users: Collection[str]) -> Iterator[Guard]:
        old, former = self.old, self.handover.former
        if not (old and old.exempt and former in self.servers) or self._stops_everybody:
            return
        writers = [f"ProxySQL's user {user}" for user in sorted(set(routed_users).intersection(old.exempt))]
        direct = (f"{user} from {client}" for user, client in old.sessions if user not in routed_users)
        writers += dict.fromkeys(direct)
        writers += (f"the event {each.name}" for each in old.events or () if each.runs and each.definer in old.exempt)
        if writers and former:
            privileges = " or ".join(self.servers[former].dialect.past_read_only)
            yield Guard(
                "unstopped-writers",
                f"read_only does not stop {some(writers)}, whose writes on {former} would be lost. "
                f"Revoke {privileges} from the account, or stop what uses it.",
            )

    def _events(self, old: OldPrimary) -> Iterator[str]:
        former, primary = self.handover.former, self.handover.primary
        if old.events is None:
            yield f"NOT CHECKED for events on {former}: the node login lacks EVENT ON *.*."
        elif old.events:
            names = some((event.name for event in old.events), 10)
            yield f"Events DO NOT MOVE: {names}. Disable them on {former}, and enable them on {primary}."

    def _unknown_replicas(self, old: OldPrimary, known_ids: Collection[str]) -> Iterator[str]:
        former = self.handover.former
        if old.replicas is None:
            yield "NOT CHECKED for replicas that ProxySQL does not have: the node login may not list them."
        elif unknown := [each for each in old.replicas if each.server_id not in known_ids]:
            names = some(
                (f"{each.host}:{each.port}" if each.host else f"server_id {each.server_id}" for each in unknown), 10
            )
            yield (
                f"Replicas that ProxySQL does not have are NOT REPOINTED: {names}. They stay with {former}, and get "
                "new writes only if it logs what it replicates."
            )
