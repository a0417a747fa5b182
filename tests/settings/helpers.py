from pathlib import Path

import pytest

from proxydeck.errors import InputError
from proxydeck.settings.precedence import Resolver

SAMPLES = Path(__file__).parent.parent / "samples" / "settings"


def sample(name):
    return (SAMPLES / name).read_text()


def resolve(**options):
    return Resolver(options)()


def complaint(**options):
    with pytest.raises(InputError) as caught:
        resolve(**options)
    return str(caught.value)


def remarks(**options):
    resolver = Resolver(options)
    resolver.without_secrets()
    return resolver.remarks


def proxies(settings):
    return ",".join(map(str, settings.proxies))


def pair(login):
    return login and f"{login.user}:{login.password}"


def summary(**options):
    settings = resolve(**options)
    return proxies(settings), pair(settings.login), pair(settings.node_login)
