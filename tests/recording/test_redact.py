"""Nothing private is left, and what is left tells the same story."""

import gzip
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxydeck.health.examine import report
from proxydeck.model import drift, weight_tags
from proxydeck.model.address import Address
from proxydeck.model.config import Server
from proxydeck.model.frame import Table
from proxydeck.model.tables import catalog
from proxydeck.observe.history import History
from proxydeck.recording import demos
from proxydeck.recording.redact import Aliases, Redactor
from proxydeck.topology import interpret
from proxydeck.topology.galera.monitor import CHECKS
from proxydeck.topology.jobs import managers
from tests.lab import Clock, simulate
from tests.recording.helpers import film, with_tables, write

PRIVATE = "acme"


def story(frames):
    history = History()
    return [(e.at, e.kind, e.bad, e.gap) for frame in frames for e in history.update(interpret(frame))]


def roles(frame):
    return [(m.label, m.weight, m.state_word, m.takes_writer_back) for m in interpret(frame).clusters[0].members]


@settings(derandomize=True, database=None, max_examples=50, deadline=None)
@given(st.lists(st.lists(st.text("ab19.é\udcff", min_size=1, max_size=3), max_size=12), max_size=8))
def test_hosts_keep_their_order_whenever_they_first_appear(batches):
    aliases, earlier = Aliases(), {}
    for batch in batches:
        aliases.meet(batch)
        assert earlier.items() <= aliases.hosts.items()
        earlier = dict(aliases.hosts)
    ordered = sorted(earlier, key=lambda host: host.encode(errors="surrogateescape"))
    assert [earlier[host] for host in ordered] == sorted(set(earlier.values()))


def test_no_cell_value_or_error_of_a_real_frame_lets_a_private_text_through(path):
    frame = demos.open_demo("misconfigured").last
    [proxy] = frame.proxies
    tables = {}
    for name, table in proxy.tables.items():
        columns = (*table.columns, "new_in_3_0")
        row = (*next(iter(table.rows), ["1"] * len(table.columns)), "4111111111111111")
        spoilt = (
            (*row[:index], text, *row[index + 1 :])
            for index in range(len(columns))
            for text in (PRIVATE, f"{row[index]} {PRIVATE}", f"{row[index]}-{PRIVATE}", "10.20.30.40")
        )
        tables[name] = Table(columns, tuple(spoilt))
    variables = proxy.tables["global_variables"]
    tables["global_variables"] = Table(variables.columns, tuple((n, f"{v}{PRIVATE}") for n, v in variables.rows))
    tables["disk.global_variables"] = Table(variables.columns, tuple((n, "10.20.30.40") for n, _ in variables.rows))
    tables[f"{PRIVATE}_table"] = variables
    error = f"Access denied for user '{PRIVATE}'@'10.20.30.40' to {PRIVATE}.orders"
    proxy = replace(
        proxy,
        address=Address(PRIVATE, 1),
        version=f"2.7.1-{PRIVATE}",
        error=error,
        tables=tables,
        unavailable={"scheduler": error},
    )
    nodes = tuple(
        replace(node, error=error, values={name: f"{value}-{PRIVATE}" for name, value in node.values.items()})
        for node in frame.nodes
    )
    write(path, [replace(frame, proxies=(proxy,), nodes=nodes)], redact=True)
    text = gzip.decompress(path.read_bytes()).decode()
    assert re.findall(rf"(?:{PRIVATE}|10\.20|41111111|\bdb[123]\b|proxy1|shop|reports)", text) == []


@pytest.mark.parametrize("name", ["crash", "misconfigured"])
def test_a_scenario_tells_the_same_story_without_its_names(path, name):
    frames = list(demos.open_demo(name).frames())
    redacted = list(write(path, frames, redact=True).frames())
    assert (
        re.findall(r"\b(?:db[123]|proxy1|app1?|shop|whoami|ledger)\b", gzip.decompress(path.read_bytes()).decode())
        == []
    )
    assert story(redacted) == story(frames)
    for before, after in list(zip(frames, redacted, strict=True))[::20]:
        assert roles(after) == roles(before)
        old, new = interpret(before), interpret(after)
        assert sorted(f.code for f in report(new).findings) == sorted(f.code for f in report(old).findings)
        assert (drift.unsaved(new.proxy), drift.not_loaded(new.proxy)) == (
            drift.unsaved(old.proxy),
            drift.not_loaded(old.proxy),
        )


async def test_a_tie_is_won_by_the_same_node_though_it_joins_later():
    sim = simulate(["db10", "db9", "db2"], clock=Clock(), weights=(5, 5, 5))
    sim.sql("DELETE FROM mysql_servers WHERE hostname = 'db2'", "LOAD MYSQL SERVERS TO RUNTIME")
    redactor = Redactor()
    [first] = await film(sim, 1)
    redactor.frame(with_tables(first, **{name: Table() for name in (CHECKS, catalog.POOL, "disk.mysql_servers")}))
    sim.sql(
        "INSERT INTO mysql_servers (hostgroup_id, hostname, weight) VALUES (100, 'db5', 5)",
        "LOAD MYSQL SERVERS TO RUNTIME",
    )
    last = (await film(sim, 3))[-1]
    ranks = [sorted(interpret(f).proxy.servers(), key=lambda row: row.rank) for f in (last, redactor.frame(last))]
    assert [redactor.address(row.address) for row in ranks[0]] == [row.address for row in ranks[1]]
    assert {row.address.host for row in ranks[0]} == {"db10", "db5", "db9"}


@pytest.mark.parametrize("comment", ["", "rack 4"])
def test_marks_in_comments_survive(comment):
    redactor, plain = Redactor(), Server(100, Address("db1", 3306), weight=900, comment=comment)

    def redacted(row):
        return row._replace(comment=redactor.record("mysql_servers", row.record())["comment"])

    assert "rack" not in redacted(weight_tags.drained(plain)).comment
    assert redacted(weight_tags.drained(plain)) == weight_tags.drained(redacted(plain))
    assert redacted(weight_tags.awaiting_failback(plain)) == weight_tags.awaiting_failback(redacted(plain))


@pytest.mark.parametrize(("group", "count"), [(100, 1), (7, 0)])
def test_a_scheduler_script_still_manages_the_same_hostgroups(incident, group, count):
    job = ("1", "/home/acme/proxysql_galera_checker", f"--config-file=/etc/acme.cnf --write-hg={group}")
    frame = with_tables(incident[0], runtime_scheduler=Table(("active", "filename", "arg1"), (job,)))
    snapshot = interpret(Redactor().frame(frame))
    assert len(managers(snapshot.proxy, snapshot.clusters[0].definition)) == count
    assert PRIVATE not in str(snapshot.frame)


def test_errors_keep_their_cause_and_use_the_aliases(incident):
    redactor = Redactor()
    redactor.frame(incident[0])
    user = redactor.record("mysql_users", {"username": "app"})["username"]
    messages = {
        "Cannot connect to db2:3306: connection refused.": "Cannot connect to host2:3306: connection refused.",
        "Access denied for user 'app'@'10.1.2.3' (using password: YES)": (
            f"Access denied for user '{user}'@'?' (using password: YES)"
        ),
        "Duplicate entry 'jo@acme.example' for key 'email'": "Duplicate entry '?@?' ? '?'",
    }
    assert {text: redactor.message(text) for text in messages} == messages
