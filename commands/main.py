"""The `proxydeck` command: its subcommands, and how errors become messages and exit codes."""

import io
import os
import re
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from itertools import pairwise, takewhile
from typing import Any

import typer

from proxydeck.commands.support.options import Subcommands, with_shared_options
from proxydeck.commands.support.output import (
    PluginState,
    error_record,
    print_json,
    print_plugin_state,
    try_to_note,
)
from proxydeck.commands.support.password_flags import DiscreetGroup, PasswordSafeGroup
from proxydeck.errors import DeckError, Exit

_DIGEST_RULES = {"block": "", "reroute": " 101", "cache": " 5", "limit": " 2 --client-user shop", "delay": " 0.5"}
# By help panel: where each subcommand is, then examples of what follows its name. It is a function or a group of them
# in this package, or a verb's class in `proxydeck.actions`.
COMMANDS: dict[str, dict[str, list[str]]] = {
    "Look": {
        "look.status.status": [
            "-h proxy1 -u radmin -p --node-user dba --node-password",
            "--check --format json",
            "--format nagios",
        ],
        "look.traffic.hostgroups": ["--sort queries_per_s", "--filter db2 --format tsv"],
        "look.log.log": ["--follow --changes", "--node db2", "--changes --from incident.rec"],
        "look.traffic.sessions": ["--node db1", "--client-user shop --limit 20"],
        "look.traffic.locks": ["--node-user dba --node-password", "--from incident.rec --at 14:03:35 --format json"],
        "look.traffic.queries": ["", "--seconds 10 --limit 5 --format json"],
        "look.rules.rules": ["--format json", "--digests --errors", "--explain 'SELECT * FROM orders'"],
        "look.proxy_config.diff": ["servers", "--exit-code"],
        "look.doctor.doctor": ["--node-user dba --node-password", "--from incident.rec", "--fix weight-tie --dry-run"],
        "look.proxy_config.export": ["proxysql.toml", "proxysql.toml --no-secrets"],
        "look.history.history": ["--limit 5"],
        "look.config.config": ["--profile prod"],
    },
    "Act": {
        "verbs.promote.Promote": ["db2 --dry-run", "db2 --expect-writer db1 --yes --reason 'kernel patch'"],
        "verbs.drain.Drain": ["db1", "db1 --no-save", "db1 --hostgroup 101", "db1 --yes --timeout 120 --kill-after 60"],
        "verbs.undrain.Undrain": ["db1 --yes", "db1 --failback"],
        "verbs.reweight.Reweight": ["db3 500", "db1 100 --reads"],
        "verbs.reject.Reject": ["db1", "db1 --kill --now"],
        "verbs.accept.Accept": ["db1 --yes"],
        "act.restart.restart": [
            "--command 'ssh $PROXYDECK_NODE_HOST sudo systemctl restart mariadb' --dry-run",
            "db2 db3 --command ./patch.sh --failback --yes",
        ],
        "verbs.keep_writer.KeepWriter": ["--yes"],
        "act.verbs.load": ["servers --dry-run", "users --from-disk"],
        "act.verbs.save": ["servers users --yes", "all", "variables --from-runtime"],
        "act.verbs.apply": ["proxysql.toml --dry-run", "proxysql.toml --prune"],
        "act.verbs.kill": [
            "4711",
            "4711 --proxy proxy2 --client 10.0.0.9:51234 --yes",
            "812 --node db1",
            "812 --node db1 --query",
        ],
        "act.rows.RULE": [
            "add --match-digest '^SELECT.*FROM reports' --destination-hostgroup 101 --apply 1 --first",
            "set 12 --cache-ttl 5000 --null comment",
            *("enable 12", "disable 12", "move 12 --before 10", "remove 12"),
            *(f"{each} 0x3F1A5C0D9E2B7784{value}" for each, value in _DIGEST_RULES.items()),
        ],
        "act.rows.USER": [
            "add shop --default-hostgroup 100",
            "set shop --max-connections 200",
            "password shop",
            "remove shop",
        ],
        "verbs.bootstrap.Bootstrap": ["db3 --dry-run", "db3 --override unseen-nodes"],
        "act.verbs.setup": ["db1 --node-user dba --node-password --monitor-password --app-user shop --split"],
        "verbs.add.Add": ["db4", "10.0.0.14:3306 --weight 500", "db5 --hostgroup 200"],
        "verbs.remove.Remove": ["db3", "db3 --yes --timeout 120"],
        "act.verbs.set_": [
            "max_connections 200 --node db1",
            "max_writers 2",
            "mysql-monitor_galera_healthcheck_interval 2000",
            "read_only on --node db3",
        ],
        "record.watch.guard": ["--yes", "--yes --failback --after 300"],
        "act.wait.wait": ["db1 --until synced --timeout 600", "db2 --until writer"],
        "verbs.undo.Undo": ["--dry-run", "3fa9c1"],
        "act.verbs.recover": ["--dry-run", "--revert --yes"],
    },
    "Record": {
        "record.recordings.demo": ["", "--list", "maintenance"],
        "record.recordings.snapshot": ["now.rec", "report.rec --redact"],
        "record.recordings.record": [
            "incident.rec",
            "night.rec --duration 28800",
            "report.rec --from incident.rec --redact",
        ],
        "record.recordings.replay": ["incident.rec", "incident.rec --at 14:03:35", "--profile prod --at 03:12"],
        "record.watch.watch": [
            "--keep 14d,500MB",
            "--on-change ./tell-the-team.sh --listen 127.0.0.1:9642",
            "--guard --yes",
        ],
    },
}


