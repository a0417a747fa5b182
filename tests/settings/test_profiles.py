import pytest

from proxydeck.model.address import Address
from proxydeck.settings.precedence import Resolver
from proxydeck.settings.values import Login, Settings, SslMode, Tls
from tests.settings.helpers import complaint, resolve, sample, summary


def test_version_1(config):
    config.write_text(sample("config-v1.toml"))
    assert summary() == ("px-staging.example:6032", "radmin:staging-secret", None)
    assert resolve(profile="Prod") == Settings(
        proxies=(Address("px1.example", 6032), Address("px2.example", 16032), Address("2001:db8::5", 6032)),
        login=Login("ops", "prod-secret", Tls(SslMode.REQUIRED)),
        node_login=Login("dba", "node-secret", Tls(SslMode.REQUIRED)),
        members=True,
        node_map={Address("db1", 3306): Address("127.0.0.1", 13306), Address("db2", 3306): Address("127.0.0.1", 13307)},
        connect_timeout=5,
        read_only=True,
        profile="prod",
        label="PROD",
        theme="light",
        refresh=0.5,
        keys={"quit": "x", "help": "h,f1"},
        silence=frozenset({"first-code", "second-code"}),
    )
    assert "Did you mean prod?" in complaint(profile="prd")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("future = 1\nversion = 2", "version 2, and this proxydeck reads version 1"),
        ("\nversion = 'one'", "write version = 1"),
        ("[profiles.unused]\nreadonly = true", "Did you mean read_only?"),
        ("\nprofiles.a = { usr = 'x' }", "Did you mean user?"),
        ("\n[profile.a]", "Did you mean profiles?"),
        ("[profiles.a]\nhost = 'px1'", "Write proxies ="),
        ("[profiles.a]\ndefault_profile = 'a'", "belongs at the top"),
        ("\ndefault_profile = 'a'", "there is no profile 'a'"),
        ("[profiles.a]\n[profiles.A]", "two profiles"),
        ("\n[[profiles]]", "a table is expected"),
        ("read_only = true\nRead-Only = false", "given twice"),
        ("\nread_only = 'maybe'", "true or false"),
        ("[profiles.a.keys]\nread_only = true", "Settings go above the table"),
        ("[profiles.a.node_map]\nread_only = true", "Settings go above the table"),
        ("[node_map]\n10.0.0.1 = 'x'", "both addresses in quotes"),
        ("password = 'SECRET'\npassword_command = 'x'", "password is given twice"),
        ("\npassword = SECRET", "not valid TOML"),
        ("\npassword = 'SECRET", "not valid TOML"),
        ("\npassword = \u201cSECRET\u201d", "curly quotes"),
        ('\npassword = "SECRET\\q"', "single quotes"),
        ("\npassword = 0x10", "must be text in quotes"),
        ("\nrefresh = 0", "number of seconds"),
        ("\nproxies = []", "no proxy is named"),
        ("\nproxies = ['px1:x']", "must be a number"),
        ('\nlabel = "\\u001b[31m"', "invisible character"),
    ],
)
def test_mistakes_get_file_line_and_cause(config, text, cause):
    config.write_text(text)
    message = complaint()
    assert message.startswith(f"{config}:2: ")
    assert cause in message
    assert "SECRET" not in message


def test_a_file_that_cannot_be_read_is_an_error(config):
    config.symlink_to("moved.toml")
    assert "Cannot read" in complaint()


def test_paths_start_at_the_file(config, home):
    config.write_text("ssl_ca = 'ca.pem'\nssl_cert = '~/me.pem'")
    tls = Resolver({}).without_secrets().login.tls
    assert (tls.ca, tls.cert) == (str(config.parent / "ca.pem"), str(home / "me.pem"))


def test_folder_without_xdg(config, monkeypatch):
    config.write_text("label = 'HERE'")
    monkeypatch.setenv("XDG_CONFIG_HOME", "")
    assert resolve().label == "HERE"


def test_command_from_a_file_that_anyone_can_change_is_refused(config):
    config.write_text("password_command = 'echo x'")
    config.chmod(0o666)
    assert "every user can change this file" in complaint()
