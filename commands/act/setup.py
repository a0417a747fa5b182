"""`setup`: building a cluster's configuration."""

import os
import sys
from dataclasses import replace
from typing import Annotated, Any

import typer

from proxydeck.commands.support.acting import ActionOptions
from proxydeck.commands.support.password_flags import ASK
from proxydeck.errors import InputError
from proxydeck.settings.passwords import Prompt


def _field(text: str) -> Any:
    return typer.Option(metavar="N", help=text, rich_help_panel="Galera definition")


def _account(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Accounts")


def setup(
    action: ActionOptions,
    nodes: Annotated[
        list[str], typer.Argument(metavar="NODE...", help="One node's address is enough. The first becomes the writer.")
    ],
    split: Annotated[bool, typer.Option("--split", help="Add rules that send reads to the readers.")] = False,
    no_driver_rule: Annotated[
        bool, typer.Option("--no-driver-rule", help="Leave out the rules for drivers and for sessions' state.")
    ] = False,
    writer_hostgroup: Annotated[str | None, _field("Default: 100, or the next free hundred.")] = None,
    reader_hostgroup: Annotated[str | None, _field("Default: the writer hostgroup + 1.")] = None,
    backup_hostgroup: Annotated[str | None, _field("Default: the writer hostgroup + 2.")] = None,
    offline_hostgroup: Annotated[str | None, _field("Default: the writer hostgroup + 9001.")] = None,
    max_writers: Annotated[str | None, _field("Default: 1.")] = None,
    writer_is_also_reader: Annotated[
        str | None, _field("Who reads: 0 read-only nodes, 1 all, 2 standbys. Default: 2, or 1 in a small cluster.")
    ] = None,
    max_transactions_behind: Annotated[
        str | None, _field("How far a read-only node may fall behind. Default: 100.")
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
            monitor_password=_password(monitor_password, "PROXYDECK_MONITOR_PASSWORD", monitor_user, "the monitor"),
            app_password=_password(app_password, "PROXYDECK_APP_PASSWORD", app_user, "the application"),
        )
    )


def _password(given: str | None, variable: str, user: str | None, role: str) -> str | None:
    password = given if given is not None else os.environ.get(variable) or None
    if password == ASK or (password is None and user and sys.stdin and sys.stdin.isatty()):
        return Prompt().fetch(f"{role}'s account {user or ''}".rstrip())
    return password
