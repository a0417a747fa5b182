import shutil

import pytest

from proxydeck.settings.passwords import Prompt
from proxydeck.settings.values import SslMode, Tls
from tests.settings.helpers import SAMPLES, complaint, pair, proxies, remarks, resolve, sample, summary

LOCAL = "127.0.0.1:6032"


def test_nothing_configured():
    assert summary() == (LOCAL, "admin:admin", None)
    assert not resolve().configured
    assert resolve(port="7000").configured


@pytest.mark.parametrize(
    ("options", "login"),
    [
        ({"host": "localhost,[::1]:7000,127.0.0.2"}, "admin:admin"),
        ({"socket": "/run/admin.sock"}, "admin:admin"),
        ({"host": "px1"}, "admin:"),
        ({"host": "127.0.0.1,px1"}, "admin:"),
        ({"host": "127.0.0.1.example"}, "admin:"),
        ({"user": "ops"}, "ops:"),
    ],
)
def test_stock_password_stays_on_this_machine(options, login):
    assert pair(resolve(**options).login) == login


def test_stock_password_is_not_for_members():
    assert "needs a password" in complaint(members=True)


def test_each_source_beats_the_next(config, my_cnf, system_file, home, tmp_path, monkeypatch):
    shutil.copy(SAMPLES / "mylogin.cnf", home / ".mylogin.cnf")
    named = tmp_path / "named.cnf"
    named.write_text("[client]\nuser=named")
    config.write_text("user='shared'\n[profiles.typed]\nuser='typed'\n[profiles.default]\nuser='standing'")
    my_cnf.write_text("[proxydeck]\nuser=own\n[proxysql]\nuser=group\n[client]\nport=6032\nuser=client")
    system_file.write_text("PROXYSQL_USERNAME=percona")
    monkeypatch.setenv("PROXYDECK_USER", "environment")
    options = {"user": "flag", "login_path": "prod", "defaults_file": str(named), "profile": "typed"}
    for key, user in zip(list(options), ["flag", "radmin", "named", "typed"], strict=True):
        assert resolve(**options).login.user == user
        del options[key]
    for user, remove in [
        ("environment", lambda: monkeypatch.delenv("PROXYDECK_USER")),
        ("standing", lambda: config.write_text("user='shared'")),
        ("shared", config.unlink),
        ("own", lambda: my_cnf.write_text(my_cnf.read_text().replace("user=own", ""))),
        ("group", lambda: my_cnf.write_text(my_cnf.read_text().replace("user=group", ""))),
        ("client", my_cnf.unlink),
        ("percona", system_file.unlink),
    ]:
        assert resolve().login.user == user
        remove()
    assert resolve().login.user == "admin"


def test_environment(monkeypatch):
    given = {"HOST": "px1, px2:7001", "PORT": "7000", "USER": "u", "PASSWORD": " p ", "NODE_USER": "n"}
    for name, value in {**given, "NODE_PASSWORD": "q", "PROFILE": ""}.items():
        monkeypatch.setenv(f"PROXYDECK_{name}", value)
    assert summary() == ("px1:7000,px2:7001", "u: p ", "n:q")
    assert proxies(resolve(port="9")) == "px1:9,px2:9"
    assert summary(user="other", node_user="other")[1:] == ("other:", "other:")
    monkeypatch.setenv("PROXYDECK_PORT", "x")
    assert complaint().startswith("PROXYDECK_PORT: ")


def test_one_proxy_spelled_twice_counts_once():
    assert proxies(resolve(host=["px1,PX1:6032", "localhost,127.0.0.1"])) == "px1:6032,localhost:6032"


@pytest.mark.parametrize(
    ("lines", "options", "expected"),
    [
        ("socket=/s", {}, "/s"),
        ("socket=/s\nhost=localhost\nport=7000", {}, "/s"),
        ("socket=/s\nhost=px1", {}, "px1:6032"),
        ("socket=/s\nprotocol=TCP", {}, LOCAL),
        ("socket=/s", {"port": "7000"}, "127.0.0.1:7000"),
        ("socket=/s", {"host": "px1"}, "px1:6032"),
        ("host=px1\nport=7000", {"socket": "/s"}, "/s"),
        ("host=px1\nport=7000", {"host": "px2"}, "px2:7000"),
    ],
)
def test_socket_or_host(my_cnf, lines, options, expected):
    my_cnf.write_text(f"[proxysql]\n{lines}")
    assert proxies(resolve(**options)) == expected


def test_password_stays_with_its_user(my_cnf):
    my_cnf.write_text(sample("my.cnf"))
    assert summary() == ("px1.example:16032", "radmin:proxy#secret", "dba:node secret")
    assert summary(user="radmin")[1] == "radmin:proxy#secret"
    assert summary(user="ops", node_user="sre")[1:] == ("ops:", "sre:")
    assert any("it belongs to radmin" in note for note in remarks(user="ops").notes)
    assert summary(no_defaults=True) == (LOCAL, "admin:admin", None)


