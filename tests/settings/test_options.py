"""The shared options, on a small app of their own."""

import shlex
from typing import Annotated

import pytest
import typer
from typer.testing import CliRunner

from proxydeck.commands.support.options import ConnectionOptions, refuse_early_options, with_shared_options
from proxydeck.commands.support.password_flags import PasswordSafeGroup
from proxydeck.errors import InputError
from proxydeck.settings.passwords import Prompt
from tests.settings.helpers import pair, proxies


@pytest.fixture
def cli(monkeypatch):
    app, calls = typer.Typer(cls=PasswordSafeGroup), []
    monkeypatch.setattr(Prompt, "fetch", lambda self, whose: f"typed for {whose}")

    @app.callback(invoke_without_command=True)
    @with_shared_options
    def console(context: typer.Context, resolve: ConnectionOptions, theme: str = ""):
        if context.invoked_subcommand:
            return refuse_early_options(context)
        calls.append(("console", resolve()))

    @app.command()
    @with_shared_options
    def drain(node: str, resolve: ConnectionOptions, yes: Annotated[bool, typer.Option("--yes", "-y")] = False):
        calls.append(((node, yes), resolve()))

    @app.command()
    @with_shared_options
    def replay(context: typer.Context, resolve: ConnectionOptions):
        calls.append((context.info_name, resolve))

    def run(line):
        result = CliRunner().invoke(app, shlex.split(line))
        if result.exit_code:
            assert not calls
            assert isinstance(result.exception, InputError | SystemExit)
            return f"{result.output} {result.exception}"
        [call] = calls
        return call

    return run


def test_bare_command_takes_options(cli):
    name, settings = cli("-h px1,px2:7000 --host [::2]:7001 -P 7002 -u ops -pSECRET --read-only --members")
    assert (name, proxies(settings), pair(settings.login)) == ("console", "px1:7002,px2:7000,[::2]:7001", "ops:SECRET")
    assert (settings.read_only, settings.members) == (True, True)


@pytest.mark.parametrize(
    ("line", "password"),
    [
        ("drain db1 -pSECRET", "SECRET"),
        ("drain db1 --password=a=b", "a=b"),
        ("drain db1 -p-x", "-x"),
        ("drain db1 --password=", ""),
        ("drain db1 -p", "typed for ProxySQL user admin"),
        ("drain -p db1", "typed for ProxySQL user admin"),
        ("drain --password db1", "typed for ProxySQL user admin"),
        ("drain -yp db1", "typed for ProxySQL user admin"),
        ("drain db1 -upeter -pSECRET", "SECRET"),
    ],
)
def test_password_option_never_takes_the_next_word(cli, line, password):
    (node, yes), settings = cli(line)
    assert (node, yes, settings.login.password) == ("db1", "-y" in line, password)


def test_node_password_asks_too(cli):
    _, settings = cli("drain --node-user dba --node-password db1")
    assert pair(settings.node_login) == "dba:typed for node user dba"


@pytest.mark.parametrize(
    "line",
    [
        "-p SECRET",
        "drain db1 -p SECRET",
        "drain db1 --password SECRET",
        "drain db1 --node-password 'SECRET\\x'",
        "drain db1 --pasword=SECRET",
        "drain db1 -P -pSECRET",
        "drain db1 -u --password=SECRET",
        "drain db1 -- -pSECRET",
        "drain db1 -h admin:SECRET@px1",
        "drain db1 -pSECRET --password-command true",
        "drain -pSECRET",
        "-pSECRET drain db1",
        "darin -pSECRET",
    ],
)
def test_usage_errors_hold_no_password(cli, line):
    message = cli(line)
    assert isinstance(message, str)
    assert "SECRET" not in message.replace("A password is written without a space: -pSECRET or --password=SECRET", "")


@pytest.mark.parametrize(
    ("early", "flag"),
    [("-h px1", "--host"), ("-p", "--password"), ("--read-only", "--read-only"), ("--theme x", "--theme")],
)
def test_options_before_the_subcommand_are_refused(cli, early, flag):
    assert f"Options go after the subcommand. Write: proxydeck drain {flag}" in cli(f"{early} drain db1")


def test_lazy_form_runs_the_command_once_and_only_on_demand(cli, tmp_path):
    runs = tmp_path / "runs"
    name, resolve = cli(f"""replay --read-only --password-command "sh -c 'echo >>{runs}; echo SECRET'" """)
    assert (name, resolve.without_secrets().read_only, resolve.without_secrets().login.password) == ("replay", True, "")
    assert not runs.exists()
    assert resolve().login.password == resolve().login.password == "SECRET"
    assert runs.read_text() == "\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-P 0", "--port: the port must be"),
        ("-h ''", "--host: the value is empty"),
        ("-h ,", "--host: no proxy is named"),
        ("--profile ''", "there is no profile"),
        ("--ssl-mode strict", "--ssl-mode: the TLS mode must be one of DISABLED,"),
        ("--connect-timeout nan", "--connect-timeout: the value must be a number of seconds"),
        ("-h px1 -S /run/admin.sock", "name different proxies"),
        ("--no-defaults --defaults-file x", "contradict each other"),
        ("--node-password=x", "no node user"),
    ],
)
def test_bad_values_name_their_option(cli, words, message):
    assert message in cli(f"drain db1 {words}")
