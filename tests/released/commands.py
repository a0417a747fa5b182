"""The commands and their parameters, as data. This runs on a release's code as well as on today's."""

import re

import typer.main

from proxydeck.commands.main import build


def _option(option, context):
    choices = re.search(r"\w+(\|\w+)+", (option.get_help_record(context) or [""])[0])
    default = getattr(option.default, "value", option.default)
    return {
        "takes_value": not option.is_flag,
        "repeats": option.multiple,
        "required": option.required,
        "default": float(default) if type(default) is int else default or None,
        "choices": choices[0].lower().split("|") if choices else [],
    }


def _command(command):
    if command.name in ("rule", "user") and hasattr(command, "commands"):
        # A release had one command for all of these, whose first argument was the subcommand.
        parts = [_command(each) for each in command.commands.values()]
        options = {flag: option for part in parts for flag, option in part["options"].items()}
        return {"options": options, "arguments": None}
    options = [each for each in command.params if each.param_type_name == "option"]
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    return {
        "options": {flag: _option(each, typer.Context(command)) for each in options for flag in each.opts},
        "arguments": [{"required": each.required, "many": each.nargs == -1} for each in arguments],
    }


def commands():
    """By name. The console's name is empty."""
    group = typer.main.get_command(build())
    return {name: _command(command) for name, command in {"": group, **group.commands}.items()}
