"""Showing a plan for confirmation, and its outcome as text or JSON."""

import re
import signal
import sys
from collections.abc import Iterator

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.outcome import Outcome
from proxydeck.actions.planning.plan import Options, Plan, choices
from proxydeck.actions.planning.recovery import EndPause
from proxydeck.commands.support.output import (
    Document,
    Format,
    keep_reason_record,
    note,
    out,
    print_json,
    print_tsv,
    table_lines,
)
from proxydeck.errors import Exit
from proxydeck.model.sessions import Session, lines_about

_TSV = ("action", "status", "changed", "writers", "predicted_writers", "message")
# The words with which a note warns, or says that a check could not be made.
_DOUBT = re.compile(r"\bWARNING\b|(?i:\bnot (be )?(known|checked|tried)\b)")


def plan_lines(plan: Plan, options: Options, *, with_sql: bool) -> Iterator[str]:
    yield f"Plan: {plan.title}"
    if plan.roles:
        rows = [(r.node, r.before or None, r.after or None, r.weights) for r in plan.roles]
        yield from (f"  {line}" for line in table_lines(("NODE", "NOW", "AFTER", "WEIGHT"), rows))
    sections = {
        "Changes": plan.changes,
        "What to expect": plan.notes,
        "Sessions in the way": lines_about(plan.blockers),
        "Guards": [options.verdict(guard) for guard in plan.guards] or ([_unrefused(plan)] if plan.steps else []),
        "Your choices": choices(plan.obstacles(options)),
    }
    for title, lines in sections.items():
        if lines:
            yield f"{title}:"
            yield from (f"  {line}" for line in lines)
    if with_sql and plan.steps:
        yield "Steps:"
        for number, step in enumerate(plan.steps, start=1):
            yield f"  {number}. {step.title}"
            yield from (f"     {statement.server}> {statement.shown};" for statement in step.statements)


def _unrefused(plan: Plan) -> str:
    return "None refuses, but heed the notes above." if any(map(_DOUBT.search, plan.notes)) else "All passed."


def would_change(plan: Plan, options: Options) -> bool:
    """Whether carrying out the plan would leave anything different. A plan that only waits or verifies would not."""
    if plan.obstacles(options) or not plan.steps:
        return False
    ends_sessions = options.kill_after is not None and bool(plan.blockers)
    lasting = (step for step in plan.steps if not step.is_passing)
    return ends_sessions or bool(plan.leftovers) or any(s.statements or isinstance(s, EndPause) for s in lasting)


def show_and_ask(plan: Plan, options: Options, *, yes: bool, with_sql: bool) -> Outcome | None:
    """Show the plan, and ask if there is something to confirm. Returns an outcome if the operator has not agreed.

    The SQL is shown only together with a question.
    """
    asks = bool(plan.steps) and not plan.obstacles(options) and not yes
    for line in plan_lines(plan, options, with_sql=with_sql and asks):
        note(line)
    if asks and (refusal := _ask(plan)):
        return Outcome(Status.REFUSED, Exit.REFUSED, f"{refusal} Nothing was changed.", writers=plan.writers)
    return None


def _ask(plan: Plan) -> str | None:
    """Ask the operator to confirm. Returns the reason not to go ahead, or None."""
    if not (sys.stdin and sys.stdin.isatty()):
        return "There is no terminal to ask on. Add --yes to go ahead."
    names = plan.confirm_names
    print(f"Type {names[0]} to go ahead: " if names else "Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    # asyncio's own handler would only take note of Ctrl+C, and leave the question waiting.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        answer = sys.stdin.readline().strip()
    except KeyboardInterrupt:
        answer = ""
    finally:
        signal.signal(signal.SIGINT, previous)
    return None if (answer in names if names else answer.lower() in ("y", "yes")) else "Cancelled."


def print_result(plan: Plan, options: Options, outcome: Outcome | None, form: Format) -> None:
    """Print the result of an action. `outcome` is None for a dry run."""
    document = result_document(plan, options, outcome)
    if form is Format.JSON:
        print_json(document)
    elif form is Format.TSV:
        print_tsv(_TSV, [[document[column] for column in _TSV]])
    elif outcome is None:
        for line in plan_lines(plan, options, with_sql=True):
            out(line)
    elif outcome.exit is Exit.OK:
        out(outcome.message)
    if outcome is None:
        for guard in plan.obstacles(options):
            note(f"Would be refused by {guard}")
    elif outcome.exit is not Exit.OK:
        for line in (*(f"Stopped by the guard {guard.name}." for guard in outcome.guards), outcome.message):
            note(line)
        for line in lines_about(outcome.clients):
            note(f"  {line}")
        if offered := choices(outcome.guards):
            for line in ("Your choices:", *(f"  {choice}" for choice in offered)):
                note(line)


def session_record(session: Session) -> Document:
    fields = {name: getattr(session, name) for name in ("id", "user", "client", "hostgroup", "node")}
    return {**fields, "age_seconds": session.age, **keep_reason_record(session)}


def result_document(plan: Plan, options: Options, outcome: Outcome | None) -> Document:
    """The JSON of an action. A dry run has no outcome, and reads as one in which nothing has happened."""
    result = outcome or Outcome(Status.DONE, Exit.OK, "", writers=plan.writers)
    return {
        "action": plan.title,
        "status": outcome.status if outcome else "dry run",
        "changed": result.changed,
        "saved": result.saved,
        "would_change": None if outcome else would_change(plan, options),
        "message": outcome.message if outcome else None,
        "predicted_writers": plan.predicted_writers,
        "writers": result.writers,
        "guards": [
            {"name": g.name, "message": g.message, "overridden": options.waives(g.name), "choices": g.choices}
            for g in (*plan.guards, *result.guards)
        ],
        "statements": [statement.shown for statement in plan.statements],
        "changes": plan.changes,
        "notes": plan.notes,
        "clients": list(map(session_record, result.clients or plan.blockers)),
        "ended_sessions": list(map(session_record, result.ended)),
        "left_sessions": list(map(session_record, result.left)),
        "proxies": result.proxies,
        "held_seconds": round(result.paused_for, 3) if result.paused_for else None,
        "pause_count": len(result.pauses),
        "paused_seconds": round(sum((pause.seconds for pause in result.pauses), 0.0), 3),
        "pauses": [{"began": round(pause.began, 3), "seconds": round(pause.seconds, 3)} for pause in result.pauses],
        "journal_entry": result.entry,
    }
