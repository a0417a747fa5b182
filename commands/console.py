"""`proxydeck` with no subcommand: the full-screen console."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from proxydeck import __version__
from proxydeck.commands.support.options import ConnectionOptions, refuse_early_options
from proxydeck.settings import parsing
from proxydeck.settings.precedence import Resolver
from proxydeck.settings.values import Settings

ThemeOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="dark, light, high-contrast, colour-blind, 16-colour, or a theme of your own."),
]
MouseOption = Annotated[
    bool | None,
    typer.Option(
        "--mouse/--no-mouse", help="Click and scroll in the console. By default the terminal keeps the mouse."
    ),
]


def with_display_options(settings: Settings, theme: str | None, mouse: bool | None) -> Settings:
    """The settings with --theme and --mouse applied."""
    return replace(settings, theme=theme or settings.theme, mouse=settings.mouse if mouse is None else mouse)


def _version(asked: bool) -> None:
    if asked:
        print(f"proxydeck {__version__}")
        raise typer.Exit


def console(
    context: typer.Context,
    resolve: ConnectionOptions,
    theme: ThemeOption = None,
    mouse: MouseOption = None,
    refresh: Annotated[str | None, typer.Option(metavar="SECONDS", help="Time between refreshes. Default: 1.")] = None,
    record: Annotated[Path | None, typer.Option(metavar="FILE", help="Also record to this new file.")] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """A console for ProxySQL, in front of Galera, replicas or a group. With no subcommand, it opens full screen."""
    if context.invoked_subcommand:
        return refuse_early_options(context)
    from proxydeck.tui import launch

    interval = None if refresh is None else parsing.checked("--refresh", parsing.seconds, refresh)
    launch.require_terminal()

    def adjusted(settings: Settings) -> Settings:
        return replace(with_display_options(settings, theme, mouse), refresh=interval or settings.refresh)

    launch.open_live(adjusted(resolve()), lambda typed: adjusted(Resolver({**resolve.options, **typed})()), record)
