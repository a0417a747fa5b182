from dataclasses import replace

import pytest

from proxydeck.connect.server import ServerLink
from proxydeck.errors import LinkError
from proxydeck.settings.values import SslMode, Tls


def link_to(address, login, mode=SslMode.DISABLED, admin=False):
    return ServerLink(address, replace(login, tls=Tls(mode)), 10, admin=admin)


async def log_in(*arguments, **options):
    link = link_to(*arguments, **options)
    try:
        assert (await link.query("SELECT 1")).rows == (("1",),)
    finally:
        link.close()


async def failure(*arguments, **options):
    with pytest.raises(LinkError) as raised:
        await log_in(*arguments, **options)
    return str(raised.value)
