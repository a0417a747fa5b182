"""`proxydeck` with no subcommand: the full-screen console."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from proxydeck import __version__
from proxydeck.connect.settings import Settings
from proxydeck.connect.sources import layer

from .options import Resolver, connected

ThemeOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="dark, light, high-contrast, colour-blind, 16-colour, or a theme of your own."),
]


def _version(asked: bool) -> None:
    if asked:
        print(f"proxydeck {__version__}")
        raise typer.Exit


@connected
def console(
    resolve: Resolver,
    theme: ThemeOption = None,
    refresh: Annotated[str | None, typer.Option(metavar="SECONDS", help="Between refreshes. Default: 1.")] = None,
    record: Annotated[Path | None, typer.Option(metavar="FILE", help="Also record to this new file.")] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """A console for ProxySQL in front of Galera. With no subcommand, it opens full screen."""
    from proxydeck.tui import launch

    interval = None if refresh is None else layer.checked("--refresh", layer.seconds, refresh)
    launch.require_terminal()

    def adjusted(settings: Settings) -> Settings:
        return replace(settings, theme=theme or settings.theme, refresh=interval or settings.refresh)

    launch.open_live(adjusted(resolve()), lambda typed: adjusted(Resolver({**resolve.options, **typed})()), record)
