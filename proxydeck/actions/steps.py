"""The steps that need no fence: copying a module between layers, and setting a variable on a node."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from proxydeck.actions import nodes
from proxydeck.actions.edits import Edit, NodeEdit, Statement, edited
from proxydeck.actions.outcome import Halt, Status
from proxydeck.actions.plan import Step
from proxydeck.actions.run import Run, on_all
from proxydeck.errors import Exit, LinkError, StatementError
from proxydeck.model import catalog, drift
from proxydeck.model.address import Address
from proxydeck.model.catalog import Layer, Module
from proxydeck.model.proxy import Proxy
from proxydeck.model.text import listing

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
    proxies: tuple[Address, ...]
    edits: tuple[Edit, ...] = ()

    @property
    def title(self) -> str:
        return f"Copy {self.module.name} from {self.source} to {self.target}, and read them back"

    @property
    def statements(self) -> Sequence[Statement]:
        copy = _COPIES[self.source, self.target].format(self.module.keyword)
        return [*(edit.statement() for edit in self.edits), *on_all(self.proxies, copy)]

    async def run(self, run: Run) -> None:
        changed_before = run.changed
        await run.send(self.statements)
        after = await run.read()
        planned = {proxy.address: proxy for proxy in run.snapshot.proxies}
        pairs = [
            (planned[p.address], p) for p in after.proxies if p.address in self.proxies and p.address in run.proxies
        ]
        missed = [difference for old, new in pairs for difference in self._not_taken(old, new)]
        if not missed:
            return
        message = f"ProxySQL answered OK, but {self.target} did not take: {listing(dict.fromkeys(missed))}."
        if self.module.prefix and self.target is Layer.RUNTIME:
            message += " It drops a name or value that it does not accept, from memory too. Its log gives the reason."
        unchanged = all(self._tables(old) == self._tables(new) for old, new in pairs)
        if unchanged and not changed_before:
            run.changed = False
            raise Halt(Status.REFUSED, message, Exit.BAD_INPUT)
        raise Halt(Status.DIVERGED, message)

    def _not_taken(self, planned: Proxy, now: Proxy) -> Sequence[drift.Difference]:
        if self.module.prefix and self.target is Layer.RUNTIME:
            # ProxySQL resets a refused value in memory as well, so the two layers agree whatever happened.
            wanted = edited(planned, self.edits).table(catalog.VARIABLES.tables[0])
            now = Proxy(replace(now.frame, tables={**now.frame.tables, catalog.VARIABLES.tables[0]: wanted}))
            asked = {
                d.subject for d in drift.compare(edited(planned, self.edits), self.module, self.source, self.target)
            }
            return [d for d in drift.compare(now, self.module, self.source, self.target) if d.subject in asked]
        return drift.compare(now, self.module, self.source, self.target)

    def _tables(self, proxy: Proxy) -> list[set[object]]:
        return [set(proxy.table(name, layer).rows) for name in self.module.tables for layer in Layer]


@dataclass(frozen=True)
class SetOnNode(Step):
    edit: NodeEdit

    @property
    def title(self) -> str:
        return f"Set {self.edit.variable} on {self.edit.node}"

    @property
    def statements(self) -> Sequence[Statement]:
        return [self.edit.statement()]

    async def run(self, run: Run) -> None:
        try:
            await nodes.set_variable(run, self.edit)
        except StatementError as error:
            status, code = (Status.DIVERGED, Exit.DIVERGED) if run.changed else (Status.REFUSED, Exit.REFUSED)
            raise Halt(status, str(error), code) from None
        except LinkError as error:
            raise nodes.unconfirmed(run, error) from None
        run.changed = True
