"""The steps that need no pause: copying a module between layers, and setting a variable on a node."""

from collections.abc import Sequence
from dataclasses import dataclass

from proxydeck.actions.planning.plan import Plan, Step
from proxydeck.model import drift
from proxydeck.model.edits import Edit, NodeEdit, Statement, on_all
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.catalog import Layer, Module

_COPIES = {
    (Layer.MEMORY, Layer.RUNTIME): "LOAD {} TO RUNTIME",
    (Layer.DISK, Layer.MEMORY): "LOAD {} FROM DISK",
    (Layer.MEMORY, Layer.DISK): "SAVE {} TO DISK",
    (Layer.RUNTIME, Layer.MEMORY): "SAVE {} FROM RUNTIME",
}


@dataclass(frozen=True)
class Copy(Step):
    """One LOAD or SAVE, after any edits to memory. Servers go to runtime through `Reload`, never through this."""

    module: Module
    source: Layer
    target: Layer
    # Each proxy, with the memory that it must have when the copy is made.
    proxies: tuple[Proxy, ...]
    edits: tuple[Edit, ...] = ()
    # These edits are made after the copy has been read back.
    afterwards: tuple[Edit, ...] = ()
    # The rows that the plan adds, by name.
    added: frozenset[str] = frozenset()
    # Whether to check memory before the copy. False if the step before has replaced memory, so that its content cannot
    # be predicted.
    checks: bool = True
    # How many seconds to wait first, with traffic running.
    delay: float = 0

    @property
    def title(self) -> str:
        verb = f"After {self.delay:g} s, copy" if self.delay else "Copy"
        return f"{verb} {self.module.name} from {self.source} to {self.target}, and read them back"

    @property
    def resumes(self) -> bool:
        return not self.edits

    @property
    def sql(self) -> str:
        return _COPIES[self.source, self.target].format(self.module.keyword)

    @property
    def put_back(self) -> list[Edit]:
        """The edits that restore the variables which wait for a restart. A LOAD resets them in memory."""
        if not (self.module.prefix and self.target is Layer.RUNTIME):
            return []
        return [
            Edit.of(
                proxy.address, self.module.tables[0], _variable(name, proxy.variables()[name]), _variable(name, new)
            )
            for proxy in self.proxies
            for name, new in drift.awaiting_restart(proxy).items()
            if name.startswith(self.module.prefix)
        ]

    @property
    def statements(self) -> Sequence[Statement]:
        copies = on_all([proxy.address for proxy in self.proxies], self.sql)
        later = (*self.put_back, *self.afterwards)
        return [*(edit.statement() for edit in self.edits), *copies, *(edit.statement() for edit in later)]


def saves_of(plan: Plan) -> list[Copy]:
    return [step for step in plan.steps if isinstance(step, Copy) and step.target is Layer.DISK]


def _variable(name: str, value: str) -> dict[str, str]:
    return {"variable_name": name, "variable_value": value}


@dataclass(frozen=True)
class SetOnNode(Step):
    edit: NodeEdit

    @property
    def title(self) -> str:
        return f"Set {self.edit.variable} on {self.edit.node}"

    @property
    def statements(self) -> Sequence[Statement]:
        return [self.edit.statement()]
