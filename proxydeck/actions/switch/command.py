"""Running the operator's command for one node."""

import asyncio
import contextlib
import os
import socket
import subprocess
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from proxydeck.actions.halt import Halt
from proxydeck.model.address import Address
from proxydeck.settings import shell

# The shell waits for a line before it runs the command. If proxydeck dies before it has recorded the process, the line
# never comes, so no command can run that a repeat does not know of.
_GATE = 'read -r go && exec /bin/sh -c "$1" </dev/null 2>&1'
_STDERR = 2
# The seconds between SIGTERM and SIGKILL.
_GRACE = 5


class CommandProcess(NamedTuple):
    host: str
    pid: int


Announce = Callable[[CommandProcess], Awaitable[None]]


def node_variables(node: Address, name: str | None, role: str = "NODE") -> dict[str, str]:
    values = {"HOST": node.host, "PORT": str(node.port), "NAME": name or node.host}
    return {f"PROXYDECK_{role}_{key}": value for key, value in values.items()}


async def run_command(
    command: str,
    environment: Mapping[str, str],
    timeout: float,
    stop: asyncio.Event,
    announce: Announce,
    output: int = _STDERR,
) -> str | None:
    """Run the command once `announce` has returned. Returns how it failed, or None.

    All that it prints goes to the file descriptor `output`.
    """
    async with contextlib.AsyncExitStack() as stack:
        try:
            process = await stack.enter_async_context(
                shell.started(
                    _GATE, "sh", command, environment=environment, stdin=subprocess.PIPE, stdout=output, grace=_GRACE
                )
            )
        except (OSError, ValueError) as error:
            raise Halt.stop(f"The command cannot be started: {error}.") from None
        assert process.stdin
        with process.stdin as gate:
            await announce(CommandProcess(socket.gethostname(), process.pid))
            with contextlib.suppress(BrokenPipeError):
                gate.write(b"\n")
        code = await shell.exit_code(process, timeout, stop)
    if code is None:
        why = "was interrupted" if stop.is_set() else f"did not end within {timeout:g} s (--command-timeout)"
        return f"{why}, and has been ended"
    if code < 0:
        return f"was ended by signal {-code}"
    return f"failed with status {code}" if code else None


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
