"""Everything that commit 31da5e7 offered is still there, except for what CHANGELOG.md says has gone."""

import json

import pytest

from proxydeck.commands.look.status import typed
from tests.lab.lab import COMMAND
from tests.released import runs
from tests.released.commands import commands
from tests.released.names import names

RELEASED = json.loads(runs.SURFACE.read_text())
# Each of these has its line in CHANGELOG.md.
del RELEASED["commands"]["hold"]
CHANGED_KEYS = (
    "clusters[].nodes[].galera",
    "clusters[].nodes[].state.wsrep_cert_deps_distance: text",
    "clusters[].nodes[].state.wsrep_flow_control_paused: text",
)
RENAMED_COLUMNS = {"galera": "state_word"}


def test_every_command_takes_what_it_took():
    today = commands()
    for name, released in RELEASED["commands"].items():
        options, arguments = today[name]["options"], today[name]["arguments"]
        for flag, was in released["options"].items():
            assert {**options[flag], "choices": None} == {**was, "choices": None}, (name, flag)
            assert set(was["choices"]) <= set(options[flag]["choices"]), (name, flag)
        if arguments is None:
            # It has subcommands now. tests/commands/test_editing_arguments.py tries their words.
            continue
        count = len(released["arguments"])
        for argument, was in zip(arguments[:count], released["arguments"], strict=True):
            # An argument may become optional.
            assert argument in (was, {**was, "required": False}), name
        added = [*arguments[count:], *(options[flag] for flag in options.keys() - released["options"].keys())]
        assert not any(each["required"] for each in added), name


@pytest.mark.parametrize("kind", names())
def test_every_name_is_still_known(kind):
    assert RELEASED[kind] and set(RELEASED[kind]) - set(names()[kind]) == set()


def test_a_nodes_value_has_one_type_whatever_it_is():
    assert [typed("wsrep_cert_deps_distance", text) for text in ("0", "1.25", "2e-05", "-nan")] == [0, 1.25, 2e-5, None]
    assert [typed("replica_lag", ""), typed("wsrep_last_committed", "-1"), typed("hostname", "7")] == [None, -1, "7"]


def assert_as_released(line, today):
    released = RELEASED["runs"][line]
    assert today["exit"] == released["exit"], line
    assert {key for key in released["keys"] if not key[1:].startswith(CHANGED_KEYS)} - set(today["keys"]) == set(), line
    # A script may pick TSV columns by their position, so new ones go at the end.
    columns = [RENAMED_COLUMNS.get(name, name) for name in released["columns"]]
    assert today["columns"][: len(columns)] == columns, line


@pytest.mark.parametrize("line", runs.OFFLINE)
def test_output_keeps_its_shape(line, tmp_path):
    assert_as_released(line, runs.observe(COMMAND, line, tmp_path))


@pytest.mark.parametrize("lab", ["sandbox"], indirect=True)
def test_output_about_live_servers_keeps_its_shape(lab, tmp_path):
    runs.prepare(lab)
    for line in runs.LIVE:
        assert_as_released(line, runs.observe(COMMAND, line, tmp_path, lab.env))
