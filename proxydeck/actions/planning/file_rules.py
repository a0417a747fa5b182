"""The checks of `rule` and `user set`, for the rules and the routing that a file adds or changes."""

from collections.abc import Iterator, Sequence

from proxydeck.actions.planning import rule_checks
from proxydeck.actions.planning.rerouting import Rerouting
from proxydeck.errors import InputError
from proxydeck.model.catalog import Layer
from proxydeck.model.change import Guard
from proxydeck.model.dead_rules import dead_rules
from proxydeck.model.edits import Edit
from proxydeck.model.exported import Exported
from proxydeck.model.proxy import Proxy
from proxydeck.model.router import FAST_ROUTING, RULES, USERS, Router
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import number


class RuleReview:
    """`loaded` has each answering proxy as it will run with the file. A rule that runs already is not checked."""

    def __init__(self, snapshot: Snapshot, file: Exported, edits: Sequence[Edit], loaded: Sequence[Proxy]) -> None:
        self.mistakes: list[InputError] = []
        self.guards: list[Guard] = []
        self.notes: list[str] = []
        self._rows = {number(row.cells["rule_id"]): row for row in file.tables.get(RULES, ())}
        reroutes = any(map(_reroutes, edits))
        named_writes: list[Guard] = []
        for proxy, after in zip(snapshot.answering, loaded, strict=True):
            old, new = Router(proxy), Router(after, Layer.MEMORY)
            if RULES in file.tables and old.chain.rules != new.chain.rules:
                reroutes = True
                named_writes += self._check_rules(after, old, new)
                self.guards += rule_checks.driver_guards(old, new)
        if reroutes:
            rerouting = Rerouting(snapshot, edits, loaded=loaded)
            # Whether a hostgroup will have a server is for the plan to say, as only it knows what the monitor will do.
            self.guards += [guard for guard in rerouting.guards() if guard.name != "empty-hostgroup"] or named_writes
            self.notes += rerouting.notes()

    def _check_rules(self, after: Proxy, old: Router, new: Router) -> Iterator[Guard]:
        running = {rule["rule_id"]: rule for rule in old.chain.rules}
        was_dead, dead = dead_rules(old.chain.rules), dead_rules(new.chain.rules)
        for rule in new.chain.rules:
            rule_id = number(rule["rule_id"])
            is_changed = rule_id in self._rows and rule != running.get(rule["rule_id"])
            if is_changed:
                for column, mistake in rule_checks.mistakes(rule, new.chain.variables):
                    self.mistakes.append(self._rows[rule_id].mistake(column, mistake))
                yield from rule_checks.named_writes(rule, after)
            if rule_id in dead and (is_changed or rule_id not in was_dead):
                self.notes.append(f"Rule {rule_id} matches NOTHING: {dead[rule_id].reason}.")


def _reroutes(edit: Edit) -> bool:
    if edit.table == USERS:
        return bool(edit.before and edit.changes.keys() & {"default_hostgroup", "fast_forward"})
    return edit.table in (RULES, FAST_ROUTING)
