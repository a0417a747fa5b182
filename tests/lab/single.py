"""Single database servers that offer TLS, for tests of logins and locks. Each test makes its own accounts."""

import itertools
import subprocess
from contextlib import contextmanager

from proxydeck.model.address import Address
from proxydeck.settings.values import Login
from tests.lab.client import Client, SqlError
from tests.lab.galera import PORT, STORAGE, Galera
from tests.lab.host import Child, Server
from tests.lab.waiting import wait_until

PASSWORD = "pw-sorrel-3175, and longer than the server's nonce"
_numbers = itertools.count()


class _Single:
    def __str__(self):
        return str(self.address)

    def account(self, clause="IDENTIFIED BY {}", password=PASSWORD):
        """A new account that has never logged in. The quoted password takes the place of {} in `clause`."""
        login = Login(f"user{next(_numbers)}", password)
        quoted = "'{}'".format(password.replace("'", "''"))
        self.sql(f"CREATE USER {login.user} {clause.format(quoted)}")
        return login

    @contextmanager
    def requiring_tls(self):
        self.sql("SET GLOBAL require_secure_transport=ON")
        try:
            yield
        finally:
            self.sql("SET GLOBAL require_secure_transport=OFF")


class MySql(_Single, Server):
    def __init__(self, site, binary):
        self.address = Address(site.host(11), PORT)
        self.socket = Address(str(site.folder / "mysql.sock"), 0)
        log = site.folder / "mysql.log"
        # The server makes its own certificates and RSA keys.
        command = [binary, "--no-defaults", f"--datadir={site.folder / 'mysql'}", f"--tmpdir={site.folder}"]
        command += ["--user=root", "--mysqlx=OFF", "--skip-log-bin", *STORAGE]
        install = Child([*command, "--initialize-insecure"], log)
        if install.process.wait(150):
            raise install.failure("MySQL could not make its data folder")
        where = [f"--bind-address={self.address.host}", f"--port={PORT}", f"--socket={self.socket.host}"]
        self._child = Child([*command, *where, "--skip-name-resolve"], log)
        wait_until(lambda: not self.running or self._answers(), 60, f"MySQL to start (see {log})")
        if not self.running:
            raise self._child.failure("MySQL did not start")

    def _answers(self):
        try:
            return self.sql("SELECT 1")
        except SqlError:
            return False

    def sql(self, *statements):
        with Client(self.socket, Login("root")) as client:
            return client.sql(*statements)

    def close(self):
        self.kill()


class MariaDb(_Single):
    """A Galera cluster of one node, with the lab's usual accounts and the plugins for ed25519 and PAM."""

    def __init__(self, site):
        self.galera = Galera(site)
        self._node = self.galera[0]
        self.address, self.sql = self._node.address, self._node.sql
        certificate, key = site.folder / "certificate.pem", site.folder / "key.pem"
        self.ca = certificate
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=lab"]
        subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
        key.chmod(0o644)
        self.galera.start_alone(
            f"--ssl-cert={certificate}",
            f"--ssl-key={key}",
            "--plugin-load-add=auth_ed25519;auth_pam_v1",
            "--performance-schema=ON",
            "--performance-schema-instrument=wait/lock/metadata/sql/mdl=ON",
        )

    def close(self):
        self.galera.close()
