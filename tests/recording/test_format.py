"""What is written is what is read, however the writing ended."""

import errno
import gzip
import os
import stat
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxydeck.errors import InputError, LinkCause
from proxydeck.model.address import Address
from proxydeck.model.frame import Frame, NodeFrame, ProxyFrame, Table
from proxydeck.model.tables import catalog
from proxydeck.recording import codec, format, recorder
from proxydeck.recording.reader import Recording
from proxydeck.recording.recorder import Recorder
from proxydeck.topology import interpret
from tests.recording.helpers import documents, pack, with_tables, write
from tests.sandbox.test_fork import captured

SAMPLE = Path(__file__).parents[1] / "samples" / "recording-v1.rec.gz"

# Few values, so that one frame often shares rows and servers with the next.
texts = st.sampled_from(["", "a", "b"]) | st.binary(max_size=6).map(lambda raw: raw.decode(errors="surrogateescape"))
names = st.sampled_from(["x", "y", "é\n"])
moments = st.integers(0, 2 * 10**12).map(lambda ms: ms / 1000)
errors = st.none() | texts.filter(bool)
addresses = st.builds(Address, names, st.sampled_from([0, 3306]))
tables = st.sampled_from([("a",), ("a", "b")]).flatmap(
    lambda columns: st.lists(st.tuples(*[st.none() | texts] * len(columns)), max_size=6).map(
        lambda rows: Table(columns, tuple(rows))
    )
)
words = st.dictionaries(names, texts)


def with_cause(server):
    causes = st.none() if server.error is None else st.sampled_from(LinkCause)
    return causes.map(lambda cause: replace(server, cause=cause))


proxies = st.builds(
    ProxyFrame, addresses, moments, errors, texts, st.floats(-9, 9), st.dictionaries(names, tables), words
).flatmap(with_cause)
nodes = st.builds(NodeFrame, addresses, moments, errors, words).flatmap(with_cause)


def servers(kind, least):
    return st.lists(kind, min_size=least, max_size=2, unique_by=lambda server: server.address).map(tuple)


@settings(derandomize=True, max_examples=20, deadline=None, database=None)
@given(st.lists(st.tuples(servers(proxies, 1), servers(nodes, 0)), min_size=1, max_size=5), st.integers(1, 4))
def test_any_frames_come_back_as_they_were(tmp_path_factory, contents, segment):
    frames = [Frame(1.5e9 + index * 0.125, *content) for index, content in enumerate(contents)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recorder, "SEGMENT_FRAMES", segment)
        recording = write(tmp_path_factory.getbasetemp() / "any.rec", frames, overwrite=True)
    assert list(recording.frames()) == frames
    assert not recording.cut_short


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(*[st.lists(st.tuples(st.sampled_from("abcdef")), max_size=10).map(tuple)] * 2)
def test_any_edit_of_a_table_comes_back(old, new):
    before, after = (Frame(1, (ProxyFrame(Address("p", 1), tables={"t": Table(("c",), r)}),)) for r in (old, new))
    assert codec.decode(format.load(format.dump(codec.encode(after, before))), before) == after


def test_an_incident_comes_back_and_unchanged_tables_stay_one_object(path, incident, short_segments):
    frames = list(write(path, incident).frames())
    assert frames == incident
    assert len({id(frame.proxies[0].tables["global_variables"]) for frame in frames}) == 1


@pytest.mark.parametrize("version", ["2.0.15", "2.7.1"])
def test_the_tables_of_each_proxysql_come_back(path, version):
    frame = captured(version)
    assert write(path, [frame]).last.proxies[0].tables == frame.proxies[0].tables


def test_finding_a_moment(path, incident, short_segments):
    recording = write(path, incident)
    for index in (0, 15, 16, 17, 111, 199):
        at = incident[index].at
        assert next(recording.frames(at + 0.5)) == incident[index]
        assert recording.until(at, 20) == incident[max(0, index - 19) : index + 1]


