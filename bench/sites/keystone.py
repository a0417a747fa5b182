"""OpenStack's Keystone from PyPI, on SQLAlchemy and PyMySQL. It keeps a pool, and some of its queries are very long."""

import base64
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from bench.clients.install import Command, build
from bench.sites.application import PASSWORD, Application, expect
from bench.sites.browser import Answer, Browser

PACKAGES = ["keystone~=30.0", "PyMySQL~=1.1", "gunicorn~=23.0"]
# Keystone would take gunicorn's arguments for its own.
WSGI = """import sys
del sys.argv[1:]
from keystone.server import wsgi
application = wsgi.initialize_public_application()
"""
# Without a cache and with the usual number of rounds, the time would go into checking tokens and hashing passwords.
SETTINGS = """[DEFAULT]
use_stderr = true
transport_url = fake:/
[cache]
backend = oslo_cache.dict
[database]
connection = mysql+pymysql://{login.user}:{login.password}@{proxy}/{database}
[token]
expiration = 86400
[fernet_tokens]
key_repository = {keys}
[fernet_receipts]
key_repository = {keys}
[identity]
password_hash_rounds = 4
[oslo_messaging_notifications]
driver = noop
"""


def api(browser: Browser, method: str, path: str, document: object = None, subject: str = "") -> Answer:
    headers = {"X-Auth-Token": browser.session["token"], **({"X-Subject-Token": subject} if subject else {})}
    return browser.send_json(method, f"/v3{path}", document, headers)


def ids_named(browser: Browser, collection: str, name: str) -> list[str]:
    """A list always comes from the database, and never from Keystone's cache."""
    return [each["id"] for each in api(browser, "GET", f"/{collection}?name={name}").json()[collection]]


def token(browser: Browser, name: str) -> str:
    """Sign a user in to the project of the same name."""
    named = {"name": name, "domain": {"id": "default"}}
    identity = {"methods": ["password"], "password": {"user": {**named, "password": PASSWORD}}}
    document = {"auth": {"identity": identity, "scope": {"project": named}}}
    return browser.send_json("POST", "/v3/auth/tokens", document, {}).headers["X-Subject-Token"]


class Keystone(Application):
    name = "Keystone"
    port = 18083
    audits = (
        (
            "users without exactly one password",
            "SELECT 1 FROM local_user u LEFT JOIN password p ON p.local_user_id = u.id "
            "GROUP BY u.id HAVING COUNT(p.id) <> 1",
        ),
    )

    @staticmethod
    def fetch(cache: Path) -> Path:
        create = [os.path.realpath(sys.executable), "-m", "venv", "--clear", "venv"]
        return build(cache / "keystone", [], create, ["venv/bin/python", "-m", "pip", "install", *PACKAGES]) / "venv"

    def install(self) -> None:
        (keys := self.folder / "keys").mkdir(mode=0o700)
        (keys / "0").write_bytes(base64.urlsafe_b64encode(os.urandom(32)))
        (self.folder / "served.py").write_text(WSGI)
        settings = self.folder / "keystone.conf"
        settings.write_text(SETTINGS.format(login=self.login, proxy=self.proxy, database=self.database, keys=keys))
        manage = self.files / "bin/keystone-manage", "--config-file", settings
        self.run(*manage, "db_sync")
        self.run(*manage, "bootstrap", "--bootstrap-password", PASSWORD)

    def server(self, workers: int) -> tuple[Command, dict[str, str]]:
        options = f"--bind={self.address}", f"--threads={workers}", "--timeout=0"
        command = [self.files / "bin/gunicorn", *options, "served:application"]
        return command, {"OS_KEYSTONE_CONFIG_DIR": str(self.folder)}

    def sign_in(self, browser: Browser) -> None:
        browser.session["token"] = token(browser, "admin")
        [browser.session["role"]] = ids_named(browser, "roles", "reader")

    def visit(self, browser: Browser, tag: str) -> Iterator[str]:
        role = browser.session["role"]
        yield "create a project"
        project = api(browser, "POST", "/projects", {"project": {"name": tag}}).json()["project"]["id"]
        expect("The projects of that name", ids_named(browser, "projects", tag), [project])
        yield "create a user"
        user = api(browser, "POST", "/users", {"user": {"name": tag, "password": PASSWORD}}).json()["user"]["id"]
        expect("The users of that name", ids_named(browser, "users", tag), [user])
        yield "grant a role and sign in"
        api(browser, "PUT", f"/projects/{project}/users/{user}/roles/{role}")
        held = api(browser, "GET", "/auth/tokens", subject=token(browser, tag)).json()["token"]
        found = held["user"]["id"], held["project"]["id"], [each["id"] for each in held["roles"]]
        expect("The token's user, project and roles", found, (user, project, [role]))
        yield "delete the user"
        api(browser, "DELETE", f"/users/{user}")
        expect("The users of that name", ids_named(browser, "users", tag), [])

    def is_complaint(self, line: str) -> bool:
        return " ERROR " in line and ("[None req-" in line or "[-]" in line)
