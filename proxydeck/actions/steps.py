"""The steps that need no fence: copying a module between layers, and setting a variable on a node."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from proxydeck.actions import nodes
from proxydeck.actions.claimed import ClaimedProxy, check_memory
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
    # Each with the memory that it is to have when the copy is made.
    proxies: tuple[Proxy, ...]
    edits: tuple[Edit, ...] = ()
    # Made after the copy has been read back.
    afterwards: tuple[Edit, ...] = ()
    # The rows that the plan adds, by name.
    added: frozenset[str] = frozenset()
    # False if what memory holds cannot be foreseen, because the step before has replaced it.
    checks: bool = True

    @property
    def title(self) -> str:
        return f"Copy {self.module.name} from {self.source} to {self.target}, and read them back"

    @property
    def resumes(self) -> bool:
        return not self.edits

    @property
    def _sql(self) -> str:
        return _COPIES[self.source, self.target].format(self.module.keyword)

    @property
    def statements(self) -> Sequence[Statement]:
        copies = on_all([proxy.address for proxy in self.proxies], self._sql)
        return [*(edit.statement() for edit in self.edits), *copies, *(edit.statement() for edit in self.afterwards)]

    async def run(self, run: Run) -> None:
        committed_before, expected = run.committed, {proxy.address: proxy for proxy in self.proxies}

        async def look(address: Address, proxy: ClaimedProxy) -> None:
            await proxy.confirm()
            if address in expected and self.checks:
                await check_memory(proxy, expected[address], self.module, self.added, saving=self.target is Layer.DISK)

        async def copy(address: Address, proxy: ClaimedProxy) -> None:
            if address in expected:
                await proxy.command(self._sql, lambda: look(address, proxy), looked[address], run.commit)

        await run.edit(self.edits)
        looked = {address: run.claimed[address].now() for address in expected}
        await run.all(look)
        await run.all(copy)
        await self._read_back(run, committed_before)
        await run.edit(self.afterwards)

    async def _read_back(self, run: Run, committed_before: bool) -> None:
        after = await run.read()
        copied = {proxy.address for proxy in self.proxies}
        pairs = [(run.planned(proxy.address), proxy) for proxy in after.proxies if proxy.address in copied]
        missed = [difference for old, new in pairs for difference in self._not_taken(old, new)]
        if not missed:
            return
        message = f"ProxySQL answered OK, but {self.target} did not take: {listing(dict.fromkeys(missed))}."
        if self.module.prefix and self.target is Layer.RUNTIME:
            message += " It drops a name or value that it does not accept, from memory too. Its log gives the reason."
        unchanged = all(self._tables(old) == self._tables(new) for old, new in pairs)
        if unchanged and not committed_before:
            run.committed = False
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
        except LinkError:
            await nodes.await_variable(run, self.edit)
