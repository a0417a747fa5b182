"""Files that would keep a parser busy for minutes, or fill the memory. Without the limits these tests time out."""

from pathlib import Path

import pytest

from proxydeck.actions.verbs.export.reader import read_export
from proxydeck.errors import InputError
from proxydeck.settings.files import Remarks, TomlFile
from proxydeck.settings.percona import read_percona
from proxydeck.settings.profiles import read_profiles
from proxydeck.storage import state_folder
from proxydeck.themes import loader

READERS = {
    "export": read_export,
    "settings": lambda path: read_profiles(path, Remarks()),
    "theme": lambda path: loader.load(path.stem),
}
REFUSED = {
    "an unclosed quote": ('\xa0a = "' + '\\"' * 400_000, "not valid TOML"),
    "a deep key": ("a." * 200_000 + "a = 1", "over 16 parts"),
    "a deep table": ("[" + "'a' . " * 100_000 + "a]", "over 16 parts"),
    "a long number": ("a = 0x" + "f" * 500_000, "too long"),
    "an endless text": ('a = """' + "text\n" * 100_000, "does not end"),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("case", REFUSED)
def test_a_file_past_a_limit_is_refused_with_its_line(reader, case):
    line, message = REFUSED[case]
    loader.user_folder().mkdir(parents=True)
    path = loader.user_folder() / "mine.toml"
    path.write_text(f"# A comment.\n{line}\n")
    with pytest.raises(InputError, match=f"mine.toml:2: .*{message}"):
        READERS[reader](path)


def test_an_export_may_be_large_but_not_its_lines(tmp_path):
    (path := tmp_path / "big.toml").write_text('format = 1\na = "' + "x" * (30 << 20))
    with pytest.raises(InputError, match=":2: the line is over 1 MB"):
        read_export(path)


def test_comments_and_texts_may_hold_anything(tmp_path):
    dotted, quotes = "a." * 100_000 + "a = 1", '"' + '\\"' * 100_000
    text = f'# {quotes}\na = \'"""{dotted}\'\nb\xa0= """\n{dotted}\xa0\\\\"""\nc = \'x\'\n'
    (path := tmp_path / "odd.toml").write_text(text)
    file = TomlFile(path)
    assert file.table == {"a": f'"""{dotted}', "b": f"{dotted}\xa0\\", "c": "x"}
    assert file.where("c") == f"{path}:5"


def test_a_relative_xdg_folder_is_ignored(monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", "state")
    monkeypatch.setenv("XDG_CONFIG_HOME", "config")
    assert state_folder() == Path.home() / ".local/state/proxydeck"
    assert loader.user_folder() == Path.home() / ".config/proxydeck/themes"


def test_a_long_run_of_spaces_in_perconas_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="only a shell"):
        read_percona("PROXYSQL_USERNAME=a" + " " * 900_000 + "b", tmp_path, Remarks())
