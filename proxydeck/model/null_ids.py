"""With sql_auto_is_null on, `WHERE id IS NULL` finds the row of the connection's last INSERT. ODBC programs use that.

A digest does not show to which value a SET gives that variable. But no AUTO_INCREMENT column is ever NULL, so such a
test that has found a row shows the use.
"""

import re
from collections.abc import Collection, Iterator, Sequence

from proxydeck.model.digests import SeenStatement
from proxydeck.model.frame import Record
from proxydeck.model.stored_programs import NodePrograms

_SETS = r"(?:^|; ?)SET .*sql_auto_is_null"
# A count finds one row either way, and an outer join gives NULL to any column.
_OTHER_MEANING = re.compile(r"\bCOUNT ?\(|\bJOIN\b", re.IGNORECASE)


def _test_of(column: str) -> str:
    """A pattern for a statement whose whole condition is that the column is NULL. Both PCRE and RE2 accept it."""
    return rf"\bWHERE[ (]+(?:[`\w]+\.){{0,2}}`?({column})`? IS NULL[ )]*(?:$|;|ORDER |LIMIT |FOR |LOCK )"


def _tests(statements: Sequence[SeenStatement]) -> Iterator[tuple[SeenStatement, str]]:
    found = ((seen, re.search(_test_of(r"\w+"), seen.text, re.IGNORECASE)) for seen in statements)
    return ((seen, test[1].lower()) for seen, test in found if test)


def finding_last_row(statements: Sequence[SeenStatement], nodes: Collection[NodePrograms]) -> Iterator[SeenStatement]:
    keys = {(table.lower(), column.name.lower()) for node in nodes for (_, table), column in node.auto_columns.items()}
    for seen, column in _tests(statements) if _may_be_on(statements, nodes) else ():
        is_key = any((word, column) in keys for word in re.findall(r"\w+", seen.text.lower()))
        if is_key and seen.found_rows and not _OTHER_MEANING.search(seen.text):
            yield seen


def first_uses(statements: Sequence[SeenStatement], nodes: Collection[NodePrograms]) -> list[Record]:
    """The conditions of the query rules that meet a first such use, and none of these statements."""
    if not _may_be_on(statements, nodes):
        return [{"match_digest": _SETS, "match_pattern": r"sql_auto_is_null\W*(?:1|ON|TRUE)\b"}]
    columns = {column.name.lower() for node in nodes for column in node.auto_columns.values()}
    untested = sorted(filter(str.isascii, columns - {column for _, column in _tests(statements)}))
    test = _test_of("|".join(map(re.escape, untested)))
    one_table = r"(?:^UPDATE|\bFROM) [`\w.]+(?: AS)?(?: [`\w]+)? (?:SET .*)?"
    return [{"match_digest": one_table + test}] if untested else []


def _may_be_on(statements: Sequence[SeenStatement], nodes: Collection[NodePrograms]) -> bool:
    is_set = any(re.search(_SETS, seen.text, re.IGNORECASE) for seen in statements)
    return is_set or any(node.auto_is_null for node in nodes)
