"""The fields of the plan dialogs for `load` and `save`."""

from collections.abc import Collection

from textual import on
from textual.app import ComposeResult
from textual.containers import HorizontalGroup, VerticalGroup
from textual.widgets import Select

from proxydeck.actions.planning.layer_copy import ALL
from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.save import Save
from proxydeck.tui.messages import Propose
from proxydeck.tui.widgets.controls import ChoiceField, TickBox

_SEVERAL = "several"
_BOXES_IN_A_LINE = 3


class ModulesField(VerticalGroup):
    """A choice of one module, all or several. For several, it shows a box for each module."""

    def __init__(self, modules: Collection[str], selected: str | None, differing: Collection[str]) -> None:
        """It starts on the selected module or, if there is none, on those that differ."""
        super().__init__()
        options = [*modules, ALL, _SEVERAL]
        start = selected or (_SEVERAL if len(differing) > 1 else next(iter(differing), options[0]))
        self._choice = ChoiceField("Module", options, options.index(start))
        self._boxes = [TickBox(name) for name in modules]
        for box in self._boxes:
            box.set_reactive(TickBox.value, box.caption in differing)
            box.styles.width = 22
        lines = (self._boxes[first : first + _BOXES_IN_A_LINE] for first in range(0, len(modules), _BOXES_IN_A_LINE))
        self._lines = VerticalGroup(*(HorizontalGroup(*line) for line in lines))
        self._lines.styles.padding = (0, 0, 0, len("Module "))
        self._lines.display = start == _SEVERAL

    def compose(self) -> ComposeResult:
        yield self._choice
        yield self._lines

    @on(Select.Changed)
    def _show_or_hide_boxes(self) -> None:
        self._lines.display = self._choice.value == _SEVERAL

    @property
    def names(self) -> tuple[str, ...]:
        if self._choice.value == _SEVERAL:
            return tuple(box.caption for box in self._boxes if box.value)
        return (self._choice.value,)


def load(names: Collection[str], selected: str | None, not_loaded: Collection[str]) -> Propose:
    modules, way = ModulesField(names, selected, not_loaded), _way("memory to runtime", "disk to memory")
    return Propose("load", lambda: Load(modules.names, from_disk=bool(way.index)), [modules, way])


def save(names: Collection[str], selected: str | None, unsaved: Collection[str]) -> Propose:
    modules, way = ModulesField(names, selected, unsaved), _way("memory to disk", "runtime to memory")
    return Propose("save", lambda: Save(modules.names, from_runtime=bool(way.index)), [modules, way])


def _way(*options: str) -> ChoiceField:
    field = ChoiceField("Copy", options)
    field.label.styles.min_width = len("Module")
    return field
