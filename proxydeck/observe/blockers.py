"""The session on a node whose lock holds the others up, and the words for it."""

from proxydeck.clients import locks
from proxydeck.model.cluster import Member
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables.secrets import quoted
from proxydeck.model.text import age, plural


def main_blocker(snapshot: Snapshot, member: Member) -> locks.LockRow | None:
    rows = locks.lock_rows(snapshot, member.state.frame) if member.state else []
    # A session that has only just begun is the head of a queue that moves, and not the reason why others wait long.
    lasts = rows and rows[0].session.lasted >= 1
    # One that hangs in its COMMIT is a victim of replication, and ending it would not help.
    return rows[0] if lasts and rows[0].blocks and not rows[0].session.is_committing else None


def blocking(member: Member, blocker: locks.LockRow) -> str:
    return f"On {member.called}, {holding(blocker)}, and blocks {plural(blocker.blocks, 'session')}."


def holding(blocker: locks.LockRow) -> str:
    session, has = blocker.session, "probably has" if blocker.is_guess else "has"
    doing = f"in {quoted(session.query)} for {age(session.seconds)}" if session.query else session.doing
    return f"session {session.id} ({session.who}, {doing}) {has} {locks.LOCK_KINDS[blocker.holds]}"
