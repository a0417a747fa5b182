"""The words and options of `rule`, `user`, `set` and `rules`, planned from a recording."""

import json

import pytest
from typer.testing import CliRunner

from proxydeck.commands.main import build
from proxydeck.errors import InputError
from tests.lab.host import ROOT

RECORDING = str(ROOT / "proxydeck" / "recording" / "scenarios" / "healthy.rec.gz")


def invoke(line, **options):
    words = [*line.split(), "--from", RECORDING, *["--dry-run"] * (not line.startswith("rules"))]
    return CliRunner().invoke(build(words[:1]), words, catch_exceptions=False, **options)


@pytest.mark.parametrize(
    ("line", "statement"),
    [
        ("rule set 2 --flag-out 3 --null username,comment", "SET username=NULL, flagOUT='3', comment=NULL WHERE"),
        ("rule add --ok-msg fine --match-digest ^DO --rule-id=-4", "VALUES ('-4', '1',"),
        ("rule --reason add --comment set --leave-pinned set 2", "comment='set' WHERE"),
        ("user password app", "SET password='********' WHERE"),
        ("user set app --use-ssl off --default-schema shop", "default_schema='shop' WHERE"),
    ],
)
def test_options_become_columns(line, statement):
    result = invoke(f"{line} --format json", input="pw-piped\n")
    assert statement in json.loads(result.stdout)["statements"][0] and "pw-" not in result.output


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("rule drop 1", "Choose from: add, set"),
        ("rule disable x", "not the id"),
        ("rule move 2", "Say where"),
        ("rule move 2 5 --first", "one place"),
        ("rule set 2 --timeout 500", "--query-timeout"),
        ("rule add --timeout 30", "--query-timeout"),
        ("rule set 2 --comment x --null comment", "both a value and --null"),
        ("user add shop pw-typed", "one name"),
        ("user pw-typed shop", "Choose from: add, set"),
        ("user --app-password pw-typed add shop", "without a space"),
        ("user add shop --app-password pw-typed", "without a space"),
        ("user add shop", "No password was given"),
        ("set max_connections 5", "Say which with --node"),
        ("set max_writers 2 --hostgroup 100", "--hostgroup goes with"),
        ("rules --schema shop", "go with --explain"),
    ],
)
def test_mistakes_are_named_and_no_password_is_repeated(line, complaint):
    with pytest.raises(InputError, match=complaint) as error:
        invoke(line)
    assert "pw-" not in str(error.value)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("rule disable", "Missing argument"),
        ("rule cache 0x1", "SECONDS"),
        ("rule remove 2 --apply 1", "No such option"),
    ],
)
def test_a_subcommand_takes_only_its_own_words(line, complaint):
    result = invoke(line)
    assert result.exit_code == 2 and complaint in result.output


@pytest.mark.parametrize("verb", ["rule remove 2", "user remove app", "save users", "load users"])
def test_an_option_that_means_nothing_is_not_in_the_help_and_is_ignored_with_a_note(verb):
    assert "--cluster" not in invoke(f"{verb} --help").output
    plain, with_it = invoke(verb), invoke(f"{verb} --cluster unknown")
    assert (with_it.exit_code, with_it.stdout) == (plain.exit_code, plain.stdout)
    assert "--cluster means nothing" in with_it.stderr and "means nothing" not in plain.stderr
