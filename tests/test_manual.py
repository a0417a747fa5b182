"""The manual against the program."""

import re
import shlex

import pytest
from typer.testing import CliRunner

from proxydeck.commands.main import build
from tests.lab.host import ROOT
from tests.reference import PAGE, commands, page

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_command_reference_is_current():
    assert PAGE.read_text() == page(), "run: python -m tests.reference"


@pytest.mark.parametrize("name", commands())
def test_help_has_examples_that_use_real_options_and_nothing_that_the_reference_lacks(name):
    shown = CliRunner().invoke(build(), [*name.split(), "--help"], env={"COLUMNS": "200"}).output
    examples = re.findall(r"^ *proxydeck .*", shown.partition("Examples:")[2], re.MULTILINE)
    own = [command for each, command in commands().items() if name in (each, each.partition(" ")[0])]
    known = {
        flag for command in own for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)
    }
    assert examples
    assert {word for line in examples for word in shlex.split(line) if word.startswith("-")} <= known
    assert {flag for flag in re.findall(r"--[a-z-]+", shown) if flag not in PAGE.read_text()} <= {"--show-completion"}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text()):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}, anchor


def test_the_readme_lists_every_page():
    assert [path.name for path in PAGES[2:] if f"docs/{path.name}" not in PAGES[0].read_text()] == []
