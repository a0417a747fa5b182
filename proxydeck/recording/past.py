"""Going on from what `watch` has kept: in a console, in `log`, and in `watch` itself after a restart."""

from pathlib import Path

from proxydeck.errors import InputError
from proxydeck.model.events import Event
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe.history import History
from proxydeck.recording.joined import JoinedRecording
from proxydeck.topology import interpret

# After a break of up to this many seconds, the next snapshot is simply compared with the last one that was kept.
_SHORT_BREAK = 30


def past_before(present: Snapshot, folder: Path | None, history: History, frames: int) -> list[Event]:
    """Prepare a new history for the present snapshot, and return all earlier events, oldest first.

    Its rates and charts come from that many of the latest frames. A folder that cannot be read counts as empty.
    """
    try:
        recording = JoinedRecording(folder) if folder else None
        latest = recording.until(present.at, frames) if recording else []
    except (InputError, OSError):
        recording = None
    if recording is None or latest[-1].at > present.at:
        return []
    end, proxies = latest[-1].at, [proxy.address for proxy in present.proxies]
    events = [each for each in recording.events() if each.at <= end + 0.001 and each.proxy in (None, *proxies)]
    if present.at - end <= _SHORT_BREAK:
        for snapshot in (interpret(frame).of_proxies(proxies) for frame in latest):
            if snapshot.proxies:
                history.update(snapshot)
    history.go_on_from(events, end)
    return events
