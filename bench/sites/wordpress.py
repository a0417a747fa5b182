"""WordPress from Debian, on mysqli. It uses no transaction, and counts the rows of a list with FOUND_ROWS()."""

import shutil
import xmlrpc.client
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.clients.install import Command
from bench.sites.application import PASSWORD, Application, expect, need_php, unpack
from bench.sites.browser import Browser

THEME = "twentytwentyone"
OFFLINE = """<?php
add_filter('pre_http_request', fn() => new WP_Error('offline', 'This site makes no requests.'));
add_filter('pre_wp_mail', '__return_true');
"""
# WordPress's installer carries on after an error, which it counts in $EZSQL_ERROR. It looks for its tables first.
INSTALL = f"""<?php
define('WP_INSTALLING', true);
$_SERVER['HTTP_HOST'] = 'localhost';
require 'site/wp-load.php';
require 'site/wp-admin/includes/upgrade.php';
wp_install('Blog', 'admin', 'admin@example.invalid', false, '', '{PASSWORD}');
$errors = array_filter($EZSQL_ERROR ?? [], fn($error) => !str_ends_with($error['error_str'], "doesn't exist"));
print_r($errors);
exit($errors || !is_blog_installed() ? 1 : 0);
"""


def call(browser: Browser, method: str, *arguments: object) -> Any:
    # xmlrpc.client's own transport would repeat a request whose connection broke.
    body = xmlrpc.client.dumps((1, "admin", PASSWORD, *arguments), f"wp.{method}")
    [result], _ = xmlrpc.client.loads(browser.send("POST", "/xmlrpc.php", body, {"Content-Type": "text/xml"}).text)
    return result


def publish(browser: Browser, title: str, tag: str) -> tuple[str, str]:
    """Publish a post, read it back, and return its id and that of its tag."""
    fields = {"post_title": title, "post_content": title, "post_status": "publish", "comment_status": "open"}
    number = call(browser, "newPost", {**fields, "ping_status": "closed", "terms_names": {"post_tag": [tag]}})
    post = call(browser, "getPost", number)
    tags = {term["name"]: term["term_id"] for term in post["terms"] if term["taxonomy"] == "post_tag"}
    expect("The post and its tags", ({name: post[name] for name in fields}, [*tags]), (fields, [tag]))
    return number, tags[tag]


class WordPress(Application):
    name = "WordPress"
    port = 18081
    audits = (
        (
            "comments on the wrong post",
            "SELECT 1 FROM wp_comments LEFT JOIN wp_posts ON ID = comment_post_ID "
            "WHERE comment_content LIKE 'On%' AND NOT comment_content <=> CONCAT('On', post_title)",
        ),
    )

    @staticmethod
    def fetch(cache: Path) -> Path:
        need_php("mysqli", "xml")
        return unpack(cache / "wordpress", ["wordpress", f"wordpress-theme-{THEME}"]) / "usr/share/wordpress"

    def install(self) -> None:
        site = self.folder / "site"
        shutil.copytree(self.files, site, symlinks=True, ignore=shutil.ignore_patterns("wp-config.php"))
        constants = {
            "DB_HOST": f"'{self.proxy}'",
            "DB_NAME": f"'{self.database}'",
            "DB_USER": f"'{self.login.user}'",
            "DB_PASSWORD": f"'{self.login.password}'",
            "DB_CHARSET": "'utf8mb4'",
            "WP_HOME": f"'{self.url}'",
            "WP_SITEURL": f"'{self.url}'",
            "WP_DEFAULT_THEME": f"'{THEME}'",
            **dict.fromkeys(("WP_HTTP_BLOCK_EXTERNAL", "DISABLE_WP_CRON", "AUTOMATIC_UPDATER_DISABLED"), "true"),
        }
        defined = "".join(f"define('{name}', {value});\n" for name, value in constants.items())
        ending = "$table_prefix = 'wp_';\nrequire_once ABSPATH . 'wp-settings.php';\n"
        (site / "wp-config.php").write_text(f"<?php\n{defined}{ending}")
        (plugins := site / "wp-content/mu-plugins").mkdir()
        (plugins / "offline.php").write_text(OFFLINE)
        (self.folder / "install.php").write_text(INSTALL)
        self.run("php", "install.php")

    def server(self, workers: int) -> tuple[Command, dict[str, str]]:
        return self.php_server(self.folder / "site", workers)

    def sign_in(self, browser: Browser) -> None:
        expect("The user", call(browser, "getProfile")["username"], "admin")

    def visit(self, browser: Browser, tag: str) -> Iterator[str]:
        yield "post with a new tag"
        post, term = publish(browser, tag, tag)
        yield "post with that tag"
        expect("The tag's id", publish(browser, f"Second{tag}", tag)[1], term)
        yield "list a page of the posts"
        page = browser.send("GET", f"/?rest_route=/wp/v2/posts&tags={term}&per_page=1&orderby=id&order=asc&_fields=id")
        expect("The page and the total", (page.json(), page.headers["X-WP-Total"]), ([{"id": int(post)}], "2"))
        yield "edit a post"
        call(browser, "editPost", post, {"post_content": f"Edited{tag}"})
        expect("The text", call(browser, "getPost", post)["post_content"], f"Edited{tag}")
        yield "comment on it"
        comment = call(browser, "newComment", post, {"content": f"On{tag}"})
        shown = browser.send("GET", f"/?p={post}").text
        expect(
            "The comment's id and text are shown", (f'"comment-{comment}"' in shown, f"On{tag}" in shown), (True,) * 2
        )

    def is_complaint(self, line: str) -> bool:
        return "WordPress database error" in line or "PHP Fatal" in line
