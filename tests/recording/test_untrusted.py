"""A file is as untrusted as a server: it is refused with a reason, or every command copes with it."""

import asyncio
import copy
import gzip
import os
import random
import tracemalloc
from contextlib import suppress

import pytest

from proxydeck.errors import DeckError, InputError
from proxydeck.observe.observer import Observer
from proxydeck.recording import demos, format, reader
from proxydeck.recording.player import Player, fork
from proxydeck.recording.reader import Recording
from proxydeck.recording.recorder import WANTED
from tests.recording.helpers import documents, invoke, pack, write

# For a longer hunt: FUZZ_ROUNDS=2000 pytest tests/recording/test_untrusted.py --timeout 0
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "4"))
HEADER = {"format": format.NAME, "version": 1}
PROXY = {"address": ["p", 6032], "tables": {"t": {"columns": ["c"], "rows": [["1"], ["2"]]}}}
FRAME = {"at": 10, "proxies": [PROXY], "nodes": []}
SERVERS = {"columns": ["hostgroup_id", "hostname", "port"], "rows": []}
WIDER = {"columns": [*SERVERS["columns"], "compression"], "rows": []}
CELLS = [
    *(None, "", "0", "-1", "1e999", "nan", "9" * 19, "9" * 60, "-" + "9" * 60, "9" * 5000, "²", "٣", "100", "db2"),
    *("\x1b[2J", "[/b]", "a\0b", "'\"`;--", "\ud800", "\udcff", "OFFLINE_HARD", "YES", "{"),
]
SHAPES = [*CELLS, True, -1, 0.5, 10**400, float("nan"), float("inf"), [], [[]], {}, {"keep": [0, 10**9]}]
COMMANDS = [
    *([*verb, "--dry-run"] for verb in (["remove", "db3"], ["set", "max_writers", "2"], ["undrain", "db2"])),
    ["keep-writer", "--dry-run"],
    *(["status"], ["status", "--format", "json"], ["hostgroups"], ["log"], ["log", "--changes", "--format", "json"]),
    *(["log", "--changes"], ["doctor"], ["diff"], ["sessions"], ["rules"], ["rules", "--errors", "--digests"]),
    *([*verb, "--dry-run"] for verb in (["promote", "db3"], ["drain", "db2"], ["reject", "db3"], ["load", "servers"])),
]


def second(**proxy):
    return [HEADER, FRAME, {"at": 11, "proxies": [proxy], "nodes": []}]


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ([{"some": "json"}], "not a proxydeck recording"),
        ([{**HEADER, "version": 2}, {"anything": 1}], "format version 2.*Upgrade"),
        ([{**HEADER, "version": "1"}, FRAME], "wrong type"),
        ([HEADER], "no complete frame"),
        ([HEADER, {**FRAME, "at": float("nan")}], "time is not a possible one"),
        ([HEADER, {**FRAME, "at": 1e18}], "time is not a possible one"),
        ([HEADER, {**FRAME, "proxies": []}], "no proxy"),
        ([HEADER, {**FRAME, "proxies": [PROXY, PROXY]}], "a server twice"),
        ([HEADER, FRAME, FRAME], "out of order"),
        (second(skew=float("inf")), "time is not a possible one"),
        (second(age_ms=10**400), "time is not a possible one"),
        (second(tables={"t": {"rows": [["1", "2"]]}}), "does not fit"),
        (second(tables={"t": {"rows": [[1]]}}), "wrong type"),
        (second(tables={"t": {"rows": [{"keep": [0, 2]}, {"keep": [0, 2]}]}}), "does not fit"),
        (second(tables={"new": {"rows": []}}), "columns has the wrong type"),
        (second(tables={"mysql_users": {"columns": ["username"], "rows": []}}), "lacks a column of its key"),
        (second(tables={"mysql_servers": SERVERS, "runtime_mysql_servers": WIDER}), "other columns at runtime"),
        ([HEADER, *[{}] * 10_001], "over 10000 frames"),
    ],
)
def test_refusals(path, lines, reason):
    with pytest.raises(InputError, match=reason):
        Recording(pack(path, lines))


@pytest.mark.parametrize("content", [b"", b"hello\n", bytes(100), b"\x1f\x8bjunk", gzip.compress(b"[" * 10**6)])
def test_foreign_files(path, content):
    path.write_bytes(content)
    with pytest.raises(InputError, match="not a proxydeck recording"):
        Recording(path)


def test_what_is_not_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, reason in (("pipe", "not a regular file"), (".", "not a regular file"), ("absent", "No such file")):
        with pytest.raises(InputError, match=reason):
            Recording(tmp_path / name)


