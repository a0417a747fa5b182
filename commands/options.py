"""The connection options that the console and every subcommand share.

app = typer.Typer(cls=ConnectedGroup)

@app.command()
@connected
def status(settings: Settings, check: bool = False) -> None: ...
"""

import functools
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import typer
from typer.core import TyperGroup

from proxydeck.connect.sources.passwords import Prompt
from proxydeck.connect.sources.precedence import Resolver
from proxydeck.errors import InputError

__all__ = ["ConnectedGroup", "Resolver", "connected"]

PASSWORD_FLAGS = ("--password", "--node-password", "--monitor-password", "--app-password")
# Stands for a password option without a value. No real argument can hold a NUL.
ASK = "\0"
# Keeps the shared parameters apart from a command's own.
PREFIX = "connection_"
_UNCLEAR = (
    "The password option, or the word after it, is not understood. "
    "A password is written without a space: -pSECRET or --password=SECRET. A bare -p asks for it."
)


def _option(flags: str, metavar: str | None, help: str, kind: Any = str | None) -> inspect.Parameter:
    name = flags.split()[0].removeprefix("--").replace("-", "_")
    default = False if kind is bool else None
    option = typer.Option(
        default, *flags.split(), metavar=metavar, help=help, show_default=False, rich_help_panel="Connection"
    )
    return inspect.Parameter(PREFIX + name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=kind)


OPTIONS = (
    _option("--host -h", "HOST", "The proxy, as host or host:port. Several: commas, or repeat.", list[str] | None),
    _option("--port -P", "PORT", "The admin port. Default: 6032."),
    _option("--socket -S", "PATH", "The admin socket."),
    _option("--user -u", "USER", "The admin user. Default: admin."),
    _option("--password -p", "", "Alone, asks. -pSECRET or --password=SECRET gives it."),
    _option("--password-command", "CMD", "A command that prints the password."),
    _option("--ssl-mode", "MODE", "DISABLED, PREFERRED (default), REQUIRED, VERIFY_CA or VERIFY_IDENTITY."),
    _option("--ssl-ca", "FILE", "The CA to trust. Implies VERIFY_CA."),
    _option("--ssl-cert", "FILE", "A client certificate."),
    _option("--ssl-key", "FILE", "Its key."),
    _option("--node-user", "USER", "The account on the Galera nodes."),
    _option("--node-password", "", "Alone, asks. --node-password=SECRET gives it."),
    _option("--node-ssl-mode", "MODE", "For the nodes. Default: as --ssl-mode."),
    _option("--node-ssl-ca", "FILE", "For the nodes. Default: as --ssl-ca."),
    _option("--profile", "NAME", "A profile from config.toml."),
    _option("--login-path", "NAME", "A login stored by mysql_config_editor."),
    _option("--defaults-file", "FILE", "The only option file to read."),
    _option("--no-defaults", None, "Read neither ~/.my.cnf nor /etc/proxysql-admin.cnf.", bool),
    _option("--connect-timeout", "SECONDS", "How long to wait for a server. Default: 3."),
    _option("--members", None, "Also connect to the proxies listed in proxysql_servers.", bool),
    _option("--read-only", None, "Refuse every change.", bool),
)


def connected(function: Callable[..., Any]) -> Callable[..., Any]:
    """Swap the parameter `settings: Settings`, or `resolve: Resolver`, for the connection options.

    On the callback of a group, the function runs only when no subcommand follows.
    """
    signature = inspect.signature(function, eval_str=True)
    wanted = "resolve" if "resolve" in signature.parameters else "settings"
    own = [p.replace(kind=p.KEYWORD_ONLY) for p in signature.parameters.values() if p.name != wanted]
    context = next((p.name for p in own if p.annotation is typer.Context), None)
    if context is None:
        own.append(inspect.Parameter(PREFIX, inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context))

    @functools.wraps(function)
    def command(**arguments: Any) -> Any:
        ctx = arguments[context] if context else arguments.pop(PREFIX)
        if ctx.invoked_subcommand:
            return _refuse_early_options(ctx)
        resolve = Resolver(_take_options(arguments))
        return function(**arguments, **{wanted: resolve if wanted == "resolve" else resolve()})

    command.__signature__ = signature.replace(parameters=[*own, *OPTIONS])  # type: ignore[attr-defined]
    command.__annotations__ = {p.name: p.annotation for p in (*own, *OPTIONS)}
    return command


def _take_options(arguments: dict[str, Any]) -> dict[str, Any]:
    values = {option.name.removeprefix(PREFIX): arguments.pop(option.name) for option in OPTIONS}
    return {key: Prompt() if value == ASK else value for key, value in values.items() if value or value == ""}


def _refuse_early_options(ctx: typer.Context) -> None:
    for parameter in ctx.command.params:
        source = ctx.get_parameter_source(parameter.name or "")
        if source and source.name == "COMMANDLINE":
            flag = parameter.opts[0]
            raise InputError(f"Options go after the subcommand. Write: proxydeck {ctx.invoked_subcommand} {flag} ...")


class ConnectedGroup(TyperGroup):
    """Reads password options as the mysql client does, and keeps passwords out of usage errors."""

    _private: tuple[str, ...] = ()

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        args, self._private = self._attach_passwords(args)
        with self._discreet():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with self._discreet():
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
                # A list of arguments would take a password in as one more of them, and raise no error.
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
                # Left last, it is reported as lacking its value.
                return done, tuple(private)
        return done + words, (*private, *filter(_gives_password, words))

    @contextmanager
    def _discreet(self) -> Iterator[None]:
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
