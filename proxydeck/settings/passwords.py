"""Passwords that are not written down: asked for at the terminal, or printed by a command."""

import os
import shlex
from dataclasses import field

from proxydeck.errors import InputError
from proxydeck.frozen import frozen

# Long enough to unlock a keyring or touch a hardware key.
COMMAND_TIMEOUT = 60.0
SHELL_OPERATORS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1", "2>/dev/null"}


@frozen
class Prompt:
    def fetch(self, whose: str) -> str:
        import getpass

        if not _has_terminal():
            raise InputError(
                f"There is no terminal at which to ask for the password of {whose}. "
                "Give it in the environment, in an option file or through a password command."
            )
        try:
            return getpass.getpass(f"Password of {whose}: ")
        except (EOFError, UnicodeError):
            raise InputError(f"No password could be read for {whose}. Try again.") from None


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDWR | os.O_NOCTTY))
    except OSError:
        return os.isatty(0)
    return True


@frozen
class Command:
    """A command that prints a password. It runs without a shell.

    Messages name only the program, since its arguments may contain a token.
    """

    words: tuple[str, ...] = field(repr=False)

    @classmethod
    def parse(cls, raw: object) -> "Command":
        if isinstance(raw, str):
            try:
                raw = shlex.split(raw)
            except ValueError:
                raise InputError("the password command has an unclosed quote. Close it.") from None
            if SHELL_OPERATORS.intersection(raw) or (raw and "=" in raw[0]):
                raise InputError("the password command runs without a shell. For shell syntax write sh -c '...'.")
        if not (isinstance(raw, list) and raw and all(isinstance(word, str) and "\0" not in word for word in raw)):
            raise InputError('the password command must be a command, such as "pass show proxysql".')
        return cls(tuple(os.path.expanduser(word) if word.startswith("~/") else word for word in raw))

    def fetch(self, whose: str) -> str:
        import subprocess

        what = f"The password command for {whose} ({self.words[0]!r})"
        try:
            # Tools that ask for a passphrase open the terminal themselves.
            done = subprocess.run(self.words, stdin=subprocess.DEVNULL, capture_output=True, timeout=COMMAND_TIMEOUT)
        except OSError as error:
            raise InputError(f"{what} cannot be run: {error.strerror}. Check its name and PATH.") from None
        except subprocess.TimeoutExpired:
            raise InputError(f"{what} did not end within {COMMAND_TIMEOUT:g} s. Run it by hand to see why.") from None
        if done.returncode:
            raise InputError(f"{what} failed with status {done.returncode}. Run it by hand to see why.")
        line = done.stdout.split(b"\n")[0].removesuffix(b"\r")
        if not line:
            raise InputError(f"{what} printed no password. It must print it on its first line.")
        try:
            return line.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"{what} did not print UTF-8 text. It must print the password as text.") from None
