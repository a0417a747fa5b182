"""Everything that commit 31d33c6 offered is still there. More may be added; nothing may go or change its meaning."""

import json

import pytest

from proxydeck.actions.planning.plan import GUARDS
from proxydeck.doctor.checks import CHECKS
from proxydeck.errors import Exit
from proxydeck.settings.given import VARIABLES
from proxydeck.settings.parsing import PARSERS
from proxydeck.themes import loader
from tests.lab.lab import COMMAND
from tests.released import runs
from tests.released.capture import SURFACE
from tests.released.commands import commands

RELEASED = json.loads(SURFACE.read_text())


def test_every_command_takes_what_it_took():
    today = commands()
    for name, released in RELEASED["commands"].items():
        options, arguments = today[name]["options"], today[name]["arguments"]
        for flag, was in released["options"].items():
            assert {**options[flag], "choices": None} == {**was, "choices": None}, (name, flag)
            assert set(was["choices"]) <= set(options[flag]["choices"]), (name, flag)
        count = len(released["arguments"])
        for argument, was in zip(arguments[:count], released["arguments"], strict=True):
            # An argument may become optional.
            assert argument in (was, {**was, "required": False}), name
        added = [*arguments[count:], *(options[flag] for flag in options.keys() - released["options"].keys())]
        assert not any(each["required"] for each in added), name


@pytest.mark.parametrize(
    ("kind", "today"),
    [
        ("environment", [f"PROXYDECK_{name.upper()}" for name in VARIABLES]),
        ("settings", PARSERS),
        ("guards", GUARDS),
        ("findings", CHECKS),
        ("themes", loader.BUILT_IN),
        ("theme_styles", loader.NAMES),
    ],
)
def test_every_name_is_still_known(kind, today):
    assert RELEASED[kind] and set(RELEASED[kind]) <= set(today)


def test_the_exit_codes_keep_their_numbers():
    assert {name: Exit[name] for name in RELEASED["exit_codes"]} == RELEASED["exit_codes"]


def assert_as_released(line, today):
    released = RELEASED["runs"][line]
    assert today["exit"] == released["exit"], line
    assert set(released["keys"]) - set(today["keys"]) == set(), line
    # A script may pick TSV columns by their position, so new ones go at the end.
    assert today["columns"][: len(released["columns"])] == released["columns"], line


@pytest.mark.parametrize("line", runs.OFFLINE)
def test_output_keeps_its_shape(line, tmp_path):
    assert_as_released(line, runs.observe(COMMAND, line, tmp_path))


@pytest.mark.parametrize("lab", ["sandbox"], indirect=True)
def test_output_about_live_servers_keeps_its_shape(lab, tmp_path):
    runs.prepare(lab)
    for line in runs.LIVE:
        assert_as_released(line, runs.observe(COMMAND, line, tmp_path, lab.env))
