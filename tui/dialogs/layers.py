"""The fields of the plan dialogs for `load` and `save`."""

from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.save import Save
from proxydeck.model.catalog import MODULES
from proxydeck.tui.messages import Propose
from proxydeck.tui.widgets.controls import ChoiceField


def load(likely_module: str | None) -> Propose:
    module, way = _module_field(likely_module), ChoiceField("Copy", ["memory to runtime", "disk to memory"])
    return Propose("load", lambda: Load(module.value, from_disk=bool(way.index)), [module, way])


def save(likely_module: str | None) -> Propose:
    module, way = _module_field(likely_module), ChoiceField("Copy", ["memory to disk", "runtime to memory"])
    return Propose(
        "save", lambda: Save(module.value, from_runtime=bool(way.index)), [module, way], changes_runtime=False
    )


def _module_field(likely: str | None) -> ChoiceField:
    return ChoiceField("Module", list(MODULES), list(MODULES).index(likely) if likely else 0)
