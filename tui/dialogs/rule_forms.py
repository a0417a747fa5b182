"""The dialogs that come before the plans of `rule`."""

from collections.abc import Sequence

from proxydeck.actions.planning.row_edits import rows_with
from proxydeck.actions.planning.rule_order import Place
from proxydeck.actions.verbs.rule import AddRule, MoveRule, RemoveRule, SetRule
from proxydeck.errors import InputError
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import columns
from proxydeck.model.tables.names import RULES
from proxydeck.rules.routing import Rule
from proxydeck.tui.dialogs.form import SHOW_PLAN, Form
from proxydeck.tui.dialogs.row_fields import HOW_TO_FILL, RowFields
from proxydeck.tui.messages import Propose
from proxydeck.tui.widgets.controls import ChoiceField

_HELP = f"An empty field is NULL. {HOW_TO_FILL}"
_MATCH_SHOWN = 40


def add_form(proxy: Proxy, selected: Rule | None) -> Form:
    row = RowFields(proxy, RULES, columns.RULE_MEANINGS, {**columns.defaults(RULES), "active": "1"})
    places = {"last": Place(), "first": Place(first=True)}
    if selected:
        places[f"before rule {selected.id}"] = Place(before=selected.id)
        places[f"after rule {selected.id}"] = Place(after=selected.id)
    place = ChoiceField("Place", list(places))

    def submit() -> Propose:
        return Propose.of("rule add", AddRule(row.require_edited(), places[place.value]))

    return Form("Add a rule", [_HELP], SHOW_PLAN, submit, [place, *row.fields])


def edit_form(proxy: Proxy, rule: Rule) -> Form:
    stored = rows_with(proxy, RULES, {"rule_id": str(rule.id)})
    if not stored:
        raise InputError(f"Rule {rule.id} has been deleted from memory, and runs only until the rules are loaded.")
    row = RowFields(proxy, RULES, columns.RULE_MEANINGS, stored[0])

    def submit() -> Propose:
        return Propose.of(f"rule set {rule.id}", SetRule(rule.id, row.require_edited()))

    return Form(f"Rule {rule.id}", [_HELP], SHOW_PLAN, submit, row.fields)


def toggle(rule: Rule) -> Propose:
    intent = SetRule(rule.id, {"active": str(int(not rule.active))})
    return Propose.of(f"rule {'disable' if rule.active else 'enable'} {rule.id}", intent)


def move(rule: Rule, rules: Sequence[Rule]) -> Propose:
    others = [other for other in rules if other.id != rule.id]
    if not others:
        raise InputError("This is the only rule, so it has no other place.")
    places = [*(Place(before=other.id) for other in others), Place(last=True)]
    names = [*(f"before rule {other.id}: {other.match[:_MATCH_SHOWN]}" for other in others), "last"]
    # It starts where the rule is now, so that Left moves it up and Right moves it down.
    place = ChoiceField("Place", names, sum(other.id < rule.id for other in others))
    return Propose(f"rule move {rule.id}", lambda: MoveRule(rule.id, places[place.index]), [place])


def remove(rule: Rule) -> Propose:
    return Propose(f"rule remove {rule.id}", lambda: RemoveRule(rule.id))
