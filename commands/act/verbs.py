"""The subcommands whose options do not map one to one onto a verb's fields. `support/acting.py` makes the others."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from proxydeck.actions.verbs.export.apply import ApplyFile
from proxydeck.actions.verbs.kill import Kill, KillOnNode, parse_id
from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.recover import Recover
from proxydeck.actions.verbs.save import Save
from proxydeck.commands.support.acting import Action, ActionOptions, options_of
from proxydeck.commands.support.password_flags import ASK, piped_or_asked
from proxydeck.errors import InputError
from proxydeck.model.tables.catalog import MODULES
from proxydeck.model.tables.secrets import is_secret_variable
from proxydeck.settings.passwords import Prompt

EntryArgument = Annotated[
    str | None,
    typer.Argument(metavar="[ENTRY]", help="An id from `history`, or its start or end. Default: the latest."),
]


def recover(
    action: Annotated[Action, options_of(Recover)],
    entry: EntryArgument = None,
    complete: Annotated[bool, typer.Option("--complete", help="Finish the action.")] = False,
    revert: Annotated[bool, typer.Option("--revert", help="Undo the action.")] = False,
    keep: Annotated[
        bool, typer.Option("--keep", help="Keep anything that was changed again after the action.")
    ] = False,
) -> None:
    """Clean up after an action that was cut off. By default it finishes or undoes the action to match runtime."""
    if complete and revert:
        raise InputError("Give either --complete or --revert.")
    action.run(Recover(entry, complete if complete or revert else None, keep))


def kill(
    action: Annotated[Action, options_of(KillOnNode)],
    session: Annotated[
        str, typer.Argument(metavar="ID", help="A session id from `sessions`, or with --node from `locks`.")
    ],
    proxy: Annotated[
        str | None, typer.Option("--proxy", metavar="HOST", help="The session's proxy, if there are several.")
    ] = None,
    client: Annotated[
        str | None, typer.Option("--client", metavar="HOST:PORT", help="Refuse unless the session is this client's.")
    ] = None,
    node: Annotated[
        str | None, typer.Option("--node", metavar="NODE", help="End a session on this node, not on a proxy.")
    ] = None,
    query: Annotated[bool, typer.Option("--query", help="With --node: end only the running statement.")] = False,
) -> None:
    """End one session, on a proxy or on a node. Its open transaction is rolled back."""
    if node is not None and proxy is not None:
        raise InputError("Give either --proxy or --node. Proxies and nodes number their sessions separately.")
    if query and node is None:
        raise InputError("ProxySQL can only end a whole session. For --query, give --node and an id from `locks`.")
    action.run(
        Kill(parse_id(session), proxy, client) if node is None else KillOnNode(node, parse_id(session), query, client)
    )


def apply(
    action: Annotated[Action, options_of(ApplyFile)],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file in the format that `export` writes.")],
    prune: Annotated[bool, typer.Option("--prune", help="Also delete the rows that the file does not have.")] = False,
    host_tables: Annotated[
        bool, typer.Option("--host-tables", help="Also apply the tables of one host or one ProxySQL Cluster.")
    ] = False,
) -> None:
    """Make the proxies match a file, showing what will change."""
    action.run(ApplyFile.read(file, prune=prune, host_tables=host_tables))


_NAMES = [*MODULES, "all"]
_HELP = f"One of: {', '.join(_NAMES)}; or another that the proxy has, such as firewall or pgsql-servers."
ModuleArgument = Annotated[str, typer.Argument(metavar="MODULE", help=_HELP, autocompletion=lambda: _NAMES)]
MoreModules = Annotated[
    list[str] | None,
    typer.Argument(metavar="[MODULE]...", help="More modules, for the same plan.", autocompletion=lambda: _NAMES),
]


def load(
    action: Annotated[Action, options_of(Load)],
    module: ModuleArgument,
    more: MoreModules = None,
    from_disk: Annotated[bool, typer.Option("--from-disk", help="Copy disk to memory instead.")] = False,
) -> None:
    """Copy modules from memory to runtime, showing what will change."""
    action.run(Load((module, *(more or ())), from_disk))


def save(
    action: Annotated[Action, options_of(Save)],
    module: ModuleArgument,
    more: MoreModules = None,
    from_runtime: Annotated[bool, typer.Option("--from-runtime", help="Copy runtime to memory instead.")] = False,
) -> None:
    """Copy modules from memory to disk, showing what will be overwritten."""
    action.run(Save((module, *(more or ())), from_runtime))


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
    from proxydeck.actions.verbs.set import Set, SetOnServer, is_server_column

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


def _definition_field(text: str) -> Any:
    return typer.Option(metavar="N", help=text, rich_help_panel="Definition")


def _account(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Accounts")


def setup(
    action: ActionOptions,
    nodes: Annotated[
        list[str], typer.Argument(metavar="NODE...", help="One node's address is enough. In Galera the first writes.")
    ],
    split: Annotated[bool, typer.Option("--split", help="Add rules that send reads to the readers.")] = False,
    no_driver_rule: Annotated[
        bool, typer.Option("--no-driver-rule", help="Leave out the rules for drivers and for sessions' state.")
    ] = False,
    writer_hostgroup: Annotated[str | None, _definition_field("Default: 100, or the next free hundred.")] = None,
    reader_hostgroup: Annotated[str | None, _definition_field("Default: the writer hostgroup + 1.")] = None,
    backup_hostgroup: Annotated[str | None, _definition_field("Default: the writer hostgroup + 2.")] = None,
    offline_hostgroup: Annotated[str | None, _definition_field("Default: the writer hostgroup + 9001.")] = None,
    max_writers: Annotated[str | None, _definition_field("Default: 1.")] = None,
    writer_is_also_reader: Annotated[
        str | None,
        _definition_field("Who reads: 0 read-only nodes, 1 all, 2 standbys. Default: 2, or 1 in a small cluster."),
    ] = None,
    max_transactions_behind: Annotated[
        str | None, _definition_field("How far a read-only node may fall behind. Default: 100.")
    ] = None,
    monitor_user: Annotated[
        str | None, _account("USER", "The account for ProxySQL's checks. Default: the current one.")
    ] = None,
    monitor_password: Annotated[
        str | None, _account("", "With no value, asks for it. Or set PROXYDECK_MONITOR_PASSWORD.")
    ] = None,
    app_user: Annotated[str | None, _account("USER", "An account on the nodes that applications will use.")] = None,
    app_password: Annotated[
        str | None, _account("", "With no value, asks for it. Or set PROXYDECK_APP_PASSWORD.")
    ] = None,
) -> None:
    """Find a cluster's members from one node, and add to ProxySQL whatever it lacks."""
    from proxydeck.actions.verbs.setup import Setup

    if app_password is not None and app_user is None:
        raise InputError("--app-password goes with --app-user. Give both.")
    fields = {
        "writer": writer_hostgroup,
        "reader": reader_hostgroup,
        "backup": backup_hostgroup,
        "offline": offline_hostgroup,
        "max_writers": max_writers,
        "reader_mode": writer_is_also_reader,
        "max_behind": max_transactions_behind,
    }
    given = {key: text for key, text in fields.items() if text is not None}
    # The intent is built first, so that a mistake is reported before any password is asked for.
    intent = Setup(tuple(nodes), given, split, monitor_user, app_user=app_user, driver_rule=not no_driver_rule)
    action.run(
        replace(
            intent,
            monitor_password=_account_password(
                monitor_password, "PROXYDECK_MONITOR_PASSWORD", monitor_user, "the monitor"
            ),
            app_password=_account_password(app_password, "PROXYDECK_APP_PASSWORD", app_user, "the application"),
        )
    )


def _account_password(given: str | None, variable: str, user: str | None, role: str) -> str | None:
    password = given if given is not None else os.environ.get(variable) or None
    if password == ASK or (password is None and user and sys.stdin and sys.stdin.isatty()):
        return Prompt().fetch(f"{role}'s account {user or ''}".rstrip())
    return password
