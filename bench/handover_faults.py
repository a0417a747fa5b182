"""`promote` on real servers, killed after each statement that changes anything, and with a server that crashes.

This is the part `faults` of bench/handovers.py. The lab's own load runs throughout, and retries nothing.
"""

import itertools
import time
from collections.abc import Iterator

from proxydeck.observe.readings import NOW
from tests.lab import Lab, topologies, wait_until
from tests.lab.replication import Node
from tests.lab.struck import CHANGES, CLOSES, LOADS_SERVERS, OPENS, run_struck

RESUMES_WITHIN = 10
# With the insert ids' delay off, an action has fewer steps that only wait.
_VARIABLES = {"mysql-auto_increment_delay_multiplex": 0}


def run(lab: Lab, proxies: int) -> Iterator[str]:
    lab.arrange(topologies.replication(lab.nodes), 1000, _VARIABLES, proxies)
    yield from _killing(lab)
    yield from _crashing(lab)


def _parties(lab: Lab) -> tuple[Node, Node, Node]:
    """The primary, the next one, and the third server."""
    first = lab.nodes.index(lab.galera.writable()[0])
    return lab.nodes[first], lab.nodes[first - 2], lab.nodes[first - 1]


def _is_whole(lab: Lab) -> bool:
    if len(found := lab.galera.writable()) != 1:
        return False
    tree = {node.name: None if node is found[0] else found[0].name for node in lab.nodes}
    return lab.galera.tree() == tree and all(proxy.writers() == [str(found[0])] for proxy in lab.proxies)


def _has_open_entry(lab: Lab) -> bool:
    claim = f"SELECT 1 FROM proxydeck_claim WHERE expires > {NOW}"
    return any(
        proxy.sql(f"{claim} UNION SELECT 1 FROM proxydeck_journal WHERE kind = 'entry'") for proxy in lab.proxies
    )


def _lost(lab: Lab, acknowledged: list[int]) -> int:
    return max(len(set(acknowledged) - ledger) for ledger in lab.galera.ledgers())


def _killing(lab: Lab) -> Iterator[str]:
    """Nobody runs `recover` here: the process that stands by must do all."""
    lab.run("promote", _parties(lab)[1], "--yes")
    with lab.galera.watching_for_two_writable() as both, lab.traffic(3000) as traffic:
        for number in itertools.count(1):
            done, struck = run_struck(lab, "SIGKILL", CHANGES, number, "promote", _parties(lab)[1], "--yes")
            if struck is None:
                yield from [f"A promotion that nothing struck exited {done.returncode}: {done.stderr}"] * bool(
                    done.returncode
                )
                break
            wait_until(
                lambda: _is_whole(lab) and not _has_open_entry(lab), 60, f"the end of blow {number}: {done.stderr}"
            )
    result, lost = traffic.result, _lost(lab, traffic.result.acknowledged)
    print(
        f"SIGKILL after each of {number - 1} statements: writes stopped for {result.write_stall:.1f} s at most, "
        f"{len(result.failed_writes)} failed and {lost} of {len(result.acknowledged)} lost, "
        f"two writable {len(both)} times.",
        flush=True,
    )
    yield from ["SIGKILL lost writes, left two writable, or stopped writes for too long."] * bool(
        lost or both or result.write_stall > RESUMES_WITHIN
    )


def _crashing(lab: Lab) -> Iterator[str]:
    """The server is started again, read-only as its options say, and `recover` or `promote` then ends what is left."""
    moments = [(LOADS_SERVERS, 1), (CLOSES, 1), (OPENS, 1), (LOADS_SERVERS, len(lab.proxies) + 1)]
    cases = list(itertools.product(moments, range(3)))
    with lab.galera.watching_for_two_writable() as both, lab.traffic(3000) as traffic:
        for (pattern, number), role in cases:
            _, target, _ = parties = _parties(lab)
            run_struck(lab, parties[role].pid, pattern, number, "promote", target, "--yes", "--timeout", 5)
            lab.galera.restart(parties[role])
            _mend(lab, f"the crash of {parties[role].name} at {pattern}")
    lost = _lost(lab, traffic.result.acknowledged)
    print(
        f"A server's crash in the pause, {len(cases)} times: {lost} of {len(traffic.result.acknowledged)} writes lost, "
        f"two writable {len(both)} times.",
        flush=True,
    )
    yield from ["A crash lost writes, or left two writable."] * bool(lost or both)


def _mend(lab: Lab, what: str) -> None:
    """Do only what proxydeck's messages say, with proxydeck alone."""
    give_up, said = time.monotonic() + 120, ""
    while _has_open_entry(lab) or not _is_whole(lab) or lab.run("status", "--check").returncode:
        assert time.monotonic() < give_up, (
            f"Nothing mended {what}: {said} {lab.run('status').stdout} {lab.galera.tree()}"
        )
        done = lab.run("recover", "--yes")
        said = done.stdout + done.stderr
        if not (done.returncode or lab.galera.writable()):
            lab.run("promote", next(node for node in lab.nodes if lab.galera.channel(node) is None), "--yes")
        for (host,) in (
            lab.sql("SELECT DISTINCT hostname FROM mysql_servers WHERE weight = 0") if not done.returncode else ()
        ):
            lab.run("undrain", host, "--yes")
