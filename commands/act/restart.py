"""`restart`: a rolling restart."""

import asyncio
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Annotated

import typer

from proxydeck.commands.support import source
from proxydeck.commands.support.acting import Action, ActionOptions, stopping
from proxydeck.commands.support.options import checked_seconds
from proxydeck.commands.support.output import Format, print_json, try_to_note, waiting
from proxydeck.errors import Exit, InputError
from proxydeck.settings.shell import child_environment
from proxydeck.storage import state_folder

if TYPE_CHECKING:
    from proxydeck.actions.verbs.restart.preview import RestartRequest
    from proxydeck.actions.verbs.restart.rolling import RestartProposal, RestartResult


def restart(
    action: ActionOptions,
    command: Annotated[
        str,
        typer.Option(
            "--command",
            metavar="COMMAND",
            help="A shell command that restarts one node. It gets PROXYDECK_NODE_HOST, PROXYDECK_NODE_PORT and "
            "PROXYDECK_NODE_NAME in its environment.",
        ),
    ],
    nodes: Annotated[
        list[str] | None, typer.Argument(metavar="[NODE]...", help="The nodes to restart. Default: all of them.")
    ] = None,
    failback: Annotated[bool, typer.Option("--failback", help="Make the writer the writer again at the end.")] = False,
    start_over: Annotated[
        bool, typer.Option("--start-over", help="Also restart the nodes that an unfinished run has restarted.")
    ] = False,
    command_timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="End the command, and stop, after this long.")
    ] = 1800,
    stop_timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long a node may go on running after the command.")
    ] = 60,
    sync_timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long a node may take to answer again, and to catch up.")
    ] = 1800,
) -> None:
    """Restart the nodes one at a time, the writer last, without failing a transaction. A repeat resumes."""
    from proxydeck.actions.verbs.restart.preview import RestartRequest

    if not command.strip():
        raise InputError("--command is empty. Give a command that restarts the node in $PROXYDECK_NODE_HOST.")
    if action.recording:
        raise InputError("A recording has too little of the nodes to plan a restart. Drop --from.")
    options = action.plan_options()
    timeouts = (
        checked_seconds("--command-timeout", command_timeout),
        checked_seconds("--stop-timeout", stop_timeout),
        checked_seconds("--sync-timeout", sync_timeout),
    )
    environment = child_environment(action.resolve())
    request = RestartRequest(command, environment, tuple(nodes or ()), options, failback, start_over, *timeouts)
    proposal, result = asyncio.run(_restart(action, request))
    # The exit code must be returned even if the terminal has closed.
    with suppress(OSError):
        _print_result(proposal, result, action.form)
    raise typer.Exit(result.outcome.exit if result else Exit.REFUSED if proposal.plan.obstacles(options) else Exit.OK)


async def _restart(action: Action, request: "RestartRequest") -> tuple["RestartProposal", "RestartResult | None"]:
    from proxydeck.actions.execution.executor import Executor
    from proxydeck.actions.records.journal import Journal
    from proxydeck.actions.verbs.restart.rolling import RestartResult, RollingRestart
    from proxydeck.commands.support import plans

    settings = action.resolve()
    async with source.observing(settings) as observer:
        with closing(observer.network.fork()) as network:
            executor = Executor(network, Journal(), read_only=settings.read_only)
            rolling = RollingRestart(observer.network, executor, state_folder() / "restarts")
            with waiting("Reading the cluster"):
                proposal = await rolling.propose(request)
            if action.dry_run:
                return proposal, None
            if declined := plans.show_and_ask(proposal.plan, request.options, yes=action.yes, with_sql=False):
                return proposal, RestartResult(declined, proposal.record)
            with stopping(executor.at_rest) as stop:
                return proposal, await rolling.apply(proposal, try_to_note, stop)


def _print_result(proposal: "RestartProposal", result: "RestartResult | None", form: Format) -> None:
    from proxydeck.commands.support import plans

    plan, options, outcome = proposal.plan, proposal.preview.request.options, result.outcome if result else None
    if form is not Format.JSON:
        plans.print_result(plan, options, outcome, form)
        return
    first, record = proposal.record, result.record if result else proposal.record
    document = {
        **plans.result_document(plan, options, outcome),
        # Running the command is a change, though it is no statement.
        "would_change": None if result else bool(plan.steps) and not plan.obstacles(options),
        "steps": [step.title for step in plan.steps],
        "restarted": [node for node in record.done if node not in first.done],
        "restarted_earlier": first.done,
        "remaining": proposal.preview.pending(record),
        "stopped_at": record.turn.node if record.turn else None,
        "actions": [
            {"action": title, "status": each.status, "journal_entry": each.entry}
            for title, each in (result.actions if result else ())
        ],
    }
    print_json(document)
