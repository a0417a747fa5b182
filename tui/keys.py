"""The bindings of the application and of its views, and the operator's own choice of keys.

A binding's id is its name under `[keys]` in config.toml, its description goes in the footer, and its tooltip goes in
the help and the palette. Lower-case keys only look, and capitals open a dialog.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

from textual.binding import Binding
from textual.keys import format_key

from proxydeck.errors import InputError
from proxydeck.settings.parsing import suggest

# The group of every binding that can lead to a change on a server. Read-only mode takes these away.
CHANGES_SERVERS = Binding.Group("Changes a server")
# The name and the title of each tab. Its place here is its digit.
TABS = {
    "cluster": "Cluster",
    "hostgroups": "Hostgroups",
    "log": "Check log",
    "sessions": "Sessions",
    "rules": "Rules",
    "config": "Config",
    "doctor": "Doctor",
}


def hidden(keys: str, action: str, tooltip: str, id: str | None = None) -> Binding:
    """A binding that the footer does not show. Unless it is given, the id is the name of the action."""
    return Binding(keys, action, show=False, id=id or action, tooltip=tooltip)


def shown(keys: str, action: str, description: str, tooltip: str, id: str | None = None) -> Binding:
    """As `hidden`, but the footer shows it."""
    return Binding(keys, action, description, id=id or action, tooltip=tooltip)


def changing(keys: str, action: str, description: str, tooltip: str, id: str | None = None) -> Binding:
    """A binding that opens the plan of an action. Without a description, the footer does not show it."""
    return Binding(
        keys, action, description, bool(description), id=id or action, tooltip=tooltip, group=CHANGES_SERVERS
    )


def allowed(bindings: Iterable[Binding], read_only: bool) -> list[Binding]:
    """The bindings without those that read-only mode takes away."""
    return [binding for binding in bindings if not (read_only and binding.group is CHANGES_SERVERS)]


MOVING = [
    hidden("j,down", "move(1)", "Next row", id="down"),
    hidden("k,up", "move(-1)", "Previous row", id="up"),
    hidden("pagedown,ctrl+f", "move_pages(1)", "Next page", id="page_down"),
    hidden("pageup,ctrl+b", "move_pages(-1)", "Previous page", id="page_up"),
    hidden("g,home", "top", "First row"),
    hidden("G,end", "bottom", "Last row"),
]
TABLE = [
    hidden("enter", "open", "Go deeper into the selected row"),
    hidden("escape", "back", "Clear the filter, or go back"),
    shown("/", "filter", "filter", "Show only the rows that contain some text"),
    shown("s", "sort", "sort", "Sort by the next column"),
    hidden("r", "reverse", "Reverse the order"),
    shown("y", "copy", "copy", "Copy the selected row to the clipboard"),
]
CONFIGURATION = [
    changing("L", "load", "load", "Load a module: memory to runtime, or disk to memory"),
    changing("S", "save", "save", "Save a module: memory to disk, or runtime to memory"),
    changing("Z", "undo", "", "Undo an action in the journal"),
    changing("V", "recover", "", "Complete or revert an action that was interrupted"),
]
SHOWING_TABS = [
    hidden(str(digit), f"show_tab('{name}')", f"Show the {title} view", id=f"view_{name}")
    for digit, (name, title) in enumerate(TABS.items(), start=1)
]
GENERAL = [
    hidden("tab", "next_view(1)", "Next view", id="next_view"),
    hidden("shift+tab", "next_view(-1)", "Previous view", id="previous_view"),
    shown("l", "overlay('locks')", "locks", "Show who blocks whom on the nodes", id="locks"),
    shown("w", "overlay('queries')", "queries", "Show the queries that take the most time now", id="queries"),
    hidden("h", "overlay('changes')", "Show every incident and action, with its steps", id="changes"),
    hidden("p,space", "pause", "Pause or resume the display"),
    hidden("+,=", "change_pace(True)", "Refresh more often, or replay faster", id="faster"),
    hidden("-", "change_pace(False)", "Refresh less often, or replay slower", id="slower"),
    hidden("t", "next_theme", "Switch to the next theme", id="theme"),
    hidden(":,ctrl+p", "command_palette", "Find a command by name", id="palette"),
    shown("?", "help", "help", "Show the keys"),
    shown("q", "quit", "quit", "Quit"),
]
LIVE = [
    hidden("C", "record", "Start or stop recording to a file"),
    hidden("M", "members", "Add the other members of the ProxySQL Cluster"),
]
REPLAY = [
    hidden("left", "step(-1)", "One frame back", id="step_back"),
    hidden("right", "step(1)", "One frame forward", id="step"),
    hidden("[", "previous_change", "Jump to the previous change"),
    hidden("]", "next_change", "Jump to the next change"),
    hidden("@", "go_to", "Go to a time"),
    hidden("b", "leave_rehearsal", "Leave the rehearsal and return to the recording"),
]
SHARED = [*MOVING, *TABLE, *CONFIGURATION, *GENERAL, *LIVE, *REPLAY, *SHOWING_TABS]

# Each view's own bindings. They stand here so that the keys can be checked without importing every view.
CLUSTER_VIEW = [
    changing("B", "node('bootstrap')", "bootstrap", "After lost quorum, go on with the selected node", id="bootstrap"),
    changing("P", "node('promote')", "promote", "Make the selected node the writer", id="promote"),
    changing("D", "node('drain')", "drain", "Move all traffic off the selected node", id="drain"),
    changing("U", "node('undrain')", "undrain", "Give a drained node its weight back", id="undrain"),
    changing("W", "node('reweight')", "weight", "Set the selected node's weight", id="reweight"),
    changing("R", "node('reject')", "reject", "Have the selected node reject queries", id="reject"),
    changing("A", "node('accept')", "accept", "Have a rejecting node take queries again", id="accept"),
    # Released settings files name this key `hold`.
    changing(
        "H", "node('keep-writer')", "keep writer", "Keep the present writer when an absent node returns", id="hold"
    ),
]
LOG_VIEW = [
    shown("c", "changes_only", "changes only", "Switch between every check and only the changes"),
    shown("n", "next_node", "node", "Show the next node alone, and then all again"),
]
KILL = changing("K", "kill", "kill", "End the selected session")
SESSIONS_VIEW = [
    KILL,
    shown("n", "by_node", "node", "Show only the sessions on one node, each in turn"),
    shown("u", "by_user", "user", "Show only the sessions of one user"),
]
RULE_LISTS = [
    shown("d", "digests", "digests", "Show the queries that took the most time, or the rules again"),
    shown("e", "errors", "errors", "Show the latest errors from the nodes, or the rules again"),
]
RULES_VIEW = [
    changing("A", "add_rule", "add", "Add a query rule"),
    changing("E", "edit_rule", "edit", "Change the columns of the selected rule"),
    changing("T", "toggle_rule", "on/off", "Enable or disable the selected rule"),
    shown("x", "explain", "explain", "Follow a statement through the rules"),
    *RULE_LISTS,
    changing("O", "move_rule", "move", "Give the selected rule another place in the order"),
    changing("X", "remove_rule", "remove", "Remove the selected rule"),
]
CONFIG_VIEW = [
    changing("E", "set", "set", "Set the selected server's or user's columns, a variable, or a definition's field"),
    changing("A", "add", "add", "Add a node to a cluster or, among the users, a user"),
    changing("X", "remove", "remove", "Drain a node and remove it or, among the users, remove the selected one"),
    changing("P", "password", "password", "Change the selected user's password"),
    changing("N", "setup", "setup", "Set up a new cluster from one node's address"),
]
HOSTGROUPS_VIEW = [
    *(each for each in CLUSTER_VIEW if each.id in ("drain", "undrain", "reweight")),
    *(each for each in CONFIG_VIEW if each.id in ("add", "remove")),
]
DOCTOR_VIEW = [changing("F", "fix", "fix", "Plan the fix of the selected finding")]
QUERIES_VIEW = [changing("R", "rule", "rule", "Block, reroute, cache, limit or delay the selected query")]
BY_VIEW = (CLUSTER_VIEW, HOSTGROUPS_VIEW, LOG_VIEW, SESSIONS_VIEW, RULES_VIEW, CONFIG_VIEW, DOCTOR_VIEW, QUERIES_VIEW)
# The actions that read-only mode refuses.
CHANGING_ACTIONS = {each.action for own in (*BY_VIEW, SHARED) for each in own if each.group is CHANGES_SERVERS}

_KEY_NAME = re.compile(
    r"(ctrl\+|shift\+)?(up|down|left|right|home|end|pageup|pagedown|insert|delete|f[1-9]|f1[0-2])"
    r"|enter|escape|space|comma|tab|shift\+tab|backspace|ctrl\+[abd-gk-ln-z]"
)
# The actions that the first release did not have. One that loses its key can still be run from the palette.
_ADDED_LATER = (
    *("locks", "queries", "rule", "bootstrap", "password"),
    *("explain", "add_rule", "edit_rule", "toggle_rule", "move_rule", "remove_rule"),
)
_NO_KEY = "unbound_"
_SPELLINGS = {" ": "space", "esc": "escape"}
_SHORT_NAMES = {"escape": "Esc", "pageup": "PgUp", "pagedown": "PgDn", "space": "Space", "comma": ","}


def display(key: str) -> str:
    """A key as the screen shows it."""
    if key.startswith(_NO_KEY):
        return "(no key)"
    if key in _SHORT_NAMES:
        return _SHORT_NAMES[key]
    character = key if len(key) == 1 else format_key(key)
    return character if len(character) == 1 and not _KEY_NAME.fullmatch(key) else key.title()


class Keys:
    """The keys in force: the defaults, with the operator's choices in place of some."""

    def __init__(self, chosen: Mapping[str, str]) -> None:
        """Check the choices against each view's own bindings. Two views may use one key for different things."""
        views = [[*SHARED, *own] for own in BY_VIEW]
        self._keys = {binding.id or "": binding.key.split(",") for view in views for binding in view}
        for name, keys in chosen.items():
            if name not in self._keys:
                raise InputError(f"[keys] in config.toml: there is no action {name!r}. {suggest(name, self._keys)}")
            self._keys[name] = [_checked(name, key) for key in keys.split(",")]
        # A settings file may use a key that only became a default after the file was written. The file wins.
        taken = {key for name in chosen for key in self._keys[name]}
        displaced = [name for name in _ADDED_LATER if name not in chosen and taken.issuperset(self._keys[name])]
        self._keys |= {name: [f"{_NO_KEY}{name}"] for name in displaced}
        for view in views:
            self._refuse_clashes(view)
        # For `App.set_keymap`.
        self.keymap = {name: ",".join(self._keys[name]) for name in (*chosen, *displaced)}

    def all(self, name: str) -> list[str]:
        return [display(key) for key in self._keys[name]]

    def first(self, name: str) -> str:
        return self.all(name)[0]

    def _refuse_clashes(self, bindings: Sequence[Binding]) -> None:
        taken: dict[str, str] = {}
        for name in (binding.id or "" for binding in bindings):
            for key in self._keys[name]:
                if taken.setdefault(key, name) != name:
                    raise InputError(
                        f"[keys] in config.toml: {key!r} is the key of both {taken[key]} and {name}. "
                        "Give one of them another key."
                    )


def _checked(name: str, typed: str) -> str:
    key = typed if len(typed) == 1 else typed.lower()
    key = _SPELLINGS.get(key, key)
    if len(key) != 1 and not _KEY_NAME.fullmatch(key):
        raise InputError(
            f"[keys] in config.toml: {typed!r} cannot be the key of {name}. Write one character, or a name such as "
            "f5, ctrl+x, space or comma. Ctrl+C always quits."
        )
    return key
