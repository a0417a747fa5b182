"""Running the operator's command for one node."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import time
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

from proxydeck.actions.verbs.restart.record import CommandProcess
from proxydeck.actions.verbs.restart.stopped import Stopped
from proxydeck.model.address import Address

# The shell waits for a line before it runs the command. If proxydeck dies before it has recorded the process, the line
# never comes, so no command can run that a repeat does not know of.
_GATE = 'read -r go && exec /bin/sh -c "$1" </dev/null'
_STDERR = 2
_POLL = 0.05
# The seconds between SIGTERM and SIGKILL.
_GRACE = 5
Announce = Callable[[CommandProcess], Awaitable[None]]


def node_variables(node: Address, name: str | None) -> dict[str, str]:
    return {
        "PROXYDECK_NODE_HOST": node.host,
        "PROXYDECK_NODE_PORT": str(node.port),
        "PROXYDECK_NODE_NAME": name or node.host,
    }


async def run_command(
    command: str, environment: Mapping[str, str], timeout: float, stop: asyncio.Event, announce: Announce
) -> str | None:
    """Run the command once `announce` has returned. Returns how it failed, or None.

    It has a session of its own, so that all its processes can be ended together. Its output goes to stderr.
    """
    try:
        process = subprocess.Popen(
            ["/bin/sh", "-c", _GATE, "sh", command],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=_STDERR,
            bufsize=0,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise Stopped(f"The command cannot be started: {error}.") from None
    assert process.stdin
    try:
        with process.stdin as gate:
            await announce(CommandProcess(socket.gethostname(), process.pid))
            with contextlib.suppress(BrokenPipeError):
                gate.write(b"\n")
        deadline = time.monotonic() + timeout
        while (code := process.poll()) is None:
            if stop.is_set():
                return "was interrupted, and has been ended"
            if time.monotonic() >= deadline:
                return f"did not end within {timeout:g} s (--command-timeout), and has been ended"
            await asyncio.sleep(_POLL)
    finally:
        if process.returncode is None:
            await _end(process)
    if code < 0:
        return f"was ended by signal {-code}"
    return f"failed with status {code}" if code else None


async def _end(process: "subprocess.Popen[bytes]") -> None:
    """End the command and the processes that it has started."""

    def signalled(number: int) -> bool:
        process.poll()
        try:
            os.killpg(process.pid, number)
        except OSError:
            return False
        return True

    signalled(signal.SIGTERM)
    deadline = time.monotonic() + _GRACE
    while signalled(0) and time.monotonic() < deadline:
        await asyncio.sleep(_POLL)
    if signalled(signal.SIGKILL):
        # A process of another user, as under sudo, may be out of our reach.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(1)


def is_running(process: CommandProcess) -> bool | None:
    """Whether a command that an earlier run started is still running. None if it was on another machine."""
    if process.host != socket.gethostname():
        return None
    try:
        # The command leads its own session, which a later process with the same id is unlikely to do.
        if os.getsid(process.pid) != process.pid:
            return False
    except PermissionError:
        return True
    except (OSError, OverflowError):
        return False
    with contextlib.suppress(OSError):
        # In a container, there may be no process that collects the orphans which have ended.
        return not Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"Z")
    return True
