"""The statements that pin sessions needlessly, with the rules that would stop that, and those that fail to pin."""

import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from proxydeck.health import routes
from proxydeck.model.digests import Effect, SeenStatement
from proxydeck.model.frame import Record
from proxydeck.model.normalise import stored_digest
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.catalog import Layer
from proxydeck.rules import driver_rules
from proxydeck.rules.keeping_rules import KeepingRules


class NeedlessPin(NamedTuple):
    statement: SeenStatement
    effect: Effect
    # The rules that would prevent the pin, and the id of a runtime rule that already does.
    rules: list[Record]
    covered_by: str | None


def needless_pins(proxy: Proxy) -> list[NeedlessPin]:
    """The statements that pin sessions needlessly.

    A statement stays in the digests after a rule has fixed it, so each one is matched against the rules.
    """
    found = []
    for seen, effect in proxy.session_reasons.effects.items():
        general = effect is Effect.SYSTEM_VARIABLE and re.search(driver_rules.READS_SYSTEM_VARIABLES, seen.text, re.I)
        if rules := [driver_rules.GENERAL_RULE] if general else driver_rules.rules_for(seen, effect):
            covering = (rule["rule_id"] for rule in routes.rules_met(proxy, seen) if _decides_pinning(rule))
            found.append(NeedlessPin(seen, effect, rules, next(covering, None)))
    return found


def unkept_statements(proxy: Proxy, statements: Iterable[SeenStatement]) -> list[SeenStatement]:
    """Those of the statements after which no rule keeps the connection for their session."""
    rules = cache(lambda user: KeepingRules(proxy, Layer.RUNTIME, {"username": user}))
    # A rule also tests the whole text, and a digest may lack the word CREATE.
    whole = ((seen, re.sub("(?i)^(?=TEMPORARY)", "CREATE OR REPLACE ", seen.text)) for seen in statements)
    return [seen for seen, text in whole if not rules(seen.user).keeps(text, stored_digest(seen.digest))]


def _decides_pinning(rule: Record) -> bool:
    """Whether the rule already decides if the statement pins its session.

    With multiplex=0 the DBA pins such sessions on purpose, and a rule of ours before it would change nothing.
    """
    replaces = any(rule.get(column) is not None for column in ("replace_pattern", "OK_msg", "error_msg"))
    return replaces or rule.get("multiplex") in ("0", "2")
