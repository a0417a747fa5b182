"""The views, in the order of their tabs. base.py says how to write one."""

from typing import Any

from .base import View
from .cluster import ClusterView
from .doctor import DoctorView
from .galera_log import GaleraLogView
from .hostgroups import HostgroupsView

VIEWS: list[type[View[Any]]] = [
    ClusterView,
    HostgroupsView,
    GaleraLogView,
    DoctorView,
]
