"""What the applications have in common."""

import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.clients.install import Command, InstallError, build, need
from bench.clients.running import ClientError
from bench.sites.browser import Browser
from proxydeck.model.address import Address
from proxydeck.settings.values import Login
from tests.lab import APP, Lab
from tests.lab.client import listens
from tests.lab.host import Child
from tests.lab.lab import environment
from tests.lab.waiting import wait_until

INSTALL_LIMIT, START_LIMIT = 600, 120
PASSWORD = "pw-lantern-5183"


class WrongResult(Exception):
    """The application reported success, and its answer is not the right one."""


def expect(what: str, found: object, right: object) -> None:
    if found != right:
        raise WrongResult(f"{what}: {found!r} instead of {right!r}")


def unpack(folder: Path, packages: list[str], *steps: Command) -> Path:
    """Unpack Debian's packages, run further steps in the folder, and return the root of their files."""
    need("apt-get", "dpkg")
    extract = ["find", ".", "-maxdepth", "1", "-name", "*.deb", "-exec", "dpkg", "-x", "{}", "root", ";", "-delete"]
    return build(folder, [], ["rm", "-rf", "root"], ["apt-get", "download", *packages], extract, *steps) / "root"


def need_php(*extensions: str) -> None:
    need("php")
    present = subprocess.run(["php", "-m"], capture_output=True, text=True).stdout.split()
    if absent := [extension for extension in extensions if extension not in present]:
        raise InstallError(f"Install PHP's {' and '.join(absent)}, which `php -m` does not list.")


class Application(ABC):
    """One installation, with a database, an account and a folder of its own."""

    name: str
    port: int
    # Queries for rows that refer to the wrong row, by what they mean. Each must find nothing.
    audits: tuple[tuple[str, str], ...] = ()

    def __init__(self, lab: Lab, files: Path, database: str, *, split: bool) -> None:
        self.files, self.database, self.split = files, database, split
        self.login = Login(database, APP.password)
        self.proxy = lab.proxy.client_address
        self.address = Address(lab.galera.site.host(21), self.port)
        self.url = f"http://{self.address}"
        self.folder = lab.galera.site.folder / database
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        self.log = self.folder / "server.log"

    @staticmethod
    @abstractmethod
    def fetch(cache: Path) -> Path:
        """Get the application's files, unless the cache has them, and return their folder."""

    @abstractmethod
    def install(self) -> None:
        """Configure the application, and let its own installer create its tables through the proxy."""

    @abstractmethod
    def server(self, workers: int) -> tuple[Command, dict[str, str]]:
        """The command that serves it to so many workers, and the variables that this needs."""

    @abstractmethod
    def sign_in(self, browser: Browser) -> None:
        """Begin one worker's session."""

    @abstractmethod
    def visit(self, browser: Browser, tag: str) -> Iterator[str]:
        """One round of a user's work. It yields the name of each step before taking it. No other round has `tag`."""

    @abstractmethod
    def is_complaint(self, line: str) -> bool:
        """Whether this line of the server's log reports an error, which its answers may not show."""

    def run(self, *command: str | Path, **options: object) -> None:
        """Run a part of the installer."""
        with closing_child(command, self.folder / "install.log", cwd=self.folder, **options) as child:
            if child.process.wait(INSTALL_LIMIT):
                raise ClientError(child.failure(f"{self.name} could not be installed"))

    @contextmanager
    def serving(self, workers: int) -> Iterator[None]:
        command, variables = self.server(workers)
        with closing_child(command, self.log, cwd=self.folder, env=environment(variables)) as child:
            wait_until(lambda: not child.running or listens(self.address), START_LIMIT, f"{self.name} to listen")
            if not child.running:
                raise ClientError(child.failure(f"{self.name} did not start"))
            yield

    def php_server(self, root: Path, workers: int) -> tuple[Command, dict[str, str]]:
        # A process may go on working after it has answered, so each worker needs more than one.
        variables = {"PHP_CLI_SERVER_WORKERS": str(2 * workers)}
        return ["php", "-d", "opcache.enable_cli=1", "-S", str(self.address), "-t", root], variables


@contextmanager
def closing_child(command: Command, log: Path, **options: object) -> Iterator[Child]:
    child = Child(command, log, **options)
    try:
        yield child
    finally:
        child.end()
