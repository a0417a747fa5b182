"""The connection options, which the console and every subcommand take."""

from typing import Annotated, Any

import typer

from proxydeck.commands.support.password_flags import ASK
from proxydeck.commands.support.shared import Shared
from proxydeck.errors import InputError
from proxydeck.settings.passwords import Prompt
from proxydeck.settings.precedence import Resolver


def _option(flags: str, metavar: str | None, help: str) -> Any:
    return typer.Option(*flags.split(), metavar=metavar, help=help, show_default=False, rich_help_panel="Connection")


def _connection_options(
    host: Annotated[
        list[str] | None,
        _option("--host -h", "HOST", "The proxy, as host or host:port. For several, use commas or repeat it."),
    ] = None,
    port: Annotated[str | None, _option("--port -P", "PORT", "The admin port. Default: 6032.")] = None,
    socket: Annotated[str | None, _option("--socket -S", "PATH", "The admin socket.")] = None,
    user: Annotated[str | None, _option("--user -u", "USER", "The admin user. Default: admin.")] = None,
    password: Annotated[
        str | None, _option("--password -p", "", "With no value, asks for it. Or write -pSECRET or --password=SECRET.")
    ] = None,
    password_command: Annotated[
        str | None, _option("--password-command", "CMD", "A command that prints the password.")
    ] = None,
    ssl_mode: Annotated[
        str | None,
        _option("--ssl-mode", "MODE", "DISABLED, PREFERRED (default), REQUIRED, VERIFY_CA or VERIFY_IDENTITY."),
    ] = None,
    ssl_ca: Annotated[str | None, _option("--ssl-ca", "FILE", "The CA to trust. Implies VERIFY_CA.")] = None,
    ssl_cert: Annotated[str | None, _option("--ssl-cert", "FILE", "A client certificate.")] = None,
    ssl_key: Annotated[str | None, _option("--ssl-key", "FILE", "The key of the client certificate.")] = None,
    node_user: Annotated[str | None, _option("--node-user", "USER", "The account on the database nodes.")] = None,
    node_password: Annotated[
        str | None, _option("--node-password", "", "With no value, asks for it. Or write --node-password=SECRET.")
    ] = None,
    node_ssl_mode: Annotated[
        str | None, _option("--node-ssl-mode", "MODE", "For the nodes. Default: as --ssl-mode.")
    ] = None,
    node_ssl_ca: Annotated[str | None, _option("--node-ssl-ca", "FILE", "For the nodes. Default: as --ssl-ca.")] = None,
    profile: Annotated[str | None, _option("--profile", "NAME", "A profile from config.toml.")] = None,
    login_path: Annotated[str | None, _option("--login-path", "NAME", "A login stored by mysql_config_editor.")] = None,
    defaults_file: Annotated[str | None, _option("--defaults-file", "FILE", "The only option file to read.")] = None,
    no_defaults: Annotated[
        bool, _option("--no-defaults", None, "Read neither ~/.my.cnf nor /etc/proxysql-admin.cnf.")
    ] = False,
    connect_timeout: Annotated[
        str | None, _option("--connect-timeout", "SECONDS", "How long to wait for a server. Default: 3.")
    ] = None,
    members: Annotated[
        bool, _option("--members", None, "Also connect to the proxies listed in proxysql_servers.")
    ] = False,
    read_only: Annotated[bool, _option("--read-only", None, "Refuse every change.")] = False,
) -> Resolver:
    given = {name: value for name, value in locals().items() if value or value == ""}
    return Resolver({name: Prompt() if value == ASK else value for name, value in given.items()})


# The subcommand gets a Resolver. Calling that reads the settings files, and may ask for a password.
ConnectionOptions = Annotated[Resolver, Shared(_connection_options)]


def refuse_early_options(context: typer.Context) -> None:
    """Refuse options in front of a subcommand. They belong to the console, and would be ignored silently."""
    for parameter in context.command.params:
        if was_typed(context, parameter.name or ""):
            example = f"proxydeck {context.invoked_subcommand} {parameter.opts[0]} ..."
            raise InputError(f"Options go after the subcommand. Write: {example}")


def was_typed(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"
