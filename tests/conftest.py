"""Isolation for every test, and the lab's fixtures. tests/lab/__init__.py describes them."""

import os
import signal
from contextlib import closing

import pytest

from tests.lab import Lab, single
from tests.lab import galera as galera_lab
from tests.lab.host import Site
from tests.lab.proxy import proxysql_binary
from tests.lab.replication import Group, Replicas
from tests.lab.topologies import TopologyLab, checker_script

NO_PROXYSQL = "needs a real ProxySQL: set PROXYSQL_BIN or put proxysql on PATH"


def pytest_configure(config):
    # Under nohup or in the background these are ignored, which the commands that tests signal would inherit.
    for number in (signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    config.addinivalue_line("markers", "lab(**options): how the lab and real_lab fixtures configure the proxy")
    config.addinivalue_line("markers", "servers: starts database servers (set automatically)")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"galera_session", "mysql8", "mariadb", "replicas", "either_replicas", "group"}.intersection(
            getattr(item, "fixturenames", ())
        ):
            item.add_marker("servers")
            # `make test` gives these one worker, and so one cluster, and the rest another.
            item.add_marker(pytest.mark.xdist_group("servers"))


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """An empty home folder, and none of the developer's settings."""
    for name in list(os.environ):
        if name.startswith(("PROXYDECK_", "MYSQL_", "MARIADB_", "XDG_")):
            monkeypatch.delenv(name)
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(folder))
    places = {"CONFIG": ".config", "STATE": ".local/state", "DATA": ".local/share", "CACHE": ".cache"}
    for kind, place in places.items():
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(folder / place))
    return folder


@pytest.fixture(scope="session")
def galera_session():
    """The nodes start when a test first resets them."""
    if reason := galera_lab.missing():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    with closing(Site()) as site, closing(galera_lab.Galera(site)) as nodes:
        yield nodes


@pytest.fixture(scope="session")
def mysql8():
    if not (binary := os.environ.get("MYSQLD_BIN")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs a MySQL 8 server: set MYSQLD_BIN")
    with closing(Site()) as site, closing(single.MySql(site, binary)) as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    if reason := galera_lab.missing():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    with closing(Site()) as site, closing(single.MariaDb(site)) as server:
        yield server


@pytest.fixture(scope="session")
def labs(galera_session):
    binary = proxysql_binary()
    with closing(Lab(galera_session)) as sandbox, closing(Lab(galera_session, binary)) as real:
        yield {"sandbox": sandbox, "real": real if binary else None}


def _lend(lab, request):
    if lab is None:
        pytest.skip(NO_PROXYSQL)
    marker = request.node.get_closest_marker("lab")
    lab.reset(**(marker.kwargs if marker else {}))
    yield lab
    lab.release()


@pytest.fixture
def galera(galera_session):
    galera_session.reset()
    return galera_session


@pytest.fixture(params=["sandbox", "real"])
def lab(request, labs):
    yield from _lend(labs[request.param], request)


@pytest.fixture
def real_lab(request, labs):
    yield from _lend(labs["real"], request)


def _real_proxy_before(servers):
    if not (binary := proxysql_binary()):
        pytest.skip(NO_PROXYSQL)
    with closing(Site()) as site, closing(servers(site)) as nodes, closing(TopologyLab(nodes, binary)) as lab:
        yield lab


@pytest.fixture(scope="module")
def replicas():
    yield from _real_proxy_before(Replicas)


def _mysqld():
    return os.environ.get("MYSQLD_BIN") or pytest.skip("needs a MySQL 8 server: set MYSQLD_BIN")


@pytest.fixture(scope="module", params=["mariadb", "mysql"])
def either_replicas(request):
    binary = _mysqld() if request.param == "mysql" else None
    yield from _real_proxy_before(lambda site: Replicas(site, binary))


@pytest.fixture(scope="module")
def group():
    binary = _mysqld()
    yield from _real_proxy_before(lambda site: Group(site, binary))


@pytest.fixture
def scripted(galera_session):
    if not (proxysql_binary() and checker_script()):
        pytest.skip("needs a real ProxySQL and its proxysql_galera_checker.sh: set PROXYSQL_GALERA_CHECKER")
    with closing(TopologyLab(galera_session, proxysql_binary(), first=5)) as lab:
        yield lab
