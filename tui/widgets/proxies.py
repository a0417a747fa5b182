"""One cluster as each of several proxies routes it."""

from collections.abc import Callable

from proxydeck.health.assessment import Assessment
from proxydeck.model.cluster import Cluster
from proxydeck.model.condition import Condition
from proxydeck.model.proxy import Proxy
from proxydeck.model.text import listing
from proxydeck.tui.text import Line, Paragraph, rule
from proxydeck.tui.widgets.columns import Column, grid
from proxydeck.tui.widgets.header import style_of


def proxy_lines(assessment: Assessment, cluster: Cluster, is_silent: Callable[[Proxy], bool], width: int) -> list[Line]:
    """A title and a line for each proxy, or nothing if there is only one."""
    snapshot, conditions = assessment.snapshot, assessment.of(cluster).by_proxy
    if len(snapshot.proxies) < 2:
        return []
    disputed = snapshot.disagree(cluster)

    def twin(proxy: Proxy) -> Cluster | None:
        return None if is_silent(proxy) else snapshot.cluster_on(proxy, cluster.definition.writer)

    def state(proxy: Proxy) -> str:
        return str(Condition.NO_ANSWER if is_silent(proxy) else conditions.get(proxy.address, "NO DEFINITION"))

    def style(proxy: Proxy) -> str:
        own = None if is_silent(proxy) else conditions.get(proxy.address)
        return style_of(own) if own else "critical"

    writer_style = "critical" if disputed else "writer"
    columns: list[Column[Proxy]] = [
        Column("PROXY", lambda p: p.address),
        Column("CONDITION", state, style=style),
        Column("WRITER", lambda p: listing(own.writers) if (own := twin(p)) else None, style=lambda p: writer_style),
        Column("READERS", lambda p: listing(own.readers) if (own := twin(p)) else None, spare=1, shrink=18),
        Column("VERSION", lambda p: p.version or None, spare=2),
    ]
    title: Paragraph = [("Proxies DISAGREE on the writer", "critical")] if disputed else "Proxies"
    return [rule(title, width), *grid(columns, snapshot.proxies, width)]
