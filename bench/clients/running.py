"""Start a client, and collect its report when it ends."""

import json
import os
import select
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bench.clients.install import Command
from proxydeck.model.address import Address
from tests.lab import APP
from tests.lab.host import Child

PATIENCE = 60


class ClientError(Exception):
    pass


@dataclass
class Report:
    driver: str
    acknowledged: int
    errors: list[str]
    slowest_ms: int


def login() -> dict[str, str]:
    return {**os.environ, "APP_USER": APP.user, "APP_PASSWORD": APP.password}


class Running:
    def __init__(self, command: Command, address: Address, seconds: int, log: Path) -> None:
        log.unlink(missing_ok=True)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self._child = Child([*command, *address, seconds], log, env=login(), **pipes)

    def wait_ready(self) -> None:
        output = self._child.process.stdout
        if not select.select([output], [], [], PATIENCE)[0]:
            raise ClientError(f"No request worked in {PATIENCE} s. The first errors: {self.stop().errors[:3]}")
        if (line := output.readline()) != b"ready\n":
            raise ClientError(self._child.failure(f"The client did not get ready, and printed {line[:300]!r}"))

    def stop(self) -> Report:
        if not self._child.running:
            raise ClientError(self._child.failure("The client ended early"))
        with suppress(subprocess.TimeoutExpired, IndexError, ValueError):
            output, _ = self._child.process.communicate(timeout=PATIENCE)
            return Report(**json.loads(output.splitlines()[-1]))
        raise ClientError(self._child.failure("The client gave no report"))

    def close(self) -> None:
        self._child.end()
