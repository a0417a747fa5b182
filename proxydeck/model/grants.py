"""The privileges in the lines of SHOW GRANTS."""

import re
from collections.abc import Iterable, Iterator

_GRANT = re.compile(r"(GRANT|REVOKE) ([A-Z_, ]+) ON (\S+) (?:TO|FROM) ")


def grants_in(lines: Iterable[str]) -> Iterator[tuple[str, set[str], str]]:
    """For each line about privileges: GRANT or REVOKE, their names, and what they are on, without quotes."""
    for verb, privileges, quoted in (found.groups() for found in map(_GRANT.match, lines) if found):
        yield verb, {name.strip() for name in privileges.split(",")}, re.sub('[`"]', "", quoted)


def global_privileges(lines: Iterable[str]) -> set[str]:
    return {name for verb, names, scope in grants_in(lines) if (verb, scope) == ("GRANT", "*.*") for name in names}
