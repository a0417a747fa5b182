"""`save`: copying a module from memory to disk, or from runtime to memory."""

from dataclasses import dataclass

from proxydeck.actions.intent import Intent
from proxydeck.actions.planning.layer_copy import plan_copy, readable_module
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.model.catalog import Layer


@dataclass(frozen=True)
class Save(Intent):
    """Copy a module from memory to disk or, with `from_runtime`, from runtime to memory."""

    module: str
    from_runtime: bool = False

    def plan(self, context: Context) -> Plan:
        module = readable_module(context, self.module)
        if self.from_runtime:
            return plan_copy(context, f"save {module.name} --from-runtime", module, Layer.RUNTIME, Layer.MEMORY)
        return plan_copy(context, f"save {module.name}", module, Layer.MEMORY, Layer.DISK)
