"""The views, in the order of their tabs. base.py says how to write one."""

from typing import Any

from .base import View
from .cluster import ClusterView
from .config import ConfigView
from .doctor import DoctorView
from .galera_log import GaleraLogView
from .hostgroups import HostgroupsView
from .rules import RulesView
from .sessions import SessionsView

VIEWS: list[type[View[Any]]] = [
    ClusterView,
    HostgroupsView,
    GaleraLogView,
    SessionsView,
    RulesView,
    ConfigView,
    DoctorView,
]
