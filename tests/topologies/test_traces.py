"""The models of the other topologies, held to what real servers did. `tests/lab/traces.py` records the traces."""

import json
from pathlib import Path

import pytest

from proxydeck.model.address import Address
from proxydeck.model.config import read_servers
from proxydeck.model.frame import ProxyFrame, Table
from proxydeck.topology import TOPOLOGIES, interpret_proxy

TRACES = sorted((Path(__file__).parents[1] / "samples" / "traces").glob("*/topologies/*.jsonl"))


def tables(line):
    raw = {name: value for name, value in line.items() if isinstance(value, dict)}
    return {name: Table(tuple(t["columns"]), tuple(map(tuple, t["rows"]))) for name, t in raw.items()}


def predicted(proxy, step, before):
    definition = proxy.definitions()[0]
    topology, memory = TOPOLOGIES[definition.kind], read_servers(proxy.table("mysql_servers"))
    if definition.script:
        # The script works on memory, so its own statuses are scrambled before the model sees them.
        rows = [row.at(row.hostgroup, "SHUNNED") for row in memory]
        return topology.after_script(
            definition, rows, {row.address for row in rows if str(row.address) in step["synced"]}
        )
    # A trace keeps only the latest check, taken once the tables stood still.
    health = {node: proxy.verdict(checks * 3, definition) for node, checks in proxy.checks.items()}
    start = memory if step["do"].startswith(("start", "load")) else before
    return topology.monitor.settle(definition, start, health)


@pytest.mark.parametrize("path", TRACES, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
def test_every_layout(path):
    header, *steps = map(json.loads, path.read_text().splitlines())
    before = ()
    for step in steps:
        proxy = interpret_proxy(ProxyFrame(Address("proxy", 6032), tables=tables(header) | tables(step)))
        expected = predicted(proxy, step, before)
        if path.stem == "group-reader-mode-2" and step["do"].endswith("the primary"):
            # Here ProxySQL can lose a reader, depending on the order of its checks. The README of the traces says more.
            expected = [row for row in expected if any(row.address == each.address for each in proxy.servers())]
        assert sorted(expected) == sorted(proxy.servers()), step["do"]
        before = proxy.servers()


def test_each_topology_has_traces_from_both_versions():
    recorded = {(path.parts[-3][0], path.stem.partition("-")[0]) for path in TRACES}
    assert recorded == {(major, name) for major in "23" for name in ("replication", "group", "checker")}
