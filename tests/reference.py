"""Writes docs/commands.md from the command line's own definitions: `python -m tests.reference`."""

import re
from collections import Counter
from functools import cache

import typer.main

from proxydeck.commands.main import build
from tests.lab.host import ROOT

PAGE = ROOT / "docs" / "commands.md"
HEAD = """# Command reference

Options go after the subcommand. Every subcommand takes `--help`, which also gives examples. Exit codes are in
[Actions](actions.md#in-scripts). `proxydeck --install-completion` sets up completion for your shell.
[Connecting](connecting.md) explains the connection options.
An action that is given an option of other actions ignores it, and says so.

This page is written by `python -m tests.reference`.
"""


@cache
def commands():
    group = typer.main.get_command(build())
    found = {"": group}
    for name, command in group.commands.items():
        found |= {name: command, **{f"{name} {word}": each for word, each in getattr(command, "commands", {}).items()}}
    return found


def _row(parameter):
    usage = parameter.get_help_record(typer.Context(commands()[""]))[0]
    choices = re.search(r"\w+(\|\w+)+", usage)
    metavar = choices[0].replace("|", "\\|") if choices else parameter.metavar
    if parameter.param_type_name == "argument":
        name = metavar or parameter.name.upper()
    else:
        name = " ".join(
            filter(
                None,
                [
                    ", ".join(sorted([*parameter.opts, *parameter.secondary_opts], key=len)),
                    None if parameter.is_flag else metavar,
                ],
            )
        )
    default = getattr(parameter.default, "value", parameter.default)
    shown = f" Default: {default}." if default and "efault" not in (parameter.help or "") else ""
    return f"| `{name}` | {(parameter.help or '').replace(chr(92) + '[', '[')}{shown} |"


def _table(rows):
    return ["| Option | Meaning |", "|---|---|", *rows, ""] if rows else []


def _in_words(items):
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def page():
    def rows_of(name, panel=None):
        shown = (p for p in commands()[name].params if "completion" not in p.name and not p.hidden)
        return [_row(p) for p in shown if panel in (None, getattr(p, "rich_help_panel", ""))]

    connection = rows_of("status", "Connection")
    groups = {
        "connection": connection,
        "action": [row for row in rows_of("keep-writer") if row not in connection],
        "rule column": rows_of("rule add", "Columns"),
        "user column": rows_of("user add", "Columns"),
    }
    lines = [HEAD]
    for title, rows in groups.items():
        lines += [f"## {title.capitalize()} options", "", *_table(rows)]
    for name, command in commands().items():
        own = rows_of(name)
        unused = [f"`{p.opts[0]}`" for p in command.params if p.hidden]
        shared = [
            title
            for title, common in groups.items()
            if not Counter(common) - Counter(own) or (title == "action" and unused)
        ]
        own = [row for row in own if not any(row in groups[title] for title in shared)]
        but = f", except {_in_words(unused)}" if unused else ""
        takes = f" Takes the {_in_words(shared)} options{but}." if shared else ""
        heading = f"##{'#' * (' ' in name)} proxydeck {name}".rstrip()
        lines += [heading, "", f"{' '.join(command.help.split())}{takes}", "", *_table(own)]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
