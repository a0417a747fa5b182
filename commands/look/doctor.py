"""`doctor`: what is wrong, what it will cost, and how to fix it."""

import shutil
import sys
import textwrap
from typing import Annotated

import typer

from proxydeck.commands.support.acting import Action, ActionOptions
from proxydeck.commands.support.output import Document, Format, note, out, print_records, timestamp, warn
from proxydeck.commands.support.service import read_for_doctor
from proxydeck.errors import Exit, InputError
from proxydeck.health.examine import Report
from proxydeck.health.finding import Finding, Severity
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing, printable
from proxydeck.settings.parsing import flag

_TSV = ("code", "severity", "writer_hostgroup", "node", "proxies", "fixable", "message", "cost", "fix")
FixOption = Annotated[
    str | None, typer.Option("--fix", metavar="CODE", help="Plan the fix for this finding, where one is safe.")
]


def doctor(action: ActionOptions, fix: FixOption = None) -> None:
    """Find what is wrong with the set-up, and fix it."""
    if fix is not None:
        from proxydeck.doctor.fix import Fix, known_code

        return action.run(Fix(known_code(fix)))
    only_looking = Action(action.recording, action.resolve, cluster=action.cluster, form=action.form)
    for name, value in vars(action).items():
        if value != getattr(only_looking, name):
            raise InputError(f"{flag(name)} goes with --fix CODE. Without that, doctor only looks.")
    assessment = read_for_doctor(action.resolve, action.recording)
    snapshot, result, form = assessment.snapshot, assessment.report(action.cluster), action.form
    warn(*result.warnings)
    if form is Format.TABLE:
        _print(snapshot, result)
    else:
        more = {
            "at": timestamp(snapshot.at),
            "silenced": [_record(finding) for finding in result.silenced],
            "explained": [{**_record(finding), "explained_by": finding.explained_by} for finding in result.explained],
            "not_examined": [{"reason": gap.reason, "codes": gap.codes} for gap in result.gaps],
        }
        print_records(form, "findings", [_record(finding) for finding in result.findings], _TSV, **more)
    if form is Format.TSV and (result.gaps or result.silenced):
        for line in (*map(str, result.gaps), f"{result.summary}."):
            note(line)
    if any(finding.severity is Severity.CRITICAL for finding in result.findings):
        raise typer.Exit(Exit.FOUND)


def _record(finding: Finding) -> Document:
    fields = ("code", "severity", "node", "message", "cost", "fix", "fixable", "proxies")
    return {**{name: getattr(finding, name) for name in fields}, "writer_hostgroup": finding.cluster}


def _print(snapshot: Snapshot, result: Report) -> None:
    """Print the report. Findings with the same code, place and fix form one paragraph."""
    groups: dict[tuple[str, str, str], list[str]] = {}
    for finding in result.findings:
        heading = f"{finding.severity.upper():8}  {finding.code}  {finding.place(snapshot)}".rstrip()
        groups.setdefault((heading, finding.cost, finding.fix), []).append(finding.message)
    for (heading, cost, fix), messages in groups.items():
        out(heading)
        for text in (*messages, f"Cost: {cost}", f"Fix: {fix}"):
            _paragraph(text, "  ")
        out()
    for gap in result.gaps:
        _paragraph(str(gap), "")
    if result.explained:
        codes = listing(dict.fromkeys(finding.code for finding in result.explained))
        _paragraph(f"Left out, because they follow from the above: {codes}.", "")
    silenced = listing(dict.fromkeys(finding.code for finding in result.silenced), "")
    _paragraph(f"{result.summary} ({silenced})." if silenced else f"{result.summary}.", "")


def _paragraph(text: str, indent: str) -> None:
    """Print text, wrapped on a terminal and on one line otherwise, so that grep can match it."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    wrapper = textwrap.TextWrapper(width, indent, indent + "  ", break_long_words=False, break_on_hyphens=False)
    print(wrapper.fill(printable(text)))
