"""The lines under a cluster's nodes: what to do or whether a switch would go through, and who is left behind."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from proxydeck.model.cluster import Cluster
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing, plural
from proxydeck.tui.text import Line, styled, wrap

if TYPE_CHECKING:
    from proxydeck.doctor.readiness import Readiness

_STYLES = {"ready": "good", "uncertain": "muted", "blocked": "warning"}


def switch_lines(
    snapshot: Snapshot, cluster: Cluster, outlooks: Mapping[int, "Readiness | None"], advice: str, width: int
) -> list[Line]:
    lines = wrap(styled(advice, "accent"), width) if advice else []
    if left := [member for _, member in snapshot.left_behind(cluster)]:
        nodes = listing(dict.fromkeys(member.name or member.address for member in left))
        sessions = plural(sum(member.left_behind for member in left), "session")
        lines += wrap(
            styled(f"Still on the old writer {nodes}: {sessions}, whose writes can conflict.", "warning bold"), width
        )
    if readiness := outlooks.get(cluster.definition.writer):
        lines += wrap(styled(readiness.text, _STYLES[readiness.outlook.value]), width)
    return lines
