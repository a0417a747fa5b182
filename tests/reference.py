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

This page is written by `python -m tests.reference`.
"""


@cache
def commands():
    group = typer.main.get_command(build())
    return {"": group, **group.commands}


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


def page():
    rows = {name: [_row(p) for p in c.params if "completion" not in p.name] for name, c in commands().items()}
    connection = [_row(p) for p in commands()["status"].params if getattr(p, "rich_help_panel", "") == "Connection"]
    acting = [row for row in rows["keep-writer"] if row not in connection]
    lines = [HEAD, "## Connection options", "", "See [Connecting](connecting.md).", "", *_table(connection)]
    lines += ["## Action options", "", *_table(acting)]
    for name, command in commands().items():
        own, shared = rows[name], []
        for title, common in (("connection", connection), ("action", acting)):
            if not Counter(common) - Counter(own):
                own, shared = [row for row in own if row not in common], [*shared, title]
        takes = f" Takes the {' and '.join(shared)} options." if shared else ""
        lines += [f"## proxydeck {name}".rstrip(), "", f"{' '.join(command.help.split())}{takes}", "", *_table(own)]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
