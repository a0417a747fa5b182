"""MediaWiki from Debian, on mysqli. A request takes advisory locks, and uses a second connection for its cache."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from bench.clients.install import Command
from bench.sites.application import PASSWORD, Application, expect, need_php, unpack
from bench.sites.browser import Browser, RequestFailed
from tests.lab import Client

SETTINGS = """<?php
require __DIR__ . '/LocalSettings.php';
$wgPingback = $wgEnableEmail = $wgUseInstantCommons = false;
$wgRateLimits = [];
$wgShowExceptionDetails = true;
$wgCacheDirectory = __DIR__ . '/cache';
$wgUploadDirectory = __DIR__ . '/images';
$wgDBerrorLog = $wgDebugLogGroups['exception'] = __DIR__ . '/server.log';
"""


def api(browser: Browser, **parameters: object) -> Any:
    form = urlencode({**parameters, "format": "json", "formatversion": 2})
    answer = browser.send("POST", "/api.php", form).json()
    if "error" in answer:
        raise RequestFailed(answer["error"]["info"])
    return answer[parameters["action"]]


def save(browser: Browser, title: str, text: str, parent: int) -> int:
    """Save a revision, read it back, and return its id."""
    saved = api(browser, action="edit", title=title, text=text, summary=text, watchlist="watch", **browser.session)
    wanted = {"prop": "revisions", "rvprop": "ids|comment|content", "rvslots": "main"}
    [page] = api(browser, action="query", titles=title, **wanted)["pages"]
    expect("The page's id", page.get("pageid"), saved["pageid"])
    [revision] = page["revisions"]
    expect("The revision and its parent", (revision["revid"], revision["parentid"]), (saved["newrevid"], parent))
    expect("The text and its summary", (revision["slots"]["main"]["content"], revision["comment"]), (text, text))
    return saved["newrevid"]


class MediaWiki(Application):
    name = "MediaWiki"
    port = 18082
    audits = (
        (
            "pages whose latest revision is not theirs",
            "SELECT 1 FROM page LEFT JOIN revision ON rev_id = page_latest WHERE NOT rev_page <=> page_id",
        ),
    )

    @staticmethod
    def fetch(cache: Path) -> Path:
        need_php("mysqli", "intl", "mbstring", "xml")
        # These are links to where an installed package has its settings and data.
        links = [f"root/usr/share/mediawiki/{name}" for name in ("LocalSettings.php", "config", "extensions", "images")]
        steps = ["rm", *links], ["mkdir", "root/usr/share/mediawiki/extensions"]
        return unpack(cache / "mediawiki", ["mediawiki", "mediawiki-classes"], *steps) / "usr/share/mediawiki"

    def install(self) -> None:
        self.run(
            *("php", self.files / "maintenance/install.php", f"--dbserver={self.proxy}", f"--dbname={self.database}"),
            *(f"--dbuser={self.login.user}", f"--dbpass={self.login.password}", f"--confpath={self.folder}"),
            *(f"--server={self.url}", "--scriptpath=", "--skins=Vector", f"--pass={PASSWORD}", "Wiki", "Admin"),
        )
        with Client(self.proxy, self.login, self.database) as client:
            # The installer makes this one table MyISAM, whose rows Galera does not copy. A split makes it InnoDB.
            if not self.split:
                client.sql("ALTER TABLE searchindex ENGINE = InnoDB")
        (self.folder / "Settings.php").write_text(SETTINGS)

    def server(self, workers: int) -> tuple[Command, dict[str, str]]:
        command, variables = self.php_server(self.files, workers)
        return command, {**variables, "MW_CONFIG_FILE": str(self.folder / "Settings.php")}

    def sign_in(self, browser: Browser) -> None:
        token = api(browser, action="query", meta="tokens", type="login")["tokens"]["logintoken"]
        login = {"username": "Admin", "password": PASSWORD, "logintoken": token, "loginreturnurl": self.url}
        expect("The login", api(browser, action="clientlogin", **login)["status"], "PASS")
        token = api(browser, action="query", meta="tokens")["tokens"]["csrftoken"]
        browser.session = {"assert": "user", "token": token}

    def visit(self, browser: Browser, tag: str) -> Iterator[str]:
        yield "create a page"
        first = save(browser, tag, f"New{tag} [[Category:New]]", 0)
        yield "edit it"
        second = save(browser, tag, f"Edited{tag} [[Category:Edited]] [[Main Page]]", first)
        yield "view it"
        page = api(browser, action="parse", page=tag)
        expect("The revision shown, and its text", (page["revid"], f"Edited{tag}" in page["text"]), (second, True))

    def is_complaint(self, line: str) -> bool:
        return f" {self.database}" in line or "PHP Fatal" in line
