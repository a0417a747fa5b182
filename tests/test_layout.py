"""Which part may import which."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SCREEN = ("textual", "rich", "proxydeck.tui", "proxydeck.themes")
OUTER = (*SCREEN, "typer", "proxydeck.commands")
IO = ("mysql", "sqlite3", "socket", "asyncio")

FORBIDDEN = {
    "proxydeck": OUTER,
    "proxydeck/model": (*IO, *(f"proxydeck.{p}" for p in ("connect", "observe", "actions", "doctor", "recording"))),
    "proxydeck/connect": ("proxydeck.observe", "proxydeck.actions", "proxydeck.doctor", "proxydeck.recording"),
    "proxydeck/observe": ("mysql", "proxydeck.actions", "proxydeck.doctor", "proxydeck.recording"),
    "proxydeck/actions": ("mysql", "proxydeck.doctor", "proxydeck.recording"),
    "proxydeck/recording": ("mysql", "socket", "proxydeck.connect.live", "proxydeck.connect.server"),
    "commands": ("mysql", "textual", "proxydeck.connect.quoting"),
    "tui": ("mysql", "typer", "proxydeck.commands", "proxydeck.connect.quoting"),
    "themes": ("mysql", "typer", "proxydeck.commands", "proxydeck.tui"),
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_import_directions(folder):
    files = list((ROOT / folder).rglob("*.py"))
    prefixes = tuple(f"{name}." for name in FORBIDDEN[folder])
    assert files
    assert [(path.name, name) for path in files for name in imports(path) if f"{name}.".startswith(prefixes)] == []
