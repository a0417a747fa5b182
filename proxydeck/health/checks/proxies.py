"""The proxies themselves, and whether they agree."""

from collections.abc import Iterator

from proxydeck.health.finding import Evidence, Severity, Undecided
from proxydeck.health.registry import ClusterScope, Kinds, Need, ProxyScope, cluster_check, costs, proxy_check
from proxydeck.model.address import Address, address_in
from proxydeck.model.cluster import Cluster, Role
from proxydeck.model.condition import Condition
from proxydeck.model.config import by_rank
from proxydeck.model.digests import digest_megabytes
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.tables.secrets import STOCK_CREDENTIALS
from proxydeck.model.text import age, listing, number, some
from proxydeck.model.versions import release
from proxydeck.observe.readings import MOST_QUERY_MB

# The members' table is read on a slow timer, so a poll must be older than this before it counts as missed.
_SILENT_SECONDS = 60
_FIRST_VULNERABLE, _FIRST_MENDED = (2, 0, 18), (3, 0, 9)


@proxy_check("proxy-unreachable", Severity.CRITICAL)
@costs("Its clients may be down, or may be writing to another node. proxydeck cannot tell which.")
def proxy_unreachable(scope: ProxyScope) -> Iterator[Evidence]:
    for proxy in scope.snapshot.proxies:
        if proxy.error:
            yield Evidence(f"Proxy {proxy.address} does not answer. {proxy.error}", "Look at that host.")


@cluster_check("proxies-disagree", Severity.CRITICAL, kinds=Kinds.WITH_WRITER, vital=True)
@costs("Clients write to different nodes, so transactions that touch the same rows fail at commit.")
def proxies_disagree(scope: ClusterScope) -> Iterator[Evidence]:
    views = scope.snapshot.writers_by_proxy(scope.cluster)
    # A proxy with no writer at all has a finding of its own.
    if len({frozenset(writers) for writers in views.values() if writers}) > 1:
        writers = some((f"{listing(nodes)} on {proxy}" for proxy, nodes in views.items()), separator="; ")
        fix = f"{scope.command('promote NODE')} makes them agree, if each of them can reach that node."
        yield Evidence(f"The writer is {writers}.", fix).causing(Condition.SPLIT, "The proxies disagree on the writer.")


@cluster_check("proxies-differ", Severity.WARNING)
@costs("They route differently now, or will elect different writers after the next failure.")
def proxies_differ(scope: ClusterScope) -> Iterator[Evidence]:
    snapshot = scope.snapshot
    readable = [proxy for proxy in snapshot.answering if not proxy.why_not(Need.DEFINITIONS)]
    if len(readable) < 2:
        return
    clusters = {proxy.address: snapshot.cluster_on(proxy, scope.definition.writer) for proxy in readable}
    fix = "Give them the same rows. Actions such as `proxydeck reweight`, `add` and `set` apply to every proxy."
    if absent := [a for a, cluster in clusters.items() if cluster is None or not cluster.definition.has_writer]:
        yield Evidence(f"{scope.definition.name} is not defined on {some(absent)}.", "Run `proxydeck setup` there.")
        return
    for topic, describe in (("order of election is", _order), ("definition has", _terms)):
        views = {address: describe(cluster) for address, cluster in clusters.items() if cluster}
        if len(set(views.values())) > 1:
            yield Evidence(f"The {topic} {some((f'{v} on {a}' for a, v in views.items()), separator='; ')}.", fix)


def _order(cluster: Cluster) -> str:
    return listing(row.address for row in by_rank(m.rows[0] for m in cluster.members if m.role is not Role.MISSING))


def _terms(cluster: Cluster) -> str:
    d = cluster.definition
    return (
        f"reader_hostgroup={d.reader} active={d.active:d} max_writers={d.max_writers} "
        f"writer_is_also_reader={d.reader_mode} max_transactions_behind={d.max_behind}"
    )


@proxy_check("members-out-of-sync", Severity.WARNING, catalog.MEMBER_CHECKSUMS, Need.VARIABLES)
@costs("Changes do not spread between these proxies, or one is about to overwrite the configuration of the other.")
def members_out_of_sync(scope: ProxyScope) -> Iterator[Evidence]:
    proxy = scope.proxy
    rows: dict[Address, list[Record]] = {member: [] for member in proxy.members}
    for row in proxy.records(catalog.MEMBER_CHECKSUMS):
        rows.get(address_in(row), []).append(row)
    for member, own in rows.items():
        polled = max((number(row.get("updated_at")) for row in own), default=0)
        if own and proxy.now - polled > _SILENT_SECONDS + 3 * proxy.seconds("admin-cluster_check_interval_ms", 1000):
            when = f"has not reached member {member} for {age(proxy.now - polled)}"
            yield Evidence(
                f"{proxy.address} {when if polled else f'has never reached member {member}'}.",
                "Check that it is up, and that admin-cluster_username and its password are in its admin credentials.",
            )
        elif modules := [row.get("name") for row in own if _stuck(proxy, row)]:
            yield Evidence(
                f"{proxy.address} and member {member} still disagree on {some(modules)}.",
                _way_to_agree(scope, member),
            )


