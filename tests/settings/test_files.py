"""Option files, login paths and Percona's file. mylogin.cnf was written by mysql_config_editor 8.4.2."""

import os
import re
import shutil

import pytest

from proxydeck.settings.passwords import Prompt
from proxydeck.settings.precedence import Resolver
from proxydeck.settings.values import SslMode
from tests.settings.helpers import SAMPLES, complaint, remarks, resolve, sample, summary

SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "latin-1 comment": lambda text: ("# caf\xe9\n" + text).encode("latin-1"),
    "spacing": lambda text: text.replace("\n", " \t\n\n\xa0 ").replace("=", "\xa0= ").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "case": lambda text: (
        text.replace("user", "User").replace("proxysql]", "ProxySQL]").replace("PORT", "port").encode()
    ),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", ["config-v1.toml", "my.cnf", "proxysql-admin.cnf"])
def test_files_as_people_save_them(name, saved, config, my_cnf, system_file):
    path = {"config-v1.toml": config, "my.cnf": my_cnf, "proxysql-admin.cnf": system_file}[name]
    path.write_text(sample(name))
    clean = resolve()
    path.write_bytes(SAVED[saved](sample(name)))
    assert clean.configured
    assert resolve() == clean


@pytest.mark.parametrize(
    ("line", "password"),
    [
        ("password = a b  ", "a b"),
        ("password=a=b;c", "a=b;c"),
        ('password = " a#b " # note', " a#b "),
        ("password = 'a\"b'", 'a"b'),
        (r'password = "a\"#b"', 'a"#b'),
        (r"password = a\sb\tc\\d\qe", "a b\tc\\d\\qe"),
        ("password = a\\", "a\\"),
        ("password = it's#1", "it's#1"),
        ("password = a#b", "a"),
        ("password =", ""),
        ("loose-password = a", "a"),
        ("pass = a", "a"),
        ("password = old\n; password = no\n[mysqldump]\npassword = 'no\n[ PROXYSQL ] # again\npassword = new", "new"),
    ],
)
def test_option_values(my_cnf, line, password):
    my_cnf.write_text(f"[proxysql]\n{line}\n")
    assert resolve().login.password == password


def test_bare_password_asks(my_cnf):
    my_cnf.write_text("[proxysql]\npassword")
    assert Resolver({}).values.value("password") == Prompt()


@pytest.mark.parametrize(
    ("lines", "mode"),
    [
        ("ssl", SslMode.REQUIRED),
        ("ssl=0", SslMode.DISABLED),
        ("ssl\nskip-ssl", SslMode.DISABLED),
        ("ssl\nssl-ca=ca.pem", SslMode.VERIFY_CA),
        ("ssl-verify-server-cert", SslMode.VERIFY_IDENTITY),
        ("skip-ssl\nssl_mode=required", SslMode.REQUIRED),
    ],
)
def test_older_tls_options(my_cnf, lines, mode):
    my_cnf.write_text(f"[proxysql]\n{lines}")
    assert Resolver({}).without_secrets().login.tls.mode is mode


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\npassword=SECRET", "before any group"),
        ("\n[proxysql", "closing ]"),
        ('[proxysql]\npassword="SECRET', "does not end with it"),
        ("[proxysql]\npassword=\u201cSECRET\u201d", "curly quotes"),
        ("[proxysql]\npassword=SECRET ; old", "may start a comment"),
        ("[proxysql]\npassword: SECRET", "equals sign"),
        ("[proxysql]\npassword=SECRET\udce9", "not valid UTF-8"),
        ("[proxysql]\nport=60 32", "the port must be"),
        ("[proxysql]\nuser", "needs a value"),
        ("[proxysql]\nread-only", "Move it to [proxydeck]"),
        ("[proxydeck]\nreadonly", "Did you mean read_only?"),
        ("[proxydeck]\nSECRET", "unknown option"),
        ("\n!include absent.cnf", "No such file"),
        ("\n!includedir absent", "cannot list"),
        ("\n!include .my.cnf", "includes itself"),
        ("\n!inclde x", "write !include FILE"),
    ],
)
def test_ambiguous_option_file(my_cnf, text, cause):
    my_cnf.write_bytes(text.encode("utf-8", "surrogateescape"))
    message = complaint()
    assert message.startswith(f"{my_cnf}:2")
    assert cause in message
    assert "SECRET" not in message.upper()


def test_includes(my_cnf, home):
    (home / "conf.d").mkdir()
    (home / "conf.d/b.cnf").write_text("[proxydeck]\nuser=b\nloose-unknown=1\n[mysqld]")
    (home / "conf.d/a.cnf").write_text("[proxydeck]\nuser=a\n!include ../secret")
    (home / "conf.d/c.cnf.old").write_text("[proxydeck]\nuser=c")
    (home / "secret").write_text("[proxydeck]\npassword=p\nnode-user=n\nnode_password=q")
    my_cnf.write_text(f"[proxydeck]\n!includedir {home}/conf.d\nhost=px1")
    assert summary() == ("px1:6032", "b:p", "n:q")


