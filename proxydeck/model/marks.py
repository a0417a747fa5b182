"""The mark that a drain leaves in a row's comment, so that any console can undo it."""

import re

from proxydeck.model.config import MAX_WEIGHT, Server

_MARK = re.compile(r" ?\[proxydeck:drained weight=([0-9]{1,8})\]")


def weight_before_drain(row: Server) -> int | None:
    found = _MARK.findall(row.comment)
    return min(int(found[-1]), MAX_WEIGHT) if found else None


def drained(row: Server) -> Server:
    if row.weight == 0:
        return row
    comment = unmarked(row).comment
    return row._replace(weight=0, comment=f"{comment}{' ' if comment else ''}[proxydeck:drained weight={row.weight}]")


def unmarked(row: Server) -> Server:
    return row._replace(comment=_MARK.sub("", row.comment))
