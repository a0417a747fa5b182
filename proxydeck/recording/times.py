"""A moment of a recording, as people type it."""

import re
from datetime import date, datetime, time, timedelta

from proxydeck.errors import InputError
from proxydeck.model.text import clock

_OFFSET = re.compile(r"([-+]?)((?:[0-9]{1,9}(?:\.[0-9]{1,6})?[dhms]){1,4}|[0-9]{1,9}(?:\.[0-9]{1,6})?)")
_CLOCK = re.compile(r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})(\.[0-9]{1,6})?)?")
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "": 1}


def parse_time(text: str, start: float, end: float, position: float | None = None, *, near_end: bool = False) -> float:
    """The moment that `text` names.

    An offset with a sign counts from `position`. With no position, `+` counts from the start and `-` from the end.
    A time of day is the one nearest to the position, or else to the start, or with `near_end` to the end.
    """
    text = text.strip()
    if text in ("start", "end"):
        return start if text == "start" else end
    if found := _OFFSET.fullmatch(text):
        length = sum(float(count) * _SECONDS[unit] for count, unit in re.findall(r"([0-9.]+)([dhms]?)", found[2]))
        if found[1] == "-":
            candidates = [(end if position is None else position) - length]
        else:
            candidates = [(position if found[1] and position is not None else start) + length]
    else:
        try:
            candidates = _on_the_clock(text, position or (end if near_end else start))
        except (ValueError, OverflowError, OSError):
            raise InputError(
                f"{text!r} is not a time. Write 14:03:35, 2026-03-01 14:03:35, 90s (into the recording), +5m or -30s."
            ) from None
    for at in candidates:
        if start - 1 < at < end + 1:
            return min(max(at, start), end)
    span = f"{clock(start, date=True)} to {clock(end, date=True)}"
    raise InputError(f"{text} is outside the recording. Give a time from {span}.")


def _on_the_clock(text: str, near: float) -> list[float]:
    """The moments that a time or a date could mean, the nearest first.

    A whole second means the end of that second, so that everything that the log shows under it has happened.
    """
    found, rest = _CLOCK.fullmatch(text), 0.0 if "." in text else 0.999
    if not found:
        return [datetime.fromisoformat(re.sub("Z$", "+00:00", text)).timestamp() + rest]
    hour = time(int(found[1]), int(found[2]), int(found[3] or 0))
    days = (date.fromtimestamp(near) + timedelta(days=shift) for shift in (-1, 0, 1))
    moments = (datetime.combine(day, hour).timestamp() + float(found[4] or rest) for day in days)
    return sorted(moments, key=lambda at: abs(at - near))
