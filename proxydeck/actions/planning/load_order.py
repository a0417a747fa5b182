"""The order of the LOADs in a plan that both switches the writer and loads other modules."""

from dataclasses import replace

from proxydeck.actions.planning import monitor_account
from proxydeck.actions.planning.first_rules import RULES
from proxydeck.actions.planning.plan import Plan, Step
from proxydeck.actions.planning.steps.servers import Reload
from proxydeck.actions.planning.steps.simple import Copy
from proxydeck.actions.planning.temporary_settings import VARIABLES_TABLE, name_of, value_of
from proxydeck.model import catalog
from proxydeck.model.catalog import Layer
from proxydeck.model.text import number


def switch_first(plan: Plan) -> Plan:
    """The plan, with the LOADs that would disturb its switch moved behind it, and still ahead of any SAVE.

    A switch is timed by the variables that it was planned with, and it borrows some variables and rule ids.
    """
    late = [step for step in plan.steps if isinstance(step, Copy) and _must_wait(step, plan)]
    saves = [step for step in plan.steps if isinstance(step, Copy) and step.target is Layer.DISK]
    moved: list[Step] = [*late, *saves]
    early = (step for step in plan.steps if all(step is not other for other in moved))
    return replace(plan, steps=(*early, *moved)) if late else plan


def _must_wait(step: Copy, plan: Plan) -> bool:
    if step.target is not Layer.RUNTIME:
        return False
    if step.module is catalog.RULES:
        borrowed = [number(edit.key["rule_id"]) for edit in plan.temporary if edit.table == RULES]
        ids = (number(rule["rule_id"]) for proxy in step.proxies for rule in proxy.records(RULES))
        return bool(borrowed) and any(each <= max(borrowed) for each in ids)
    if not step.module.prefix:
        return False
    for proxy in step.proxies:
        own = (edit for edit in plan.temporary if edit.table == VARIABLES_TABLE and edit.proxy == proxy.address)
        if any(proxy.variables(Layer.MEMORY).get(name_of(edit)) != value_of(edit.before) for edit in own):
            return True
    # The servers that are loaded may accept only the monitor's new login.
    login = (monitor_account.USER, monitor_account.PASSWORD)
    new_login = any(
        p.variables(Layer.MEMORY).get(name) != p.variables().get(name) for p in step.proxies for name in login
    )
    pauses = any(isinstance(other, Reload) and other.pauses for other in plan.steps)
    return pauses and not (new_login and step.module is catalog.VARIABLES)
