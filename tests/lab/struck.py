"""Runs the command, and strikes right after one of its statements has been answered.

    python -m tests.lab.struck BLOW PATTERN N ARGUMENT...

It strikes after the Nth statement that matches the regular expression. The blow is the name of a signal for the command
itself, `machine` for SIGKILL to its child processes too, or the id of a process to kill. It first prints `STRUCK`, the
time and the statement's first words.
"""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

from proxydeck.commands import start
from proxydeck.connect.server import ServerLink
from tests.lab.host import ROOT
from tests.lab.lab import environment

# Statements that leave a proxy or a server in another state. Renewing the claim does not.
CHANGES = (
    r"(LOAD|SAVE|SET GLOBAL|STOP|START|CHANGE|RESET|INSERT|REPLACE|DELETE|UPDATE (?!proxydeck_claim)|SELECT GET_LOCK)"
)
LOADS_SERVERS, CLOSES, OPENS = "LOAD MYSQL SERVERS", "SET GLOBAL read_only=.*'ON'", "SET GLOBAL read_only=.*'OFF'"


def run_struck(lab, blow, pattern, number, *arguments):
    """Returns the finished process, and the time of the blow or None."""
    command = [sys.executable, "-m", "tests.lab.struck", blow, pattern, number, *arguments]
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 200}
    done = subprocess.run(
        list(map(str, command)), env=environment(lab.env), cwd=ROOT, start_new_session=True, **options
    )
    found = re.search(r"STRUCK (\S+)", done.stderr)
    return done, found and float(found[1])


def _strike(blow):
    if blow.isdigit():
        return os.kill(int(blow), signal.SIGKILL)
    if blow == "machine":
        for child in Path(f"/proc/self/task/{os.getpid()}/children").read_text().split():
            os.kill(int(child), signal.SIGKILL)
    return os.kill(os.getpid(), signal.SIGKILL if blow == "machine" else signal.Signals[blow])


def main():
    blow, pattern, number = sys.argv[1:4]
    del sys.argv[1:4]
    send, seen = ServerLink._send, 0

    async def counted(link, worker, sql):
        nonlocal seen
        answer = await send(link, worker, sql)
        if re.match(pattern, sql) and (seen := seen + 1) == int(number):
            print("STRUCK", time.monotonic(), *sql.partition("=")[0].split()[:3], file=sys.stderr, flush=True)
            _strike(blow)
        return answer

    ServerLink._send = counted
    start.main()


if __name__ == "__main__":
    main()
