"""The PowerDNS server from Debian, on libmariadb. It keeps its connections, and prepares every statement."""

import socket
import struct
import subprocess
from collections.abc import Iterator
from pathlib import Path

from bench.clients.install import Command, InstallError, need
from bench.sites.application import PASSWORD, Application, expect, unpack
from bench.sites.browser import PATIENCE, Answer, Browser, RequestFailed
from proxydeck.model.address import Address

DNS_PORT = 15300
TXT, SERVER_FAILURE = 16, 2
LIBRARY_MISSING = 127


def api(browser: Browser, method: str, path: str, document: object = None) -> Answer:
    return browser.send_json(method, f"/api/v1/servers/localhost{path}", document, {"X-API-Key": PASSWORD})


def look_up(browser: Browser, server: Address, name: str) -> bytes:
    """Ask for the TXT record of a name that ends in a dot, and return the whole answer."""
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    with browser.timed(), socket.socket(type=socket.SOCK_DGRAM) as link:
        link.settimeout(PATIENCE)
        link.sendto(struct.pack(">6H", 1, 0, 1, 0, 0, 0) + labels + struct.pack(">2H", TXT, 1), tuple(server))
        answer = link.recv(512)
    if answer[3] & 0xF == SERVER_FAILURE:
        raise RequestFailed("The DNS query got SERVFAIL.")
    return answer


class PowerDNS(Application):
    name = "PowerDNS"
    port = 18084
    audits = (
        (
            "records in the wrong zone",
            "SELECT 1 FROM records r LEFT JOIN domains d ON d.id = r.domain_id WHERE NOT r.name <=> d.name",
        ),
    )

    @staticmethod
    def fetch(cache: Path) -> Path:
        need("mariadb")
        files = unpack(cache / "powerdns", ["pdns-server", "pdns-backend-mysql"]) / "usr"
        tried = subprocess.run([files / "sbin/pdns_server", "--version"], capture_output=True, text=True)
        if tried.returncode == LIBRARY_MISSING:
            raise InstallError(f"Install the libraries that pdns-server depends on: {tried.stderr.strip()}")
        return files

    def install(self) -> None:
        [modules] = self.files.glob("lib/*/pdns")
        settings = {
            "launch": "gmysql",
            "module-dir": modules,
            "gmysql-host": self.proxy.host,
            "gmysql-port": self.proxy.port,
            "gmysql-dbname": self.database,
            "gmysql-user": self.login.user,
            "gmysql-password": self.login.password,
            "socket-dir": self.folder,
            "local-address": self.address.host,
            "local-port": DNS_PORT,
            "api": "yes",
            "api-key": PASSWORD,
            "webserver-address": self.address.host,
            "webserver-port": self.port,
            "webserver-allow-from": "127.0.0.0/8",
            "webserver-loglevel": "none",
            "security-poll-suffix": "",
            "disable-syslog": "yes",
            # Every answer must come from the database.
            **dict.fromkeys(("cache-ttl", "query-cache-ttl", "negquery-cache-ttl"), 0),
        }
        (self.folder / "pdns.conf").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        login = f"-h{self.proxy.host}", f"-P{self.proxy.port}", f"-u{self.login.user}", f"-p{self.login.password}"
        with open(self.files / "share/pdns-backend-mysql/schema/schema.mysql.sql") as schema:
            self.run("mariadb", "--no-defaults", *login, self.database, stdin=schema)

    def server(self, workers: int) -> tuple[Command, dict[str, str]]:
        return [self.files / "sbin/pdns_server", f"--config-dir={self.folder}"], {}

    def sign_in(self, browser: Browser) -> None:
        expect("The zones of an unused name", api(browser, "GET", "/zones?zone=unused.test.").json(), [])

    def visit(self, browser: Browser, tag: str) -> Iterator[str]:
        zone, text = f"{tag.lower()}.test.", f"Text{tag}"
        yield "create a zone"
        created = api(browser, "POST", "/zones", {"name": zone, "kind": "Native", "nameservers": ["ns.test."]}).json()
        records = sorted((each["name"], each["type"]) for each in created["rrsets"])
        expect("The new zone's records", records, [(zone, "NS"), (zone, "SOA")])
        yield "add a record and look it up"
        record = {"name": zone, "type": "TXT", "ttl": 1, "changetype": "REPLACE", "records": [{"content": f'"{text}"'}]}
        api(browser, "PATCH", f"/zones/{zone}", {"rrsets": [record]})
        answer = look_up(browser, Address(self.address.host, DNS_PORT), zone)
        expect("The DNS answer has the record", text.encode() in answer, True)
        yield "delete the zone"
        api(browser, "DELETE", f"/zones/{zone}")
        expect("The zones of that name", api(browser, "GET", f"/zones?zone={zone}").json(), [])

    def is_complaint(self, line: str) -> bool:
        return "error" in line.lower() or "exception" in line.lower()