@pytest.mark.parametrize(
    ("lines", "options", "expected"),
    [
        ("user=u password=p host=px1 port=6032", {}, ("px1:6032", "u:p", None)),
        ("user=u password=p port=16032", {}, ("127.0.0.1:16032", "u:p", None)),
        ("user=u password=p socket=/tmp/proxysql_admin.sock", {}, ("/tmp/proxysql_admin.sock", "u:p", None)),
        ("user=admin password=p", {}, (LOCAL, "admin:p", None)),
        ("user=u password=p", {"host": "px1"}, ("px1:6032", "u:p", None)),
        ("user=u password=p", {"user": "u"}, (LOCAL, "u:p", None)),
        ("user=u password=p", {}, (LOCAL, "admin:admin", "u:p")),
        ("user=u password=p", {"host": "px1", "password": "x"}, ("px1:6032", "admin:x", "u:p")),
        ("user=u password=p", {"user": "ops"}, (LOCAL, "ops:", "u:p")),
        ("user=u password=p port=3306", {"host": "px1"}, ("px1:6032", "admin:", "u:p")),
        ("user=u password=p port=6033", {}, (LOCAL, "admin:admin", None)),
        ("user=u password=p host=db9", {"host": "px1"}, ("px1:6032", "admin:", None)),
        ("user=u password=p socket=/run/mysqld.sock", {}, (LOCAL, "admin:admin", None)),
        ("user=root password=p", {"host": "px1"}, ("px1:6032", "admin:", None)),
        ("user=root password=p", {"node_user": "root"}, (LOCAL, "admin:admin", "root:p")),
        ("user=u password=p ssl-verify-server-cert", {}, (LOCAL, "admin:admin", None)),
        ("user=u password", {}, (LOCAL, "admin:admin", None)),
        ("password=p", {"host": "px1", "user": "ops"}, ("px1:6032", "ops:", None)),
    ],
)
def test_what_the_client_group_is_taken_for(my_cnf, lines, options, expected):
    my_cnf.write_text("[client]\n" + lines.replace(" ", "\n"))
    assert summary(**options) == expected


def test_named_file_is_the_only_one_and_its_client_group_counts(my_cnf, system_file, tmp_path):
    my_cnf.write_text("broken")
    system_file.write_text(sample("proxysql-admin.cnf"))
    named = tmp_path / "named.cnf"
    named.write_text("[client]\npassword=p\n[mysql]\nhost=px1")
    assert summary(defaults_file=str(named), user="ops") == ("px1:6032", "ops:p", None)
    named.write_text("[client]\nport=3306\nuser=dba\npassword=p\n[proxydeck]\nhost=px1")
    assert summary(defaults_file=str(named)) == ("px1:6032", "admin:", None)
    named.write_text("[mysqld]\nport=3306")
    assert "has no connection options" in complaint(defaults_file=str(named))
    assert "No such file" in complaint(defaults_file=str(tmp_path / "absent"))
    assert "--no-defaults skips this file" in complaint()


def test_standing_profile_gives_nothing_to_another_proxy(config, monkeypatch):
    config.write_text(sample("config-v1.toml"))
    assert resolve(host="PX-staging.example").label == "STAGING"
    other = resolve(host="px9")
    assert (pair(other.login), other.label, other.profile, other.refresh) == ("admin:", None, None, 2)
    monkeypatch.setenv("PROXYDECK_PROFILE", "prod")
    other = resolve(host="px9")
    assert (other.node_login, other.label, other.node_map, other.read_only) == (None, None, {}, True)
    tunnel = resolve(profile="prod", host="127.0.0.1:7000")
    assert (pair(tunnel.login), tunnel.label) == ("ops:prod-secret", "PROD")


def test_read_only_is_not_lost(config, my_cnf):
    config.write_text(sample("config-v1.toml") + '[profiles.change]\nproxies = "px1.example"\n')
    my_cnf.write_text("[proxydeck]\nread-only = off")
    assert not resolve().read_only
    assert resolve(profile="prod", host="px9", no_defaults=True).read_only
    assert resolve(host="PX1.example").read_only
    assert resolve(profile="staging", host="px2.example:16032").read_only
    assert not resolve(profile="change").read_only
    config.write_text("read_only = true\n[profiles.change]\nread_only = false")
    assert resolve(profile="change").read_only


def test_tls_defaults(tmp_path):
    ca, other = tmp_path / "ca.pem", tmp_path / "other.pem"
    ca.touch()
    other.touch()
    ca, other = str(ca), str(other)

    def both(**options):
        settings = resolve(node_user="dba", **options)
        return settings.login.tls, settings.node_login.tls

    verified, required = Tls(SslMode.VERIFY_CA, ca), Tls(SslMode.REQUIRED)
    assert both() == (Tls(), Tls())
    assert both(ssl_ca=ca) == (verified, verified)
    assert both(ssl_mode="required") == (required, required)
    assert both(node_ssl_ca=ca) == (Tls(), verified)
    assert both(ssl_mode="required", node_ssl_mode="disabled") == (required, Tls(SslMode.DISABLED))
    strict = both(ssl_mode="verify-identity", ssl_ca=ca, ssl_cert=ca, node_ssl_ca=other)
    assert strict == (Tls(SslMode.VERIFY_IDENTITY, ca, ca), Tls(SslMode.VERIFY_IDENTITY, other))
    assert "Add --ssl-ca" in complaint(ssl_mode="VERIFY_CA")
    assert "Add --node-ssl-ca" in complaint(node_user="dba", node_ssl_mode="VERIFY_IDENTITY")
    assert "Add --ssl-cert" in complaint(ssl_key=ca)


def test_mistakes_are_reported_before_the_password_is_asked(tmp_path):
    assert "--ssl-ca: cannot read" in complaint(password=Prompt(), ssl_ca=str(tmp_path / "absent"))
