import os

import pytest

from proxydeck.settings.shell import child_environment
from proxydeck.settings.values import Login, Settings


@pytest.mark.parametrize(
    "name", ["PROXYDECK_PASSWORD", "PROXYDECK_NODE_PASSWORD", "PROXYDECK_APP_PASSWORD_2", "MYSQL_PWD"]
)
def test_a_password_variable_is_removed_with_its_copies(monkeypatch, name):
    monkeypatch.setenv(name, "unused-secret")
    monkeypatch.setenv("COPY", "unused-secret")
    assert os.environ.keys() - child_environment(Settings()).keys() == {name, "COPY"}


def test_a_variable_that_holds_the_password_of_a_login_is_removed(monkeypatch):
    monkeypatch.setenv("FOR_PROXY", "proxy-secret")
    monkeypatch.setenv("FOR_NODES", "mysql://dba:node-secret@db1")
    settings = Settings(login=Login("ops", "proxy-secret"), node_login=Login("dba", "node-secret"))
    assert os.environ.keys() - child_environment(settings).keys() == {"FOR_PROXY", "FOR_NODES"}


def test_everything_else_stays_even_if_a_password_is_empty(monkeypatch):
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.setenv("PROXYDECK_USER", "ops")
    assert child_environment(Settings(login=Login("ops", ""))) == dict(os.environ)
