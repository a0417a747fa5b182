"""Server versions, as a handshake announces them. Drivers choose their start-up queries by that text."""

import re

from proxydeck.model.text import number

_PREFIX = "5.5.5-"
_VERSION = re.compile(r"(?:5\.5\.5-(?=\d+\.\d))?(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?")


def release(version: str) -> tuple[int, ...]:
    """The numbers of a version, or () if it has none."""
    found = _VERSION.match(version)
    return tuple(number(part) for part in found.groups()) if found else ()


def is_readable(version: str) -> bool:
    """Whether drivers, proxydeck's own among them, can connect to a server that announces this."""
    well_formed = re.match(r"[0-9]{1,2}\.[0-9]{1,2}\.[0-9]", version) is not None
    return well_formed and version.isprintable() and release(version) >= (4, 1)


def as_announced(version: str) -> str:
    """MariaDB 10 puts 5.5.5- in front. Without that, MySQL's drivers take it for a MySQL newer than 8."""
    return _PREFIX + version if version.startswith("10.") else version
