"""Options that several subcommands share, declared once.

A group of options is a function, or a dataclass, whose parameters are Typer options. A subcommand asks for what the
group builds, and gets the group's options on its command line:

    ConnectionOptions = Annotated[Resolver, Shared(connection_options)]

    def status(resolve: ConnectionOptions, check: bool = False) -> None: ...

    app.command()(with_shared_options(status))
"""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Shared:
    """Marks a parameter whose value `build` makes from its own options. A group may use other groups."""

    build: Callable[..., Any]


def with_shared_options(function: Callable[..., None]) -> Callable[..., None]:
    """The function as Typer needs it, with each group's options in place of the parameter that stands for them."""

    @functools.wraps(function)
    def command(**arguments: Any) -> None:
        _call(function, arguments)

    # Several groups may ask for Typer's context.
    parameters = list({each.name: each for each in _options(function)}.values())
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def keyword(name: str, annotation: object, default: object = None) -> inspect.Parameter:
    """A parameter for a function whose signature is built at runtime."""
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _group(parameter: inspect.Parameter) -> Shared | None:
    marks = getattr(parameter.annotation, "__metadata__", ())
    return next((mark for mark in marks if isinstance(mark, Shared)), None)


def _options(function: Callable[..., Any]) -> Iterator[inspect.Parameter]:
    """The function's own options come first, which is the order in which --help lists them."""
    parameters = inspect.signature(function).parameters.values()
    yield from (each.replace(kind=each.KEYWORD_ONLY) for each in parameters if not _group(each))
    for group in filter(None, map(_group, parameters)):
        yield from _options(group.build)


def _call(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    def value(parameter: inspect.Parameter) -> Any:
        group = _group(parameter)
        return _call(group.build, arguments) if group else arguments[parameter.name]

    return function(**{name: value(each) for name, each in inspect.signature(function).parameters.items()})


class Subcommands(NamedTuple):
    """A subcommand that has subcommands of its own, by name."""

    help: str
    functions: Mapping[str, Callable[..., None]]
