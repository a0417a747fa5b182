"""A plan and its outcome, laid out for reading. What could stop the operator comes first."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.outcome import Outcome
from proxydeck.actions.planning.plan import FINAL, Options, Plan, RoleChange, choices
from proxydeck.model.edits import Guard
from proxydeck.model.sessions import Session, lines_about
from proxydeck.tui.text import Line, Paragraph, badge, paragraphs, styled, wrap
from proxydeck.tui.widgets.changes import STATUS_STYLES
from proxydeck.tui.widgets.table import Column, grid

# The guards name their choices by the flags of the command line. These are the same options in the dialog.
_CONTROLS = {
    "--leave-pinned": '"Leave pinned sessions"',
    "--kill-after": '"Kill them after"',
    r"--override ([\w-]+)": r'"Override \1"',
    "--timeout": 'the time in "Wait for clients"',
}


def _after_style(change: RoleChange) -> str:
    if change.after == change.before:
        return "muted"
    return "writer" if change.after.startswith("writer") else "warning bold"


_ROLES: Sequence[Column[RoleChange]] = (
    Column("NODE", lambda change: change.node, shrink=21),
    Column("NOW", lambda change: change.before or None),
    Column("AFTER", lambda change: change.after or None, style=_after_style),
    Column("WEIGHT", lambda change: change.weights),
)


def plan_lines(plan: Plan, options: Options, width: int) -> list[Line]:
    lines = paragraphs((_guard(guard, options) for guard in plan.guards), width, indent=1, hang=1)
    lines += _section("Your choices", map(_naming_controls, choices(plan.obstacles(options))), width)
    if plan.roles:
        lines += grid(_ROLES, plan.roles, width)
    lines += _section("Sessions in the way", _sessions(plan.blockers), width)
    lines += _section("What to expect" if plan.steps else "Nothing to do", plan.notes, width)
    lines += _section("Changes", plan.changes, width)
    if plan.steps:
        lines.append(styled(" Steps and SQL", "heading"))
    for number, step in enumerate(plan.steps, start=1):
        lines += wrap(f"{number}. {step.title}", width, hang=3)
        for server, statements in groupby(step.statements, key=lambda statement: statement.server):
            lines.append(styled(f"     on {server}", "muted"))
            lines += paragraphs((styled(f"{each.shown};", "sql") for each in statements), width, indent=5, hang=2)
    return lines


def plan_sql(plan: Plan) -> Iterator[str]:
    """The lines of a script that holds the plan's statements."""
    for server, statements in groupby(plan.statements, key=lambda statement: statement.server):
        yield f"-- on {server}"
        yield from (f"{statement.shown};" for statement in statements)


def outcome_lines(outcome: Outcome, was_stopped: bool, width: int) -> list[Line]:
    word = "STOPPED" if was_stopped and outcome.status is Status.REFUSED else str(outcome.status).upper()
    status = badge(word, STATUS_STYLES[outcome.status])
    lines = [[(" ", ""), status], *wrap(styled(outcome.message, "bold"), width)]
    lines += paragraphs((styled(f"Stopped by the guard {guard.name}.", "warning") for guard in outcome.guards), width)
    lines += _section("Your choices", map(_naming_controls, choices(outcome.guards)), width)
    lines += _section("Sessions in the way", _sessions(outcome.clients), width)
    lines += _section("Sessions that were ended", lines_about(outcome.ended), width)
    lines += _section("Sessions left on the old writer", _sessions(outcome.left), width)
    if len(outcome.proxies) > 1:
        lines += _section("Proxies", (f"{address}: {state}" for address, state in outcome.proxies.items()), width)
    return lines


def _naming_controls(choice: str) -> str:
    for flag, control in _CONTROLS.items():
        choice = re.sub(flag, control, choice)
    return choice


def _sessions(sessions: Sequence[Session]) -> list[Paragraph]:
    return [styled(line, "warning") for line in lines_about(sessions)]


def _guard(guard: Guard, options: Options) -> Line:
    if options.waives(guard.name):
        return [badge("OVERRIDDEN", "warning"), (f" {guard}", "warning")]
    final = " This cannot be overridden." if guard.name in FINAL else ""
    return [badge("REFUSED", "critical"), (f" {guard}{final}", "critical")]


def _section(title: str, texts: Iterable[Paragraph], width: int) -> list[Line]:
    lines = paragraphs(texts, width, hang=2)
    return [styled(f" {title}", "heading"), *lines] if lines else []
