"""What a restart must know of a node, beyond what a snapshot has: when it started, its votes, and any backup."""

import contextlib
import re
from typing import NamedTuple

from proxydeck.clients.locks import sessions_of
from proxydeck.connect.link import Link
from proxydeck.errors import StatementError
from proxydeck.model.frame import NodeFrame, Table
from proxydeck.model.text import number
from proxydeck.model.topology import Members, Topology
from proxydeck.observe.node import status_count, with_locks

# The locks of FLUSH TABLES WITH READ LOCK, BACKUP STAGE, LOCK INSTANCE FOR BACKUP and Percona's LOCK TABLES FOR BACKUP,
# which XtraBackup takes. The first table needs the Performance Schema's instrument for metadata locks, and the second
# MariaDB's plugin metadata_lock_info.
_BACKUP_LOCKS = (
    "SELECT t.PROCESSLIST_ID AS holder FROM performance_schema.metadata_locks l "
    "JOIN performance_schema.threads t ON t.THREAD_ID = l.OWNER_THREAD_ID "
    "WHERE l.LOCK_TYPE REGEXP 'BACKUP_(START|FLUSH|WAIT|FTWRL)' "
    "OR (l.OBJECT_TYPE IN ('GLOBAL', 'BACKUP LOCK', 'BACKUP TABLES', 'BACKUP') AND l.LOCK_TYPE = 'SHARED')",
    "SELECT THREAD_ID AS holder FROM information_schema.METADATA_LOCK_INFO "
    "WHERE LOCK_MODE REGEXP 'BACKUP_(START|FLUSH|WAIT|FTWRL)'",
)
# This is how mysqldump, mariadb-dump and mydumper read a table.
_DUMPING = re.compile(r"SELECT /\*!40001 SQL_NO_CACHE \*/")


class StartTime(NamedTuple):
    """The bounds of the second in which a server's process started, on the server's own clock."""

    earliest: int
    latest: int


async def read_start_time(link: Link) -> StartTime:
    """The server subtracts its start time from its clock to get Uptime, so no other clock affects the result."""

    async def now() -> int:
        return number(_last_cell(await link.query("SELECT UNIX_TIMESTAMP()")))

    before, uptime, after = await now(), await status_count(link, "Uptime"), await now()
    return StartTime(before - uptime, after - uptime)


async def read_votes(link: Link, members: Members) -> int:
    return members.votes_in(_last_cell(await link.query(members.votes_sql)))


async def read_backup(link: Link, node: NodeFrame, topology: Topology) -> str | None:
    """What the node's sessions and locks show of a backup, in words that follow the node's name."""
    for sql in _BACKUP_LOCKS:
        with contextlib.suppress(StatementError):
            for row in (await link.query(sql)).records():
                if holder := row.get("holder"):
                    return f"has a backup lock, which session {holder} holds"
    for session in sessions_of(await with_locks(link, node, topology)).values():
        if session.waits_for == "global":
            return f"has a backup lock, for which session {session.id} ({session.who}) waits"
        if session.is_taking_global_lock:
            return f"is being locked for a backup by session {session.id} ({session.who})"
        if _DUMPING.match(session.query):
            return f"is being dumped by session {session.id} ({session.who})"
    return None


def _last_cell(table: Table) -> str:
    return next((row[-1] or "" for row in table.rows), "")
