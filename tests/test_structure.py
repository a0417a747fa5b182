"""Rules about the source that import-linter cannot hold."""

import ast
import re
from collections import Counter

import pytest

from tests.lab.host import ROOT

SOURCES = {
    str(path.relative_to(ROOT)): path.read_text()
    for folder in ("proxydeck", "commands", "themes", "tui")
    for path in (ROOT / folder).rglob("*.py")
    if path.resolve() == path
}
KNOW_GALERA = (
    # This sets up the split of a Galera cluster.
    "proxydeck/rules/split.py",
    # This lists the session variables that ProxySQL itself tracks.
    "proxydeck/model/tracked_settings.py",
    # The help of these verbs names the variables that they set.
    "proxydeck/actions/verbs/drain.py",
    "proxydeck/actions/verbs/reject.py",
)


@pytest.mark.parametrize(
    "folder",
    [
        "proxydeck/model",
        "proxydeck/clients",
        "proxydeck/rules",
        "proxydeck/observe",
        "proxydeck/actions",
        "proxydeck/watch",
        "tui",
    ],
)
def test_only_the_topology_names_galeras_variables(folder):
    own = {name: text for name, text in SOURCES.items() if name.startswith(folder) and name not in KNOW_GALERA}
    assert own
    assert [name for name, text in own.items() if re.search("wsrep|pxc_(?!scheduler_handler)", text)] == []


def test_no_two_public_classes_share_a_name():
    nodes = (node for text in SOURCES.values() for node in ast.parse(text).body)
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef) and not node.name.startswith("_"))
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []


def test_only_one_file_imports_private_parts_of_textual():
    assert [name for name, text in SOURCES.items() if re.search(r"textual(\.\w+)*\._", text)] == ["tui/terminal.py"]


ASKS_FOR_TOPOLOGY = re.compile(
    r"\bKind\.[A-Z]|definition\.script\b|\.(rebuilds_rows|moves_rows|controls)\b(?! import)|monitor\.pause_status"
)


def test_only_two_files_above_the_topologies_ask_which_one_they_have():
    files = (path for folder in ("proxydeck/actions", "commands", "tui") for path in (ROOT / folder).rglob("*.py"))
    asking = {path.name for path in files if ASKS_FOR_TOPOLOGY.search(path.read_text())}
    assert asking == {"check_window.py", "scripts.py"}
