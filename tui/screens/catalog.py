"""Which screen each tab shows."""

from typing import Any

from proxydeck.tui import keys
from proxydeck.tui.screens.check_log import CheckLogView
from proxydeck.tui.screens.cluster import ClusterView
from proxydeck.tui.screens.config import ConfigView
from proxydeck.tui.screens.doctor import DoctorView
from proxydeck.tui.screens.fleet import FleetView
from proxydeck.tui.screens.hostgroups import HostgroupsView
from proxydeck.tui.screens.rules import RulesView
from proxydeck.tui.screens.sessions import SessionsView
from proxydeck.tui.screens.view import View
from proxydeck.tui.state import State

TAB_SCREENS: dict[str, type[View[Any]]] = {
    "cluster": ClusterView,
    "fleet": FleetView,
    "hostgroups": HostgroupsView,
    "log": CheckLogView,
    "sessions": SessionsView,
    "rules": RulesView,
    "config": ConfigView,
    "doctor": DoctorView,
}
# The actions that read-only mode refuses.
CHANGING_ACTIONS = {
    binding.action
    for view in TAB_SCREENS.values()
    for binding in (*view.OWN_BINDINGS, *keys.SHARED)
    if binding.group is keys.CHANGES_SERVERS
}


def screen_name(tab: str, state: State) -> str:
    """The screen that a tab shows. With several clusters, the first tab lists them until one is opened."""
    is_fleet = tab == "cluster" and state.has_data and state.snapshot.clusters and state.cluster is None
    return "fleet" if is_fleet else tab
