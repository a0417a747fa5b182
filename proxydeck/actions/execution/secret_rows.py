"""Confirming the rows that have secrets. The repair after a fault works from the journal, and so cannot write them."""

from dataclasses import dataclass

from proxydeck.actions.execution.halt import Halt
from proxydeck.actions.execution.run import Run
from proxydeck.actions.execution.steps import carry_out
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.plan import Step
from proxydeck.actions.planning.recovered_rows import is_in_place
from proxydeck.model import drift
from proxydeck.model.catalog import Layer
from proxydeck.model.edits import Edit
from proxydeck.model.proxy import Proxy
from proxydeck.model.text import some


@dataclass(frozen=True)
class ConfirmSecrets(Step):
    edits: tuple[Edit, ...]

    @property
    def title(self) -> str:
        return "Confirm that every proxy has the new secrets"

    @property
    def resumes(self) -> bool:
        return True


@carry_out.register
async def confirm_secrets(step: ConfirmSecrets, run: Run) -> None:
    proxies = {proxy.address: proxy for proxy in (await run.read()).proxies}
    missing = [edit for edit in step.edits if edit.proxy in proxies and not _is_loaded(edit, proxies[edit.proxy])]
    if missing:
        names = some(dict.fromkeys(f"{edit.table} {_name(edit)} on {edit.proxy}" for edit in missing))
        raise Halt(Status.DIVERGED, f"The new secret of {names} is not in effect. Repeat the command.")


def _is_loaded(edit: Edit, proxy: Proxy) -> bool:
    waiting = {(d.table, d.subject) for d in drift.compare(proxy, edit.module, Layer.MEMORY, Layer.RUNTIME)}
    return is_in_place(edit, edit.current(proxy)) and (edit.table, _name(edit)) not in waiting


def _name(edit: Edit) -> str:
    return drift.subject(edit.table, tuple(edit.key.values()))
