"""What dialogs share. A dialog covers the view, but keeps the header with the cluster's condition."""

from typing import ClassVar

from textual.screen import ModalScreen

from proxydeck.tui.state_screen import StateScreen


class Dialog(StateScreen[None], ModalScreen[None], inherit_bindings=False):
    BINDINGS: ClassVar = []
