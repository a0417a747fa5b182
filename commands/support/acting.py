"""What every action does on the command line: plan, show, ask, apply, report."""

import asyncio
import inspect
import signal
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import MISSING, Field
from itertools import starmap
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from proxydeck.commands.support import source
from proxydeck.commands.support.options import (
    ClusterOption,
    ConnectionOptions,
    FormatOption,
    Shared,
    checked_seconds,
    keyword,
    was_typed,
    with_parameters,
)
from proxydeck.commands.support.output import Format, note, waiting
from proxydeck.errors import Exit, InputError
from proxydeck.frozen import frozen
from proxydeck.settings.parsing import flag

if TYPE_CHECKING:
    from proxydeck.actions.intent import Intent, UserInput
    from proxydeck.actions.planning.outcome import Outcome
    from proxydeck.actions.planning.plan import Options, Plan

OverrideOption = Annotated[
    list[str] | None, typer.Option("--override", metavar="GUARD", help="Go ahead despite this guard. May be repeated.")
]
KillAfterOption = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="End the sessions that still block the action after this long.")
]
LeavePinnedOption = Annotated[
    bool, typer.Option("--leave-pinned", help="Switch now, and let pinned sessions finish on the old writer.")
]
SaveOption = Annotated[
    bool | None,
    typer.Option(
        "--save/--no-save",
        help="Save whole modules, or nothing. By default an action saves its own changes, and load saves none.",
        show_default=False,
    ),
]


class Planning:
    """The base of a group of options that leads to a plan. Each group declares these fields with its own help."""

    save: bool | None
    reason: str
    timeout: float
    kill_after: float | None
    leave_pinned: bool
    override: list[str] | None
    cluster: str | None

    def plan_options(self) -> "Options":
        """Raises InputError for a bad value."""
        from proxydeck.actions.planning.plan import FINAL, GUARDS, Options

        if self.kill_after is not None:
            checked_seconds("--kill-after", self.kill_after, zero=True)
        checked_seconds("--timeout", self.timeout)
        waived = frozenset(name.strip() for given in self.override or () for name in given.split(","))
        if unknown := sorted(waived.difference(GUARDS)):
            known = ", ".join(name for name in GUARDS if name not in FINAL)
            raise InputError(f"There is no guard {unknown[0]!r}. Those that can be overridden are: {known}.")
        save, trial = self.save is True, self.save is False
        return Options(self.cluster, self.timeout, save, self.reason, waived, self.kill_after, self.leave_pinned, trial)


@frozen
class Action(Planning):
    """The options that every action takes."""

    recording: source.RecordingOptions
    resolve: ConnectionOptions
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan and stop.")] = False
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask. Guards still apply.")] = False
    save: SaveOption = None
    reason: Annotated[str, typer.Option(metavar="TEXT", help="A reason, which every console will show.")] = ""
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="How long to wait for clients.")] = 30
    kill_after: KillAfterOption = None
    leave_pinned: LeavePinnedOption = False
    override: OverrideOption = None
    cluster: ClusterOption = None
    form: FormatOption = Format.TABLE

    def run(self, intent: "Intent") -> None:
        """Plan, ask, apply and report. It ends the command with the action's exit code."""
        from proxydeck.commands.support import plans

        options = self.plan_options()
        if self.recording:
            plan, outcome = _plan_recorded(intent, options, self.recording, self.dry_run), None
        else:
            plan, outcome = asyncio.run(_act_live(self, intent, options))
        foreseen = Exit.REFUSED if plan.obstacles(options) else Exit.DIVERGED if plan.incomplete else Exit.OK
        code = outcome.exit if outcome else foreseen
        # The exit code must be returned even if the terminal has closed.
        with suppress(OSError):
            plans.print_result(plan, options, outcome, self.form)
        raise typer.Exit(code)


ActionOptions = Annotated[Action, Shared(Action)]
_FLAGS = {"save": "--save/--no-save"}


