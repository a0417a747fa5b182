"""An in-process stand-in for ProxySQL's admin port and the Galera nodes, forked from a frame.

It opens no socket and starts no thread: time passes when a statement arrives. It models ProxySQL 2.7 without
ProxySQL Cluster's sync, and it settles a layout in one round of checks, where ProxySQL may take two.
"""

from proxydeck.recording.sandbox.network import Sandbox, Statement
from proxydeck.recording.sandbox.node import SimNode
from proxydeck.recording.sandbox.proxy import SimProxy

__all__ = ["Sandbox", "SimNode", "SimProxy", "Statement"]
