"""Which screen each tab shows. A view is imported when it is first needed, which shortens the start."""

from importlib import import_module
from typing import Any

from proxydeck.tui.screens.view import View
from proxydeck.tui.state import State

# By its name as an installed screen: the module in this folder, and the class.
TAB_SCREENS = {
    "cluster": ("cluster", "ClusterView"),
    "fleet": ("fleet", "FleetView"),
    "hostgroups": ("hostgroups", "HostgroupsView"),
    "log": ("check_log", "CheckLogView"),
    "sessions": ("sessions", "SessionsView"),
    "rules": ("rules", "RulesView"),
    "config": ("config", "ConfigView"),
    "doctor": ("doctor", "DoctorView"),
}

# The views that a key opens on top of any other.
OVERLAYS = {
    "locks": ("locks", "LocksView"),
    "queries": ("queries", "QueriesView"),
    "changes": ("changes", "ChangesView"),
}


def view_class(name: str) -> type[View[Any]]:
    module, class_name = (TAB_SCREENS | OVERLAYS)[name]
    found: type[View[Any]] = getattr(import_module(f"{__package__}.{module}"), class_name)
    return found


def new_view(name: str) -> View[Any]:
    return view_class(name)()


def screen_name(tab: str, state: State) -> str:
    """The screen that a tab shows. With several clusters, the first tab lists them until one is opened."""
    is_fleet = tab == "cluster" and state.has_data and state.snapshot.clusters and state.cluster is None
    return "fleet" if is_fleet else tab
