"""Marks in a row's comment that store its earlier weight, so that any proxydeck can restore it."""

import re

from proxydeck.model.config import MAX_WEIGHT, OFFLINE_SOFT, Server

_MARK = re.compile(r" ?\[proxydeck:drained weight=([0-9]{1,8})\]")
# `guard --failback` puts this mark on a node whose weight it has lowered until the node is back.
_LOWERED = re.compile(r" ?\[proxydeck:failback weight=([0-9]{1,8})\]")


def weight_before_drain(row: Server) -> int | None:
    return _weight(_MARK, row)


def drained(row: Server) -> Server:
    return _marked(unmarked(row), "drained")._replace(weight=0) if row.weight else row


def restored(row: Server) -> Server:
    """The row with its weight from before the drain. A weight that somebody has set since the drain stays."""
    return unmarked(row)._replace(weight=row.weight or weight_before_drain(row) or 0)


def set_soft(row: Server) -> Server:
    """The row drained by its status. The mark tells it from a row that was OFFLINE_SOFT already."""
    return row if row.soft else _marked(restored(row), "drained").at(row.hostgroup, OFFLINE_SOFT)


def reopened(row: Server) -> Server:
    return restored(row.at(row.hostgroup) if row.soft else row)


def unmarked(row: Server) -> Server:
    return row._replace(comment=_MARK.sub("", row.comment))


def failback_weight(row: Server) -> int | None:
    return _weight(_LOWERED, row)


def awaiting_failback(row: Server) -> Server:
    return row if failback_weight(row) is not None else _marked(row, "failback")


def without_failback(row: Server) -> Server:
    return row._replace(comment=_LOWERED.sub("", row.comment))


def split_marks(comment: str) -> tuple[str, str]:
    """The operator's own text in a comment, and the marks."""
    marks = [found[0].strip() for mark in (_LOWERED, _MARK) for found in mark.finditer(comment)]
    return _LOWERED.sub("", _MARK.sub("", comment)), " ".join(marks)


def with_marks_of(comment: str, other: str) -> str:
    if split_marks(comment)[0] == split_marks(other)[0]:
        return other
    return " ".join(filter(None, (split_marks(comment)[0], split_marks(other)[1])))


def _marked(row: Server, word: str) -> Server:
    return row._replace(comment=f"{row.comment}{' ' if row.comment else ''}[proxydeck:{word} weight={row.weight}]")


def _weight(mark: re.Pattern[str], row: Server) -> int | None:
    found = mark.findall(row.comment)
    return min(int(found[-1]), MAX_WEIGHT) if found else None
