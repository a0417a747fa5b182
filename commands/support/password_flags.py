"""Reading password options as the mysql client does, and keeping passwords out of usage errors."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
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
    "A password is written without a space: -pSECRET or --password=SECRET, and likewise for --app-password "
    "and the others. A bare -p asks for it."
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
        words, done, private, place = list(args), list[str](), list[str](), 0
        while words and words[0] != "--":
            options = _options_of(command)
            word = _next_word(words, options)
            private += _maybe_passwords(word, words, options, command)
            subcommands = getattr(command, "commands", {})
            # Options may stand between `rule` and its own subcommand. They are that subcommand's.
            done.insert(place if word in subcommands and command is not self else len(done), _attached(word))
            if word in subcommands:
                command, place = subcommands[word], len(done)
            elif word in options and not options[word].is_flag and word not in PASSWORD_FLAGS:
                if not words or _gives_password(words[0]):
                    # The option is left as the last word, so that Typer reports its missing value.
                    return done, tuple(private)
                done.append(words.pop(0))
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


class DiscreetGroup(TyperGroup):
    """Does not repeat a word that is none of its subcommands, since that may be a password."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] not in self.commands and not ctx.resilient_parsing:
            raise InputError(
                f"That is not something that `{self.name}` can do. Choose from: {', '.join(self.commands)}."
            )
        return super().resolve_command(ctx, args)


def _options_of(command: Any) -> dict[str, Any]:
    """By flag. Those of a group such as `rule` include those of its subcommands."""
    parts = [command, *(command.commands.values() if isinstance(command, DiscreetGroup) else ())]
    return {flag: each for part in parts for each in part.params for flag in each.opts if flag.startswith("-")}


def _next_word(words: list[str], options: Mapping[str, Any]) -> str:
    """Take one option or argument from the words. -yp is two, and -p is given its long name."""
    word = words.pop(0)
    if not word.startswith("--") and len(word) > 2 and word[:2] in options and options[word[:2]].is_flag:
        word, words[:0] = word[:2], [f"-{word[2:]}"]
    return f"--password{'=' * bool(word[2:])}{word[2:]}" if word.startswith("-p") else word


def _attached(word: str) -> str:
    return f"{word}={ASK}" if word in PASSWORD_FLAGS else word


def _maybe_passwords(word: str, rest: Sequence[str], options: Mapping[str, Any], command: Any) -> list[str]:
    if word not in PASSWORD_FLAGS:
        # A command that takes negative numbers would repeat a misspelt option as a bad argument.
        return [word] if word.partition("=")[0] not in options and re.match(r"--[\w-]*pas[\w-]*=", word) else []
    following = [after for after in rest[:1] if after and not after.startswith("-")]
    # A command that takes a list of arguments would accept the password as one more, with no error.
    if following and (isinstance(command, DiscreetGroup) or any(p.nargs == -1 and p.required for p in command.params)):
        raise InputError(f"{_UNCLEAR} Put the arguments before the options.")
    return following


def _gives_password(word: str) -> bool:
    return word.startswith("-p") or word.partition("=")[0] in PASSWORD_FLAGS


def _mentions(message: str, word: str) -> bool:
    return repr(word) in message or bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", message))
