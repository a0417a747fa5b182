"""The doctor's findings, with the cost and the fix of the selected one."""

from collections.abc import Hashable, Sequence

from proxydeck.doctor.examine import Report, report
from proxydeck.doctor.finding import Finding, Gap, Severity
from proxydeck.errors import InputError
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing

from ..keys import Key
from ..text import Text, styled
from ..widgets.table import Column
from .base import View

# What could not be examined is listed too, so that a short list is not taken for a clean bill.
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
    name, title = "doctor", "Doctor"
    keys = (Key("fix", "F", "Plan the fix of the selected finding", "fix", changes=True),)
    detail_height = 7
    follows_top = True
    _examined: tuple[Snapshot, Report] | None = None

    @property
    def _report(self) -> Report:
        snapshot = self.app.snapshot
        if self._examined is None or self._examined[0] is not snapshot:
            self._examined = snapshot, report(snapshot, self.app.settings.silence)
        return self._examined[1]

    def heading(self) -> Text:
        unknown = [(f"  {warning}", "warning") for warning in self._report.warnings[:1]]
        return [("Doctor", "heading"), (f"  {self._report.summary}", ""), *unknown]

    def empty(self) -> str:
        silenced = listing(dict.fromkeys(finding.code for finding in self._report.silenced), "")
        return f"Every check ran. All that they found is silenced: {silenced}." if silenced else "Every check passed."

    def columns(self) -> Sequence[Column[Row]]:
        places = [Column("WHERE", self._place, shrink=12, spare=2)] if any(map(self._place, self.rows())) else []
        return [
            Column("SEVERITY", _level, _LEVELS.__getitem__, _style),
            Column("CODE", _code),
            *places,
            Column("FIX", lambda row: "ready" if _fixable(row) else None, spare=1),
            Column("FINDING", lambda row: row.message if isinstance(row, Finding) else row.reason, shrink=24),
        ]

    def _place(self, row: Row) -> str | None:
        return row.place(self.app.snapshot) or None if isinstance(row, Finding) else None

    def rows(self) -> Sequence[Row]:
        return [*self._report.findings, *self._report.gaps]

    def identity(self, row: Row) -> Hashable:
        # A message about a node holds figures that change. Without a node, it is all that tells findings apart.
        return (
            (row.code, row.cluster, row.proxies, row.node or row.value or row.message)
            if isinstance(row, Finding)
            else row
        )

    def detail_title(self, row: Row) -> str:
        return f"{_code(row)} {self._place(row) or ''}".rstrip()

    def detail(self, row: Row) -> Sequence[Text]:
        if isinstance(row, Gap):
            return [row.reason, [("Checks affected: ", "muted"), (listing(row.codes), "")]]
        texts: list[Text] = [row.message, [("Cost: ", "muted"), (row.cost, "")], [("Fix: ", "muted"), (row.fix, "")]]
        if row.fixable and not self.app.feed.read_only:
            texts.append(styled(f"{self.app.keymap.first('fix')} shows the plan.", "accent"))
        return texts

    def offers(self, key: Key) -> bool:
        return key.action != "fix" or _fixable(self.selected)

    def action_fix(self) -> None:
        from proxydeck.doctor.fix import Fix

        row = self.selected
        if not isinstance(row, Finding):
            raise InputError("Select a finding to fix.")
        if not row.fixable:
            raise InputError(f"This has no fix that is safe to plan. {row.fix}")
        self.app.propose(Fix(row.code, row.cluster), title=f"doctor --fix {row.code}")
