"""An application's load through the proxies, in a process of its own so that it shares no lock with the tests."""

import json
import subprocess
import sys
from dataclasses import dataclass, field

from tests.lab.host import ROOT, Child


@dataclass
class Result:
    failed_writes: list[str] = field(default_factory=list)
    failed_reads: list[str] = field(default_factory=list)
    # The ledger ids of the writes that were acknowledged.
    acknowledged: list[int] = field(default_factory=list)
    # The wsrep names of the nodes that took writes, in commit order and without repeats: ["db1", "db2"].
    writers: list[str] = field(default_factory=list)
    # Successful reads by the wsrep name of the node that answered.
    reads: dict[str, int] = field(default_factory=dict)
    # The longest time, in seconds, in which no client completed a write, and a read.
    write_stall: float = 0.0
    read_stall: float = 0.0

    @property
    def writer_changes(self):
        return max(0, len(self.writers) - 1)

    @property
    def longest_stall(self):
        return max(self.write_stall, self.read_stall)


class Traffic:
    """`with Traffic(...) as traffic:` enters once every client has succeeded, and leaves `traffic.result`."""

    def __init__(self, addresses, log, limit=600):
        """The clients are spread over `addresses`, and stop by themselves after `limit` seconds."""
        self._command = [sys.executable, "-m", "tests.lab.load", json.dumps(addresses), limit]
        self._log = log
        self.result = None

    def start(self):
        self._child = Child(self._command, self._log, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if self._child.process.stdout.readline() != b"ready\n":
            self._child.end()
            raise self._child.failure("The traffic did not start")
        return self

    def stop(self):
        """Let each client finish what it is doing and one more operation, then return the result."""
        if self.result is None:
            output, _ = self._child.process.communicate(timeout=90)
            if self._child.process.returncode:
                raise self._child.failure("The traffic crashed")
            self.result = Result(**json.loads(output))
        return self.result

    def abandon(self):
        """End the clients at once, with an empty result."""
        self._child.end()
        self.result = Result()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()
