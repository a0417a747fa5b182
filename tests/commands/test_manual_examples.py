"""The commands that the manual shows, run on a sandbox that has the nodes, rules, users and files which they name."""

import re
import shlex
import shutil
import sys
from itertools import takewhile
from pathlib import Path

import pytest

from proxydeck.commands import main
from proxydeck.connect import live
from proxydeck.recording import demos
from tests.lab import config, simulate
from tests.lab.accounts import ADMIN, DBA
from tests.reference import commands
from tests.test_manual import PAGES

BLOCK = re.compile(r"^```(?s:.*?)^```|^(?:    .*\n)+", re.MULTILINE)
LINE = re.compile(r"^ *(?:\$ )?proxydeck ([-a-z].*)", re.MULTILINE)
# These run until they are stopped, ask at the terminal, or need another machine's files. They are only parsed.
NOT_RUN = re.compile(
    r"^(-|demo|replay|watch|guard|wait|restart|record|setup|user (add|password))"
    r"|--follow|--node-password| -p\b|--profile|--login-path|--password-command|--at |--command 'orchestrator"
)
# The sandbox is healthy and these find nothing to act on, which they must say.
NOTHING_THERE = re.compile(r"^(kill|bootstrap|add|(reweight|remove) db4)|--hostgroup 7")
USER_SHOP = f'format = 2\n[[mysql_users]]\nusername = "shop"\npassword = "x"\ndefault_hostgroup = {config.WRITER}\n'


def shown():
    for page in PAGES:
        for block in BLOCK.findall(page.read_text().replace("\\\n", " ")):
            for line in LINE.findall(block):
                yield shlex.join(takewhile(lambda word: word not in (">", "|", "&&", "||"), shlex.split(line, True)))


COMMANDS = commands()
EXAMPLES = sorted(set(shown()))


@pytest.mark.parametrize("example", EXAMPLES)
def test_its_command_and_options_exist(example):
    words = shlex.split(example)
    name = next(name for name in (" ".join(words[:2]), words[0], "") if name in COMMANDS)
    known = {flag for parameter in COMMANDS[name].params for flag in (*parameter.opts, *parameter.secondary_opts)}
    assert name or words[0].startswith("-")
    assert {word.partition("=")[0] for word in words if word.startswith("-")} <= known


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    sim = simulate(proxies=2)
    sim.sql(
        "UPDATE mysql_galera_hostgroups SET comment = 'shop'",
        "INSERT INTO mysql_query_rules (rule_id, active, match_digest, timeout) VALUES (12, 1, '^SHOW', 900)",
        *config.load_and_save(config.MODULES),
    )
    for node in sim.nodes:
        node.accounts["shop"] = "x"
    monkeypatch.setattr(live, "LiveNetwork", lambda settings: sim)
    logins = {"USER": ADMIN.user, "PASSWORD": ADMIN.password, "NODE_USER": DBA.user, "NODE_PASSWORD": DBA.password}
    for name, value in {"HOST": "proxy1,proxy2", **logins}.items():
        monkeypatch.setenv(f"PROXYDECK_{name}", value)
    monkeypatch.chdir(tmp_path)
    shutil.copy(demos.path_of("crash"), "incident.rec")

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["proxydeck", *words])
        with pytest.raises(SystemExit) as end:
            main.main()
        return end.value.code, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("example", [each for each in EXAMPLES if not NOT_RUN.search(each)])
def test_it_runs(run, example):
    words = shlex.split(example)
    if words[0] == "apply":
        assert run("export", words[1])[0] == 0
    if words[0] == "user":
        Path("shop.toml").write_text(USER_SHOP)
        assert run("apply", "shop.toml", "--yes")[0] == 0
    name = next(name for name in (" ".join(words[:2]), words[0]) if name in COMMANDS)
    acts = words[0] != "doctor" and any("--dry-run" in parameter.opts for parameter in COMMANDS[name].params)
    code, output = run(*words, *["--dry-run"] * acts)
    assert "Usage:" not in output
    assert output.strip()
    assert code in (0, 1, 3) or NOTHING_THERE.search(example), output
