"""What a simulated node answers about its asynchronous replication, or about its group."""

import re
from collections.abc import Iterable, Mapping

from proxydeck.model.frame import Table
from proxydeck.model.health import Facts
from proxydeck.model.node import GROUP_PRIMARY
from proxydeck.topology.group.node import GROUP, MEMBERS_SQL, ONLINE, GroupFacts

Values = Mapping[str, str]
REPLICA_STATUS = re.compile("SHOW (ALL SLAVES|SLAVE|REPLICA) STATUS")
MEMBERS = " ".join(MEMBERS_SQL.split())
SET_PRIMARY = re.compile(r"SELECT group_replication_set_as_primary\('([\w-]+)'\)")


def replica_status(values: Values) -> Table:
    host, _, port = values.get("replica_source", "").rpartition(":")
    row = {
        "Slave_IO_Running": values.get("replica_io"),
        "Slave_SQL_Running": values.get("replica_sql"),
        "Seconds_Behind_Master": values.get("replica_lag"),
        "Last_SQL_Errno": values.get("replica_errno"),
        "Master_Host": host,
        "Master_Port": port,
    }
    return Table(tuple(row), (tuple(row.values()),) if "replica_io" in values else ())


def members(own: Values, running: Iterable[Values]) -> Table:
    """A member that has left its group sees only itself."""
    peers = [each for each in running if each.get(GROUP) == own.get(GROUP) and each.get("member_state") != "OFFLINE"]
    rows = (
        (
            each.get("server_uuid"),
            each.get("member_state"),
            "PRIMARY" if each.get(GROUP_PRIMARY) == each.get("server_uuid") else "SECONDARY",
            each.get("applier_queue"),
        )
        for each in (peers if own in peers else [own])
    )
    return Table(("id", "state", "role", "queue"), tuple(rows))


def values_of(facts: Facts) -> dict[str, str]:
    """The values of a node that would answer a check with `facts`."""
    values = {"read_only": "ON" if facts.read_only else "OFF"}
    if isinstance(facts, GroupFacts):
        values |= {"member_state": ONLINE if facts.viable else "OFFLINE", "group_size": "1", "group_reachable": "1"}
    return values
