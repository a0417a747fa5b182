"""`save`: copying modules from memory to disk, or from runtime to memory."""

from collections.abc import Sequence

from proxydeck.actions.intent import EDITS_WHOLE_PROXY, Intent
from proxydeck.actions.planning.layer_copy import as_typed, plan_copy, readable_modules
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.frozen import frozen
from proxydeck.model.tables.catalog import Layer
from proxydeck.observe.readings import Reading
from proxydeck.observe.tables import wanted_for


@frozen
class Save(Intent):
    """Copy modules from memory to disk or, with `from_runtime`, from runtime to memory."""

    unused_options = EDITS_WHOLE_PROXY

    # One name, several, or "all".
    modules: str | Sequence[str]
    from_runtime: bool = False

    @property
    def wanted(self) -> Sequence[Reading]:
        return wanted_for(self.modules)

    def uses(self, option: str) -> bool:
        return self.from_runtime if option == "save" else super().uses(option)

    def plan(self, context: Context) -> Plan:
        modules = readable_modules(context, self.modules)
        title = f"save {as_typed(context, modules)}"
        if self.from_runtime:
            return plan_copy(context, f"{title} --from-runtime", modules, Layer.RUNTIME, Layer.MEMORY)
        return plan_copy(context, title, modules, Layer.MEMORY, Layer.DISK)