@pytest.mark.parametrize("mebibytes", [33, 170])
def test_a_file_that_expands_is_refused_in_bounded_memory(path, mebibytes):
    with gzip.open(path, "wb", 1) as file:
        file.write(format.dump(HEADER))
        for _ in range(mebibytes):
            file.write(b" " * format.MIB)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="expands past the limit of 32 MiB a frame"):
            Recording(path)
        assert tracemalloc.get_traced_memory()[1] < 2.5 * format.SEGMENT_LIMIT
    finally:
        tracemalloc.stop()


def test_short_lines_that_each_copy_a_long_table_count_against_the_limit(path, monkeypatch):
    monkeypatch.setattr(reader, "SEGMENT_LIMIT", 100_000)
    long = {**PROXY, "tables": {"t": {"columns": ["c"], "rows": [["1"]] * 1000}}}
    again = {"proxies": [{"tables": {"t": {"rows": [{"keep": [0, 1000]}]}}}], "nodes": []}
    with pytest.raises(InputError, match="expands past"):
        Recording(pack(path, [HEADER, {**FRAME, "proxies": [long]}, *({**again, "at": 11 + n} for n in range(20))]))


def test_damage_is_refused_with_a_way_to_keep_what_is_before_it(path, incident, short_segments):
    write(path, incident[:64])
    data = bytearray(path.read_bytes())
    third = data.index(format.SIGNATURE, data.index(format.SIGNATURE, 1) + 1)
    data[third + 1500] ^= 1
    path.write_bytes(data)
    with pytest.raises(InputError, match=f"is damaged.*head -c {third}`"):
        Recording(path)
    path.write_bytes(data[:third])
    assert list(Recording(path).frames()) == incident[:32]


def test_a_flipped_bit_never_gives_a_wrong_frame(path, incident, short_segments):
    write(path, incident[:40])
    whole, chance, refused = path.read_bytes(), random.Random(1), 0
    for _ in range(8 * ROUNDS):
        data = bytearray(whole)
        data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
        path.write_bytes(data)
        try:
            recording = Recording(path)
            frames = list(recording.frames())
        except InputError:
            refused += 1
        else:
            assert frames == incident[: len(frames)]
            assert len(frames) == 40 or recording.cut_short
    assert refused > 6 * ROUNDS


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


def spoil_shapes(lines, chance):
    holder, key = chance.choice(list(places(chance.choice(lines))))
    if chance.random() < 0.3:
        del holder[key]
    else:
        holder[key] = copy.deepcopy(chance.choice(SHAPES))


def spoil_contents(lines, chance):
    """Well-formed, so that it gets past the reader: odd cells and values, and columns and tables that are missing."""
    frames = [line for line in lines if "at" in line]
    tables = [(name, table) for frame in frames for name, table in frame["proxies"][0].get("tables", {}).items()]
    for name in chance.sample(sorted({name for name, table in tables if table["rows"]}), 5):
        versions = [table for other, table in tables if other == name]
        columns, cell = versions[0]["columns"], chance.choice(CELLS)
        column, share = chance.randrange(len(columns)), chance.choice([0, 0.3, 0.3, 1, 1])
        if not share:
            columns[column] = chance.choice(["odd", "a b", columns[0]])
        for row in (row for table in versions for row in table["rows"] if isinstance(row, list)):
            row[column] = cell if chance.random() < share else row[column]
    for values in (node["values"] for frame in frames for node in frame["nodes"] if node.get("values")):
        values[chance.choice(sorted(values))] = chance.choice(CELLS)
    gone = chance.choice(tables)[0]
    for frame in frames:
        frame["proxies"][0].get("tables", {}).pop(gone, None)
    frames[0]["proxies"][0]["skew"] = chance.choice([0, 0, 0, 8e9, -8e9])


async def rehearse(player):
    sandbox, clock = fork(player.snapshot.frame)
    observer = Observer(sandbox, clock)
    observer.wanted = WANTED
    player.history.update(await observer.read())


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("spoil", [spoil_shapes, spoil_contents])
def test_no_content_ends_in_a_traceback_or_reaches_the_terminal(path, capsys, spoil, seed):
    lines, chance = documents(demos.path_of("crash"))[:10], random.Random(seed)
    spoil(lines, chance)
    try:
        player = Player(Recording(pack(path, lines)))
    except InputError as error:
        assert spoil is spoil_shapes or "column" in str(error)
        return
    player.seek(player.end)
    player.previous_change()
    with suppress(DeckError):
        asyncio.run(rehearse(player))
    for command in chance.sample(COMMANDS, min(len(COMMANDS), ROUNDS)):
        with suppress(DeckError):
            invoke(*command, "--from", path)
    invoke("record", path.with_name("copy"), "--redact", "--from", path)
    assert not {"\x1b", "\0"} & set("".join(capsys.readouterr()))