@pytest.mark.parametrize(("mode", "who"), [(0o644, ["every user"]), (0o640, ["its group"]), (0o600, [])])
@pytest.mark.parametrize("name", ["config-v1.toml", "my.cnf", "proxysql-admin.cnf"])
def test_warning_about_a_readable_password(name, mode, who, config, my_cnf, system_file):
    path = {"config-v1.toml": config, "my.cnf": my_cnf, "proxysql-admin.cnf": system_file}[name]
    path.write_text(sample(name))
    path.chmod(mode)
    starts = [warning.partition(" can read")[0] for warning in remarks().warnings]
    assert starts == [f"{path} holds a password and {reader}" for reader in who]


def test_warning_about_a_password_cut_by_a_comment(my_cnf):
    my_cnf.write_text("[proxysql]\npassword=a#b")
    assert any("a # ends the password" in warning for warning in remarks().warnings)


def test_login_path(tmp_path, monkeypatch):
    assert "No such file" in complaint(login_path="prod")
    path = shutil.copy(SAMPLES / "mylogin.cnf", tmp_path)
    monkeypatch.setenv("MYSQL_TEST_LOGIN_FILE", path)
    # The file's [client] has port 3306, which the proxy must not inherit.
    assert summary(login_path="PROD") == ("px1.example:6032", 'radmin:a#b "c" \t\'d ;\xe9', None)
    assert summary(login_path="local") == ("/tmp/proxysql_admin.sock", "admin:local-secret", None)
    assert "Did you mean prod?" in complaint(login_path="prd")


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-5], lambda data: data[:-16], lambda data: data[:9], bytes.lower]
)
def test_damaged_login_file(home, damage):
    (home / ".mylogin.cnf").write_bytes(damage((SAMPLES / "mylogin.cnf").read_bytes()))
    assert "is damaged" in complaint(login_path="prod")


def test_percona_file(system_file):
    system_file.write_text(sample("proxysql-admin.cnf"))
    expected = ("localhost:6032", "padmin:percona-secret", "cadmin:cluster-secret")
    assert summary() == summary(defaults_file=str(SAMPLES / "proxysql-admin.cnf")) == expected
    assert summary(host="127.0.0.1")[1:] == expected[1:]
    assert summary(host="px9") == ("px9:6032", "admin:", None)
    assert summary(port="7000") == ("127.0.0.1:7000", "admin:admin", None)


def test_the_placeholder_in_a_stock_percona_file_is_no_node_login(system_file, my_cnf):
    system_file.write_text(re.sub("cadmin|cluster-secret", "admin", sample("proxysql-admin.cnf")))
    assert summary()[1:] == summary(defaults_file=str(system_file))[1:] == ("padmin:percona-secret", None)
    assert "placeholder" in " ".join(remarks().notes)
    my_cnf.write_text("[client]\nuser=dba\npassword=real\n")
    assert summary()[2] == "dba:real"
    system_file.write_text(sample("proxysql-admin.cnf").replace("cadmin", "admin"))
    assert summary()[2] == "admin:cluster-secret"


@pytest.mark.parametrize("group", ["client-mariadb", "client-server", "mariadb-client", "Client-MariaDB"])
def test_the_mariadb_clients_groups_count_in_the_order_of_the_file(my_cnf, group):
    client, own = "[client]\nuser=first\npassword=one\n", f"[{group}]\nport=16032\npassword=two\n"
    for text, login in ((client + own, "first:two"), (own + client, "first:one")):
        my_cnf.write_text(f"{text}[mariadb]\nport=3306\n")
        assert summary()[:2] == summary(defaults_file=str(my_cnf))[:2] == ("127.0.0.1:16032", login)


def test_unreadable_percona_file_is_passed_over(system_file, monkeypatch):
    system_file.write_text(sample("proxysql-admin.cnf"))
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # Permissions do not hold for root.
    assert not resolve().configured
    assert remarks().notes == [f"{system_file} is not used: this user may not read it."]


@pytest.mark.parametrize(
    ("word", "password"),
    [("'a$b #c' # note", "a$b #c"), (r'"a\$b\"c\d";', 'a$b"c\\d'), (r"'it'\''s'", "it's"), ("a#b\\ c", "a#b c")],
)
def test_shell_words(system_file, word, password):
    system_file.write_text(f"if true; then\n X=1\nfi\nexport PROXYSQL_PASSWORD={word}\n")
    assert resolve().login.password == password


@pytest.mark.parametrize(
    "lines",
    [
        "\nPROXYSQL_PASSWORD=$(touch {ran})",
        '\nPROXYSQL_PASSWORD="`touch {ran}`"',
        '\nPROXYSQL_PASSWORD="SECRET$HOME"',
        "\nPROXYSQL_PASSWORD=SECRET; touch {ran}",
        "\nPROXYSQL_PASSWORD='SECRET",
        "\ntrue && PROXYSQL_PASSWORD=SECRET",
        "if false; then\nPROXYSQL_PASSWORD=SECRET\nfi",
    ],
)
def test_percona_file_is_never_run(system_file, tmp_path, lines):
    system_file.write_text(lines.format(ran=tmp_path / "ran"))
    message = complaint()
    assert message.startswith(f"{system_file}:2: only a shell")
    assert "SECRET" not in message
    assert not (tmp_path / "ran").exists()
    assert summary(host="px1", password="p") == ("px1:6032", "admin:p", None)
