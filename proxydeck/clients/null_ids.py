"""With sql_auto_is_null on, `WHERE id IS NULL` finds the row of the connection's last INSERT. ODBC programs use that.

A digest does not show to which value a SET gives that variable. But no AUTO_INCREMENT column is ever NULL, so such a
test that has found a row shows the use.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from proxydeck.model.digests import SeenStatement
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.stored_programs import NodePrograms

VARIABLE = "sql_auto_is_null"
_SETS = rf"\bSET\b.*{VARIABLE}"
# The conditions of a query rule for a statement that turns it on. Both PCRE and RE2 accept them.
TURNS_ON: Record = {"match_digest": _SETS, "match_pattern": rf"{VARIABLE}\W*(?:1|ON|TRUE)\b"}
_COLUMN = r"(?:[`\w]+\.){0,2}`?(\w+)`?"
WHOLE_CONDITION = rf"\bWHERE[ (]+(?:{_COLUMN} IS NULL|ISNULL ?\( ?{_COLUMN})[ )]*(?:$|;|ORDER |LIMIT |FOR |LOCK )"
# A count finds one row either way, and an outer join gives NULL to any column.
_OTHER_MEANING = re.compile(r"\bCOUNT ?\(|\bJOIN\b", re.IGNORECASE)


def finding_last_row(statements: Sequence[SeenStatement], nodes: Collection[NodePrograms]) -> Iterator[SeenStatement]:
    keys = {(table.lower(), column.name.lower()) for node in nodes for (_, table), column in node.auto_columns.items()}
    for seen in (seen for seen in statements if seen.found_rows and not _OTHER_MEANING.search(seen.text)):
        test = re.search(WHOLE_CONDITION, seen.text.lower(), re.IGNORECASE)
        if test and any((word, test[1] or test[2]) in keys for word in re.findall(r"\w+", test.string)):
            yield seen


def setting_users(proxies: Iterable[Proxy]) -> list[str]:
    """The users that have sent a SET of the variable."""
    statements = (seen for proxy in proxies for seen in proxy.seen_statements)
    return sorted({seen.user for seen in statements if re.search(_SETS, seen.text, re.IGNORECASE)})
