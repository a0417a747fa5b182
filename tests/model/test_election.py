"""The election against placements recorded from real ProxySQL servers (see samples/traces/README.md)."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxydeck.model.address import Address
from proxydeck.model.config import Definition, Server, read_servers
from proxydeck.model.frame import Table
from proxydeck.model.monitor import Health, Verdict
from proxydeck.topology.galera.election import settle
from proxydeck.topology.galera.monitor import read_checks, read_definitions
from proxydeck.topology.galera.node import GaleraFacts
from proxydeck.topology.monitors import judge

TRACES = Path(__file__).parent.parent / "samples" / "traces"
WELL, REJECTING = GaleraFacts().verdict(0), GaleraFacts(rejects=True).verdict(0)
DEFINITION = Definition(100, 102, 101, 9101, reader_mode=1)


def table(raw):
    return Table(tuple(raw["columns"]), tuple(map(tuple, raw["rows"])))


def replay(path):
    """Each step's definition, predicted rows and recorded rows."""
    header, *steps = map(json.loads, path.read_text().splitlines())
    (definition,) = read_definitions(table(header["mysql_galera_hostgroups"]))
    rows = ()
    for step in steps:
        start = step["do"] == "start"
        if start or "LOAD MYSQL SERVERS TO RUNTIME" in step["do"].get("admin", ()):
            rows = read_servers(table(step["mysql_servers"]))
        # A trace keeps only the latest check, taken once the tables stood still.
        checks = read_checks(table(step["latest_checks"]))
        health = {node: judge(own, definition.max_behind, max_timeouts=1) for node, own in checks.items()}
        predicted = settle(definition, rows, health, first_run=start)
        rows = read_servers(table(step["runtime_mysql_servers"]))
        yield definition, predicted, rows


@pytest.mark.parametrize("name", [path.name for path in sorted(TRACES.glob("2.7.1/*.jsonl"))])
@pytest.mark.parametrize("version", ["2.7.1", "3.0.3"])
def test_every_layout(version, name):
    steps = list(replay(TRACES / version / name))
    assert len(steps) >= 3
    for _, predicted, recorded in steps:
        if (version, name) == ("3.0.3", "separate-reader-weight.jsonl"):
            # Which of a node's two weights a new row inherits depends on the order of SQLite's rows.
            predicted, recorded = ([row._replace(weight=0) for row in rows] for rows in (predicted, recorded))
        assert sorted(predicted) == sorted(recorded)


@pytest.mark.parametrize("path", sorted(TRACES.glob("2.0.15/*.jsonl")), ids=lambda path: path.stem)
def test_every_writer_of_2_0_15(path):
    for definition, predicted, recorded in replay(path):
        assert definition.writers(predicted) == definition.writers(recorded)


def test_published_case():
    a, b, c = (Address(f"192.168.1.{last}", 3306) for last in (205, 21, 231))
    healthy = dict.fromkeys((a, b, c), WELL)

    def with_weight(rows, weight):
        return [row._replace(weight=weight) if row.address == a else row for row in rows]

    rows = settle(DEFINITION, [Server(100, node, weight=1000) for node in healthy], healthy)
    assert DEFINITION.writers(rows) == (c,)
    rows = settle(DEFINITION, with_weight(rows, 10000), healthy)
    assert DEFINITION.writers(rows) == (a,)
    rows = settle(DEFINITION, rows, {**healthy, a: REJECTING})
    assert DEFINITION.writers(rows) == (c,)
    assert DEFINITION.writers(settle(DEFINITION, rows, healthy)) == (a,)
    assert DEFINITION.writers(settle(DEFINITION, with_weight(rows, 10), healthy)) == (c,)


def test_host_names_rank_as_text():
    nodes = [Address(name, 3306) for name in ("db2", "db10")]
    rows = settle(DEFINITION, [Server(100, node) for node in nodes], dict.fromkeys(nodes, WELL))
    assert DEFINITION.writers(rows) == (Address("db2", 3306),)


def test_a_desynced_node_is_the_last_resort_but_a_rejecting_one_is_not():
    a, b = Address("a", 3306), Address("b", 3306)
    rows = [Server(100, a, weight=9), Server(100, b, weight=1)]
    desynced = GaleraFacts(desync=True).verdict(0)
    assert DEFINITION.writers(settle(DEFINITION, rows, {a: REJECTING, b: desynced})) == (b,)
    assert DEFINITION.writers(settle(DEFINITION, rows, {a: REJECTING, b: REJECTING})) == ()


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.integers(0, 3), st.sampled_from(Health), st.sampled_from((100, 101, 102, 9101))), max_size=5),
    st.integers(0, 2),
    st.integers(1, 3),
)
def test_a_settled_layout_stays_put_within_max_writers(nodes, reader_mode, max_writers):
    definition = DEFINITION._replace(reader_mode=reader_mode, max_writers=max_writers)
    rows = [Server(group, Address(f"db{n}", 3306), weight=weight) for n, (weight, _, group) in enumerate(nodes)]
    health = {row.address: Verdict(node[1]) for row, node in zip(rows, nodes, strict=True)}
    layout = settle(definition, rows, health)
    assert settle(definition, layout, health) == layout
    assert len(definition.writers(layout)) <= max_writers
    assert {row.address for row in layout} == set(health)
