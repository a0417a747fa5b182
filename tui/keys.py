"""Actions and the keys that call them. Lower-case keys only look; capitals open a dialog."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from proxydeck.connect.sources.layer import suggest
from proxydeck.errors import InputError


class Key(NamedTuple):
    """Calls the method `action_<action>` of the view, or else of the app."""

    action: str
    # Characters or key names, with spaces between.
    keys: str
    # For the help and the palette.
    help: str
    # For the footer. Without one, the key is not shown there.
    label: str = ""
    # Whether it can change a server. Read-only mode takes such keys away.
    changes: bool = False


MOVING = (
    Key("down", "j down", "Next row"),
    Key("up", "k up", "Previous row"),
    Key("page_down", "pagedown ctrl+f", "Next page"),
    Key("page_up", "pageup ctrl+b", "Previous page"),
    Key("top", "g home", "First row"),
    Key("bottom", "G end", "Last row"),
)
TABLE = (
    Key("open", "enter", "Show all of the selected row"),
    Key("back", "escape", "Clear the filter, or go back"),
    Key("filter", "/", "Show only the rows that contain some text", "filter"),
    Key("sort", "s", "Sort by the next column", "sort"),
    Key("reverse", "r", "Reverse the order"),
    Key("copy", "y", "Copy the selected row to the clipboard", "copy"),
)
CHANGING = (
    Key("load", "L", "Load a module: memory to runtime, or disk to memory", "load", changes=True),
    Key("save", "S", "Save a module: memory to disk, or runtime to memory", "save", changes=True),
    Key("undo", "Z", "Undo an action in the journal", changes=True),
    Key("recover", "V", "Complete or revert an action that was cut off", changes=True),
)
GENERAL = (
    Key("next_view", "tab", "Next view"),
    Key("previous_view", "shift+tab", "Previous view"),
    Key("changes", "h", "Show every change and journal entry"),
    Key("pause", "p space", "Pause or resume"),
    Key("faster", "+ =", "Refresh more often, or replay faster"),
    Key("slower", "-", "Refresh less often, or replay slower"),
    Key("theme", "t", "Switch to the next theme"),
    Key("palette", ": ctrl+p", "Find a command by name"),
    Key("help", "?", "Show the keys", "help"),
    Key("quit", "q", "Quit", "quit"),
)
LIVE = (
    Key("record", "C", "Start or stop recording to a file"),
    Key("members", "M", "Add the other members of the ProxySQL Cluster"),
)
REPLAY = (
    Key("step_back", "left", "One frame back"),
    Key("step", "right", "One frame on"),
    Key("previous_change", "[", "Jump to the previous change"),
    Key("next_change", "]", "Jump to the next change"),
    Key("go_to", "@", "Go to a time"),
    Key("leave_rehearsal", "b", "Leave the rehearsal and return to the recording"),
)

_NAMED = re.compile(
    r"(ctrl\+|shift\+)?(up|down|left|right|home|end|pageup|pagedown|insert|delete|f[1-9]|f1[0-2])"
    r"|enter|escape|space|tab|shift\+tab|backspace|ctrl\+[abd-gk-ln-z]"
)
_SHOWN = {"escape": "Esc", "pageup": "PgUp", "pagedown": "PgDn"}


class Keymap:
    def __init__(self, shared: Sequence[Key], views: Iterable[Sequence[Key]], chosen: Mapping[str, str]) -> None:
        """`chosen` replaces the keys of some actions. Two views may use one key for different things."""
        scopes = [[*shared, *own] for own in views]
        self._keys = {key.action: tuple(key.keys.split()) for scope in scopes for key in scope}
        for action, keys in chosen.items():
            if action not in self._keys:
                raise InputError(f"[keys] in config.toml: there is no action {action!r}. {suggest(action, self._keys)}")
            self._keys[action] = tuple(_checked(action, key) for key in keys.split(","))
        for scope in scopes:
            self._refuse_clashes(scope)

    def find(self, pressed: str, among: Iterable[Key]) -> Key | None:
        return next((key for key in among if pressed in self._keys[key.action]), None)

    def first(self, action: str) -> str:
        return self.shown(action)[0]

    def shown(self, action: str) -> list[str]:
        return [key if len(key) == 1 else _SHOWN.get(key, key.title()) for key in self._keys[action]]

    def _refuse_clashes(self, scope: Sequence[Key]) -> None:
        taken: dict[str, str] = {}
        for action in (key.action for key in scope):
            for pressed in self._keys[action]:
                if taken.setdefault(pressed, action) != action:
                    raise InputError(
                        f"[keys] in config.toml: {pressed!r} is the key of both {taken[pressed]} and {action}. "
                        "Give one of them another key."
                    )


def _checked(action: str, key: str) -> str:
    name = key if len(key) == 1 else {"comma": ",", "esc": "escape"}.get(key.lower(), key.lower())
    if len(name) != 1 and not _NAMED.fullmatch(name):
        raise InputError(
            f"[keys] in config.toml: {key!r} cannot be the key of {action}. Write one character, or a name such as "
            "f5, ctrl+x, space or comma. Ctrl+C always quits."
        )
    return name
