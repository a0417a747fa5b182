"""`set`: changing one value."""

from typing import Annotated

import typer

from proxydeck.commands.support.acting import ActionOptions
from proxydeck.commands.support.password_flags import ASK, piped_or_asked
from proxydeck.errors import InputError
from proxydeck.model.tables.secrets import is_secret_variable
from proxydeck.settings.passwords import Prompt


def set_(
    action: ActionOptions,
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="max_writers, writer_is_also_reader, max_transactions_behind, active or comment; "
            "a mysql- or admin- variable; or with --node, read_only, wsrep_desync, max_connections, "
            "max_replication_lag, max_latency_ms, use_ssl, compression, gtid_port or comment.",
        ),
    ],
    words: Annotated[
        list[str] | None, typer.Argument(metavar="VALUE", help="For a password, leave this out, and it is asked for.")
    ] = None,
    node: Annotated[str | None, typer.Option("--node", metavar="NODE", help="The node to set it on.")] = None,
    hostgroup: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Set a server's column only in this hostgroup.")
    ] = None,
    monitor_password: Annotated[
        str | None,
        typer.Option(metavar="", help="Change it together with mysql-monitor_username. With no value, asks for it."),
    ] = None,
) -> None:
    """Set a definition's field, a ProxySQL variable, a server's limit, TLS or comment, or a node's read_only."""
    from proxydeck.actions.verbs.set import Set
    from proxydeck.actions.verbs.set_server import SetOnServer, is_server_column

    name, equals, attached = name.partition("=")
    values = [*([attached] if equals else []), *(words or ())]
    secret = is_secret_variable(name.strip().lower())
    if len(values) > 1 or any(word.startswith("--") for word in words or ()):
        # The words are not repeated, since they may be a password.
        raise InputError("Give one VALUE, in quotes if it has spaces, and check the options against `set --help`.")
    if not values and not secret:
        raise InputError(f"Give a value: proxydeck set {name} VALUE.")
    if is_server_column(name, node) and monitor_password is None:
        if node is None:
            raise InputError(f"{name} belongs to a server. Say which with --node.")
        action.run(SetOnServer(node, {name.strip(): values[0]}, hostgroup))
        return
    if hostgroup is not None:
        raise InputError("--hostgroup goes with --node and a column of a server, such as max_connections.")
    if monitor_password == ASK:
        monitor_password = Prompt().fetch("the monitor")
    action.run(Set(name, values[0] if values else _secret_value(name), node, monitor_password))


def _secret_value(name: str) -> str:
    value = piped_or_asked(name)
    if not value:
        raise InputError(
            f"No value was given for {name}. Type it at the prompt, or pipe it in. For an empty value, write ''."
        )
    return value
