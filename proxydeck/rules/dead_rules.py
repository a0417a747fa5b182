"""Query rules that can never match."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from proxydeck.model.frame import Record
from proxydeck.model.text import number
from proxydeck.rules import patterns
from proxydeck.rules.chain import CLIENT_COLUMNS, drawn_flags

PATTERNS = ("match_digest", "match_pattern")
CONDITIONS = (*CLIENT_COLUMNS, "digest", *PATTERNS)
_SETS_A_FLAG = ("flagOUT", "mirror_flagOUT", "next_query_flagIN")
# A comparison with a quoted text or a number, where a digest has only ?.
_HAS_VALUE = re.compile(r"(=|\bLIKE) ?('[\w %-]+'|[0-9]+\b)", re.IGNORECASE)


class DeadRule(NamedTuple):
    reason: str
    # Whether it only waits for another rule to set its flag, as it does while a chain is being built.
    awaits_flag: bool = False


def dead_rules(active: Iterable[Record]) -> dict[int, DeadRule]:
    """The rules that the rules alone show to be dead, by id."""
    rules = sorted(active, key=lambda rule: number(rule.get("rule_id")))
    flags = {0, *(number(rule.get(column)) for rule in rules for column in _SETS_A_FLAG)}
    flags.update(*map(drawn_flags, rules))
    # The rules that end the search, by their flag and their conditions.
    final: dict[object, int] = {}
    dead = {}
    for rule in rules:
        rule_id, flag = number(rule.get("rule_id")), number(rule.get("flagIN"))
        conditions = tuple((name, rule[name]) for name in CONDITIONS if rule.get(name))
        key = flag, conditions, conditions and (rule.get("negate_match_pattern"), rule.get("re_modifiers"))
        if flag not in flags:
            dead[rule_id] = DeadRule(f"no rule sets its flagIN, {flag}", awaits_flag=True)
        elif (earlier := final.get((flag, (), ()), final.get(key))) is not None:
            dead[rule_id] = DeadRule(f"rule {earlier} comes first, matches the same statements and has apply=1")
        elif reason := why_pattern_fails(rule):
            dead[rule_id] = DeadRule(reason)
        elif rule.get("apply") == "1":
            final[key] = rule_id
    return dead


def why_pattern_fails(rule: Record) -> str | None:
    if rule.get("negate_match_pattern") == "1":
        return None
    for column in PATTERNS:
        if patterns.why_broken(rule.get(column) or ""):
            return f"its {column} is not a valid regular expression"
    pattern = rule.get("match_digest") or ""
    if _HAS_VALUE.search(pattern) and "|" not in pattern and ")?" not in pattern:
        return "its match_digest has a value in it, where a digest has only ?. Values are matched by match_pattern"
    return None
