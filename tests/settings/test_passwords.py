import os
import subprocess
import sys

import pytest

from proxydeck.settings import passwords
from tests.settings.helpers import complaint, resolve

ASK = "from proxydeck.settings.passwords import Prompt; print(Prompt().fetch('ops')[::-1])"


@pytest.mark.parametrize(
    ("command", "password"),
    [(r"printf ' a b \r\nuser: x\n'", " a b "), ("echo $HOME*", "$HOME*"), ("sh -c 'echo a | tr a b'", "b")],
)
def test_command_gives_its_first_line(command, password):
    assert resolve(password_command=command).login.password == password


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("sh -c 'echo SECRET; echo SECRET >&2; exit 3'", "failed with status 3"),
        ("true SECRET", "printed no password"),
        (r"printf 'SECRET\377'", "did not print UTF-8"),
        ("/nonexistent/tool SECRET", "cannot be run"),
        ("echo SECRET | cat", "without a shell"),
        ("TOKEN=SECRET tool", "without a shell"),
        ("echo 'SECRET", "unclosed quote"),
        (" ", "must be a command"),
    ],
)
def test_failing_command_shows_neither_output_nor_arguments(command, cause, capfd):
    message = complaint(password_command=command)
    assert cause in message
    assert "SECRET" not in message + "".join(capfd.readouterr())


def test_command_that_hangs(monkeypatch):
    monkeypatch.setattr(passwords, "COMMAND_TIMEOUT", 0.05)
    assert "did not end within 0.05 s" in complaint(password_command="sleep 600")


def test_prompt_does_not_echo():
    terminal, child = os.openpty()
    streams = {"stdin": child, "stdout": child, "stderr": child}
    with subprocess.Popen([sys.executable, "-c", ASK], start_new_session=True, **streams):
        os.close(child)
        screen = b""
        while b"Password of ops: " not in screen:
            screen += os.read(terminal, 1024)
        os.write(terminal, b"SECRET\n")
        while b"TERCES" not in screen:
            screen += os.read(terminal, 1024)
    os.close(terminal)
    assert b"SECRET" not in screen


def test_prompt_without_a_terminal():
    done = subprocess.run(
        [sys.executable, "-c", ASK], input="x\n", capture_output=True, text=True, start_new_session=True
    )
    assert "There is no terminal" in done.stderr
