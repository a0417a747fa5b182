"""Running a shell command of the operator's, without the passwords and with all that it starts."""

import asyncio
import contextlib
import os
import signal
import subprocess
import time
from collections.abc import AsyncIterator, Mapping
from fnmatch import fnmatchcase
from typing import IO

from proxydeck.settings.values import Settings

_PASSWORD_VARIABLES = ("PROXYDECK_*PASSWORD*", "MYSQL_PWD")
_REPLICATION_USER = "PROXYDECK_REPLICATION_USER"
_POLL = 0.05


def child_environment(settings: Settings) -> dict[str, str]:
    """This process's environment without the passwords, and without the name of the replication login.

    It drops the variables that are meant for a password. It also drops any that has one of their values, or the
    password of a login in the settings, either alone or in an address such as mysql://dba:PASSWORD@db1.
    """
    named = {name for name in os.environ if any(fnmatchcase(name, pattern) for pattern in _PASSWORD_VARIABLES)}
    logins = (login for login in (settings.login, settings.node_login) if login)
    passwords = {*(login.password for login in logins), *(os.environ[name] for name in named)}
    replication = settings.replication_login
    passwords = {*passwords, replication.given if replication and isinstance(replication.given, str) else ""} - {""}
    copies = {name for name, value in os.environ.items() if any(p == value or f":{p}@" in value for p in passwords)}
    return {name: value for name, value in os.environ.items() if name not in {*named, *copies, _REPLICATION_USER}}


@contextlib.asynccontextmanager
async def started(
    *script: str, environment: Mapping[str, str], stdin: int | IO[bytes], stdout: int, grace: float
) -> AsyncIterator["subprocess.Popen[bytes]"]:
    """Start `sh -c` in a session of its own. If it is still running afterwards, all its processes are ended.

    `grace` is the number of seconds between SIGTERM and SIGKILL.
    """
    process = subprocess.Popen(
        ["/bin/sh", "-c", *script], env=environment, stdin=stdin, stdout=stdout, bufsize=0, start_new_session=True
    )

    def signalled(number: int) -> bool:
        process.poll()
        try:
            os.killpg(process.pid, number)
        except OSError:
            return False
        return True

    try:
        yield process
    finally:
        if process.returncode is None:
            deadline = time.monotonic() + grace
            signalled(signal.SIGTERM)
            while signalled(0) and time.monotonic() < deadline:
                await asyncio.sleep(_POLL)
            if signalled(signal.SIGKILL):
                # A process of another user, as under sudo, may be out of our reach.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(1)


async def exit_code(
    process: "subprocess.Popen[bytes]", timeout: float, stop: asyncio.Event | None = None
) -> int | None:
    """Wait for the process. None after the timeout, or once `stop` is set."""
    deadline = time.monotonic() + timeout
    while process.poll() is None and time.monotonic() < deadline and not (stop and stop.is_set()):
        await asyncio.sleep(_POLL)
    return process.returncode
