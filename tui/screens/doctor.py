"""The doctor's findings, with the cost and the fix of the selected one."""

from collections.abc import Collection, Hashable, Sequence

from proxydeck.errors import InputError
from proxydeck.health.finding import Finding, Gap, Severity
from proxydeck.model.text import listing
from proxydeck.observe import readings
from proxydeck.observe.readings import Reading
from proxydeck.tui import keys
from proxydeck.tui.messages import Propose
from proxydeck.tui.screens.view import View
from proxydeck.tui.text import Paragraph, labelled, styled
from proxydeck.tui.widgets.table import Column

# What could not be examined is listed too, so that a short list is not taken to mean that all is well.
Row = Finding | Gap
_STYLES = {Severity.CRITICAL: "critical bold", Severity.WARNING: "warning", Severity.INFO: "muted"}
_LEVELS = [*map(str, Severity), "unknown"]


def _level(row: Row) -> int:
    return row.severity.order if isinstance(row, Finding) else len(Severity)


def _style(row: Row) -> str:
    return _STYLES[row.severity] if isinstance(row, Finding) else "muted"


def _code(row: Row) -> str:
    return row.code if isinstance(row, Finding) else "not examined"


def _fixable(row: Row | None) -> bool:
    return isinstance(row, Finding) and row.fixable


class DoctorView(View[Row]):
    TAB = "doctor"
    OWN_BINDINGS = keys.DOCTOR_VIEW
    FOLLOWS_TOP = True
    SHOWS_FINDINGS = True

    def readings(self) -> Collection[Reading]:
        return [readings.RULE_HITS]

    def heading(self) -> Paragraph:
        report = self.state.shown.status.report
        if report is None:
            return super().heading()
        explained = [(f"  {len(report.explained)} more follow from these", "muted")] if report.explained else []
        unknown = [(f"  {warning}", "warning") for warning in report.warnings[:1]]
        return [("Doctor", "heading"), (f"  {report.summary}", ""), *explained, *unknown]

    def empty(self) -> str:
        report = self.state.shown.status.report
        if report is None:
            return "Examining..."
        silenced = listing(dict.fromkeys(finding.code for finding in report.silenced), "")
        return f"Every check ran. All that they found is silenced: {silenced}." if silenced else "Every check passed."

    def columns(self) -> Sequence[Column[Row]]:
        places = [Column("WHERE", self._place, shrink=12, spare=2)] if any(map(self._place, self.rows())) else []
        return [
            Column("SEVERITY", _level, _LEVELS.__getitem__, style=_style),
            Column("CODE", _code),
            *places,
            Column("FIX", lambda row: "ready" if _fixable(row) else None, spare=1),
            Column("FINDING", lambda row: row.message if isinstance(row, Finding) else row.reason, shrink=24),
        ]

    def _place(self, row: Row) -> str | None:
        return row.place(self.state.snapshot) or None if isinstance(row, Finding) else None

    def rows(self) -> Sequence[Row]:
        report = self.state.shown.status.report
        return [*report.findings, *report.gaps] if report else ()

    def identity(self, row: Row) -> Hashable:
        # A message about a node holds figures that change. Without a node, it is all that tells findings apart.
        if isinstance(row, Finding):
            return row.code, row.cluster, row.proxies, row.node or row.value or row.message
        return row

    def detail_title(self, row: Row) -> str:
        return f"{_code(row)} {self._place(row) or ''}".rstrip()

    def detail(self, row: Row) -> Sequence[Paragraph]:
        if isinstance(row, Gap):
            return [row.reason, labelled("Checks affected:", listing(row.codes))]
        texts: list[Paragraph] = [row.message, labelled("Cost:", row.cost), labelled("Fix:", row.fix)]
        report = self.state.shown.status.report
        if report and (effects := [each.code for each in report.explained if each.explained_by == row.code]):
            texts.append(labelled("It also explains:", listing(dict.fromkeys(effects))))
        if row.fixable and not self.state.read_only:
            texts.append(styled(f"{self.key('fix')} shows the plan.", "accent"))
        return texts

    def offers(self, name: str) -> bool:
        return name != "fix" or _fixable(self.table.selected)

    def action_fix(self) -> None:
        from proxydeck.doctor.fix import Fix

        row = self.table.selected
        if not isinstance(row, Finding):
            raise InputError("Select a finding to fix.")
        if not row.fixable:
            raise InputError(f"This has no fix that is safe to plan. {row.fix}")
        self.post_message(Propose.of(f"doctor --fix {row.code}", Fix(row.code, row.cluster)))