def options_of(verb: "type[Intent]") -> Shared:
    """The options of an action. The help leaves out those that the verb does not use, and giving one earns a note."""

    def build(context: typer.Context, **given: Any) -> Action:
        for name in sorted(verb.unused_options):
            del given[name]
            if was_typed(context, name):
                note(f"{_FLAGS.get(name, flag(name))} means nothing for this action, and is ignored.")
        return Action(**given)

    def shown(parameter: inspect.Parameter) -> inspect.Parameter:
        if parameter.name not in verb.unused_options:
            return parameter
        hidden = typer.Option(_FLAGS.get(parameter.name, flag(parameter.name)), hidden=True)
        return parameter.replace(annotation=Annotated[get_args(parameter.annotation)[0], hidden])

    context = inspect.signature(build).parameters["context"]
    return Shared(with_parameters(build, [context, *map(shown, inspect.signature(Action).parameters.values())]))


def command_of(verb: "type[Intent]") -> Callable[..., None]:
    """The subcommand of a verb, with a parameter for each of its inputs."""

    def command(action: Action, **typed: Any) -> None:
        parsers = {field.name: given.parse for field, given in verb.inputs() if given.parse}
        parsed = {name: parse(typed[name]) for name, parse in parsers.items() if typed[name] is not None}
        action.run(verb(**typed | parsed))

    def parameter(field: Field[Any], given: "UserInput") -> inspect.Parameter:
        kind = str | None if given.parse else get_args(field.type)[0]
        default = inspect.Parameter.empty if field.default is MISSING else field.default
        shown: dict[str, Any] = {"metavar": given.metavar, "help": given.help.replace("[", "\\[")}
        if given.is_argument or field.default is MISSING:
            return keyword(field.name, Annotated[kind, typer.Argument(**shown)], default)
        limits: dict[str, Any] = {"min": 0, "max": 2**31 - 1} if kind == int | None else {}
        return keyword(field.name, Annotated[kind, typer.Option(flag(field.name), **shown, **limits)], default)

    action = keyword("action", Annotated[Action, options_of(verb)], inspect.Parameter.empty)
    command.__doc__ = (verb.__doc__ or "").splitlines()[0]
    return with_parameters(command, [action, *starmap(parameter, verb.inputs())])


@contextmanager
def stopping(at_rest: Callable[[], Awaitable[None]] | None = None) -> Iterator[asyncio.Event]:
    """Inside this block, Ctrl+C, SIGTERM and SIGHUP set the event and do not end the process.

    Ctrl+Z waits for `at_rest`, so that it never suspends the process during the pause in a switch.
    """
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    waiting: set[asyncio.Task[None]] = set()

    async def suspend() -> None:
        if at_rest:
            await at_rest()
        signal.raise_signal(signal.SIGSTOP)

    def suspend_later() -> None:
        if not waiting:
            waiting.add(task := loop.create_task(suspend()))
            task.add_done_callback(waiting.discard)

    handlers = {
        **dict.fromkeys((signal.SIGINT, signal.SIGTERM, signal.SIGHUP), stop.set),
        signal.SIGTSTP: suspend_later,
    }
    signals = [each for each in handlers if signal.getsignal(each) is not signal.SIG_IGN]
    for each in signals:
        loop.add_signal_handler(each, handlers[each])
    try:
        yield stop
    finally:
        for each in signals:
            loop.remove_signal_handler(each)


def _plan_recorded(intent: "Intent", options: "Options", recording: source.Recorded, dry_run: bool) -> "Plan":
    from proxydeck.actions.execution.executor import Proposal
    from proxydeck.actions.planning.plan import Context
    from proxydeck.actions.review.plan_review import Gathered

    if not dry_run:
        raise InputError("A recording cannot be changed. Add --dry-run, or rehearse in `proxydeck replay`.")
    return Proposal.of(intent, Context(source.recorded(recording, last=1)[0], options), Gathered()).plan


async def _act_live(action: Action, intent: "Intent", options: "Options") -> tuple["Plan", "Outcome | None"]:
    from proxydeck.actions.execution.executor import Executor
    from proxydeck.actions.records.journal import Journal
    from proxydeck.commands.support import plans

    settings = action.resolve()
    async with source.observing(settings) as observer:
        executor = Executor(observer.network, Journal(), read_only=settings.read_only)
        with waiting("Reading the cluster"):
            proposal = await executor.propose(intent, options)
        plan = proposal.plan
        if action.dry_run:
            return plan, None
        if declined := plans.show_and_ask(plan, options, yes=action.yes, with_sql=True):
            return plan, declined
        with stopping(executor.at_rest) as stop:
            return plan, await executor.apply(proposal, note, stop)
