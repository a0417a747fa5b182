"""`locks`: who blocks whom on the nodes."""

from proxydeck.clients.locks import LockRow, all_lock_rows, why_no_locks
from proxydeck.commands.support import source
from proxydeck.commands.support.options import ClusterOption, ConnectionOptions, FormatOption
from proxydeck.commands.support.output import Document, Format, out, print_records, print_table, warn
from proxydeck.errors import InputError, Refused
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import age
from proxydeck.observe import readings
from proxydeck.observe.observer import Observer

_COLUMNS = (
    "node", "id", "user", "client", "blocked_by", "blocks", "is_guess", "waits_for", "seconds", "transaction_seconds",
    "proxy", "proxy_session", "proxy_client", "query",
)  # fmt: skip


def locks(
    resolve: ConnectionOptions,
    recording: source.RecordingOptions,
    cluster: ClusterOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show the nodes' transactions and lock waits, each blocker above the sessions that wait for it."""
    if not recording and resolve().node_login is None:
        raise InputError("Locks are read from the nodes. Give a node login with --node-user.")
    snapshot = source.read(resolve, recording) if recording else source.live(resolve(), _read)
    members = {address for each in snapshot.select(cluster) for address in each.by_address}
    nodes = [node for node in snapshot.frame.nodes if node.address in members]
    unread = [f"{node.address}: {reason.rstrip('.')}." for node in nodes if (reason := why_no_locks(node))]
    if len(unread) == len(nodes):
        raise Refused(f"No node's locks can be shown. {' '.join(unread) or 'No node was read.'}")
    warn(*unread)
    rows = all_lock_rows(snapshot, nodes)
    if form is not Format.TABLE:
        print_records(form, "sessions", list(map(_record, rows)), _COLUMNS)
    elif rows:
        _print(snapshot, rows)
    else:
        out("No transaction is open, and no session waits for a lock.")


async def _read(observer: Observer) -> Snapshot:
    observer.wanted, observer.reads_locks = [readings.KEEPERS], True
    return await source.print_warnings(observer, await observer.read())


def _record(row: LockRow) -> Document:
    session, client = row.session, row.proxy_client
    return {
        "node": row.node,
        "id": session.id,
        "user": session.user,
        "client": session.client if session.client.port else session.client.host,
        "blocked_by": row.blocked_by,
        "blocks": row.blocks,
        "is_guess": row.is_guess,
        "waits_for": session.waits_for or None,
        "seconds": session.seconds,
        "transaction_seconds": session.transaction_seconds,
        "proxy": client and client.proxy,
        "proxy_session": client and client.session,
        "proxy_client": client and client.address,
        "query": session.query,
    }


def _print(snapshot: Snapshot, rows: list[LockRow]) -> None:
    cells = [
        (
            snapshot.nodes[row.node].name or row.node,
            f"{'  ' * min(row.depth, 4)}{row.session.id}{'?' * row.is_guess}",
            row.session.who,
            row.blocks or None,
            None if row.session.transaction_seconds is None else age(row.session.transaction_seconds),
            row.session.doing,
            row.proxy_client and row.proxy_client.address,
            row.session.query,
        )
        for row in rows
    ]
    print_table(("NODE", "SESSION", "WHO", "BLOCKS", "TRX", "DOING", "CLIENT", "QUERY"), cells)
    if any(row.is_guess for row in rows):
        out("? marks a guess from the sessions' times. The node names the owner only with performance_schema.")