def _examples(name: str, endings: list[str]) -> str:
    return "\n\n".join(["Examples:", *(" ".join(filter(None, ["proxydeck", name, ending])) for ending in endings)])


def _flush_result(*_: Any, **__: Any) -> None:
    """Flush stdout, so that a failed write fails the command. A pipe closed by `head` or the like is no failure."""
    with suppress(BrokenPipeError):
        print(end="", flush=True)


def build(arguments: Sequence[str] = ("--help",)) -> typer.Typer:
    """Build the command with only the subcommands that `arguments` can reach, because each is slow to import."""
    app = typer.Typer(cls=PasswordSafeGroup, pretty_exceptions_enable=False, result_callback=_flush_result)
    commands = {
        re.sub("_|(?<=[a-z])(?=[A-Z])", "-", path.rpartition(".")[2].rstrip("_")).lower(): (panel, path, endings)
        for panel, group in COMMANDS.items()
        for path, endings in group.items()
    }
    named = [name for name in commands if name in arguments]
    if arguments and arguments[0] in named:
        app.callback()(lambda: None)
    else:
        from proxydeck.commands.console import console

        epilog = _examples("", ["-h proxy1 -u radmin -p", "demo"])
        app.callback(invoke_without_command=True, epilog=epilog)(with_shared_options(console))
    mistyped = not named and any(not word.startswith("-") for word in arguments[:1])
    lists_all = mistyped or "_PROXYDECK_COMPLETE" in os.environ or ("--help" in arguments and not named)
    for name in commands if lists_all else named:
        _add(app, name, *commands[name])
    return app


def _add(app: typer.Typer, name: str, panel: str, path: str, endings: list[str]) -> None:
    module, _, attribute = path.rpartition(".")
    package = "proxydeck.actions" if module.startswith("verbs.") else __package__
    found, epilog = getattr(import_module(f".{module}", package), attribute), _examples(name, endings)
    if isinstance(found, Subcommands):
        group = typer.Typer(cls=DiscreetGroup, help=found.help, epilog=epilog)
        for word, function in found.functions.items():
            own = [ending for ending in endings if ending.split()[0] == word]
            group.command(word, epilog=_examples(name, own))(with_shared_options(function))
        app.add_typer(group, name=name, rich_help_panel=panel)
        return
    if isinstance(found, type):
        from proxydeck.commands.support.acting import command_of

        found = command_of(found)
    # A weight of -5 is then a bad weight, not an unknown option.
    settings = {"ignore_unknown_options": name in ("reweight", "set")}
    app.command(name, epilog=epilog, rich_help_panel=panel, context_settings=settings)(with_shared_options(found))


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    code: Any = 0
    reported = False
    try:
        build(sys.argv[1:])(prog_name="proxydeck")
    except SystemExit as end:
        code = end.code
        # Typer prints a usage error itself, and exits while it is handling it.
        if usage_message := getattr(end.__context__, "format_message", None):
            code = _report_in_format(usage_message(), code)
    except DeckError as error:
        _complain(str(error))
        code = _report_in_format(str(error), error.exit)
    except OSError as error:
        _complain(_io_failure(error))
        code, reported = _report_in_format(_io_failure(error), Exit.BAD_INPUT), True
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError as error:
            # The exit code is not changed, because it reports the result of the action or check.
            if not reported and not isinstance(error, BrokenPipeError):
                _complain(_io_failure(error))
            # Python would try the stream again on its way out, and complain with a traceback.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(code)


def _complain(message: str) -> None:
    try_to_note(f"proxydeck: {message}")


def _io_failure(error: OSError) -> str:
    if error.filename:
        return f"Cannot use {error.filename}: {error.strerror}. Check the path and its permissions."
    return f"Cannot write the output: {error.strerror or error}. Check where it goes, and the free space there."


def _report_in_format(message: str, code: int) -> int:
    """Print an error on stdout too, if a program expects it there. Returns the exit code."""
    form = _format_asked_for(sys.argv[1:])
    is_plugin = form == "nagios" and sys.argv[1] == "status"
    with suppress(OSError):
        if is_plugin:
            print_plugin_state(PluginState.UNKNOWN, message)
        elif form == "json":
            # It is one line, so that it also fits `log --follow`.
            print_json(error_record(message, code), one_line=True)
    return PluginState.UNKNOWN if is_plugin else code


def _format_asked_for(arguments: Sequence[str]) -> str | None:
    """The value of --format. It reads the raw arguments, because a usage error leaves no parsed ones."""
    words = [part for word in takewhile("--".__ne__, arguments) for part in word.split("=", 1)]
    formats = [value.lower() for flag, value in pairwise(words) if flag == "--format"]
    return formats[-1] if formats else None
