"""`@frozen` compares, hashes and shows an instance as a frozen dataclass does."""

from dataclasses import dataclass, field, replace

import pytest

from proxydeck.frozen import frozen


@pytest.fixture(params=[frozen, dataclass(frozen=True)])
def decorator(request):
    return request.param


def test_equality_and_repr_follow_the_fields_and_their_options(decorator):
    @decorator
    class Login:
        user: str
        password: str = field(repr=False)
        tries: int = field(default=0, compare=False)

    @decorator
    class NodeLogin(Login):
        port: int = 3306

    login, on_node = Login("a", "secret"), NodeLogin("a", "secret")
    assert len({login, replace(login, tries=1)}) == 1
    assert len({login, replace(login, password="other"), on_node, replace(on_node, port=1)}) == 4
    assert login != on_node and on_node != login and login != ("a", "secret")
    assert repr(on_node).endswith("NodeLogin(user='a', tries=0, port=3306)")