def test_standard_tools_read_it_and_may_pack_it_again(path, incident, short_segments):
    write(path, incident[:40])
    unpacked = subprocess.run(["gzip", "-dc", path], capture_output=True, check=True).stdout
    assert [line["at"] for line in documents(path) if "at" in line] == [frame.at for frame in incident[:40]]
    path.write_bytes(gzip.compress(unpacked))
    assert list(Recording(path).frames()) == incident[:40]


@pytest.mark.parametrize("padding", [b"", bytes(4096)], ids=["killed", "power cut"])
def test_cut_anywhere_it_keeps_every_complete_frame(path, tmp_path, monkeypatch, padding):
    monkeypatch.setattr(recorder, "SEGMENT_FRAMES", 2)
    frames = [Frame(100.0 + n, (ProxyFrame(Address("p", 1), version=str(n)),)) for n in range(3)]
    writer, sizes = Recorder(path), []
    for frame in frames:
        writer.add(frame)
        sizes.append(path.stat().st_size)
    writer.close()
    whole, cut = path.read_bytes(), tmp_path / "cut.rec"
    for size in range(sizes[0], len(whole)):
        cut.write_bytes(whole[:size] + padding)
        found = list(Recording(cut).frames())
        assert found == frames[: len(found)]
        assert len(found) >= sum(end <= size for end in sizes)


def test_a_full_disk_ends_the_recording_and_keeps_its_frames(path, incident, monkeypatch):
    writer = Recorder(path)
    for frame in incident[:5]:
        writer.add(frame)

    def fill(data):
        os.write(writer._file.fileno(), data[:20])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(writer, "_write", fill)
    with pytest.raises(InputError, match=r"No space left.*so far: 5"):
        writer.add(incident[5])
    with pytest.raises(InputError, match="has ended"):
        writer.add(incident[6])
    recording = Recording(path)
    assert (list(recording.frames()), recording.cut_short) == (incident[:5], True)


def test_a_clock_that_steps_back_loses_no_frame(path, incident):
    frames = list(write(path, [incident[5], incident[0], incident[6]]).frames())
    assert [round(frame.at - incident[5].at, 3) for frame in frames] == [0, 0.001, 1]
    assert frames[1].proxies == incident[0].proxies


def test_the_file_is_private_and_never_overwritten_unasked(path, incident):
    path.write_text("precious")
    with pytest.raises(InputError, match="already exists"):
        Recorder(path)
    Recorder(path, overwrite=True).close()
    assert (path.read_text(), list(path.parent.iterdir())) == ("precious", [path])
    write(path, incident[:1], overwrite=True)
    fresh = write(path.with_name("fresh.rec"), incident[:1]).path
    assert {stat.S_IMODE(each.stat().st_mode) for each in (path, fresh)} == {0o600}


def test_a_link_is_not_followed(path, tmp_path):
    path.symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="not a regular file"):
        Recorder(path, overwrite=True)


def test_a_frame_that_the_reader_would_refuse_is_not_written(path, incident, monkeypatch):
    monkeypatch.setattr(recorder, "FRAME_LIMIT", 100_000)
    huge = with_tables(incident[1], **{catalog.SESSIONS: Table(("info",), (("x" * 100_000,),))})
    with pytest.raises(InputError, match="over the limit"):
        write(path, [incident[0], huge])
    assert list(Recording(path).frames()) == incident[:1]


def test_unusable_text_and_dates_are_made_harmless(path):
    table = {"columns": ["time_start_us", "n", "s"], "rows": [["9" * 30, "7" * 5000, "\ud800x"]]}
    frame = {"at": 5, "proxies": [{"address": ["p", 1], "tables": {"t": table}}], "nodes": []}
    [proxy] = Recording(pack(path, [{"format": format.NAME, "version": 1}, frame])).last.proxies
    assert proxy.tables["t"].rows == (("0", "7" * 64 + "\ufffd", "\ufffdx"),)


def test_the_sample_of_version_1_still_opens():
    recording = Recording(SAMPLE)
    writers = [interpret(frame).clusters[0].writers for frame in (recording.first, recording.last)]
    assert writers == [(Address("db1", 3306),), (Address("db2", 3306),)]
    assert [line["version"] for line in documents(SAMPLE) if "format" in line] == [1, 1]
