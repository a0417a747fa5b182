"""One proxy as it runs now and as a plan would leave it, and what differs between the two."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from proxydeck.frozen import frozen
from proxydeck.model import drift
from proxydeck.model.edits import Guard
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer, Module
from proxydeck.model.tables.columns import USERS
from proxydeck.rules.rule_checks import RouterPair

# What a part of the review yields: a guard that refuses the plan, or a note for it.
Remarks = Iterator[Guard | str]


@frozen
class Transition:
    before: Proxy
    after: Proxy

    def differences(self, module: Module) -> tuple[drift.Difference, ...]:
        """What changes at runtime. This is not for the servers, whose rows a monitor moves."""
        tables = {name: self.after.table(name, Layer.RUNTIME) for name in self.before.tables_of(module)}
        if all(table is self.before.table(name, Layer.RUNTIME) for name, table in tables.items()):
            return ()
        return drift.compare(self.before.with_tables(tables), module, Layer.MEMORY, Layer.RUNTIME)

    @cached_property
    def new_variables(self) -> Mapping[str, str]:
        values = self.after.variables()
        changed = (each for module in (catalog.VARIABLES, catalog.ADMIN_VARIABLES) for each in self.differences(module))
        return {each.subject: values[each.subject] for each in changed if each.subject in values}

    @cached_property
    def routers(self) -> RouterPair:
        return RouterPair.of(self.before, self.after)

    @cached_property
    def changes_rules(self) -> bool:
        return bool(self.differences(catalog.RULES))

    @cached_property
    def changed_users(self) -> Mapping[str, tuple[Record, Record]]:
        """The row with which each of them logs in, before and after. It is empty where there is none."""
        names = sorted({each.subject for each in self.differences(catalog.USERS)})
        old, new = (frontend_users(proxy) if names else {} for proxy in (self.before, self.after))
        return {name: (old.get(name, {}), new.get(name, {})) for name in names}


def frontend_users(proxy: Proxy) -> dict[str, Record]:
    rows = proxy.records(USERS, Layer.RUNTIME)
    return {row.get("username") or "": row for row in rows if "0" not in (row.get("active"), row.get("frontend"))}
