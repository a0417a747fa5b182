"""`doctor --fix`: the plan that removes a finding, where there is a safe one."""

from dataclasses import dataclass, replace

from proxydeck.actions.intent import Intent
from proxydeck.actions.planning.finishing import finish
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.doctor.repairs import REPAIRS
from proxydeck.errors import InputError, Refused
from proxydeck.health.checks import CHECKS
from proxydeck.health.examine import report, suggestion
from proxydeck.health.finding import Finding
from proxydeck.health.registry import RATES
from proxydeck.model.text import listing


def known_code(text: str) -> str:
    code = text.strip().lower()
    if code not in CHECKS:
        raise InputError(f"There is no finding {text!r}. {suggestion(code)}")
    return code


@dataclass(frozen=True)
class Fix(Intent):
    """Fix every finding with this code, silenced or not, in one cluster."""

    code: str
    # The writer hostgroup of the finding's cluster, in place of the one in the options.
    cluster: int | None = None

    def plan(self, context: Context) -> Plan:
        code = known_code(self.code)
        title = f"doctor --fix {code}"
        if RATES in CHECKS[code].needs:
            raise InputError(f"{code} has no fix that is safe to plan. `proxydeck doctor` says what to do.")
        examined = report(context.snapshot, cluster=context.options.cluster if self.cluster is None else self.cluster)
        findings = [finding for finding in (*examined.findings, *examined.explained) if finding.code == code]
        if not findings:
            gaps = [gap for gap in examined.gaps if code in gap.codes]
            if reasons := [gap.reason for gap in gaps if not gap.partial]:
                raise Refused(f"{code} cannot be examined. {reasons[0]}")
            notes = (f"Nothing to do: there is no finding {code}.", *(gap.reason for gap in gaps))
            return finish(context, Plan(title, notes=notes))
        fixable = [finding for finding in findings if finding.fixable]
        if not fixable:
            raise InputError(f"{code} has no fix that is safe to plan. {findings[0].message} {findings[0].fix}")
        groups = sorted({finding.cluster for finding in fixable if finding.cluster is not None})
        if len(groups) > 1:
            raise InputError(f"{code} concerns several clusters. Give --cluster one of: {listing(groups)}.")
        if groups:
            context = replace(context, options=replace(context.options, cluster=str(groups[0])))
        plan = REPAIRS[code](context, fixable)
        return replace(plan, title=title, notes=(*map(_note, findings), *plan.notes))


def _note(finding: Finding) -> str:
    return f"This fixes: {finding.message}" if finding.fixable else f"This leaves: {finding.message} {finding.fix}"