def _way_to_agree(scope: ProxyScope, member: Address) -> str:
    """Each member pulls from those in its own table, so nothing reaches one whose table is empty."""
    other = next((proxy for proxy in scope.snapshot.answering if proxy.address == member), None)
    add = "add the members there, and run LOAD PROXYSQL SERVERS TO RUNTIME."
    load = "LOAD that module on the member that is right, which makes it the newest. Compare their clocks too."
    if other is None:
        return f"{load} If proxysql_servers on {member} is empty, {add}"
    return load if other.members else f"proxysql_servers on {member} is empty, so it pulls from nobody: {add}"


def _stuck(proxy: Proxy, row: Record) -> bool:
    """Whether a checksum has differed for longer than a sync takes. A module with a threshold of 0 never syncs."""
    name, variables = (row.get("name") or "").removesuffix("_v2"), proxy.variables()
    threshold = number(variables.get(f"admin-cluster_{name}_diffs_before_sync"), 3)
    # Under the other algorithms each member's monitor places the runtime rows for itself.
    if row.get("name") == "mysql_servers" and variables.get("admin-cluster_mysql_servers_sync_algorithm", "1") != "1":
        return False
    return threshold > 0 and number(row.get("diff_check")) > 2 * threshold


@cluster_check("scheduler-conflict", Severity.WARNING, "runtime_scheduler")
@costs("The script and ProxySQL's monitor undo each other's moves, and each LOAD by the script can cut connections.")
def scheduler_conflict(scope: ClusterScope) -> Iterator[Evidence]:
    if not scope.definition.active:
        return
    for script in scope.snapshot.topology_of(scope.cluster).managers(scope.proxy, scope.definition):
        yield Evidence(
            f"The scheduler runs {script}, and the Galera definition of {scope.definition.name} is active too.",
            "Keep one. Set active=0 on the scheduler's row and run `proxydeck load scheduler`, or turn the definition "
            "off.",
        )


@proxy_check("default-credentials", Severity.INFO, Need.VARIABLES)
@costs(
    "ProxySQL takes that login only from its own host, where anyone can use it to read passwords and reroute traffic."
)
def default_credentials(scope: ProxyScope) -> Iterator[Evidence]:
    if scope.proxy.variables().get("admin-admin_credentials", "").startswith(STOCK_CREDENTIALS):
        yield Evidence(
            "admin-admin_credentials includes the login that ProxySQL ships with.",
            "Change it with `proxydeck set admin-admin_credentials`, keeping the logins that tools and members use.",
        )


@proxy_check("known-vulnerability", Severity.INFO)
@costs("Whoever can reach a client port can corrupt ProxySQL's memory, without logging in.")
def known_vulnerability(scope: ProxyScope) -> Iterator[Evidence]:
    if _FIRST_VULNERABLE <= release(scope.proxy.version) < _FIRST_MENDED:
        yield Evidence(
            f"ProxySQL {scope.proxy.version} is among the versions with CVE-2026-48773, which are 2.0.18 to 3.0.8.",
            "Upgrade to 3.0.9 or later, unless your vendor has mended it. Until then, keep strangers off its ports.",
        )


@proxy_check("digests-too-large", Severity.WARNING)
@costs(
    "Reading them stalls the admin port, so proxydeck does not. It then cannot tell a blocked statement from a report."
)
def digests_too_large(scope: ProxyScope) -> Iterator[Evidence | Undecided]:
    proxy = scope.proxy
    if (size := digest_megabytes(proxy.table(catalog.DIGEST_SIZE))) > MOST_QUERY_MB:
        yield Evidence(
            f"The query digests of {proxy.address} take {size} MB, and over {MOST_QUERY_MB} are too many to read.",
            "TRUNCATE TABLE stats_mysql_query_digest on the admin port empties them. If names with numbers in them "
            "fill them again, run `proxydeck set mysql-query_digests_no_digits true`.",
        )
    elif (reason := proxy.why_not(catalog.DIGEST_SIZE)) and proxy.why_not(catalog.SEEN_STATEMENTS):
        yield Undecided(f"The size of the query digests of {proxy.address} is not known: {reason}.")
