"""Other people's unloaded edits, while an action has taken them out of memory so that its LOAD does not load them.

The edits that bring them back are stored on the proxy first, so `recover` can make them from any account. A restart of
the proxy drops that record, but it drops unloaded edits too.
"""

import contextlib
from collections.abc import AsyncIterator, Iterable, Sequence

from proxydeck.actions.planning.recovered_rows import without_logins
from proxydeck.actions.records import proxy_journal
from proxydeck.actions.records.claim import Changed, ClaimedProxy
from proxydeck.actions.run import Run
from proxydeck.model.edits import Edit


@contextlib.asynccontextmanager
async def until_loaded(run: Run, afterwards: Sequence[Edit]) -> AsyncIterator[None]:
    """Surrounds a LOAD on all proxies. `afterwards` are the edits that bring back what the LOAD must leave out."""
    await run.all(lambda _, proxy: note(run, proxy, afterwards))
    yield
    if afterwards:
        await run.all(lambda _, proxy: bring_back(run, proxy))


async def note(run: Run, proxy: ClaimedProxy, afterwards: Iterable[Edit]) -> None:
    """Store the edits that will bring back what is about to be set aside."""
    if own := [edit for edit in afterwards if edit.proxy == proxy.address]:
        proxy.has_set_aside = True
        await proxy_journal.add_rows(proxy, run.recorded_as, proxy_journal.SET_ASIDE, own)


async def bring_back(run: Run, proxy: ClaimedProxy) -> None:
    """Make the stored edits, the newest first. Where somebody has edited the same cells again, their edit stays."""
    if not proxy.has_set_aside:
        return
    if stored := await proxy_journal.read_rows(proxy, run.recorded_as, proxy_journal.SET_ASIDE):
        for edit in reversed(without_logins(stored)):
            with contextlib.suppress(Changed):
                await proxy.edit(edit)
        await proxy_journal.remove_rows(proxy, run.recorded_as, proxy_journal.SET_ASIDE)
    proxy.has_set_aside = False
