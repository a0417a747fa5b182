"""The settings with which a proxy holds statements back."""

from collections.abc import Iterable
from typing import NamedTuple

from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.names import RULES
from proxydeck.model.text import number

_VARIABLE = "mysql-default_query_delay"
_LONG_MILLISECONDS = 1000


class Delay(NamedTuple):
    source: str
    milliseconds: int
    # proxydeck's own rules hold statements back on purpose.
    is_ours: bool = False

    def __str__(self) -> str:
        return f"{self.source} ({self.milliseconds} ms)"


def delays(proxies: Iterable[Proxy]) -> list[Delay]:
    found = []
    for proxy in proxies:
        for rule in proxy.records(RULES, Layer.RUNTIME):
            is_ours = (rule.get("comment") or "").startswith("proxydeck:")
            found.append(Delay(f"rule {rule.get('rule_id')}", number(rule.get("delay")), is_ours))
        found.append(Delay(_VARIABLE, number(proxy.variables().get(_VARIABLE))))
    return list(dict.fromkeys(each for each in found if each.milliseconds))


def delays_are_long(proxy: Proxy) -> bool:
    """Whether any statement that is held back waits long. An idle proxy does not wind the age of its statements on."""
    own = delays([proxy])
    return not all(each.is_ours for each in own) and all(each.milliseconds >= _LONG_MILLISECONDS for each in own)
