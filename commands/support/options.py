"""Options that several subcommands share, declared once.

A group of options is a function, or a dataclass, whose parameters are Typer options. A subcommand asks for what the
group builds, and gets the group's options on its command line:

    ConnectionOptions = Annotated[Resolver, Shared(build_resolver)]

    def status(resolve: ConnectionOptions, check: bool = False) -> None: ...

    app.command()(with_shared_options(status))
"""

import functools
import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import starmap
from typing import Annotated, Any, NamedTuple

import typer

from proxydeck.commands.support.output import Format
from proxydeck.commands.support.password_flags import ASK
from proxydeck.errors import InputError
from proxydeck.frozen import frozen
from proxydeck.settings.passwords import Prompt
from proxydeck.settings.precedence import Resolver


@frozen
class Shared:
    """Marks a parameter whose value `build` makes from its own options. A group may use other groups."""

    build: Callable[..., Any]


def with_shared_options(function: Callable[..., None]) -> Callable[..., None]:
    """The function as Typer needs it, with each group's options in place of the parameter that stands for them."""

    @functools.wraps(function)
    def command(**arguments: Any) -> None:
        _call(function, arguments)

    # Several groups may ask for Typer's context.
    parameters = list({each.name: each for each in _options(function)}.values())
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_parameters(command, parameters)


def with_parameters(function: Callable[..., Any], parameters: Iterable[inspect.Parameter]) -> Callable[..., Any]:
    """Give a function that takes any keywords a signature that is built at runtime."""
    function.__signature__ = inspect.Signature(list(parameters))  # type: ignore[attr-defined]
    return function


def keyword(name: str, annotation: object, default: object = None) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _group(parameter: inspect.Parameter) -> Shared | None:
    marks = getattr(parameter.annotation, "__metadata__", ())
    return next((mark for mark in marks if isinstance(mark, Shared)), None)


def _options(function: Callable[..., Any]) -> Iterator[inspect.Parameter]:
    """The function's own options come first, which is the order in which --help lists them."""
    parameters = inspect.signature(function).parameters.values()
    yield from (each.replace(kind=each.KEYWORD_ONLY) for each in parameters if not _group(each))
    for group in filter(None, map(_group, parameters)):
        yield from _options(group.build)


def _call(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    def value(parameter: inspect.Parameter) -> Any:
        group = _group(parameter)
        return _call(group.build, arguments) if group else arguments[parameter.name]

    return function(**{name: value(each) for name, each in inspect.signature(function).parameters.items()})


class Subcommands(NamedTuple):
    """A subcommand that has subcommands of its own, by name."""

    help: str
    functions: Mapping[str, Callable[..., None]]


# Each connection option's flags, the name of its value, and its help. A switch has None for a value.
_CONNECTION = (
    ("--host -h", "HOST", "The proxy, as host or host:port. For several, use commas or repeat it."),
    ("--port -P", "PORT", "The admin port. Default: 6032."),
    ("--socket -S", "PATH", "The admin socket."),
    ("--user -u", "USER", "The admin user. Default: admin."),
    ("--password -p", "", "With no value, asks for it. Or write -pSECRET or --password=SECRET."),
    ("--password-command", "CMD", "A command that prints the password."),
    ("--ssl-mode", "MODE", "DISABLED, PREFERRED (default), REQUIRED, VERIFY_CA or VERIFY_IDENTITY."),
    ("--ssl-ca", "FILE", "The CA to trust. Implies VERIFY_CA."),
    ("--ssl-cert", "FILE", "A client certificate."),
    ("--ssl-key", "FILE", "The key of the client certificate."),
    ("--node-user", "USER", "The account on the database nodes."),
    ("--node-password", "", "With no value, asks for it. Or write --node-password=SECRET."),
    ("--node-ssl-mode", "MODE", "For the nodes. Default: as --ssl-mode."),
    ("--node-ssl-ca", "FILE", "For the nodes. Default: as --ssl-ca."),
    ("--replication-user", "USER", "The account with which a former primary will replicate."),
    ("--profile", "NAME", "A profile from config.toml."),
    ("--login-path", "NAME", "A login stored by mysql_config_editor."),
    ("--defaults-file", "FILE", "The only option file to read."),
    ("--no-defaults", None, "Read neither ~/.my.cnf nor /etc/proxysql-admin.cnf."),
    ("--connect-timeout", "SECONDS", "How long to wait for a server. Default: 3."),
    ("--members", None, "Also connect to the proxies listed in proxysql_servers."),
    ("--read-only", None, "Refuse every change."),
)


def _connection_option(flags: str, metavar: str | None, text: str) -> inspect.Parameter:
    name = flags.split()[0].removeprefix("--").replace("-", "_")
    option = typer.Option(*flags.split(), metavar=metavar, help=text, show_default=False, rich_help_panel="Connection")
    if metavar is None:
        return keyword(name, Annotated[bool, option], False)
    kind = list[str] | None if name == "host" else str | None
    return keyword(name, Annotated[kind, option])


def _resolver(**options: Any) -> Resolver:
    given = {name: value for name, value in options.items() if value or value == ""}
    return Resolver({name: Prompt() if value == ASK else value for name, value in given.items()})


# The subcommand gets a Resolver. Calling that reads the settings files, and may ask for a password.
ConnectionOptions = Annotated[Resolver, Shared(with_parameters(_resolver, starmap(_connection_option, _CONNECTION)))]
FormatOption = Annotated[Format, typer.Option("--format", case_sensitive=False, help="How to print the result.")]
ClusterOption = Annotated[
    str | None, typer.Option("--cluster", metavar="NAME", help="A cluster, by writer hostgroup or comment.")
]


def checked_seconds(option: str, value: float, *, zero: bool = False) -> float:
    if not math.isfinite(value) or value < 0 or (value == 0 and not zero):
        raise InputError(f"{option} must be a number of seconds{'' if zero else ' above 0'}, not {value:g}.")
    return value


def refuse_early_options(context: typer.Context) -> None:
    """Refuse options in front of a subcommand. They belong to the console, and would be ignored silently."""
    for parameter in context.command.params:
        if was_typed(context, parameter.name or ""):
            example = f"proxydeck {context.invoked_subcommand} {parameter.opts[0]} ..."
            raise InputError(f"Options go after the subcommand. Write: {example}")


def was_typed(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"
