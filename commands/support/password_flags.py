"""Reading password options as the mysql client does, and keeping passwords out of usage errors."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from typer.core import TyperGroup

from proxydeck.errors import InputError
from proxydeck.settings.passwords import Prompt

PASSWORD_FLAGS = ("--password", "--node-password", "--monitor-password", "--app-password")
# Stands for a password option without a value. No real argument can hold a NUL.
ASK = "\0"
_UNCLEAR = (
    "The password option, or the word after it, is not understood. "
    "A password is written without a space: -pSECRET or --password=SECRET. A bare -p asks for it."
)


def piped_or_asked(whose: str) -> str:
    """A password from the first line of the standard input or, if that is a terminal, from a prompt."""
    if not sys.stdin or sys.stdin.isatty():
        return Prompt().fetch(whose)
    try:
        return sys.stdin.readline().rstrip("\r\n")
    except UnicodeError:
        raise InputError(f"What was piped in for {whose} is not text. Pipe in the password and nothing else.") from None


class PasswordSafeGroup(TyperGroup):
    """Reads password options as the mysql client does, and keeps passwords out of usage errors."""

    _private: tuple[str, ...] = ()

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        args, self._private = self._attach_passwords(args)
        with self._hiding_passwords():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with self._hiding_passwords():
            return super().invoke(ctx)

    def _attach_passwords(self, args: list[str]) -> tuple[list[str], tuple[str, ...]]:
        """Give each password option its value after `=`. Also return the words that may be passwords."""
        command: Any = self
        words, done, private = list(args), [], []
        while words and words[0] != "--":
            word = words.pop(0)
            options = {flag: p for p in command.params for flag in p.opts if flag.startswith("-")}
            if not word.startswith("--") and len(word) > 2 and word[:2] in options and options[word[:2]].is_flag:
                word, words = word[:2], [f"-{word[2:]}", *words]
            if word.startswith("-p"):
                word = f"--password={word[2:]}" if word[2:] else "--password"
            if word in PASSWORD_FLAGS:
                word += f"={ASK}"
                following = [after for after in words[:1] if after and not after.startswith("-")]
                private += following
                # A command that takes a list of arguments would accept the password as one more, with no error.
                if following and any(p.nargs == -1 and p.required for p in command.params):
                    raise InputError(f"{_UNCLEAR} Put the arguments before the options.")
            elif word.partition("=")[0] not in options and re.match(r"--[\w-]*pas[\w-]*=", word):
                # A command that takes negative numbers would repeat a misspelt option as a bad argument.
                private.append(word)
            done.append(word)
            if command is self and word in self.commands:
                command = self.commands[word]
            elif word in options and not options[word].is_flag and words and not _gives_password(words[0]):
                done.append(words.pop(0))
            elif word in options and not options[word].is_flag:
                # The option is left as the last word, so that Typer reports its missing value.
                return done, tuple(private)
        return done + words, (*private, *filter(_gives_password, words))

    @contextmanager
    def _hiding_passwords(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # The class of usage errors differs between versions of Typer.
            message = error.format_message() if hasattr(error, "format_message") else ""
            if any(_mentions(message, word) for word in self._private):
                raise InputError(_UNCLEAR) from None
            raise


def _gives_password(word: str) -> bool:
    return word.startswith("-p") or word.partition("=")[0] in PASSWORD_FLAGS


def _mentions(message: str, word: str) -> bool:
    return repr(word) in message or bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", message))
